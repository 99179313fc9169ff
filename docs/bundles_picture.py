"""Draws the README's picture, of the bundles tracked in a simulated short scan: python docs/bundles_picture.py"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from scipy import ndimage

from kqfold.bundles.settings import Tracking
from kqfold.data.files import Reading, ScanFiles
from kqfold.data.write import write_scan
from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.subject import make_gradients, simulate
from kqfold.stages.bundles import Bundles, track_scan

BACKGROUND = "#0b0e14"
DRAWN = 160  # streamlines of each bundle
# The world axes that point right, up and towards the viewer.
VIEWS = {
    "from the left": [[0, -1, 0], [0, 0, 1], [-1, 0, 0]],
    "from behind": [[1, 0, 0], [0, 0, 1], [0, -1, 0]],
    "from above": [[1, 0, 0], [0, 1, 0], [0, 0, 1]],
}


def track() -> Bundles:
    grid, gradients = brain_grid(2.5), make_gradients({0: 1, 1000: 12})
    with TemporaryDirectory() as folder:
        write_scan(Path(folder, "dwi"), simulate(grid, gradients, seed=3).dense, grid, gradients)
        return track_scan(ScanFiles(dwi=Path(folder, "dwi.nii.gz")), None, Reading(), Tracking(stand_in=True), "cpu")


def draw(bundles: dict[str, list[np.ndarray]], brain: np.ndarray) -> Figure:
    """`brain` is (N, 3) world points that fill it. Segments are painted from far to near, and lit from the front."""
    lines = [line[::2] for each in bundles.values() for line in each[:: len(each) // DRAWN + 1]]
    segments = np.concatenate([np.stack([line[:-1], line[1:]], axis=1) for line in lines])
    tangents = np.concatenate([np.gradient(ndimage.gaussian_filter1d(line, 1.5, axis=0), axis=0)[1:] for line in lines])
    tangents /= np.linalg.norm(tangents, axis=1, keepdims=True)
    random = np.random.default_rng(0)
    grain = np.repeat(random.uniform(0.7, 1.1, len(lines)), [len(line) - 1 for line in lines])

    views = {title: np.array(axes, float).T for title, axes in VIEWS.items()}
    widths = [np.ptp(brain @ view[:, 0]) + 16 for view in views.values()]
    height = np.ptp(brain[:, 1]) + 12
    figure = Figure((12, 12 * height / sum(widths)), facecolor=BACKGROUND)
    panels = figure.subplots(
        1, 3, width_ratios=widths, gridspec_kw={"wspace": 0, "left": 0, "right": 1, "bottom": 0, "top": 1}
    )
    for panel, width, (title, view) in zip(panels, widths, views.items(), strict=True):
        flat, seen = brain @ view[:, :2], segments @ view
        centre = (flat.min(axis=0) + flat.max(axis=0)) / 2
        limits = [(middle - size / 2, middle + size / 2) for middle, size in zip(centre, (width, height), strict=True)]
        thickness = np.histogram2d(*flat.T, bins=(int(width), int(height)), range=limits)[0]
        glass = np.sqrt(ndimage.gaussian_filter(thickness, 2).T / ndimage.gaussian_filter(thickness, 2).max())
        shade = np.dstack([*np.ones((3, *glass.shape)), 0.13 * glass])
        panel.imshow(shade, extent=(*limits[0], *limits[1]), origin="lower", interpolation="bicubic")

        depth = seen[:, :, 2].mean(axis=1)
        order = depth.argsort()
        nearness = np.interp(depth, np.quantile(depth, [0.02, 0.9]), [0.35, 1.15])
        light = 0.45 + 0.55 * np.sqrt(1 - (tangents @ view[:, 2]) ** 2)
        colours = (0.14 + 0.86 * np.abs(tangents) ** 1.3) * (grain * nearness * light)[:, None]
        panel.add_collection(
            LineCollection(seen[order, :, :2], colors=colours[order].clip(0, 1), linewidths=0.55, capstyle="round")
        )
        panel.text(0.04, 0.03, title, color="#8b95a5", fontsize=11, transform=panel.transAxes)
        panel.set(xlim=limits[0], ylim=limits[1])
        panel.axis("off")
    return figure


if __name__ == "__main__":
    result = track()
    print(*result.notes, sep="\n")
    points = np.argwhere(result.mask) @ result.affine[:3, :3].T + result.affine[:3, 3]
    figure = draw(result.streamlines, points)
    figure.savefig(Path(__file__).with_name("bundles.jpg"), dpi=140, pil_kwargs={"quality": 85, "subsampling": 0})
