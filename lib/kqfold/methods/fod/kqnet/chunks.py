"""Work on a brain's voxels a few thousand at a time, which bounds memory and stays in cache."""

from collections.abc import Callable

import numpy as np

CHUNK = 8192  # voxels


def by_chunk(function: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
    """`function(*arrays)`, for a function that treats each row alone."""
    starts = range(0, len(arrays[0]), CHUNK)
    return np.concatenate([function(*(array[start : start + CHUNK] for array in arrays)) for start in starts])
