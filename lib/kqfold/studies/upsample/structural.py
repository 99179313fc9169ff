"""Bring T1- and T2-weighted images onto a diffusion scan's voxels."""

from pathlib import Path

import numpy as np

from kqfold.data.grid import Grid
from kqfold.data.images import open_image, read_image
from kqfold.data.structural import StructuralFiles
from kqfold.errors import InputError
from kqfold.methods.upsample.patches import Normalisation
from kqfold.tracts.volumes import Volume, move

MIN_IN_VIEW = 0.9  # the share of the brain that an image's field of view must hold
MIN_POSITIVE = 0.5  # and the share where it must be above zero: skull stripping may blank some, but not most


def read_structural(files: StructuralFiles, mask: np.ndarray, grid: Grid) -> np.ndarray:
    """(V, 2), as `StructuralScan` holds them. The headers are trusted: nothing is registered."""
    points = move(grid.affine, np.argwhere(mask).astype(float))
    return np.stack([_resampled(path, points, grid.voxel_size.min()) for path in (files.t1w, files.t2w)], 1)


def _resampled(path: Path, points: np.ndarray, spacing: float) -> np.ndarray:
    if (count := open_image(path).count) > 1:
        raise InputError(f"{path} has {count} volumes. Give a T1- or T2-weighted image with one.")
    data, grid = read_image(path)
    volume = Volume(np.nan_to_num(data, copy=False, posinf=0, neginf=0), grid.affine)
    inside = volume.contains(points)
    values = volume.antialiased(spacing).at(points) * inside
    if inside.mean() < MIN_IN_VIEW or (values > 0).mean() < MIN_POSITIVE:
        raise InputError(
            f"{path} covers {(values > 0).mean():.0%} of the diffusion scan's brain. "
            "Give this subject's image, registered to the diffusion scan."
        )
    return (values / Normalisation().scale(values)).astype(np.float32)
