"""Which volumes of a full scan count as measured, and which are to be predicted."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from kqfold.data.gradients import Gradients, same_shell
from kqfold.errors import InputError
from kqfold.settings import Settings
from kqfold.sphere.spread import spread_subset

Mode = Literal["single-shell", "multi-shell"]
MIN_DIRECTIONS = 6  # the fewest that determine a diffusion tensor
Count = Annotated[int, Field(ge=MIN_DIRECTIONS)]


def find_shell(table: Gradients, b: float, directions: int) -> int:
    """The index of the shell at `b`, which must have directions to spare beyond those measured."""
    shell = int(np.abs(table.shells - b).argmin())
    if not same_shell(table.shells[shell], b) or table.counts[shell] <= directions:
        raise InputError(
            f"The study measures {directions} directions at b={b:.0f} and needs more to predict, but the scan has "
            f"{table}. Change input_shells, directions or train_directions, or leave the scan out."
        )
    return shell


def target_shells(table: Gradients, source: int, mode: Mode) -> list[int]:
    """The indices of the shells that are predicted from shell `source`."""
    return [source] if mode == "single-shell" else list(range(1, len(table.shells)))


@dataclass(frozen=True)
class DirectionSubset:
    """A short scan on which methods are scored."""

    mode: Mode
    shell: int  # the b-value that is measured
    directions: int

    @property
    def name(self) -> str:
        """Its condition in metrics.tsv, such as `single-shell-10b1000`."""
        return f"{self.mode}-{self.directions}b{self.shell}"

    def split(self, table: Gradients) -> tuple[np.ndarray, np.ndarray]:
        """The volumes measured (the first b=0 and well-spread directions), and those left to predict."""
        source = find_shell(table, self.shell, self.directions)
        pool = np.flatnonzero(table.shell == source)
        measured = np.r_[table.b0.argmax(), pool[spread_subset(table.directions[pool], self.directions)]]
        wanted = np.flatnonzero(np.isin(table.shell, target_shells(table, source, self.mode)))
        return measured, np.setdiff1d(wanted, measured)


class TrainingProtocol(Settings):
    """What training draws its examples from."""

    input_shells: tuple[PositiveInt, ...] = Field((1000,), min_length=1)
    modes: tuple[Mode, ...] = Field(("single-shell",), min_length=1)
    train_directions: tuple[Count, Count] = (6, 20)  # the fewest and the most
    patch: int = Field(8, ge=3, le=64)  # voxels along a side
    steps: PositiveInt = 200  # batches in an epoch
    extra_noise: float = Field(0.06, ge=0, le=1)  # its largest SD, in the scan's unit of intensity

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.train_directions[0] > self.train_directions[1]:
            raise ValueError("train_directions is the fewest and then the most, such as [6, 20]")
        return self


class Scoring(Settings):
    """How a completed scan is scored."""

    slices: PositiveInt | None = None  # only these many axial slices, in the middle of the brain
    single_shell_csd: Literal["msmt", "ss3t"] = "msmt"  # two tissues, or three by cs-dmri
    noddi: bool = False  # by AMICO

    @model_validator(mode="after")
    def _has_its_extras(self) -> Self:
        for extra, module, used in (
            ("ss3t", "cs_dmri", self.single_shell_csd == "ss3t"),
            ("noddi", "amico", self.noddi),
        ):
            if used and not find_spec(module):
                raise ValueError(f"{extra} needs an optional library: pip install 'kqfold[{extra}]'")
        return self
