"""Whether a scan is like those that a model was trained on."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kqfold.data.gradients import same_shells
from kqfold.errors import InputError
from kqfold.methods.fod.short import ShortScan

# A scan draws a warning if its voxel size or number of directions differs from training's by more than these ratios,
# or its share of k-space by more than this.
VOXEL_RATIO, VOLUME_RATIO, K_RATE_GAP = 1.25, 1.5, 0.2


def describe(shorts: Sequence[ShortScan]) -> dict[str, Any]:
    """What model.json records of the training scans."""
    gradients = shorts[0].scan.gradients
    return {
        "shells": gradients.shells,
        "directions": int(np.median([(~short.scan.gradients.b0).sum() for short in shorts])),
        "voxel_mm": float(np.median([in_plane_voxel(short) for short in shorts])),
        "k_rate": float(np.median([short.sampling.k_rate for short in shorts])),
        "axis": shorts[0].sampling.axis,
    }


def in_plane_voxel(short: ShortScan) -> float:
    """The mean side of a voxel within the slices, in mm."""
    return float(short.scan.grid.voxel_size[list(short.sampling.plane)].mean())


def check(short: ShortScan, trained: Mapping[str, Any]) -> list[str]:
    """Refuse a scan that the model can't serve, and return warnings for one that is only unusual."""
    gradients, shells = short.scan.gradients, np.array(trained["shells"])
    if not same_shells(gradients.shells, shells):
        raise InputError(
            f"The model was trained on shells b={', '.join(f'{b:.0f}' for b in shells)}, and the scan has "
            f"{gradients}. Use a model trained on the scan's shells."
        )
    warnings = []
    for what, found, usual, ratio in (
        ("mm voxels", in_plane_voxel(short), trained["voxel_mm"], VOXEL_RATIO),
        ("directions", int((~gradients.b0).sum()), trained["directions"], VOLUME_RATIO),
    ):
        if not usual / ratio <= found <= usual * ratio:
            warnings.append(f"Warning: the scan has {found:.3g} {what}, and the model was trained on {usual:.3g}.")
    if abs(short.sampling.k_rate - trained["k_rate"]) > K_RATE_GAP:
        warnings.append(
            f"Warning: the model was trained on {trained['k_rate']:.0%} of k-space, and the scan is taken to have "
            f"{short.sampling.k_rate:.0%}. For ordinary short scans, train with `volumes` or `q_rate` alone."
        )
    return warnings
