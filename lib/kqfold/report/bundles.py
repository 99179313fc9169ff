"""The page on a scan's bundles. There are dozens on it, so they are drawn without matplotlib."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from markupsafe import Markup
from PIL import Image, ImageDraw
from scipy import ndimage

from kqfold.bundles.find import CORE
from kqfold.bundles.segment import Segmentation
from kqfold.bundles.tracking import Tracks
from kqfold.report.page import render
from kqfold.tracts.volumes import Volume

_PIXELS = 200  # a panel's side
_DRAWN = 1000  # streamlines
_WHITE_FA = 0.9
_OPAQUE = 0.9  # the quantile of a bundle's pixels from which it hides the anatomy
_EDGES = {0: "PA", 1: "LR", 2: "LR"}  # the letters beside a panel, by the axis that it is seen along
# Each profile's label, the factor to its unit there, and the top of its axis.
_PLOTS = {"fa": ("FA", 1, 1), "md": ("MD, µm²/ms", 1e3, 1.5), "fibre_density": ("fibre density", 1, 1)}
_PLOTS |= {"free_water": ("free water", 1, 0.5)}


def bundles_section(found: Segmentation, rows: Sequence[Mapping[str, Any]], atlas: str, stand_in: bool) -> Markup:
    """`rows` are those of bundles.tsv."""
    cards = [
        {"name": bundle.name, "picture": base64.b64encode(draw_bundles(found, [bundle.tracks], (0, None))).decode()}
        | {"plots": _plots(found.measured[bundle.name].profiles)}
        for bundle in found.bundles
        if bundle.tracks
    ]
    table = [
        {
            "bundle": row["bundle"],
            "status": row["status"],
            "volume, ml": row["volume_ml"],
            "length, mm": row["length_mm"],
        }
        | {label: row[name] and row[name] * factor for name, (label, factor, _) in _PLOTS.items()}
        for row in rows
    ]
    return render(
        "bundles.html",
        atlas=atlas,
        stand_in=stand_in,
        quality=found.quality,
        overview=base64.b64encode(draw_overview(found)).decode(),
        missing=[row for row in rows if row["status"] != "found"],
        table=table,
        cards=cards,
    )


def draw_overview(found: Segmentation) -> bytes:
    """A JPEG of all the bundles, from the side, the front and above."""
    return draw_bundles(found, [bundle.tracks for bundle in found.bundles if bundle.tracks], (0, 1, 2))


def draw_bundles(found: Segmentation, bundles: Sequence[Tracks], axes: Sequence[int | None]) -> bytes:
    """A JPEG of bundles seen along some axes of the upright head, each over the slice of FA through their middle.

    None stands for whichever of the coronal and axial views shows more of them. Rings mark a lone bundle's node 0.
    """
    left, _, right = np.linalg.svd(found.registration.affine[:3, :3])
    upright = (left @ right).astype(np.float32)  # columns: the template's axes in the scan
    brain = found.fa.points(found.fa.data > 0)[::20] @ upright
    size = 1.04 * float(np.ptp(brain, axis=0).max()) / _PIXELS
    low = (brain.min(axis=0) + brain.max(axis=0) - size * _PIXELS) / 2
    drawn = [
        tracks.select(np.arange(min(len(tracks.stops), _DRAWN // len(bundles) ** 0.5), dtype=int)) for tracks in bundles
    ]
    points = np.concatenate([each.points[:, :3] for each in drawn]) @ upright if drawn else brain
    steps = np.abs(np.diff(points, axis=0, append=points[-1:]))
    lengths = np.linalg.norm(steps, axis=1, keepdims=True)
    colours = steps * ((lengths < 1.01 * np.median(lengths)) & bool(drawn)) / np.median(lengths)  # none between lines
    start = np.median(drawn[0].at(np.array(CORE[:1]))[0][:, 0], axis=0) @ upright if len(drawn) == 1 else None

    picture = Image.new("RGB", (_PIXELS * len(axes), _PIXELS))
    pen = ImageDraw.Draw(picture)
    for place, wanted in enumerate(axes):
        axis = 1 + int(points[:, 1].std() > points[:, 2].std()) if wanted is None else wanted
        across = [each for each in range(3) if each != axis]
        plane = np.full((_PIXELS, _PIXELS, 3), np.median(points[::10, axis]))
        plane[..., across] = low[across] + size * (np.moveaxis(np.indices((_PIXELS, _PIXELS)), 0, -1) + 0.5)
        panel = _panel(found.fa, plane @ upright.T, (points[:, across] - low[across]) / size, colours)
        picture.paste(Image.fromarray(np.rot90(panel)), (place * _PIXELS, 0))
        for letter, x in zip(_EDGES[axis], (3, _PIXELS - 10), strict=True):
            pen.text((place * _PIXELS + x, 2), letter)
        if start is not None:
            x, y = (start[across] - low[across]) / size
            pen.circle((place * _PIXELS + x, _PIXELS - y), 3, outline="yellow")
    buffer = io.BytesIO()
    picture.save(buffer, "jpeg", quality=88, subsampling=0)
    return buffer.getvalue()


def _panel(fa: Volume, plane: np.ndarray, pixels: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """(P, P, 3) uint8: (N, 3) colours at (N, 2) pixels, over FA at the (P, P, 3) world points of a plane."""
    grey = np.clip(fa.at(plane) * fa.contains(plane) / _WHITE_FA, 0, 1)[..., None]
    flat = np.ravel_multi_index(tuple(pixels.astype(int).T), (_PIXELS, _PIXELS), "clip")
    sums = np.stack([np.bincount(flat, colour, _PIXELS**2) for colour in colours.T], -1).reshape(_PIXELS, _PIXELS, 3)
    sums = ndimage.gaussian_filter(sums, 0.5, axes=(0, 1))
    amount = sums.max(axis=2, keepdims=True)
    opacity = np.sqrt(amount / np.quantile(amount[amount > 1], _OPAQUE)).clip(max=1) if (amount > 1).any() else 0
    return np.asarray(255 * (0.8 * grey * (1 - opacity) + opacity * sums / (amount + 1e-9)), np.uint8)


def _plots(profiles: Mapping[str, np.ndarray]) -> list[dict[str, str]]:
    """For each measure, an SVG polyline in a square of 100."""
    plots = []
    for name, (label, factor, usual_top) in _PLOTS.items():
        values = profiles[name] * factor
        top = usual_top * max(1, int(np.ceil(values.max() / usual_top)))
        points = " ".join(f"{node},{100 * (1 - value / top):.1f}" for node, value in enumerate(values))
        plots.append({"label": label, "top": f"{top:g}", "points": points})
    return plots
