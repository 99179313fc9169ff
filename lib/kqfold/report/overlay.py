"""The tracts' outlines over a scan's own FA. It is drawn for every scan of a cohort, so without matplotlib."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageColor, ImageDraw
from scipy import ndimage

from kqfold.files import atomic_path
from kqfold.tracts.atlas import TractAtlas
from kqfold.tracts.extract import Extraction
from kqfold.tracts.settings import AREAS, POSITIONS
from kqfold.tracts.volumes import Floats

COLOURS = dict(zip(AREAS, ("#e8382f", "#f0a202", "#2db84d", "#2f8fff", "#e05fd8", "#19c3c9"), strict=True))

_PIXELS = 220  # a panel's side
_INSIDE = 0.35  # the share of tract at which an outline is drawn
_ACROSS = {1: (0, 2), 2: (0, 1)}  # a coronal or axial panel's horizontal and vertical axes
_VIEWS = ((1, 14), (2, 4), (2, 10), (2, 16), (2, 22))  # an axis, and the position of the first tract that it cuts


def write_overlay(path: Path, extraction: Extraction, atlas: TractAtlas) -> None:
    """One coronal and four axial slices. The head is turned upright, but neither stretched nor warped."""
    affine = extraction.registration.affine
    left, _, right = np.linalg.svd(affine[:3, :3])
    upright = left @ right  # columns: the template's axes in the scan
    points = extraction.registration.to_scan(atlas.points) @ upright
    brain = extraction.fa.points(extraction.fa.data > 0) @ upright
    corners = np.array([extreme(np.vstack([brain, points]), axis=0) for extreme in (np.min, np.max)])
    size = float(np.ptp(corners, axis=0).max()) / _PIXELS
    low = corners.mean(axis=0) - size * _PIXELS / 2
    levels = atlas.mean(points)
    # Wide enough to join the atlas's points into a density.
    sigma = 0.55 * float(atlas.template.voxel_size.mean())

    panels = []
    for axis, position in _VIEWS:
        across, level = list(_ACROSS[axis]), levels[position, axis]
        plane = np.full((_PIXELS, _PIXELS, 3), level)
        plane[..., across] = low[across] + size * (np.moveaxis(np.indices((_PIXELS, _PIXELS)), 0, -1) + 0.5)
        world = plane @ upright.T
        grey = np.clip(extraction.fa.at(world) * extraction.fa.contains(world) / 0.8, 0, 1)
        panel = np.repeat((255 * grey).astype(np.uint8)[..., None], 3, axis=-1)
        depth = np.exp(-0.5 * ((points[:, axis] - level) / sigma) ** 2) / (sigma * np.sqrt(2 * np.pi))
        pixels = (points[:, across] - low[across]) / size
        for area, colour in enumerate(COLOURS.values()):
            own = atlas.places // POSITIONS % len(AREAS) == area
            outline = _outline(pixels[own], (atlas.volumes * depth)[own] / size**2, sigma / size)
            panel[outline] = ImageColor.getrgb(colour)
        panels.append(np.rot90(panel))

    picture = Image.fromarray(np.hstack(panels))
    pen = ImageDraw.Draw(picture)
    pen.text((4, 3), "L")
    pen.text((_PIXELS - 14, 3), "R")
    pen.text((4, _PIXELS - 14), atlas.name)
    with atomic_path(path) as scratch:
        picture.save(scratch, quality=85, subsampling=0)


def _outline(pixels: Floats, shares: Floats, sigma: float) -> np.ndarray:
    """The edge of the region that points (N, 2) fill, each with its share of a pixel."""
    density = np.zeros((_PIXELS, _PIXELS))
    np.add.at(density, tuple(np.clip(pixels.astype(int), 0, _PIXELS - 1).T), shares)
    inside = ndimage.gaussian_filter(density, sigma) > _INSIDE
    return inside & ~ndimage.binary_erosion(inside)
