"""The baselines: MSMT-CSD of the short scan, and the same smoothed."""

import numpy as np
from scipy.ndimage import gaussian_filter

from kqfold.methods.fod.base import FodMethod
from kqfold.methods.fod.short import ShortScan
from kqfold.methods.registry import Size


class CSD(FodMethod):
    """The method `csd`: the short scan's aliased FODs as they are."""

    label = "MSMT-CSD"

    def predict(self, short: ShortScan) -> np.ndarray:
        return short.aliased[short.scan.mask]


class SmoothedCSD(FodMethod):
    """A Gaussian of `sigma` voxels within each slice, over the mask alone."""

    label = "MSMT-CSD, smoothed"

    def __init__(self, size: Size, sigma: float = 0.6) -> None:
        super().__init__(size)
        self.sigma = float(sigma)

    def predict(self, short: ShortScan) -> np.ndarray:
        mask = short.scan.mask
        tissues, cover = (
            gaussian_filter(image, self.sigma, axes=short.sampling.plane)[mask]
            for image in (short.aliased, mask[..., None].astype("f4"))
        )
        return tissues / cover
