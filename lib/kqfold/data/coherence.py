"""Finding a flipped or swapped gradient axis, which leaves FA as it was and every fibre wrong.

White matter changes least along its fibres. So with the right table, a voxel's tensor is shortest in the directions
in which the tensor field changes most. Reordering the table's axes turns the tensors and leaves that pattern of
change alone, so one fit scores all 24 orders.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from kqfold.data.files import SCANNER, setting
from kqfold.data.grid import NEIGHBOUR_MM
from kqfold.data.scan import Scan
from kqfold.data.table import ordered
from kqfold.data.tensors import as_tensors, design_matrix, log_signal

# Negating all three axes changes nothing, so at most one need be. The simplest orders come first.
ORDERS = [
    ",".join("-" * (place == flipped) + axis for place, axis in enumerate(axes))
    for axes in itertools.permutations("xyz")
    for flipped in (None, 0, 1, 2)
]

_WORKING_MM = 2.5  # finer scans are thinned to about this spacing
_BLOCK_MM = 12.0  # blocks of this size count as independent evidence
_MIN_BLOCKS = 20
_LEAST_TILT = np.radians(8)  # anatomy alone can favour a turn of half as much

# The anatomy in a thin slab can favour a wrong order by 5 standard errors, and noise in a few directions by more.
# So another order must win by 7, or by 4.5 with a score near a whole brain's (0.17 to 0.19) and enough directions.
_CERTAIN_Z, _MIN_SCORE = 7.0, 0.04
_LIKELY_Z, _HIGH_SCORE, _ENOUGH_DIRECTIONS = 4.5, 0.15, 12
# In a whole brain, of this many blocks, a right table leads every flip by 7 or more, and a turn of 20 degrees by 5.
_WHOLE_BRAIN, _WHOLE_BRAIN_Z, _TILTED_Z = 600, 3.5, 2.0
# There a right table explains 0.7 to 0.9, more as the attainable score rises, and shuffled vectors mostly under 0.5.
_CLEAR_FIBRES, _MENDED, _UNRELATED = (0.12, 0.17), (0.55, 0.8), 0.47


@dataclass(frozen=True)
class Coherence:
    """The evidence for each way to take a table's axes."""

    orders: list[str]  # values of `Reading.gradient_axes`: ORDERS, then on tilted slices the same in world axes
    scores: np.ndarray  # correlation of the tensors with the field's lack of change
    z: np.ndarray  # the lead over the table as it was read, in standard errors
    as_read: float  # its score
    explained: float  # of the tensors' whole relation to that change, the part that the best order accounts for
    directions: int
    blocks: int

    @property
    def is_against_table(self) -> bool:
        best = int(self.scores.argmax())
        return bool(self.z[best] >= self._needed(best, self.scores[best]) and self.scores[best] >= _MIN_SCORE)

    @property
    def fits_no_order(self) -> bool:
        """Whether a whole brain shows its fibres clearly, and no order of the axes lays the tensors along them."""
        attainable = self.scores.max() / max(self.explained, 1e-9)
        needed = np.interp(attainable, _CLEAR_FIBRES, _MENDED) if self.is_against_table else _UNRELATED
        return bool(self.blocks >= _WHOLE_BRAIN and attainable > _CLEAR_FIBRES[0] and self.explained < needed)

    @property
    def unchecked(self) -> list[str]:
        """The faults of a table that would not have shown."""
        tilted = len(ORDERS) + int(self.scores[len(ORDERS) :].argmax()) if len(self.orders) > len(ORDERS) else None
        rivals = {f"a flipped {axis} axis": 1 + place for place, axis in enumerate("xyz")}
        rivals |= {"vectors in the scanner's axes": tilted} if tilted else {}
        return [name for name, index in rivals.items() if self.z[index] > -self._needed(index, self.as_read)]

    def _needed(self, index: int, score: float) -> float:
        """The lead, in standard errors, by which an order with this score wins."""
        is_long = self.directions >= _ENOUGH_DIRECTIONS
        if self.blocks >= _WHOLE_BRAIN:
            return _TILTED_Z if index >= len(ORDERS) and is_long else _WHOLE_BRAIN_Z
        return _LIKELY_Z if is_long and score >= _HIGH_SCORE else _CERTAIN_Z


def axis_problem(coherence: Coherence | None) -> str | None:
    """Why to refuse a table: its fibres are clearly more coherent with its axes in another order, or in none."""
    if coherence and coherence.fits_no_order:
        return (
            "the vectors do not match the volumes of the image: the tensors that they give do not lie along the "
            "fibres, however the axes are taken. They are in another order, or belong to another scan. "
            "Give the table that was converted with this image, or convert the scan again."
        )
    if coherence is None or not coherence.is_against_table:
        return None
    scores, best = coherence.scores, coherence.scores.max()
    first, *others = (order for order, score in zip(coherence.orders, scores, strict=True) if score > best - 1e-4)
    rivals = f" (or {' or '.join(others)}: these slices can't tell which)" if others else ""
    cause = "a gradient axis seems flipped or swapped"
    if first.startswith(SCANNER):
        cause = "the vectors seem to be in the scanner's axes, and not along the tilted image's as a .bvec's should be"
    return (
        f"{cause}. Fibres are clearly more coherent with the axes taken as {first}{rivals}: {best:.2f}, against "
        f"{coherence.as_read:.2f} as read. To apply that order, use {setting('gradient_axes', first)}. "
        "To go on with the table as it is, set it to x,y,z."
    )


def measure_coherence(scan: Scan, to_world: np.ndarray, applied: np.ndarray | None = None) -> Coherence | None:
    """Score each order of a file's axes. None where there is too little to go on.

    `to_world` takes them to the world's by the file's convention, and `applied` as the scan was read.
    """
    step = np.maximum(np.round(_WORKING_MM / scan.grid.voxel_size), 1).astype(int)
    step[np.array(scan.mask.shape) < 8 * step] = 1
    rows = scan.unmask(np.arange(1, len(scan.signal) + 1))[:: step[0], :: step[1], :: step[2]]
    spacing = scan.grid.voxel_size * step
    axes = [axis for axis in range(3) if spacing[axis] <= NEIGHBOUR_MM and rows.shape[axis] >= 5]
    if len(axes) < 2:
        return None

    # Row 0 stands for everything outside the mask.
    shapes = np.concatenate([np.zeros((1, 3, 3), np.float32), _shapes(scan, rows[rows > 0] - 1)])
    index = np.zeros(rows.shape, int)
    index[rows > 0] = np.arange(1, len(shapes))
    index = np.pad(index, 1)
    sides = np.array([[np.roll(index, shift, axis)[index > 0] for shift in (-1, 1)] for axis in axes])  # (A, 2, V)
    inner = sides.all(axis=(0, 1))
    places = np.argwhere(rows > 0)[inner] * spacing // _BLOCK_MM
    blocks = np.unique(places @ [1, 1e3, 1e6], return_inverse=True)[1]
    if len(blocks) == 0 or blocks.max() < _MIN_BLOCKS:
        return None

    shapes[1:] = (2 * shapes[1:] + shapes[sides].sum(axis=(0, 1))) / (2 + 2 * len(axes))  # damps noise
    slopes = np.zeros((inner.sum(), 3, 9), np.float32)
    for axis, (ahead, behind) in zip(axes, sides[..., inner], strict=True):
        slopes[:, axis] = (shapes[ahead] - shapes[behind]).reshape(-1, 9) / spacing[axis]
    change = slopes @ slopes.transpose(0, 2, 1)
    size = np.trace(change, axis1=1, axis2=2)
    change /= (size + np.median(size) + 1e-12)[:, None, None]
    change -= np.trace(change, axis1=1, axis2=2)[:, None, None] * np.diag(np.isin(range(3), axes) / len(axes))

    # Taking out the means leaves nothing to gain from long voxels, or from blur along one axis.
    change, tensors = (v.reshape(-1, 9) - v.reshape(-1, 9).mean(axis=0) for v in (change, shapes[1:][inner]))
    to_voxels = np.linalg.inv(scan.grid.affine[:3, :3] / scan.grid.voxel_size)
    is_tilted = np.abs(to_world).max(axis=0).min() < np.cos(_LEAST_TILT)
    orders = ORDERS + [SCANNER + order for order in ORDERS] * bool(is_tilted)
    to_file = np.linalg.inv(to_world if applied is None else applied)
    turns = [to_voxels, *(to_voxels @ ordered(to_world, order) @ to_file for order in orders)]
    groups = np.split(np.argsort(blocks, kind="stable"), np.cumsum(np.bincount(blocks))[:-1])
    products = np.array([(change[group].T @ tensors[group]).ravel() for group in groups])  # (blocks, 81)
    evidence = -products @ np.array([np.kron(turn, turn).ravel() for turn in turns]).T  # (blocks, 1 + orders)
    lead = evidence[:, 1:] - evidence[:, :1]
    scale = np.linalg.norm(change) * np.linalg.norm(tensors)
    z = lead.mean(axis=0) * len(lead) ** 0.5 / (lead.std(axis=0) + 1e-12)
    as_read, *scores = evidence.sum(axis=0) / (scale + 1e-12)
    explained = max(scores) * scale / (np.sqrt(5) * np.linalg.norm(products.sum(axis=0)) + 1e-12)
    return Coherence(orders, np.array(scores), z, as_read, float(explained), int(np.sum(~scan.gradients.b0)), len(lead))


def _shapes(scan: Scan, rows: np.ndarray) -> np.ndarray:
    """(V, 3, 3) the anisotropic part of each voxel's tensor, over the tensor's norm."""
    solve = np.linalg.pinv(design_matrix(scan.gradients)).T.astype(np.float32)
    chunks = np.array_split(rows, len(rows) // 4096 + 1)
    tensors = as_tensors(np.concatenate([log_signal(scan.signal[chunk]) @ solve for chunk in chunks]))
    norms = np.linalg.norm(tensors, axis=(1, 2), keepdims=True)
    isotropic = np.trace(tensors, axis1=1, axis2=2)[:, None, None] * np.eye(3, dtype=np.float32) / 3
    return np.asarray((tensors - isotropic) / (norms + 1e-3))
