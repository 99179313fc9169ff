"""The page of one reconstructed scan."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from markupsafe import Markup
from scipy import ndimage

from kqfold.methods.fod.base import Estimate
from kqfold.methods.fod.patch import Patch
from kqfold.methods.fod.short import ShortScan
from kqfold.physics.csd import CSF, GM, msmt_csd
from kqfold.physics.normalise import FULL_VOXEL
from kqfold.report.glyphs import glyph_image, glyph_scale, show
from kqfold.report.page import image, new_figure, render, write_page
from kqfold.sphere import sh

GLYPHS = 19  # voxels across a panel


def write_report(
    path: Path,
    name: str,
    short: ShortScan,
    estimate: Estimate,
    misfit: np.ndarray,
    by_volume: np.ndarray,
    summary: Mapping[str, object],
    notes: Sequence[str],
) -> None:
    """`misfit` (V,) and `by_volume` (N,) are RMS residuals, over white matter's signal at b=0."""
    scan, axis = short.scan, short.sampling.axis
    # Show the square that holds the most white matter, in one of the larger slices.
    plenty = ndimage.uniform_filter(
        scan.unmask(estimate.tissues[:, 0]), GLYPHS, mode="constant", axes=short.sampling.plane
    )
    plenty *= scan.mask.sum(short.sampling.plane, keepdims=True)
    centre = tuple(map(int, np.unravel_index(plenty.argmax(), plenty.shape)))
    square = Patch.around(centre, plenty.shape, axis, GLYPHS)
    section = render(
        "reconstruct.html",
        summary=summary,
        notes=notes,
        glyphs=_glyphs(short, estimate, square, str(summary["method"])),
        maps=_maps(short, estimate, misfit, square),
        volumes=_volumes(short, by_volume),
    )
    write_page(path, f"FODs of {name}", [section])


def _glyphs(short: ShortScan, estimate: Estimate, square: Patch, label: str) -> Markup:
    scan = short.scan
    inside, rows = square.cut(scan.mask), square.cut(scan.unmask(np.arange(len(scan.signal))))
    plain = msmt_csd(scan.signal[rows[inside]], scan.gradients, short.responses) / estimate.field[rows[inside], None]
    panels = np.zeros((2, *inside.shape, GM), "f4")
    panels[0, inside], panels[1, inside] = estimate.tissues[rows[inside], :GM], plain[:, :GM]
    figure, frame = new_figure(10, 5.1), scan.grid.affine[:3, list(short.sampling.plane)]
    for axes, fods, title in zip(figure.subplots(1, 2), panels, (label, "Plain CSD of the same scan"), strict=True):
        show(axes, glyph_image(fods, frame, glyph_scale(panels[0, inside])), title)
    return image(figure, "FOD glyphs")


def _maps(short: ShortScan, estimate: Estimate, misfit: np.ndarray, square: Patch) -> Markup:
    scan = short.scan
    plane = Patch.whole(square.index, scan.mask.shape, square.axis)
    inside, rows = plane.view(scan.mask), plane.view(scan.unmask(np.arange(len(scan.signal))))
    tissues, misfit = estimate.tissues[rows] / FULL_VOXEL, misfit[rows]
    leaning = tissues[..., 1:6] @ sh.basis(np.eye(3), 2)[:, 1:].T
    figure = new_figure(10, 2.9)
    fibres, fractions, sure, left = figure.subplots(1, 4)
    colours = 0.9 * (leaning - leaning.min(-1, keepdims=True)) + 0.15 * tissues[..., :1]
    show(fibres, colours.clip(0, 1) * inside[..., None], "Fibre direction")
    rows_at, columns_at = ((span.start - 0.5, span.stop - 0.5) for span in (square.rows, square.columns))
    fibres.plot(np.take(rows_at, [0, 1, 1, 0, 0]), np.take(columns_at, [0, 0, 1, 1, 0]), color="#ffd000", lw=0.8)
    show(fractions, tissues[..., [CSF, GM, 0]].clip(0, 1) * inside[..., None], "CSF red, GM green, WM blue")
    assert estimate.confidence is not None
    for axes, values, title, limits in (
        (sure, estimate.confidence[rows], "Confidence", (0.5, 1)),
        (left, 100 * misfit, "Residual, % of WM at b=0", (0, 200 * np.median(misfit[inside]) + 1e-3)),
    ):
        show(axes, np.where(inside, values, np.nan), title)
        axes.images[0].set(cmap="viridis", clim=limits)
        figure.colorbar(axes.images[0], shrink=0.7)
    for axes in figure.axes[:4]:
        spans = (np.flatnonzero(inside.any(other))[[0, -1]] + [-2, 2] for other in (1, 0))
        axes.set(**dict(zip(("xlim", "ylim"), spans, strict=True)))
    return image(figure, "Maps of one slice")


def _volumes(short: ShortScan, by_volume: np.ndarray) -> Markup:
    gradients, figure = short.scan.gradients, new_figure(10, 1.8)
    axes, sizes = figure.add_subplot(), 100 * by_volume
    for shell, b in enumerate(gradients.shells):
        volumes = np.flatnonzero(gradients.shell == shell)
        axes.bar(volumes, sizes[volumes], label=f"b={b:.0f}")
    axes.set(xlabel="volume", ylabel="residual, %")
    axes.locator_params("x", integer=True)
    figure.legend(loc="outside right center", frameon=False)
    return image(figure, "Residual of each volume")
