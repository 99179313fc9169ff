"""Brain masks for scans that come without one.

One threshold can't serve a modern coil, which shows the scalp brighter than the thalamus. So each voxel is
compared with the brain near it, and the mask grows inwards from the brightest tissue.
"""

import numpy as np
from scipy import ndimage

_WORKING_MM = 3.0  # finer scans are searched on a grid of about this spacing
_LEVEL_MM = 12.0  # the reach of "the brain near it"
_BRIDGE_MM = 4.5  # scalp, optic nerves and their links to the brain are thinner than twice this
_SLAB_MM = 40.0  # an image thinner than this is not eroded from its faces
_TISSUE = 0.5  # of the local level
_ROUNDS = 4
_SMALLEST_PART = 0.05  # of the largest: a slab can cut the brain into several


def brain_mask(b0: np.ndarray, weighted: np.ndarray, voxel_size: np.ndarray) -> np.ndarray:
    """(X, Y, Z) bool, from the mean b=0 image and the mean of the weighted ones. One slice is enough."""
    if not ((b0 > 0) & (weighted > 0)).any():
        return np.zeros(b0.shape, bool)
    b0, weighted = (np.ascontiguousarray(np.maximum(v / v.max(), 0), np.float32) for v in (b0, weighted))
    # Tissue is bright in both images; fluid, muscle and the noise floor are each dark in one.
    both = np.sqrt(b0 * weighted)

    step = np.maximum(np.round(_WORKING_MM / voxel_size), 1).astype(int)
    coarse = tuple(slice(None, None, n) for n in step)
    small_b0, small_weighted, small_both = (ndimage.uniform_filter(v, step)[coarse] for v in (b0, weighted, both))
    spacing = voxel_size * step

    core = _solid_parts(small_both >= bright_level(small_both), small_weighted, spacing)
    for _ in range(_ROUNDS):
        b0_level, both_level = local_levels([small_b0, small_both], core, _LEVEL_MM / spacing)
        core = _solid_parts(_is_brain(small_b0, small_both, b0_level, both_level), small_weighted, spacing)

    # The core lies a bridge's width inside the surface: go back out, at full resolution.
    near = ndimage.binary_dilation(core, _ball(_BRIDGE_MM + 1.5, spacing))
    fine = np.ix_(
        *(np.minimum((np.arange(n) + s // 2) // s, m - 1) for n, s, m in zip(b0.shape, step, near.shape, strict=True))
    )
    return _filled(near[fine] & _is_brain(b0, both, b0_level[fine], both_level[fine]), voxel_size)


def _is_brain(b0: np.ndarray, both: np.ndarray, b0_level: np.ndarray, both_level: np.ndarray) -> np.ndarray:
    """Tissue, or fluid, which outshines it at b=0."""
    return np.asarray((both >= _TISSUE * both_level) | (b0 > b0_level))


def bright_level(image: np.ndarray) -> float:
    """The threshold midway between the means on either side of it (Ridler and Calvard)."""
    values = np.minimum(image, np.percentile(image, 99.9))  # so that a few hot voxels do not count as the brain
    level = float(values.mean())
    for _ in range(10):
        if (bright := values > level).any() and not bright.all():
            level = float(values[bright].mean() + values[~bright].mean()) / 2
    return min(level, float(values.max()))


def local_levels(images: list[np.ndarray], core: np.ndarray, reach: np.ndarray) -> list[np.ndarray]:
    """Each image's mean over the core within (3,) `reach` voxels of each, tending to the whole core's far from it."""
    share, *totals = (ndimage.gaussian_filter(v * core, reach, truncate=3) for v in (np.float32(1), *images))
    return [(total + 1e-3 * v[core].mean()) / (share + 1e-3) for total, v in zip(totals, images, strict=True)]


def _solid_parts(mask: np.ndarray, weighted: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """What is left of the large parts after erosion. Size is weighted signal, of which eyes have none."""
    eroded = ndimage.binary_erosion(mask, _ball(_BRIDGE_MM, spacing), border_value=1)
    for axis in np.flatnonzero((spacing * mask.shape > _SLAB_MM) & (spacing <= _BRIDGE_MM)):
        np.moveaxis(eroded, axis, 0)[[0, -1]] = False  # what the image's edge cuts thin is not known to be solid
    labels, _ = ndimage.label(eroded if eroded.any() else mask)
    sizes = np.bincount(labels.ravel(), weighted.ravel())[1:]
    return np.asarray(np.r_[False, sizes >= _SMALLEST_PART * sizes.max()][labels])


def _ball(radius: float, spacing: np.ndarray) -> np.ndarray:
    x, y, z = np.meshgrid(*(np.arange(-(radius // s), radius // s + 1) * s for s in spacing), indexing="ij")
    return np.asarray(x**2 + y**2 + z**2 <= radius**2)


def _filled(mask: np.ndarray, voxel_size: np.ndarray) -> np.ndarray:
    """Close cracks and holes, and drop specks. Holes are found slice by slice, since a slab leaves them open."""
    links = ndimage.generate_binary_structure(3, 1)
    in_plane = links.copy()
    np.moveaxis(in_plane, np.argmin(mask.shape * voxel_size), 0)[[0, 2]] = False
    mask = mask | ndimage.binary_closing(mask, in_plane)
    gaps, count = ndimage.label(~mask, in_plane)
    outside = np.zeros(count + 1, bool)
    outside[gaps[~ndimage.binary_erosion(np.ones_like(mask), in_plane)]] = True
    mask |= ~outside[gaps]
    labels, _ = ndimage.label(mask, links)
    sizes = np.bincount(labels.ravel(), mask.ravel())
    return np.asarray(mask & (sizes >= 0.01 * sizes.max())[labels])
