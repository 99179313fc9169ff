"""The figures of an upsample study."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from markupsafe import Markup

from kqfold.methods.upsample.base import Upsampler
from kqfold.report.glyphs import show
from kqfold.report.page import image, new_figure
from kqfold.studies.upsample.protocol import DirectionSubset

CHANNELS = 6  # of a kernel that are drawn


def prediction_figure(pictures: Mapping[str, Path], samplings: Sequence[DirectionSubset]) -> Markup | None:
    """For the shortest scan of each mode, a left-out volume and each method's prediction, over their error maps."""
    found = {label: arrays for label, path in pictures.items() if (arrays := dict(np.load(path)))}
    shortest: dict[str, DirectionSubset] = {}
    for sampling in sorted(samplings, key=lambda sampling: sampling.directions):
        if any(sampling.name in arrays for arrays in found.values()):
            shortest.setdefault(sampling.mode, sampling)
    if not shortest:
        return None
    columns = 1 + len(found)
    width = min(2.3, 10 / columns)
    figure = new_figure(width * columns + 0.6, 2.4 * width * len(shortest))
    grid = figure.subplots(2 * len(shortest), columns, squeeze=False)
    for signals, errors, sampling in zip(grid[::2], grid[1::2], shortest.values(), strict=True):
        stack = np.stack([arrays[sampling.name] for arrays in found.values()])  # (method, 3, X, Y)
        inside = stack[0, 2] > 0
        brightest, worst = np.percentile(stack[0, 0][inside], 99.5), np.percentile(stack[:, 2][:, inside], 99)
        for axes, title, picture in zip(signals, ["Left out", *found], [stack[0, 0], *stack[:, 1]], strict=True):
            show(axes, picture, title)
            axes.images[0].set_clim(0, brightest)
        errors[0].set_axis_off()
        errors[0].text(0.5, 0.5, f"Errors,\n{sampling.mode},\nfrom {sampling.directions} directions", ha="center")
        for axes, picture in zip(errors[1:], stack[:, 2], strict=True):
            show(axes, picture)
            axes.images[0].set(cmap="magma", clim=(0, worst))
        figure.colorbar(errors[-1].images[0], ax=errors[-1], shrink=0.8, label="% of b=0")
    return image(figure, "A left-out volume, its predictions and their errors")


def kernel_figures(models: Mapping[str, Path]) -> dict[str, Markup]:
    """Each PCCNN's angular kernel on the hemisphere about the target: a row for each pair of shells it knows."""
    if not models:
        return {}
    from kqfold.methods.upsample.pccnn import PCCNN

    edges = np.linspace(0, np.pi / 2, 46)
    drawn = {}
    for label, folder in models.items():
        if not isinstance(method := Upsampler.load(folder), PCCNN):
            continue
        pairs = method.conditions.shell_pairs[:3]
        weights = np.stack([method.kernel((edges[1:] + edges[:-1]) / 2, *pair) for pair in pairs])  # (pair, angle, C)
        chosen = np.sort(np.argsort(-weights.std(axis=1).mean(axis=0))[:CHANNELS])
        limit = np.abs(weights[..., chosen]).max()
        figure = new_figure(10, 1.45 * len(pairs) + 0.3)
        grid = figure.subplots(len(pairs), len(chosen), squeeze=False, subplot_kw={"projection": "polar"})
        for row, (b_in, b_out), values in zip(grid, pairs, weights, strict=True):
            for axes, channel in zip(row, chosen, strict=True):
                axes.set(xticks=[], yticks=[], title=f"channel {channel}" if axes in grid[0] else "")
                rings = np.repeat(values[:, channel, None], 60, axis=1)
                mesh = axes.pcolormesh(np.linspace(0, 2 * np.pi, 61), edges, rings, cmap="RdBu_r", clim=(-limit, limit))
            row[0].set_ylabel(f"b={b_in:.0f} to {b_out:.0f}")
        figure.colorbar(mesh, ax=grid, shrink=0.9, label="weight")
        drawn[label] = image(figure, f"Sampled kernel weights of {label}")
    return drawn
