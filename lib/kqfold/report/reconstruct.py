"""The page of one reconstructed scan."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from markupsafe import Markup
from scipy import ndimage

from kqfold.data.scan import Scan
from kqfold.methods.fod.base import Estimate
from kqfold.methods.fod.patch import Patch
from kqfold.methods.fod.short import ShortScan
from kqfold.metrics.fod import white_matter
from kqfold.physics.csd import CSF, GM, msmt_csd
from kqfold.physics.maps import MM2_PER_S
from kqfold.physics.normalise import FULL_VOXEL
from kqfold.preprocess.pipeline import CheckedScan
from kqfold.report.glyphs import glyph_image, glyph_scale, show
from kqfold.report.page import image, new_figure, render, write_page
from kqfold.report.planes import NAMES, Planes, shown_axes
from kqfold.report.quality import quality_section, verdict_section
from kqfold.sphere import sh
from kqfold.sphere.peaks import find_peaks

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Panel = tuple[np.ndarray, str, tuple[float, float] | None]  # values or colours, a title, and any colour scale
GLYPHS = 19  # voxels across a panel
_SEARCH_MM = 4.0  # between the voxels whose peaks are found
_CROSSING_MM = 24.0  # about the width of the centrum semiovale


def write_report(
    name: str,
    checked: CheckedScan,
    short: ShortScan,
    estimate: Estimate,
    maps: Mapping[str, np.ndarray],
    residual: np.ndarray,
    by_volume: np.ndarray,
    summary: Mapping[str, object],
    notes: Sequence[str],
    path: Path,
) -> None:
    """`maps` are those saved. `residual` (V,) and `by_volume` (N,) are RMS residuals, over white matter at b=0."""
    scan = short.scan
    centre, axis = find_crossing(scan, estimate.tissues)
    square, planes = Patch.around(centre, scan.mask.shape, axis, GLYPHS), Planes(scan.mask, scan.grid, centre)
    section = render(
        "reconstruct.html",
        summary=summary,
        glyphs=_glyphs(short, estimate, square, str(summary["method"])),
        plane=NAMES[axis],
        maps=_maps(estimate, maps, planes, square),
        trust=_trust(maps["confidence"], residual, planes),
        planes=planes.caption,
        volumes=_volumes(short, by_volume, checked.numbers),
    )
    verdict = verdict_section(checked.quality, notes[len(checked.quality.lines) :])
    write_page(path, f"FODs of {name}", [verdict, section, quality_section(checked.quality)])


def find_crossing(scan: Scan, tissues: np.ndarray) -> tuple[tuple[int, ...], int]:
    """The middle of the square where most white matter has two peaks in its plane, and the axis across it."""
    step = np.where(
        np.array(scan.mask.shape) > 8, np.maximum(np.round(_SEARCH_MM / scan.grid.voxel_size), 1), 1
    ).astype(int)
    rows = scan.unmask(np.arange(1, len(tissues) + 1, dtype=np.int32) * white_matter(tissues))
    rows = rows[:: step[0], :: step[1], :: step[2]]
    directions, amplitudes = find_peaks(tissues[rows[rows > 0] - 1, :GM], 2)
    best = []
    for axis in shown_axes(scan.grid):
        across = scan.grid.affine[:3, axis] / scan.grid.voxel_size[axis]
        crossing = np.zeros(rows.shape)
        crossing[rows > 0] = (amplitudes[:, 1] + 1e-3) * (1 - (directions @ across) ** 2).prod(axis=1) ** 2
        window = np.where(
            np.arange(3) == axis, 1, np.maximum(_CROSSING_MM // (scan.grid.voxel_size * step), 1) // 2 * 2 + 1
        )
        crossings = ndimage.uniform_filter(crossing, window.astype(int), mode="constant")
        place = step * np.unravel_index(crossings.argmax(), crossings.shape)
        best.append((crossings.max(), tuple(place.tolist()), axis))
    return max(best)[1:]


def _glyphs(short: ShortScan, estimate: Estimate, square: Patch, label: str) -> Markup:
    scan = short.scan
    inside, rows = square.cut(scan.mask), square.cut(scan.unmask(np.arange(len(scan.signal))))
    plain = msmt_csd(scan.signal[rows[inside]], scan.gradients, short.responses) / estimate.field[rows[inside], None]
    panels = np.zeros((2, *inside.shape, GM), "f4")
    panels[0, inside], panels[1, inside] = estimate.tissues[rows[inside], :GM], plain[:, :GM]
    figure, frame = new_figure(10, 5.1), np.delete(scan.grid.affine[:3, :3], square.axis, axis=1)
    for axes, fods, title in zip(figure.subplots(1, 2), panels, (label, "Plain CSD of the same scan"), strict=True):
        show(axes, glyph_image(fods, frame, glyph_scale(panels[0, inside])), title)
    return image(figure, "FOD glyphs")


def _maps(estimate: Estimate, maps: Mapping[str, np.ndarray], planes: Planes, square: Patch) -> Markup:
    """What users take away. Fibre density is shown normalised, so that a bias field does not set its scale."""
    shown = {name: values[planes.rows] for name, values in maps.items()}
    tissues = estimate.tissues[planes.rows] / FULL_VOXEL
    along_axes = tissues[:, 1:6] @ sh.basis(np.eye(3), 2)[:, 1:].T
    colours = 0.9 * (along_axes - along_axes.min(-1, keepdims=True)) + 0.15 * tissues[:, :1]
    panels: list[Panel] = [
        (colours.clip(0, 1), "Fibre direction", None),
        (tissues[:, [CSF, GM, 0]].clip(0, 1), "CSF red, GM green, WM blue", None),
        (tissues[:, 0], "Fibre density", (0, 1.2)),
        (shown["free_water"], "Free water", (0, 1)),
    ]
    if "fa" in shown:
        panels += [(shown["fa"], "FA", (0, 1)), (shown["md"] / MM2_PER_S, "MD, µm²/ms", (0, 3))]
    figure = _panels(planes, panels)
    planes.outline(figure.axes[0], square.axis, (square.rows, square.columns))
    return image(figure, "Maps in three planes")


def _trust(confidence: np.ndarray, residual: np.ndarray, planes: Planes) -> Markup:
    percent = 100 * residual[planes.rows]
    panels: list[Panel] = [
        (confidence[planes.rows], "Confidence", (0.5, 1)),
        (percent, "Residual, % of WM at b=0", (0, 2.5 * np.median(percent) + 1e-3)),
    ]
    return image(_panels(planes, panels), "Confidence and residual in three planes")


def _panels(planes: Planes, panels: Sequence[Panel]) -> "Figure":
    """Two panels a row."""
    rows = len(panels) // 2
    figure = new_figure(10, rows * (4.7 * min(planes.aspect, 0.8) + 0.3))
    for axes, panel in zip(figure.subplots(rows, 2).ravel(), panels, strict=True):
        planes.show(axes, *panel)
    return figure


def _volumes(short: ShortScan, by_volume: np.ndarray, numbers: np.ndarray) -> Markup:
    gradients, figure = short.scan.gradients, new_figure(10, 1.8)
    axes, sizes = figure.add_subplot(), 100 * by_volume
    for shell, b in enumerate(gradients.shells):
        volumes = np.flatnonzero(gradients.shell == shell)
        axes.bar(numbers[volumes], sizes[volumes], label=f"b={b:.0f}")
    axes.set(xlabel="volume", ylabel="residual, %")
    axes.locator_params("x", integer=True)
    figure.legend(loc="outside right center", frameon=False)
    return image(figure, "Residual of each volume")
