"""Which directions to add to a scan."""

from pathlib import Path
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from kqfold.data.gradients import Gradients
from kqfold.settings import Settings
from kqfold.sphere.spread import spread_directions

DIRECTIONS = 90  # a shell of HCP's
MAX_DIRECTIONS = 500  # on a shell of the default scheme
MAX_TARGETS = 2000  # in a table
_SAME_AXIS = np.cos(np.radians(0.5))  # tables round their vectors, so nearer directions count as one


class Targets(Settings):
    """An FSL table of the volumes wanted, or else the number of directions to fill each measured shell up to."""

    to_bval: Path | None = None
    to_bvec: Path | None = None
    directions: int | None = Field(None, gt=6, le=MAX_DIRECTIONS)

    @model_validator(mode="after")
    def _is_one_scheme(self) -> Self:
        if (self.to_bval is None) != (self.to_bvec is None):
            raise ValueError("to_bval and to_bvec go together: give both or neither")
        if self.to_bval and self.directions:
            raise ValueError("give to_bval and to_bvec, or directions, not both")
        return self

    def paths(self) -> list[Path]:
        """The files of the table, if one is given."""
        return [path for path in (self.to_bval, self.to_bvec) if path]


def fill_shells(measured: Gradients, total: int) -> Gradients:
    """What each shell lacks of `total` even directions, once each measured one has stood in for one near it."""
    from scipy.optimize import linear_sum_assignment

    bvals, directions = [], []
    for shell, b in enumerate(measured.shells[1:], 1):
        even = spread_directions(total, seed=shell)
        _, taken = linear_sum_assignment(-np.abs(measured.directions[measured.shell == shell] @ even.T))
        directions.append(np.delete(even, taken, axis=0))
        bvals += [round(b)] * len(directions[-1])
    return Gradients.of(bvals, np.concatenate(directions))


def unmeasured(wanted: Gradients, measured: Gradients) -> np.ndarray:
    """(T,) true for the wanted volumes that are neither b=0 nor measured already, as g or as -g."""
    shell = joined(measured, wanted).shell
    same_shell = shell[len(measured) :, None] == shell[: len(measured)]
    same_axis = np.abs(wanted.directions @ measured.directions.T) > _SAME_AXIS
    return ~wanted.b0 & ~(same_shell & same_axis).any(axis=1)


def joined(first: Gradients, second: Gradients) -> Gradients:
    """The volumes of one table, then those of another."""
    return Gradients.of(np.r_[first.bvals, second.bvals], np.r_[first.directions, second.directions])
