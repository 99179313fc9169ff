"""Directions that cover the sphere evenly, g and -g being the same."""

import numpy as np


def spread_subset(directions: np.ndarray, count: int, first: int = 0) -> np.ndarray:
    """Indices of `count` directions: `first`, then each time the one furthest from those chosen."""
    chosen = [first]
    nearness = np.zeros(len(directions))
    while len(chosen) < count:
        nearness = np.maximum(nearness, np.abs(directions @ directions[chosen[-1]]))
        nearness[chosen] = np.inf
        chosen.append(int(nearness.argmin()))
    return np.array(chosen[:count], int)


def spread_directions(count: int, seed: int = 0) -> np.ndarray:
    """(count, 3) unit vectors, by electrostatic repulsion from a random start."""
    points = np.random.default_rng([seed, count]).normal(size=(count, 3))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    for step in np.geomspace(0.5, 0.005, 150) / np.sqrt(count):
        cosine = (points @ points.T).clip(-1 + 1e-9, 1 - 1e-9)
        np.fill_diagonal(cosine, 0)
        force = ((1 + cosine) ** -1.5 - (1 - cosine) ** -1.5) @ points
        force -= (force * points).sum(1, keepdims=True) * points
        points += step * force / (np.linalg.norm(force, axis=1, keepdims=True) + 1e-12)
        points /= np.linalg.norm(points, axis=1, keepdims=True)
    return points
