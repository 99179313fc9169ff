"""Least squares under linear non-negativity constraints, by a primal-dual interior-point method.

For each voxel's signal y, and with Q = H'H + ridge I, we seek x, slacks s and multipliers z with

    Q x - H'y = A'z,    s = A x + softness z >= 0,    z >= 0,    s z = 0.

The ridge and the softness are those of `dwi2fod msmt_csd`, whose active-set method meets the same
conditions. Mehrotra's predictor and corrector take much the same steps in every voxel, so voxels
can share vector instructions; and they never meet the degenerate corners at which an active set
cycles, such as a zero FOD with all 384 constraints active.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kqfold import threads
from kqfold.physics.solver.constraints import Constraints
from kqfold.physics.solver.lanes import LANES, load, maximum, minimum, spread, store, zeros
from kqfold.physics.solver.linalg import (
    BLOCK,
    Array,
    Sparse,
    butterflies,
    factorise,
    inner_kernel,
    kernel,
    multiply,
    pack,
    substitute,
)

RIDGE = 1e-10  # dwi2fod's norm_lambda: a share of the largest diagonal entry of H'H
SOFTNESS = 1e-10  # dwi2fod's neg_lambda, which applies to whitened constraints of unit length
TOLERANCE = 1e-4  # on the distance from the optimum; the bound that we test is far from tight
MAX_STEPS = 100  # several times what a voxel takes; every iterate is feasible, so one cut short is still usable
TO_BOUNDARY = 0.99  # of the longest feasible step, which keeps the iterate interior
CHUNK = 512  # voxels a task


class Problem(NamedTuple):
    """What all voxels share, scaled so that the largest diagonal entry of H'H is one."""

    model: Array  # (N, n) H
    normal: Sparse  # Q
    lower: Array  # Q's lower triangle, with room for BLOCK more rows
    softness: Array  # (M,)
    floor: float  # Q's least eigenvalue
    start: Array  # (n,) isotropic, with a signal of unit norm
    start_slack: Array  # (M,)
    start_multiplier: Array  # (M,)
    gain: float  # by which H was divided


class Work(NamedTuple):
    """The state of LANES voxels; each array is (rows, LANES)."""

    target: Array  # n rows: H'y
    x: Array
    dx: Array
    fitted: Array  # Q x
    s: Array  # M rows
    z: Array
    ds: Array
    dz: Array
    inverse: Array  # 1 / (s + softness z)
    gap: Array  # one row: s'z
    scale: Array  # one row: from x to the voxel's own units
    lower: Array
    scratch: Array
    moments: Array


def solve(signal: NDArray[np.floating], model: Array, limits: Constraints) -> NDArray[np.float32]:
    """Fit `model` (N, n) to each row of `signal` (V, N); gives (V, n), zero for a non-finite row."""
    problem = _problem(model, limits.matrix)
    count, size = limits.matrix.shape
    between = max(int(factor.rows.max()) + 1 for factor in limits.gram[:2])
    rows = [size] * 4 + [count] * 5 + [1, 1, (size + BLOCK) ** 2, between, between]
    out = np.zeros((len(signal), size), np.float32)

    def run(first: int) -> None:
        chunk = np.array(signal[first : first + CHUNK], np.float64, order="C")
        lanes = np.full((2, LANES), -1)
        work = Work._make(map(zeros, rows))
        _solve_chunk(chunk, problem, limits, work, lanes[0], lanes[1], out[first : first + CHUNK])

    threads.each(run, range(0, len(signal), CHUNK))
    return out


def _problem(model: Array, matrix: Array) -> Problem:
    gain = float(np.linalg.norm(model, axis=0).max())
    model = np.ascontiguousarray(model / gain)
    normal = model.T @ model + RIDGE * np.eye(model.shape[1])
    eigenvalues, eigenvectors = np.linalg.eigh(normal)
    softness = SOFTNESS * (matrix @ eigenvectors) ** 2 @ (1 / eigenvalues)
    # Only the isotropic terms' columns of A are free of negative entries.
    start = (matrix >= 0).all(axis=0) / np.linalg.norm(model, axis=0).clip(1e-3)
    start /= np.linalg.norm(model @ start)
    slack = matrix @ start
    multiplier = 0.01 / len(matrix) / slack
    lower = np.pad(normal, (0, BLOCK))[np.tril_indices(len(normal) + BLOCK)]
    slack += softness * multiplier
    return Problem(model, pack(normal), lower, softness, eigenvalues[0], start, slack, multiplier, gain)


@kernel
def _solve_chunk(
    signal: Array,
    problem: Problem,
    limits: Constraints,
    work: Work,
    voxel: NDArray[np.int64],
    steps: NDArray[np.int64],
    out: NDArray[np.float32],
) -> None:
    """Step all lanes together, and hand a lane the next voxel as soon as its own has converged."""
    # The duality gap bounds the error: |x - optimum|^2 <= 2 gap / (Q's least eigenvalue).
    enough = TOLERANCE**2 * problem.floor
    waiting = 0
    while True:
        busy = False
        for lane in range(LANES):
            steps[lane] += 1
            if voxel[lane] >= 0 and (work.gap[0, lane] < enough or steps[lane] == MAX_STEPS):
                for i in range(out.shape[1]):
                    out[voxel[lane], i] = work.x[i, lane] * work.scale[0, lane]
                voxel[lane] = -1
            while voxel[lane] < 0 and waiting < len(signal):
                if _admit(signal[waiting], problem, work, lane):
                    voxel[lane], steps[lane] = waiting, 0
                waiting += 1
            busy |= voxel[lane] >= 0
        if not busy:
            return
        _step(problem, limits, work)


@inner_kernel
def _admit(y: Array, problem: Problem, work: Work, lane: int) -> bool:
    """Start `lane` on the signal `y`, scaled to unit norm; False if there is nothing to fit."""
    energy = 0.0
    for k in range(len(y)):
        energy += y[k] ** 2
    if not 0 < energy < np.inf:
        return False
    norm, size = np.sqrt(energy), len(problem.start)
    target = work.ds.reshape(-1)[:size]  # free between steps, and contiguous
    for i in range(size):
        target[i] = 0
    for k in range(len(y)):
        for i in range(size):
            target[i] += problem.model[k, i] * y[k]
    for i in range(size):
        work.target[i, lane] = target[i] / norm
        work.x[i, lane] = problem.start[i]
    for i in range(len(work.s)):
        work.s[i, lane] = problem.start_slack[i]
        work.z[i, lane] = problem.start_multiplier[i]
    work.scale[0, lane] = norm / problem.gain
    return True


@inner_kernel
def _step(problem: Problem, limits: Constraints, work: Work) -> None:
    """One predictor-corrector step in every lane."""
    x, s, z, ds, dz, inverse, softness = work.x, work.s, work.z, work.ds, work.dz, work.inverse, problem.softness
    size, count = len(x), len(s)
    gap = spread(0.0)
    for i in range(count):
        slack, multiplier = load(s, i), load(z, i)
        reciprocal = 1.0 / (slack + softness[i] * multiplier)
        weight = multiplier * reciprocal
        store(inverse, i, reciprocal)
        store(dz, i, weight)
        store(ds, i, softness[i] * multiplier * weight)
        gap += slack * multiplier
    butterflies(dz)
    multiply(limits.gram[0], dz, work.scratch)
    multiply(limits.gram[1], work.scratch, work.moments)
    multiply(limits.gram[2], work.moments, work.lower)
    factorise(work.lower, problem.lower, size, problem.floor)
    multiply(problem.normal, x, work.fitted)

    # Aim at a zero gap. Then a multiplier falls by some share of itself, and its slack by the rest.
    _newton(limits, work)
    fall, second_order = spread(1.0), spread(0.0)
    for i in range(count):
        share = (load(s, i) + load(ds, i)) * load(inverse, i)
        product = load(s, i) * load(z, i) * share * (1.0 - share)
        store(dz, i, product)
        fall, second_order = maximum(fall, maximum(share, 1.0 - share)), second_order + product

    # See how much of the gap would remain, and centre by the cube of that share.
    length = 1.0 / fall
    left = 1.0 - length + length * length * second_order / gap
    centre = left * left * left * gap / count
    for i in range(count):
        aim = (centre - load(dz, i) - load(s, i) * load(z, i)) * load(inverse, i)
        store(dz, i, aim)
        store(ds, i, load(z, i) + aim)
    _newton(limits, work)
    fall = spread(0.5)
    for i in range(count):
        slack, multiplier = load(s, i), load(z, i)
        z_change = load(dz, i) - multiplier * load(inverse, i) * load(ds, i)
        s_change = load(ds, i) + softness[i] * z_change
        store(dz, i, z_change)
        store(ds, i, s_change)
        fall = maximum(fall, (0.0 - minimum(s_change * multiplier, z_change * slack)) / (slack * multiplier))

    length = minimum(TO_BOUNDARY / fall, 1.0)
    gap = spread(0.0)
    for i in range(size):
        store(x, i, load(x, i) + length * load(work.dx, i))
    for i in range(count):
        slack, multiplier = load(s, i) + length * load(ds, i), load(z, i) + length * load(dz, i)
        store(s, i, slack)
        store(z, i, multiplier)
        gap += slack * multiplier
    store(work.gap, 0, gap)


@inner_kernel
def _newton(limits: Constraints, work: Work) -> None:
    """Newton's dx. `ds` enters as z plus the wanted change in s z times `inverse`, and leaves as A dx."""
    ds, dx = work.ds, work.dx
    butterflies(ds)
    multiply(limits.adjoint[0], ds, work.scratch)
    multiply(limits.adjoint[1], work.scratch, dx)
    for i in range(len(dx)):
        store(dx, i, load(dx, i) + (load(work.target, i) - load(work.fitted, i)))
    substitute(work.lower, len(dx), dx)
    multiply(limits.forward[0], dx, work.scratch)
    multiply(limits.forward[1], work.scratch, ds)
    butterflies(ds)
