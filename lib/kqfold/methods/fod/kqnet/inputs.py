"""What the network reads. Training and reconstruction both prepare it here.

Arrays are held slice first, and directions are in the frame of those axes. Tissues are in signal units: a voxel of
one pure tissue has its own b=0 signal as that tissue's first coefficient, whatever the brightness of the responses.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage

from kqfold.data.gradients import Gradients
from kqfold.physics.consistency import Consistency, cached_step
from kqfold.physics.csd import CSF, GM, forward_matrix
from kqfold.physics.responses import Responses
from kqfold.physics.simulator.compartments import Compartments
from kqfold.sphere import sh

# Each coefficient's group: the five degrees of the FOD, then GM and CSF. SPREAD is its usual size.
GROUP = np.r_[sh.degrees() // 2, 5, 6]
SPREAD = np.array([0.6, 0.45, 0.3, 0.2, 0.1, 0.8, 1.2], "f4")[GROUP]
NOISE = 0.03  # assumed by the data-consistency step, against white matter at b=0; the network weighs the result
GREY_BRIGHTNESS = 1.4  # against white matter at b=0, where the responses have no GM
# The voxel itself, the eight around it in its slice, and those below and above: (slice, row, column).
OFFSETS = np.array([(0, r, c) for r in (0, -1, 1) for c in (0, -1, 1)] + [(-1, 0, 0), (1, 0, 0)])
SIDES = [1, 2, 3, 6]
FURTHEST_SLICE = 6.0  # mm; slices further apart are not neighbours
REGION = 12.0  # mm, over which brightness and noise are averaged
PROBES = 12  # volumes whose roughness shows the noise
FEATURES = 33
TENSOR, BELOW_ABOVE = slice(8, 14), slice(14, 16)  # the features that turn with the image
CHUNK = 8192  # voxels at a time, which bounds memory and stays in cache


@dataclass(frozen=True, eq=False)
class Acquisition:
    gradients: Gradients
    spacing: np.ndarray  # (3,) mm
    consistency: Consistency
    units: np.ndarray  # (47,) signal units for each unit of the responses' own

    @classmethod
    def of(cls, gradients: Gradients, responses: Responses, spacing: np.ndarray, masks: np.ndarray | None) -> Self:
        """`masks` is (rows, columns, M), or None when k-space is full."""
        matrix, units = signal_model(gradients, responses)
        return cls(gradients, spacing, cached_step(matrix, (NOISE / SPREAD) ** 2, masks), units)


def signal_model(gradients: Gradients, responses: Responses) -> tuple[np.ndarray, np.ndarray]:
    """The (N, 47) forward matrix of tissues in signal units, and the (47,) size of the responses' units in those."""
    responses = responses.for_shells(gradients.shells)
    if responses.gm is None:
        typical = Compartments().responses(gradients.shells).gm
        assert typical is not None
        grey = GREY_BRIGHTNESS * responses.wm[0, 0] * typical / typical[0]
        responses = Responses(responses.shells, responses.wm, grey, responses.csf)
    matrix = forward_matrix(gradients, responses)
    at_b0 = matrix[gradients.b0.argmax()]
    units = np.r_[np.full(sh.COEFFICIENTS, at_b0[0]), at_b0[GM], at_b0[CSF]]
    return matrix / units, units.astype("f4")


def tissue_rotation(turn: np.ndarray) -> np.ndarray:
    """The (47, 47) matrix that turns a voxel's tissues as the orthogonal (3, 3) `turn` turns vectors."""
    matrix = np.eye(len(GROUP), dtype="f4")
    matrix[:GM, :GM] = sh.rotation(turn)
    return matrix


def neighbours(listed: np.ndarray, inside: np.ndarray, across: bool) -> np.ndarray:
    """(V, 11) rows of each listed voxel's neighbours, counted from 1, with 0 where there is none inside."""
    number = np.zeros(np.add(listed.shape, 2), np.int32)
    number[1:-1, 1:-1, 1:-1] = np.cumsum(listed).reshape(listed.shape) * inside
    strides = np.array(number.strides) // number.itemsize
    table = number.ravel()[((np.argwhere(listed) + 1) @ strides)[:, None] + OFFSETS @ strides]
    table[:, -2:] *= across
    return table


def prepare(
    signal: np.ndarray, listed: np.ndarray, mask: np.ndarray, acquisition: Acquisition, across: bool
) -> dict[str, np.ndarray]:
    """The network's input, from the (V, M) signal of the `listed` voxels, which under k masks must be all of them.

    `scale` is the local brightness of white matter at b=0; the network works on tissues over it.
    """
    gradients, consistency, spacing = acquisition.gradients, acquisition.consistency, acquisition.spacing
    full = consistency.measured is None
    occupied = mask.any((1, 2), keepdims=True)
    across = across and occupied.sum() > 1 and spacing[0] <= FURTHEST_SLICE
    table = neighbours(listed, mask if full else listed & occupied, across)
    estimate = consistency.estimate(signal if full else signal.reshape(*mask.shape, -1)).reshape(len(signal), -1)

    weighted = ~gradients.b0
    b0, mean = (signal @ (chosen / chosen.sum()).astype("f4") for chosen in (gradients.b0, weighted))
    brightness = np.abs(mean) / np.float32(consistency.matrix[weighted, 0].mean())
    least = np.float32(2e-3 * brightness.mean() + 1e-30)
    misfit = by_chunk(lambda y, c: np.sqrt(np.mean((y - c @ consistency.matrix.T) ** 2, 1)), signal, estimate)
    noise = np.log(np.stack([_roughness(signal, weighted, table), misfit], 1) + least)
    regional = _regional(np.c_[brightness, noise], listed, mask, np.array([across, 1, 1]) * REGION / spacing)
    scale = regional[:, :1] + least

    levels = np.stack([b0, brightness], 1) / scale
    ratios = np.log(levels.clip(0.02))
    local = [
        np.minimum(levels[:, :1], 12) / 2 - 1,
        2 * ratios,
        2 * (ratios[:, :1] - ratios[:, 1:]),
        noise - np.log(NOISE * scale),
        2 * (regional[:, 1:] - np.log(NOISE * scale)),
        _tensor_terms(signal, scale, gradients),
        table[:, -2:] > 0,
        (table[:, :9] == 0).sum(1, keepdims=True) / 3,
        mask[listed][:, None],
    ]
    protocol = np.broadcast_to(_protocol(acquisition, across), (len(signal), 15))
    shape = (-1,) if full else mask.shape
    return {
        "estimate": (estimate / scale).reshape(*shape, len(GROUP)),
        "scale": scale.reshape(*shape, 1),
        "features": np.concatenate([*local, protocol], 1, dtype="f4"),
        "neighbours": table,
        "resolution": consistency.resolution,
    } | ({} if consistency.measured is None else {"measured": consistency.measured})


def by_chunk(function: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
    starts = range(0, len(arrays[0]), CHUNK)
    return np.concatenate([function(*(array[start : start + CHUNK] for array in arrays)) for start in starts])


def _roughness(signal: np.ndarray, weighted: np.ndarray, table: np.ndarray) -> np.ndarray:
    """(V,) how far the signal's variation with direction differs from the neighbours', which is mostly noise."""
    probes = signal[:, np.flatnonzero(weighted)[:PROBES]]
    probes = probes - probes.mean(1, keepdims=True)
    sides = np.where(table[:, SIDES] > 0, table[:, SIDES] - 1, np.arange(len(table))[:, None])
    return np.sqrt(np.mean((probes - sum(probes[side] for side in sides.T) / 4) ** 2, 1))


def _regional(values: np.ndarray, listed: np.ndarray, mask: np.ndarray, sigma: np.ndarray) -> np.ndarray:
    """(V, C) Gaussian-weighted means over the mask."""
    dense = np.zeros((values.shape[1] + 1, *mask.shape), "f4")
    dense[0, listed], dense[1:, listed] = 1, values.T
    dense *= np.where(mask, np.float32(1), np.float32(1e-4))  # far from the mask, the mean is of what is there
    smooth = ndimage.gaussian_filter(dense, sigma, mode="constant", truncate=2.5, axes=(1, 2, 3))[:, listed]
    return (smooth[1:] / smooth[0]).T


def _tensor_terms(signal: np.ndarray, scale: np.ndarray, gradients: Gradients) -> np.ndarray:
    """(V, 6) a diffusion tensor as an SH series. With few directions it aliases less than a series of the signal."""
    design = np.c_[-gradients.bvals[:, None] / 4000 * sh.basis(gradients.directions, 2), np.ones(len(gradients))]
    fit = np.linalg.solve(design.T @ design + 1e-5 * np.eye(7), design.T)[:6]
    fit = (fit.T * [0.1, 0.7, 0.7, 0.7, 0.7, 0.7]).astype("f4")
    return by_chunk(lambda y, size: np.log((y / size).clip(0.01)) @ fit, signal, scale)


def _protocol(acquisition: Acquisition, across: bool) -> np.ndarray:
    """(15,) how well each group of coefficients is measured, the table's outline, and the voxel's size."""
    gradients, consistency, spacing = acquisition.gradients, acquisition.consistency, acquisition.spacing
    diagonal = np.diagonal(consistency.resolution, axis1=-2, axis2=-1).reshape(-1, len(GROUP)).mean(0)
    resolved = np.bincount(GROUP, diagonal) / np.bincount(GROUP)
    b, voxel = gradients.bvals[~gradients.b0], np.sqrt(spacing[1] * spacing[2])
    outline = [
        2 * np.log(b.mean() / 1400),
        3 * np.log(b).std(),
        np.log(len(b) / 20),
        9 / len(b) - 0.5,
        np.log(gradients.counts[0]),
        3 * np.log(voxel / 2),
        2 * np.log(spacing[0] / voxel) * across,
        0 if consistency.measured is None else 1 - consistency.measured.mean(),
    ]
    return np.r_[3 * np.sqrt(resolved.clip(0)) - 1.5, outline]
