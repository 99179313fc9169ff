"""What the network reads: a linear estimate of the tissues, further features, and each voxel's neighbours.

Training and reconstruction both prepare it here. Arrays are held slice first, directions are in the frame of those
axes, and tissues are in signal units (`physics.signal_model`).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage

from kqfold.data.gradients import Gradients
from kqfold.methods.fod.kqnet.chunks import by_chunk
from kqfold.physics.consistency import Consistency, cached_step
from kqfold.physics.csd import GM, UNKNOWNS
from kqfold.physics.responses import Responses
from kqfold.physics.signal_model import signal_model, with_grey_matter
from kqfold.physics.simulator.compartments import Compartments
from kqfold.physics.tensors import STANDARD_B, tensor_volumes
from kqfold.sphere import sh

# Each coefficient's group: the five degrees of the FOD, then GM and CSF.
GROUP = np.r_[sh.degrees() // 2, 5, 6]
# A coefficient's usual size. The data-consistency step's penalty is (NOISE / TYPICAL_SIZE)^2.
TYPICAL_SIZE = np.array([0.6, 0.45, 0.3, 0.2, 0.1, 0.8, 1.2], "f4")[GROUP]
NOISE = 0.03  # assumed by that step, against white matter at b=0; the network weighs the result
# The voxel itself, the eight around it in its slice, and those below and above: (slice, row, column).
OFFSETS = np.array([(0, r, c) for r in (0, -1, 1) for c in (0, -1, 1)] + [(-1, 0, 0), (1, 0, 0)])
SIDES = [1, 2, 3, 6]  # the four offsets that share an edge with the voxel in its slice
FURTHEST_SLICE = 6.0  # mm; slices further apart are not neighbours
REGION = 12.0  # mm, over which brightness and noise are averaged
PROBES = 12  # volumes whose roughness shows the noise
DARKEST = 0.01  # of white matter's b=0 signal: a lower sample is noise, and its logarithm would swamp a tensor fit
DIMMEST, BRIGHTEST = 0.02, 12  # of the same: beyond these, a voxel's level tells of no further kind of tissue
EMPTY = 2e-3  # of the mean brightness, added to keep logarithms finite where there is no signal

# A voxel's features. A network without heads reads only the first BASIC_FEATURES.
BASIC_FEATURES, FEATURES = 33, 44
# Those that turn with the image: a tensor of all shells, which neighbouring slices exist, and the usual tensor.
ALL_SHELL_TENSOR, BELOW_ABOVE, TENSOR = slice(8, 14), slice(14, 16), slice(33, 39)
TENSOR_SCALE = np.array([1, 5, 5, 5, 5, 5], "f4")  # brings MD and the anisotropic terms, in um^2/ms, to about 1


@dataclass(frozen=True, eq=False)
class Acquisition:
    """What all voxels of a scan share."""

    gradients: Gradients
    responses: Responses  # with GM
    spacing: np.ndarray  # (3,) mm
    consistency: Consistency
    units: np.ndarray  # (47,) signal units for each unit of the responses' own

    @classmethod
    def of(cls, gradients: Gradients, responses: Responses, spacing: np.ndarray, masks: np.ndarray | None) -> Self:
        """`masks` is (rows, columns, M), or None when k-space is full."""
        responses = with_grey_matter(responses.for_shells(gradients.shells))
        matrix, units = signal_model(gradients, responses)
        return cls(gradients, responses, spacing, cached_step(matrix, (NOISE / TYPICAL_SIZE) ** 2, masks), units)


def tissue_rotation(turn: np.ndarray) -> np.ndarray:
    """The (47, 47) matrix that turns a voxel's tissues as the orthogonal (3, 3) `turn` turns vectors."""
    matrix = np.eye(UNKNOWNS, dtype="f4")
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
    signal: np.ndarray,
    listed: np.ndarray,
    mask: np.ndarray,
    acquisition: Acquisition,
    across: bool,
    lost: np.ndarray | None = None,
) -> dict[str, np.ndarray]:
    """The network's input for one stack of slices.

    Args:
        signal: (V, M) samples of the listed voxels.
        listed: (slices, rows, columns) which voxels those are. Under k masks it must be all of them.
        mask: the brain, of the same shape.
        acquisition: the protocol, in the frame of these axes.
        across: whether the slices below and above are neighbours.
        lost: (V,) the share of each voxel's samples that were predicted from the others, if any were.

    Returns:
        `scale`, the local brightness of white matter at b=0; `estimate`, the regularised least-squares tissues over
        it; (V, FEATURES) `features`; (V, 11) `neighbours`; and the data-consistency step's `resolution` and, under k
        masks, `measured`. The factors and offsets below only bring each feature to about unit size.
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
    least = np.float32(EMPTY * brightness.mean() + 1e-30)
    residual = by_chunk(lambda y, c: np.sqrt(np.mean((y - c @ consistency.matrix.T) ** 2, 1)), signal, estimate)
    log_noise = np.log(np.stack([_roughness(signal, weighted, table), residual], 1) + least)
    regional = _regional(np.c_[brightness, log_noise], listed, mask, np.array([across, 1, 1]) * REGION / spacing)
    scale = regional[:, :1] + least

    levels = np.stack([b0, brightness], 1) / scale
    log_levels = np.log(levels.clip(DIMMEST))
    fit, fit_outline = _tensor_fits(gradients)
    tensors = by_chunk(lambda y, size: np.log((y / size).clip(DARKEST)) @ fit, signal, scale)
    protocol, responses = (
        np.broadcast_to(outline, (len(signal), len(outline)))
        for outline in (_protocol_outline(acquisition, across), [fit_outline, *_response_outline(acquisition)])
    )
    features = {
        "b0_level": np.minimum(levels[:, :1], BRIGHTEST) / 2 - 1,
        "log_levels": 2 * log_levels,
        "decay": 2 * (log_levels[:, :1] - log_levels[:, 1:]),
        "noise": log_noise - np.log(NOISE * scale),
        "regional_noise": 2 * (regional[:, 1:] - np.log(NOISE * scale)),
        "all_shell_tensor": tensors[:, :6],
        "has_below_above": table[:, -2:] > 0,
        "missing_neighbours": (table[:, :9] == 0).sum(1, keepdims=True) / 3,
        "in_brain": mask[listed][:, None],
        "protocol": protocol,
        "usual_tensor": tensors[:, 6:],
        "lost_samples": np.zeros_like(scale) if lost is None else 2 * np.sqrt(lost[:, None]),
        "responses": responses,
    }
    shape = (-1,) if full else mask.shape
    return {
        "estimate": (estimate / scale).reshape(*shape, UNKNOWNS),
        "scale": scale.reshape(*shape, 1),
        "features": np.concatenate(list(features.values()), 1, dtype="f4"),
        "neighbours": table,
        "resolution": consistency.resolution,
    } | ({} if consistency.measured is None else {"measured": consistency.measured})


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


def _tensor_fits(gradients: Gradients) -> tuple[np.ndarray, float]:
    """(M, 12) from the log signal to the features ALL_SHELL_TENSOR and TENSOR, and how far the second's b is off.

    Both are ordinary least-squares tensors as SH series. With few directions they alias less than a series of the
    signal does.
    """
    design = np.c_[-gradients.bvals[:, None] / 4000 * sh.basis(gradients.directions, 2), np.ones(len(gradients))]
    chosen, b = tensor_volumes(gradients)
    every, usual = (
        np.linalg.solve(rows.T @ rows + 1e-5 * np.eye(7), rows.T)[:6].T for rows in (design, design * chosen[:, None])
    )
    to_diffusivity = 1 / (4 * np.sqrt(4 * np.pi))
    fits = np.hstack([every * [0.1, 0.7, 0.7, 0.7, 0.7, 0.7], usual * to_diffusivity * TENSOR_SCALE])
    return fits.astype("f4"), 2 * np.log(gradients.bvals[chosen & ~gradients.b0].mean() / (b or STANDARD_B))


def _protocol_outline(acquisition: Acquisition, across: bool) -> np.ndarray:
    """(15,) how well each group of coefficients is measured, then the table's make-up and the voxel's size."""
    gradients, consistency, spacing = acquisition.gradients, acquisition.consistency, acquisition.spacing
    diagonal = np.diagonal(consistency.resolution, axis1=-2, axis2=-1).reshape(-1, UNKNOWNS).mean(0)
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


def _response_outline(acquisition: Acquisition) -> np.ndarray:
    """(3,) white matter's decay and anisotropy and grey matter's decay on the highest shell, against an adult's."""

    def outline(responses: Responses) -> np.ndarray:
        assert responses.gm is not None
        wm, gm = responses.wm, responses.gm
        kept = np.clip([wm[-1, 0] / wm[0, 0], gm[-1] / gm[0]], 1e-3, 0.99)
        return np.log([-np.log(kept[0]), max(-wm[-1, 1] / wm[-1, 0], 1e-3), -np.log(kept[1])])

    typical = Compartments().responses(acquisition.gradients.shells)
    return (6 * (outline(acquisition.responses) - outline(typical))).clip(-4, 4)
