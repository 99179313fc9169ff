"""Methods that read the short scan's signal, as an SH series for each shell, and not its aliased FODs."""

from functools import lru_cache
from typing import Any

import numpy as np

from kqfold.methods.fod.blocks import BlockMethod, Voxels, ZScore
from kqfold.methods.fod.short import ShortScan
from kqfold.physics.normalise import FULL_VOXEL
from kqfold.sphere import sh

SMOOTHNESS = 0.002  # a short scan's shell has fewer directions than the series has terms


def channels(shells: int) -> int:
    """The mean at b=0, then a series for each weighted shell."""
    return 1 + shells * sh.COEFFICIENTS


@lru_cache(64)
def _fit(directions: bytes) -> np.ndarray:
    """Every block of a scan asks for the same matrices."""
    return sh.fit(np.frombuffer(directions).reshape(-1, 3), SMOOTHNESS)


class DegreeZScore(ZScore):
    """Only l=0 is centred, and a shell's other terms share one spread.

    So it commutes with rotations, and does not lift the high degrees, which are mostly noise.
    """

    def __init__(self, shells: int) -> None:
        super().__init__(channels(shells))
        self.degree = np.r_[0, np.tile(sh.degrees(), shells)]
        self.group = np.r_[0, 1 + 2 * np.arange(shells).repeat(sh.COEFFICIENTS) + (self.degree[1:] > 0)]

    def pool(self, mean: np.ndarray, square: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, variance = super().pool(mean * (self.degree == 0), square)
        return mean, (np.bincount(self.group, variance) / np.bincount(self.group))[self.group]


class HarmonicsMethod(BlockMethod):
    """The constructor takes `shells`, the number of weighted shells."""

    @classmethod
    def shape_for(cls, short: ShortScan) -> dict[str, Any]:
        return {"shells": len(short.scan.gradients.shells) - 1}

    def features(self, short: ShortScan, voxels: Voxels) -> np.ndarray:
        """In world axes, free of gain and bias, and in units of white matter at b=0. Zero outside the mask."""
        gradients, rows = short.scan.gradients, short.rows[voxels]
        to_sh = np.zeros((channels(len(gradients.shells) - 1), len(gradients)), np.float32)
        to_sh[0] = gradients.b0 / gradients.counts[0] / FULL_VOXEL
        for shell, series in enumerate(to_sh[1:].reshape(-1, sh.COEFFICIENTS, len(gradients)), 1):
            series[:, gradients.shell == shell] = _fit(gradients.directions[gradients.shell == shell].tobytes())
        gain = short.field[rows] * np.float32(short.responses.wm[0, 0] * FULL_VOXEL)
        signal = short.scan.signal[rows] * ((rows >= 0) / gain)[..., None]
        return (signal.reshape(-1, len(gradients)) @ to_sh.T).reshape(*rows.shape, -1)
