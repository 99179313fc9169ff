"""Brain masks for scans that come without one."""

import numpy as np
from scipy import ndimage


def brain_mask(b0: np.ndarray, weighted: np.ndarray, voxel_size: np.ndarray) -> np.ndarray:
    """(X, Y, Z) bool, from the mean b=0 image and the mean of the weighted ones."""
    return np.asarray(ndimage.binary_fill_holes(weighted > 0.3 * np.percentile(weighted, 98)))
