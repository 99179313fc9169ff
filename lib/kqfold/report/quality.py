"""Whether to trust a scan: its verdict, its motion by volume, and its outlier slices."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from markupsafe import Markup

from kqfold.data.scan import Scan
from kqfold.physics.tensors import fit_tensors, fractional_anisotropy, principal_directions
from kqfold.preprocess.findings import Quality
from kqfold.report.page import image, new_figure, render
from kqfold.report.planes import Planes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_AXIS_COLOURS = {"left-right": "#c0392b", "back-front": "#2e8b57", "down-up": "#1f5fa8"}
_ERROR_RANGE = 40  # percent, either way


def verdict_section(quality: Quality, notes: Sequence[str] = ()) -> Markup:
    return render("verdict.html", verdict=quality.verdict, findings=quality.findings, notes=notes)


def quality_section(quality: Quality, scan: Scan | None = None) -> Markup:
    """The figures, after the anatomy of `scan` if one is given."""
    anatomy, caption = _anatomy(scan) if scan else (None, "")
    record = quality.by_volume
    figure = new_figure(10, 5.6 if "translation_mm" in record else 2.6)
    if "translation_mm" in record:
        *curves, outliers = figure.subplots(4, sharex=True, height_ratios=[1, 1, 0.6, 2.2])
        _motion(curves, record)
    else:
        outliers = figure.add_subplot()
    _outliers(outliers, record)
    return render(
        "quality.html", anatomy=anatomy, caption=caption, volumes=image(figure, "Motion and outliers by volume")
    )


def _motion(panels: Sequence["Axes"], record: dict[str, Any]) -> None:
    shifts, turns, eddy = panels
    for axes, key, label in ((shifts, "translation_mm", "shift, mm"), (turns, "rotation_degrees", "turn, degrees")):
        values = np.array(record[key], float)
        for column, (name, colour) in zip(values.T, _AXIS_COLOURS.items(), strict=True):
            axes.plot(record["volumes"], column, ".-", color=colour, lw=1, ms=3, label=name)
        limit = max(1.0, 1.1 * np.abs(values).max())  # so that a still head looks still
        axes.set(ylabel=label, ylim=(-limit, limit))
    shifts.legend(frameon=False, ncols=3, loc="lower right", bbox_to_anchor=(1, 0.95))
    eddy.plot(record["volumes"], record["eddy_mm"], ".", color="#5a6573", clip_on=False)
    eddy.set(ylabel="eddy, mm", ylim=(0, max(1.0, 1.1 * max(record["eddy_mm"]))))


def _outliers(axes: "Axes", record: dict[str, Any]) -> None:
    volumes = record["volumes"]
    errors = np.full((len(record["slice_error"]), max(volumes) + 1), np.nan)
    errors[:, volumes] = 100 * np.array(record["slice_error"], float)
    axes.set_facecolor("#d9dee5")
    shown = axes.imshow(
        errors, "RdBu", aspect="auto", origin="lower", vmin=-_ERROR_RANGE, vmax=_ERROR_RANGE, interpolation="nearest"
    )
    axes.plot(*np.reshape(record["outlier_slices"], (-1, 2)).T[::-1], "kx", ms=4)
    axes.figure.colorbar(shown, cax=axes.inset_axes((1.01, 0, 0.012, 1)), label="% from prediction")
    axes.set(xlabel="volume", ylabel="slice")
    axes.locator_params(integer=True)


def _anatomy(scan: Scan) -> tuple[Markup, str]:
    centre = np.quantile(np.argwhere(scan.mask), 0.5, axis=0, method="lower")
    planes = Planes(scan.mask, scan.grid, tuple(centre))
    signal, b0 = scan.signal[planes.rows], scan.gradients.b0
    tensors = fit_tensors(signal, scan.gradients)
    figure = new_figure(10, 2 * (5 * min(planes.aspect, 0.8) + 0.3))
    panels = figure.subplots(2, 2).ravel()
    for axes, flags, title in ((panels[0], b0, "Mean b=0"), (panels[1], ~b0, "Mean of the weighted volumes")):
        mean = signal[:, flags].mean(axis=1)
        planes.show(axes, mean.clip(0, np.quantile(mean, 0.99)), title)
    fa = fractional_anisotropy(tensors)
    planes.show(panels[2], fa, "FA")
    planes.show(panels[3], (1.4 * fa[:, None] * np.abs(principal_directions(tensors))).clip(0, 1), "Colour FA")
    return image(figure, "The corrected scan in three planes"), planes.caption
