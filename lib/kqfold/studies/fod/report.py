"""The figures of an FOD study."""

import itertools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.patches import Rectangle
from scipy.ndimage import uniform_filter

from kqfold.data.images import read_image
from kqfold.methods.fod.patch import Patch
from kqfold.methods.fod.short import ShortScan
from kqfold.report.glyphs import glyph_image, glyph_scale, show
from kqfold.report.page import image, new_figure
from kqfold.sphere import sh
from kqfold.sphere.peaks import find_peaks
from kqfold.studies.fod.dataset import Slab, Target

PANEL_VOXELS = 11  # across a panel of glyphs
OVERLAYS_A_ROW = 8


def glyph_figure(target_folder: Path, short_folder: Path, estimates: Mapping[str, Path]) -> Markup:
    """FOD glyphs in a region of crossing fibres: the reference's, then those of each image in `estimates`, by label."""
    target, short = Target.read(target_folder), ShortScan.read(short_folder)
    frame = short.scan.grid.affine[:3, list(short.sampling.plane)]
    patch = _crossing_region(target, short.sampling.axis, np.cross(*frame.T))
    panels = {"Reference (full scan)": patch.cut(target.tissues)[..., : sh.COEFFICIENTS]}
    scale = glyph_scale(*panels.values())
    panels |= {label: patch.cut(read_image(path)[0]) for label, path in estimates.items()}
    columns = 4 if len(panels) in (4, 7, 8) else 3
    rows = math.ceil(len(panels) / columns)
    figure = new_figure(10, (10 / columns + 0.25) * rows)
    for place, (title, fods) in enumerate(panels.items(), 1):
        show(figure.add_subplot(rows, columns, place), glyph_image(fods, frame, scale), title)
    return image(figure, "FOD glyphs of a crossing region")


def _crossing_region(target: Target, axis: int, normal: np.ndarray) -> Patch:
    """The square with the most fibre in second peaks, counting those that can be seen in the plane."""
    directions, amplitudes = find_peaks(target.tissues[target.scored][:, : sh.COEFFICIENTS], 2)
    second_peak = np.zeros(target.scored.shape)
    second_peak[target.scored] = (amplitudes * (1 - (directions @ normal) ** 2 / (normal @ normal))).min(1)
    totals = uniform_filter(second_peak, [1 if other == axis else PANEL_VOXELS for other in range(3)], mode="constant")
    centre = tuple(map(int, np.unravel_index(totals.argmax(), totals.shape)))
    return Patch.around(centre, totals.shape, axis, PANEL_VOXELS)


def sampling_figure(short_folder: Path) -> dict[str, Any]:
    """The k masks, directions and an aliased image of one short scan, with its achieved rates."""
    short = ShortScan.read(short_folder)
    sampling, gradients = short.sampling, short.scan.gradients
    figure = new_figure(10, 2.8)
    first_mask, mean_mask, aliased = (figure.add_subplot(1, 4, place) for place in (1, 2, 3))
    masks = np.fft.fftshift(sampling.masks.squeeze(sampling.axis), (0, 1)).astype(float)
    panels = (first_mask, masks[..., 0], "k mask, first volume"), (mean_mask, masks.mean(-1), "Mean k mask")
    for axes, mask, title in panels:
        show(axes, mask, title)
        axes.images[0].set_clim(0, 1)
    volume = int(np.argmax(gradients.shell == 1))
    picture = short.scan.unmask(short.scan.signal[:, volume]) if short.images is None else short.images[..., volume]
    middle_slice = picture.take(picture.shape[sampling.axis] // 2, sampling.axis)
    show(aliased, middle_slice, f"As measured, b={gradients.shells[1]:.0f}")
    disc = figure.add_subplot(1, 4, 4, projection="polar", title="Directions kept")
    for shell, b in enumerate(gradients.shells[1:], 1):
        x, y, z = gradients.directions[gradients.shell == shell].T
        disc.plot(np.arctan2(y, x) + np.pi * (z < 0), np.sqrt(1 - np.abs(z)), ".", label=f"b={b:.0f}")
    disc.set(xticks=[], yticks=[], ylim=(0, 1.05))  # an equal-area projection of the upper hemisphere
    figure.legend(loc="outside right center", frameon=False)
    return {"masks": image(figure, "Sampling masks"), "sampling": sampling, "gradients": gradients}


def patch_overlays(slabs: Mapping[str, Path]) -> list[Markup]:
    """Each scan's patch and mask on its mean weighted image, a row of scans a figure."""
    rows, remaining = [], iter(slabs.items())
    while row := list(itertools.islice(remaining, OVERLAYS_A_ROW)):
        figure = new_figure(10, 1.7)
        figure.set_layout_engine("none")
        for place, (name, folder) in enumerate(row):
            slab = Slab.read(folder)
            patch, plane = slab.patch, Patch.whole(slab.patch.index, slab.mask.shape, slab.axis)
            axes = figure.add_axes((place / OVERLAYS_A_ROW, 0, 0.98 / OVERLAYS_A_ROW, 0.86))
            show(axes, plane.view(slab.dense)[..., ~slab.gradients.b0].mean(-1))
            axes.set_title(name, fontsize=6, pad=2)
            axes.contour(plane.view(slab.mask).T, [0.5], colors="#4cc9f0", linewidths=0.5)
            corner = patch.rows.start - 0.5, patch.columns.start - 0.5
            axes.add_patch(Rectangle(corner, len(patch.rows), len(patch.columns), fill=False, color="#ffd000"))
        rows.append(image(figure, "Position of the patch in each scan", "jpeg"))
    return rows
