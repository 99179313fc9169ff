"""Cover a mask with boxes, so that a network can predict a whole image in bounded memory."""

import math
from collections.abc import Iterator
from itertools import pairwise, product

import numpy as np

Box = tuple[slice, ...]


def bounds(mask: np.ndarray) -> Box:
    """The smallest box that holds a mask, which has any number of axes and is not empty."""
    axes = set(range(mask.ndim))
    spans = (np.flatnonzero(mask.any(axis=tuple(axes - {axis}))) for axis in range(mask.ndim))
    return tuple(slice(span[0], span[-1] + 1) for span in spans)


def tiles(wanted: np.ndarray, side: int, halo: int = 0, tight: bool = True) -> Iterator[tuple[Box, Box]]:
    """Cover a mask with tiles, leaving out those that hold none of it.

    Args:
        wanted: The mask, with any number of axes.
        side: The most voxels across a tile.
        halo: Voxels of context on each side of a tile, cut off at the image's edge.
        tight: Divide the mask's bounding box evenly, and shrink each tile to the mask. Otherwise tiles lie on a grid
            from the image's corner, so that a voxel's rounding errors don't depend on the rest of the mask.

    Yields:
        Each tile with its halo, and where the tile lies within that box.
    """
    if not wanted.any():
        return
    if tight:
        edges = [np.linspace(s.start, s.stop, math.ceil((s.stop - s.start) / side) + 1) for s in bounds(wanted)]
    else:
        edges = [np.r_[0:length:side, length] for length in wanted.shape]
    for spans in product(*(pairwise(map(int, along)) for along in edges)):
        starts, stops = np.transpose(spans)
        if (inside := wanted[*map(slice, starts, stops)]).any():
            if tight:
                starts, stops = starts + np.transpose([(span.start, span.stop) for span in bounds(inside)])
            low, high = np.maximum(starts - halo, 0), np.minimum(stops + halo, wanted.shape)
            yield tuple(map(slice, low, high)), tuple(map(slice, starts - low, stops - low))


def windows(wanted: np.ndarray, shape: np.ndarray) -> Iterator[tuple[Box, Box]]:
    """As `tiles`, for a network whose output depends on where its window lies, as under an instance norm.

    The boxes have one `shape`, and lie on a grid that does not depend on `wanted`. The last overlap those before them.
    """
    for corner in product(*(range(0, n, side) for n, side in zip(wanted.shape, shape, strict=True))):
        if wanted[tuple(map(slice, corner, corner + shape))].any():
            start = np.minimum(corner, wanted.shape - shape)
            yield tuple(map(slice, start, start + shape)), tuple(map(slice, corner - start, shape))
