"""Smooth random fields that can be evaluated, and differentiated, anywhere."""

import numpy as np


class Waves:
    """A sum of plane waves near one wavelength (mm). Each channel has zero mean and unit variance."""

    def __init__(self, random: np.random.Generator, wavelength: float, channels: int = 1, count: int = 16) -> None:
        headings = random.normal(size=(count, 3))
        headings /= np.linalg.norm(headings, axis=1, keepdims=True)
        self.vectors = (headings * 2 * np.pi / (wavelength * random.uniform(0.75, 1.3, (count, 1)))).astype("f4")
        self.phases = random.uniform(0, 2 * np.pi, count).astype("f4")
        amplitudes = random.normal(size=(count, channels))
        self.amplitudes = (amplitudes * np.sqrt(2) / np.linalg.norm(amplitudes, axis=0)).astype("f4")

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """(V, 3) -> (V, channels)"""
        return np.sin(self._angles(points)) @ self.amplitudes

    def gradient(self, points: np.ndarray) -> np.ndarray:
        """(V, 3) -> (V, channels, 3)"""
        slopes = self.amplitudes[:, :, None] * self.vectors[:, None]
        return np.tensordot(np.cos(self._angles(points)), slopes, 1)

    def _angles(self, points: np.ndarray) -> np.ndarray:
        return points.astype("f4", copy=False) @ self.vectors.T + self.phases
