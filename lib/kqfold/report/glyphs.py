"""FOD glyphs on a slice."""

from typing import TYPE_CHECKING

import numpy as np

from kqfold.sphere import sh

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PIXELS = 24  # across a voxel
TURNS, TILTS = 72, 13  # the directions sampled: around the line of sight, and out of the plane


def glyph_image(fods: np.ndarray, frame: np.ndarray, scale: float) -> np.ndarray:
    """(H, W, 45) -> (H x PIXELS, W x PIXELS, 3) RGB: each FOD's outline along the line of sight, coloured by direction.

    `frame` (3, 2) holds the world directions of the two array axes. An amplitude of `scale` reaches the voxel's edge.
    """
    first, second = (frame / np.linalg.norm(frame, axis=0)).T
    turn = np.linspace(0, 2 * np.pi, TURNS, endpoint=False)[:, None, None]
    tilt = np.radians(np.linspace(-75, 75, TILTS))[:, None]
    directions = np.cos(tilt) * (np.cos(turn) * first + np.sin(turn) * second) + np.sin(tilt) * np.cross(first, second)
    reach = np.tensordot(fods, sh.basis(directions), (2, 2)) * np.cos(tilt[:, 0]) / scale  # (H, W, TURNS, TILTS)
    colours = np.abs(directions[np.arange(TURNS), reach.argmax(-1)])

    down, across = np.meshgrid(*[np.linspace(-1, 1, PIXELS)] * 2, indexing="ij")
    sector = np.rint(np.arctan2(across, down) / (2 * np.pi) * TURNS).astype(int) % TURNS
    cover = ((reach.max(-1)[..., sector] - np.hypot(down, across)) * PIXELS / 2 + 0.5).clip(0, 1)
    pixels = cover[..., None] * (0.15 + 0.85 * colours[:, :, sector])
    return pixels.transpose(0, 2, 1, 3, 4).reshape(len(fods) * PIXELS, -1, 3).clip(0, 1)


def glyph_scale(fods: np.ndarray) -> float:
    """An amplitude that suits these FODs, to be shared by the panels that are compared with them."""
    return max(1.1 * float(np.percentile(np.linalg.norm(fods, axis=-1), 75)), 1e-6)


def show(axes: "Axes", image: np.ndarray, title: str = "") -> None:
    """Show a slice with its first axis to the right and its second upwards."""
    axes.imshow(image.swapaxes(0, 1), origin="lower", cmap="gray")
    axes.set_title(title)
    axes.set_axis_off()
