"""The shorter protocols that a pilot scan can be cut to, while the rest of it still makes a reference."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from kqfold.data.gradients import Gradients
from kqfold.data.table import fixes_a_tensor
from kqfold.errors import InputError
from kqfold.physics.sampling import MIN_DIRECTIONS, Sampling, draw_masks, shell_counts
from kqfold.physics.scheme import Scheme
from kqfold.physics.tensors import STANDARD_B
from kqfold.planning.settings import DIRECTIONS, PROTOCOL_NAME, Planning
from kqfold.sphere.spread import spread_subset

REFERENCE_DIRECTIONS = 30  # different ones; a series of degree 6, the least that shows crossings well, has 28 terms
REFERENCE_TENSOR_DIRECTIONS = 10  # on the low shell: six for the tensor, and residuals to tell its noise by
SAME_DIRECTION = np.cos(np.radians(3))  # motion correction turns repeats of one direction by about this much
HIGHEST_B = 3150  # b=3000 as scanners round it, which is the end of kqnet's range
LOW_SHARE = 1 / 3  # of a two-shell protocol's directions; the high shell holds more angular detail, and needs more
B_STEP = 50  # names round to it, so that scans whose b-values jitter have the same protocols
OTHER_SHELLS_WEIGHT = 0.25  # in the order: enough to stagger the shells, and too little to spoil any one's coverage


@dataclass(frozen=True, eq=False)
class ShortProtocol:
    """Some of a pilot scan's volumes, with some of their k-space."""

    volumes: np.ndarray  # (M,) indices into the pilot's, in the order in which to acquire them
    gradients: Gradients  # of those
    k_rate: float = 1.0

    @property
    def nominal_shells(self) -> list[int]:
        """The b-values of its shells in s/mm^2, 0 first."""
        return [B_STEP * round(b / B_STEP) for b in self.gradients.shells.tolist()]

    @property
    def name(self) -> str:
        """Such as `10b1000-20b2000` or `2b0-30b1000-k50pct`. One b=0 goes without saying."""
        counts = zip(self.nominal_shells, self.gradients.counts.tolist(), strict=True)
        name = Scheme(volumes={b: count for b, count in counts if b or count > 1}).name
        return name if self.k_rate == 1 else f"{name}-k{100 * self.k_rate:.0f}pct"

    @property
    def cost(self) -> float:
        """Its scan time in volumes, if time falls in proportion to k-space."""
        return len(self.volumes) * self.k_rate

    def sampling(self, total: int, shape: tuple[int, ...], axis: int) -> Sampling:
        """Its operator on a scan of `total` volumes. k-space is cut by whole lines, as a scanner can."""
        lines = Scheme(rate=self.k_rate, pattern="lines")
        masks = draw_masks(lines, self.k_rate, len(self.volumes), shape, axis, np.random.default_rng(lines.seed))
        return Sampling(self.volumes, total, masks, axis)


def low_shell(pilot: Gradients) -> int:
    """The index of the shell nearest to b=1000, which gives the reference's tensors."""
    return 1 + int(np.abs(np.log(pilot.shells[1:] / STANDARD_B)).argmin())


def left_out(pilot: Gradients, volumes: np.ndarray) -> np.ndarray:
    """The indices of the pilot's other volumes. If no b=0 is among them, the protocol's own are shared."""
    is_left = ~np.isin(np.arange(len(pilot)), volumes)
    return np.flatnonzero(is_left if (is_left & pilot.b0).any() else is_left | pilot.b0)


def is_dense(pilot: Gradients) -> bool:
    """Whether a scan has directions enough for the shortest protocol and for its reference."""
    return _distinct(pilot) >= REFERENCE_DIRECTIONS + MIN_DIRECTIONS


def design(pilot: Gradients, settings: Planning) -> tuple[list[ShortProtocol], list[str]]:
    """The protocols to try, the shortest first, and notes for the user. A pilot that can spare none is refused."""
    if not is_dense(pilot):
        raise InputError(
            f"It is too sparse to be a reference: it has {_distinct(pilot)} different directions ({pilot}). "
            f"Planning needs {REFERENCE_DIRECTIONS + MIN_DIRECTIONS}: {MIN_DIRECTIONS} for the shortest protocol, and "
            f"{REFERENCE_DIRECTIONS} others to score it against. Acquire a pilot scan of 60 or more."
        )
    named = [_named(pilot, name) for name in settings.protocols]
    protocols, notes = (named, []) if named else _range(pilot, settings)
    return sorted({each.name: each for each in protocols}.values(), key=lambda each: each.cost), notes


def _range(pilot: Gradients, settings: Planning) -> tuple[list[ShortProtocol], list[str]]:
    protocols = []
    for count in sorted(settings.directions):
        for split in _splits(pilot, count):
            with suppress(InputError):  # the pilot can't spare it
                protocols.append(_cut(pilot, split))
    if not protocols:
        raise InputError(
            f"It has {pilot}, and can't spare {min(settings.directions)} directions and still be a reference. "
            "Ask for fewer with --directions, or acquire a denser pilot scan."
        )
    unmet = sorted(set(settings.directions) - {len(each.volumes) - 1 for each in protocols})
    note = f"No protocol of {' or '.join(map(str, unmet))} directions would leave enough of the scan for a reference."
    reduced = [replace(protocols[-1], k_rate=round(rate, 2)) for rate in settings.k_rates]
    return protocols + reduced, [note] if unmet and settings.directions != DIRECTIONS else []


def _splits(pilot: Gradients, count: int) -> Iterator[dict[int, int]]:
    """Directions by b-value: on the low shell, on the high one, on both, and evenly on all."""
    low = round(pilot.shells[low_shell(pilot)])
    shells = [b for b in map(round, pilot.shells[1:].tolist()) if b <= max(HIGHEST_B, low)]
    splits = [{low: count}]
    if (high := shells[-1]) != low:
        splits += [{high: count}, {low: round(LOW_SHARE * count), high: count - round(LOW_SHARE * count)}]
    if len(shells) > 2:
        splits += [{b: (count + index) // len(shells) for index, b in enumerate(shells)}]
    return (split for split in splits if min(split.values()) >= MIN_DIRECTIONS)


def _named(pilot: Gradients, name: str) -> ShortProtocol:
    match = PROTOCOL_NAME.fullmatch(name)
    assert match
    counts = {int(b): int(count) for count, b in (part.split("b") for part in match["volumes"].split("-"))}
    try:
        return replace(_cut(pilot, counts), k_rate=int(match["percent"] or 100) / 100)
    except InputError as error:
        raise InputError(f"Protocol {name}: {error}") from None


def _cut(pilot: Gradients, counts: Mapping[int, int]) -> ShortProtocol:
    """Each shell's subset grows from its first volume, so that a longer protocol holds the shorter ones."""
    members = [np.flatnonzero(pilot.shell == shell) for shell in range(len(pilot.shells))]
    wanted = zip(members, shell_counts(counts, pilot), strict=True)
    volumes = np.concatenate([each[spread_subset(pilot.directions[each], count)] for each, count in wanted])
    if not fixes_a_tensor(pilot.select(volumes)):
        raise InputError(f"Its directions don't fix a tensor. Keep at least {MIN_DIRECTIONS}.")
    rest = left_out(pilot, volumes)
    reference, low = pilot.select(rest), pilot.select(rest[pilot.shell[rest] == low_shell(pilot)])
    # A reference with fewer directions than the protocol would be the worse of the two.
    least = max(REFERENCE_DIRECTIONS, int((~pilot.b0[volumes]).sum()))
    if (
        (~reference.b0).sum() < least
        or _distinct(reference) < REFERENCE_DIRECTIONS
        or len(low) < REFERENCE_TENSOR_DIRECTIONS
    ):
        raise InputError(
            f"It leaves {reference}. Its reference needs {least} directions, {REFERENCE_TENSOR_DIRECTIONS} of them at "
            f"b={pilot.shells[low_shell(pilot)]:.0f}. Ask for a shorter protocol."
        )
    volumes = volumes[acquisition_order(pilot.select(volumes))]
    return ShortProtocol(volumes, pilot.select(volumes))


def _distinct(gradients: Gradients) -> int:
    """How many directions are no repeat of an earlier one, on any shell."""
    directions = gradients.directions[~gradients.b0]
    return int((np.tril(np.abs(directions @ directions.T), -1).max(axis=1, initial=0) < SAME_DIRECTION).sum())


def acquisition_order(gradients: Gradients) -> np.ndarray:
    """(N,) an order of the volumes in which a scan that stops early still covers the sphere, on every shell.

    A b=0 comes first. The shells take turns in proportion to their sizes, and each gives the direction that lies
    furthest from those before it.
    """
    turns = [((index + (shell > 0) / 2) / n, shell) for shell, n in enumerate(gradients.counts) for index in range(n)]
    nearness, order = np.zeros((len(gradients.shells), len(gradients))), list[int]()
    for _, shell in sorted(turns):
        cost = nearness[shell] + OTHER_SHELLS_WEIGHT * nearness.max(axis=0)
        cost[gradients.shell != shell] = cost[order] = np.inf
        order.append(int(cost.argmin()))
        nearness[shell] = np.maximum(nearness[shell], np.abs(gradients.directions @ gradients.directions[order[-1]]))
    return np.array(order)
