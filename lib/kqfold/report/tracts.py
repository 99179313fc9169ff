"""The report on the tracts of one scan or of a cohort: overlays, flags and profiles."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from markupsafe import Markup

from kqfold.provenance import read_json
from kqfold.report.overlay import COLOURS
from kqfold.report.page import image, new_figure, render
from kqfold.tracts.profiles import Profiles
from kqfold.tracts.settings import AREAS

_LABELS = {"fa": "FA", "md": "MD (µm²/ms)"}
_SIDES = (("Left", "#1f5fa8"), ("Right", "#d9731a"))


def tracts_section(
    folders: Mapping[str, Path],
    heading: str = "Tracts",
    most: int | None = None,
    protocols: Mapping[str, str] | None = None,
) -> Markup:
    """From each scan's name and its folder of results. Overlays run from the worst registration, up to `most`."""
    profiles = {name: Profiles.read(folder) for name, folder in folders.items()}
    sidecars = {name: read_json(folder / "tensors.json") for name, folder in folders.items()}
    qualities = {name: sidecar["Registration"] for name, sidecar in sidecars.items()}
    order = sorted(folders, key=lambda name: (profiles[name].covered.any(), qualities[name]["correlation"]))
    scans = [
        {
            "name": name,
            "overlay": base64.b64encode((folders[name] / "overlay.jpg").read_bytes()).decode(),
            "flags": profiles[name].flags,
            "notes": sidecars[name]["Notes"],
        }
        for name in order[:most]
    ]
    rows = [
        {
            "scan": name,
            **({"protocol": protocols.get(name)} if protocols else {}),
            "scan quality": sidecars[name].get("Quality", {}).get("verdict"),  # results of release 0.1 have none
            "registration": "passed" if qualities[name]["passed"] else "FAILED",
            "r, affine": qualities[name]["affine_correlation"],
            "r, warped": qualities[name]["correlation"],
            "brain covered": qualities[name]["overlap"],
            "positions": f"{profiles[name].covered.sum()} of {profiles[name].covered.size}",
        }
        for name in order
    ]
    is_smatt = "only" not in sidecars[order[0]]["Settings"]["atlas"]  # and not bundles, tracked for a classifier
    sampled = [each for each in profiles.values() if each.covered.any()]
    return render(
        "tracts.html",
        heading=heading,
        atlas=profiles[order[0]].atlas,
        stand_in=sidecars[order[0]]["Settings"]["atlas"]["stand_in"],
        rows=rows,
        failed=sum(not quality["passed"] for quality in qualities.values()),
        scans=scans,
        colours=COLOURS if is_smatt else None,
        profiles=_draw_profiles(sampled) if sampled and is_smatt else None,
    )


def _draw_profiles(profiles: Sequence[Profiles]) -> Markup:
    measures = [each.measures() for each in profiles]
    figure = new_figure(10.5, 3.9)
    axes = figure.subplots(len(_LABELS), len(AREAS), sharex=True, sharey="row")
    for row, (measure, label) in zip(axes, _LABELS.items(), strict=True):
        values = np.stack([each[measure] for each in measures]).reshape(len(profiles), 2, len(AREAS), -1)
        # One line for all scans, broken by a NaN after each.
        values = np.pad(values, [(0, 0)] * 3 + [(0, 1)], constant_values=np.nan)
        positions = np.tile(np.arange(1, values.shape[-1] + 1), len(profiles))
        for area, axis in enumerate(row):
            for side, (name, colour) in enumerate(_SIDES):
                width = max(0.3, 1.5 / len(profiles) ** 0.5)
                axis.plot(positions, values[:, side, area].ravel(), color=colour, lw=width, label=name)
            axis.set(xlim=(0, values.shape[-1]), xticks=[1, 13, 26])
        row[0].set_ylabel(label)
    for axis, name in zip(axes[0], AREAS, strict=True):
        axis.set_title(name)
    axes[0, 0].set_ylim(0, 1)
    for line in axes[0, -1].legend(frameon=False, ncols=2, handlelength=1, columnspacing=0.8).get_lines():
        line.set_linewidth(1.5)
    figure.supxlabel("position, from the brainstem to the cortex", fontsize=9)
    return image(figure, "FA and mean diffusivity along each tract")
