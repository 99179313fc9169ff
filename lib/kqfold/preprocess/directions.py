"""Whether a gradient table's vectors are this scan's, in its order and in the right axes."""

import numpy as np

from kqfold.data.coherence import ORDERS, axis_problem, measure_coherence
from kqfold.data.files import Reading
from kqfold.data.scan import Scan
from kqfold.data.table import Listing, axis_matrix, fixes_a_tensor
from kqfold.errors import InputError
from kqfold.preprocess.findings import Finding
from kqfold.sphere import sh

# `angular_fit` is near 1 for a right table, and near 0 for shuffled vectors.
FOREIGN_FIT, POOR_FIT = 0.55, 0.85
_MIN_VOLUMES = 9  # a tensor fits six directions whatever they are
_PAIRS = 30_000
_CLEAR_OF_NOISE = 6.0  # standard errors, for the anisotropy that neighbours share
_SHIFTS = (1, -1, 2, -2)
_SHELL_VOXELS = 5000
# Two shells' anisotropy correlates by 0.5 or more, and with an axis flipped in one by under half as much.
_SHELLS_AGREE, _CLEAR_LEAD = 0.25, 1.5


def check_directions(
    scan: Scan, listing: Listing, reading: Reading, is_registered: bool = True
) -> tuple[list[Finding], list[str]]:
    """Refuse a table that the scan contradicts. Returns findings, and notes on what could not be checked."""
    findings, problem = [], None
    fit, shift = angular_fit(scan)
    coherence = measure_coherence(scan, listing.to_world, listing.applied)
    if fit < FOREIGN_FIT or shift:
        how = "They are in another order, or belong to another scan"
        if not is_registered:
            how += "; or else the head moved, which can't be corrected in so few or such thick slices"
        if shift:
            how = f"Each belongs to the weighted volume {abs(shift)} {'before' if shift < 0 else 'after'} its own"
        problem = (
            f"the vectors do not match the volumes of the image: the signal does not vary with them as diffusion does "
            f"({fit:.2f}, where a right table scores over {POOR_FIT}). {how}. Give the table that was converted with "
            "this image, or convert the scan again."
        )
    elif fit < POOR_FIT:
        findings.append(
            Finding(
                f"The signal varies with the table's vectors less like diffusion than it should ({fit:.2f}, where a "
                f"sound scan scores over {POOR_FIT}). Some vectors may be out of order, or some volumes out of place."
            )
        )
    problem = problem or unlike_shells(scan, listing.applied) or axis_problem(coherence)
    if problem and (reading.gradient_axes == "check" or reading.check_axes):
        raise InputError(f"{listing.vector_path}: {problem}")
    if problem:
        cause = problem.partition(". ")[0]
        return [*findings, Finding(f"The table is used as gradient_axes says, but {cause}.")], []
    unchecked = ["a flipped axis"] if coherence is None else coherence.unchecked
    if unchecked and reading.gradient_axes == "check":
        return findings, [
            f"Unchecked: the scan has too little clear anatomy to show {' or '.join(unchecked)} in its table."
        ]
    return findings, []


def unlike_shells(scan: Scan, to_world: np.ndarray) -> str | None:
    """Why to refuse a table whose shells are in different axes, as when two runs' tables were joined by hand."""
    gradients, signal = scan.gradients, scan.signal[:: len(scan.signal) // _SHELL_VOXELS + 1]
    shells = [gradients.shell == shell for shell in range(1, len(gradients.shells))]
    shells = [members for members in shells if fixes_a_tensor(gradients.select(members | gradients.b0))]
    if len(shells) < 2:
        return None

    def anisotropy(members: np.ndarray, orders: list[str]) -> np.ndarray:
        """(orders, 5 V) degree-2 coefficients, of unit length, with the shell's axes in each order."""
        turns = (to_world @ axis_matrix(order) @ np.linalg.inv(to_world) for order in orders)
        fits = np.array([np.linalg.pinv(sh.basis(gradients.directions[members] @ turn.T, 2))[1:] for turn in turns])
        coefficients = (fits @ _patterns(signal[:, members]).T).reshape(len(orders), -1)
        return np.asarray(coefficients / (np.linalg.norm(coefficients, axis=1, keepdims=True) + 1e-12))

    main, *others = sorted(shells, key=np.count_nonzero, reverse=True)
    [reference] = anisotropy(main, ORDERS[:1])
    for members in others:
        agreement = anisotropy(members, ORDERS) @ reference
        if agreement.max() > max(_SHELLS_AGREE, _CLEAR_LEAD * agreement[0]):
            own, other = (gradients.bvals[each].mean() for each in (members, main))
            return (
                f"the vectors at b={own:.0f} are not in the axes of those at b={other:.0f}. The two shells show the "
                f"same fibres only with the first's axes taken as {ORDERS[agreement.argmax()]} "
                f"({agreement.max():.2f}, against {agreement[0]:.2f} as read). No setting mends one shell alone: "
                "convert each run again, and join their tables as they are."
            )
    return None


def angular_fit(scan: Scan) -> tuple[float, int]:
    """How well tensors on the table's vectors explain the signal, and by how many places they'd better be moved.

    Neighbouring voxels share their anisotropy and not their noise. Of the five patterns over the volumes that they
    share most, this is the part that lies in the span of the degree-2 harmonics, less what chance would put there. No
    turn or flip of the axes changes it. It is the worst shell's, and NaN if none has enough volumes and signal.
    """
    rows, fits = scan.unmask(np.arange(1, len(scan.signal) + 1, dtype=np.int32)), [(np.inf, 0)]
    rows = np.moveaxis(rows, np.argmax(np.array(rows.shape) / scan.grid.voxel_size), 0)
    both = (rows[1:] > 0) & (rows[:-1] > 0)
    pairs = [each[both][:: both.sum() // _PAIRS + 1] - 1 for each in (rows[1:], rows[:-1])]
    if not len(pairs[0]):
        return np.nan, 0
    samples = [scan.signal[each] for each in pairs]
    for shell in np.flatnonzero(scan.gradients.counts[1:] >= _MIN_VOLUMES) + 1:
        members = scan.gradients.shell == shell
        one, other = (_patterns(each[:, members]) for each in samples)
        shared = one.T @ other
        shared += shared.T
        count, directions = len(shared), scan.gradients.directions[members]
        most, chance = np.linalg.eigvalsh(shared)[-5:].sum(), 5 / (count - 1) * np.trace(shared)
        # Under noise alone each entry is a sum of len(one) products of size 1 / count, and five eigenvalues are added.
        standard_error = 5 * np.sqrt(5 * len(one)) / count
        if most - chance < _CLEAR_OF_NOISE * standard_error:
            continue
        bases = (np.linalg.qr(sh.basis(np.roll(directions, shift, axis=0), 2))[0] for shift in (0, *_SHIFTS))
        fit, *shifted = ((np.trace(basis.T @ shared @ basis) - chance) / (most - chance) for basis in bases)
        is_shifted = max(shifted) > POOR_FIT and 1 - max(shifted) < 0.5 * (1 - fit)
        fits.append((float(fit), _SHIFTS[np.argmax(shifted)] * is_shifted))
    fit, shift = min(fits)
    return (fit if np.isfinite(fit) else np.nan), int(shift)


def _patterns(signal: np.ndarray) -> np.ndarray:
    """(V, n) each voxel's variation over the volumes, about as long for all, so that no artefact outweighs the rest."""
    signal = signal / np.maximum(signal.mean(axis=0), 1e-30)
    patterns = signal - signal.mean(axis=1, keepdims=True)
    lengths = np.linalg.norm(patterns, axis=1, keepdims=True)
    return np.asarray(patterns / np.hypot(lengths, np.median(lengths) + 1e-12), float) if len(signal) else patterns
