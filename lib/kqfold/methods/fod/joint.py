"""Joint k-q reconstruction with no learning: kqnet's data-consistency step under a hand-made prior."""

import numpy as np

from kqfold.methods.fod.base import FodMethod
from kqfold.methods.fod.kqnet.inputs import NOISE, TYPICAL_SIZE
from kqfold.methods.fod.short import ShortScan
from kqfold.methods.registry import Size
from kqfold.physics.consistency import Consistency, cached_step
from kqfold.physics.csd import CSF, GM, UNKNOWNS, nonnegative
from kqfold.physics.normalise import intensity_field
from kqfold.physics.signal_model import signal_model
from kqfold.sphere import healpix, sh

STEP = 0.2  # the primal step, which suits unknowns of about unit size


class JointKQ(FodMethod):
    """Least squares on the measured samples, with non-negative tissues and total variation within each slice.

    `smoothing` weighs the total variation, and `ridge` the squared coefficients, both in units of each coefficient's
    usual size. The problem is convex, and is solved by Chambolle and Pock's (2011) primal-dual iteration, whose
    primal half is the exact data-consistency step.
    """

    label = "Joint k-q, total variation"

    def __init__(self, size: Size, smoothing: float = 1.0, ridge: float = 0.1, iterations: int = 200) -> None:
        super().__init__(size)
        if smoothing <= 0 or ridge < 0 or iterations < 1:
            raise ValueError("smoothing and iterations must be positive, and ridge not negative")
        self.smoothing, self.ridge, self.iterations = float(smoothing), float(ridge), int(iterations)

    def predict(self, short: ShortScan) -> np.ndarray:
        scan, axis = short.scan, short.sampling.axis
        tissues = np.moveaxis(self.solve(short, axis, np.arange(scan.mask.shape[axis])), 0, axis)[scan.mask]
        tissues[:, :GM], tissues[:, GM:] = nonnegative(tissues[:, :GM]), tissues[:, GM:].clip(0)
        return tissues / intensity_field(tissues, scan.mask)[:, None]

    def solve(self, short: ShortScan, axis: int, slices: np.ndarray) -> np.ndarray:
        """(slices, rows, columns, 47) tissues in the responses' units, non-negative to the iteration's accuracy."""
        scan = short.scan
        matrix, units = signal_model(scan.gradients, short.responses)
        weighted = ~scan.gradients.b0
        gain = np.float32(np.median(scan.signal[:, weighted].mean(1)) / matrix[weighted, 0].mean())
        masks = None if short.images is None else short.sampling.masks.squeeze(axis)
        # The unknowns are coefficients over their usual size, and the data are over their noise.
        step = cached_step(matrix * TYPICAL_SIZE / NOISE, np.full(UNKNOWNS, self.ridge + 1 / STEP), masks)
        images = np.moveaxis(scan.unmask(scan.signal) if short.images is None else short.images, axis, 0)
        solved = [self._solve(step, step.estimate(images[[index]] / (gain * np.float32(NOISE)))) for index in slices]
        return np.concatenate(solved) * (TYPICAL_SIZE * gain / units)

    def _solve(self, step: Consistency, estimate: np.ndarray) -> np.ndarray:
        """(slices, rows, columns, 47) unknowns."""
        directions = healpix.hemisphere(4)
        amplitudes = np.zeros((len(directions) + 2, UNKNOWNS), "f4")
        amplitudes[:-2, :GM] = sh.basis(directions) * TYPICAL_SIZE[:GM]
        amplitudes /= np.linalg.norm(amplitudes, 2)
        amplitudes[[-2, -1], [GM, CSF]] = 1
        # The differences have a squared norm of at most 8 and the amplitudes of 1. Each gets half of what is stable.
        flow_rate, push_rate = 1 / (16 * STEP), 1 / (2 * STEP)
        shrink = 1 / (1 + self.ridge * STEP)

        unknowns = ahead = estimate
        flow = np.zeros((2, *estimate.shape), "f4")
        push = np.zeros((estimate[..., 0].size, len(amplitudes)), "f4")
        for _ in range(self.iterations):
            for axis in (1, 2):
                flow[axis - 1] += flow_rate * (np.roll(ahead, -1, axis) - ahead)
            flow /= np.maximum(np.sqrt(np.einsum("asrck,asrck->src", flow, flow)) / self.smoothing, 1)[..., None]
            push = np.minimum(push + ahead.reshape(-1, UNKNOWNS) @ (push_rate * amplitudes.T), 0)
            slope = (push @ amplitudes).reshape(estimate.shape)
            for axis in (1, 2):
                slope += np.roll(flow[axis - 1], 1, axis) - flow[axis - 1]
            previous, unknowns = unknowns, step.step(shrink * (unknowns - STEP * slope), estimate)
            ahead = 2 * unknowns - previous
        return unknowns
