"""What a short protocol is scored against: fits of the volumes that it leaves out, and a measure of their noise."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from kqfold.data.scan import Scan
from kqfold.physics.csd import GM, msmt_csd
from kqfold.physics.maps import tensor_maps, tissue_maps
from kqfold.physics.responses import Responses
from kqfold.physics.tensors import fit_tensors

TENSOR_UNKNOWNS = 7  # with the signal at b=0
MAX_DECAY = 20.0  # of b times diffusivity either way, so that a wild tensor's signal stays finite


@dataclass(frozen=True, eq=False)
class Fit:
    """The FODs and maps of some voxels."""

    fods: np.ndarray  # (V, 45)
    maps: dict[str, np.ndarray]  # each (V, ...), as `physics.maps` names them

    @classmethod
    def of(cls, tissues: np.ndarray, tensors: np.ndarray) -> Self:
        """From (V, 47) tissues and (V, 3, 3) tensors in um^2/ms."""
        return cls(tissues[:, :GM], tissue_maps(tissues) | tensor_maps(tensors))


@dataclass(frozen=True, eq=False)
class Reference:
    """A fit, and a pair that differ from each other by about twice as much as noise has moved that fit.

    The pair's FODs are those of each half of the volumes. A half may be too few for a tensor, so their tensors are
    refitted with as much noise as the residuals show, added to one and taken from the other.
    """

    fit: Fit
    pair: tuple[Fit, Fit]

    @classmethod
    def of(cls, scan: Scan, responses: Responses, for_tensors: np.ndarray) -> Self:
        """MSMT-CSD of all of a scan's volumes, and tensors of those that the (N,) flags choose."""
        low = scan.select(for_tensors)
        tensors = fit_tensors(low.signal, low.gradients)
        expected, noise = _signal_and_noise(low, tensors)
        first, second = (
            Fit.of(msmt_csd(half.signal, half.gradients, responses), fit_tensors(signal, low.gradients))
            for half, signal in zip(_halves(scan), (expected + noise, expected - noise), strict=True)
        )
        return cls(Fit.of(msmt_csd(scan.signal, scan.gradients, responses), tensors), (first, second))


def _halves(scan: Scan) -> list[Scan]:
    """Every second volume of each shell. A lone b=0 is in both."""
    gradients = scan.gradients
    is_odd = np.argsort(np.argsort(gradients.shell, kind="stable")) % 2 == 1
    shared = gradients.b0 & (gradients.counts[0] == 1)
    return [scan.select(half | shared) for half in (~is_odd, is_odd)]


def _signal_and_noise(scan: Scan, tensors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(V, N) each: the signal of the tensors, and Gaussian noise of the size of each voxel's residuals."""
    directions = scan.gradients.directions
    decay = (
        np.einsum("vij,nij->vn", tensors, directions[:, :, None] * directions[:, None]) * scan.gradients.bvals / 1000
    )
    shape = np.exp(-decay.clip(-MAX_DECAY, MAX_DECAY))
    expected = shape * ((shape * scan.signal).sum(1) / (shape**2).sum(1))[:, None]
    variance = ((scan.signal - expected) ** 2).sum(1, keepdims=True) / (len(directions) - TENSOR_UNKNOWNS)
    return expected, np.sqrt(variance) * np.random.default_rng(0).normal(size=expected.shape)
