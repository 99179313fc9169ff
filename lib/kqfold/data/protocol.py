"""What must be alike for two scans' numbers to be compared, and the groups that this makes of a cohort."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from kqfold.data.gradients import Gradients, same_shells
from kqfold.data.grid import Grid

DIRECTIONS_RATIO = 1.1  # so that one volume lost from twelve makes no new protocol
VOXEL_RATIO = 1.05  # headers round, and 2 mm is still told from 2.2


@dataclass(frozen=True, order=True)
class Protocol:
    shells: tuple[int, ...]  # the b-values above 0
    directions: tuple[int, ...]  # in each
    voxel_mm: tuple[float, ...]  # rising, so that the slices' orientation does not count

    @classmethod
    def of(cls, gradients: Gradients, grid: Grid) -> Self:
        voxel = tuple(sorted(round(float(size), 2) for size in grid.voxel_size))
        return cls(tuple(round(b) for b in gradients.shells[1:].tolist()), tuple(gradients.counts[1:].tolist()), voxel)

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        return cls(**{name: tuple(values) for name, values in fields.items()})

    def is_like(self, other: Self) -> bool:
        pairs = (self.directions, other.directions, DIRECTIONS_RATIO), (self.voxel_mm, other.voxel_mm, VOXEL_RATIO)
        return same_shells(self.shells, other.shells) and all(
            (np.maximum(ours, theirs) <= ratio * np.minimum(ours, theirs)).all() for ours, theirs, ratio in pairs
        )

    def __str__(self) -> str:
        shells = ", ".join(f"{count} at b={b}" for count, b in zip(self.directions, self.shells, strict=True))
        return f"{shells}; {' x '.join(f'{size:g}' for size in self.voxel_mm)} mm"


def group_names(protocols: Mapping[str, Protocol]) -> dict[str, str]:
    """Each scan's group, named after its commonest protocol. Any two in it are alike. Order does not count."""
    counts = Counter(protocols.values())
    groups: list[list[Protocol]] = []
    for protocol in sorted(counts, key=lambda protocol: (-counts[protocol], protocol)):
        if home := next((group for group in groups if all(map(protocol.is_like, group))), None):
            home.append(protocol)
        else:
            groups.append([protocol])
    names = {protocol: str(group[0]) for group in groups for protocol in group}
    return {scan: names[protocol] for scan, protocol in protocols.items()}
