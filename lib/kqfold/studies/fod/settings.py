"""The settings of an FOD study."""

from typing import ClassVar, Literal

from pydantic import Field, PositiveInt, field_validator

from kqfold.physics.scheme import Scheme
from kqfold.studies.fod.region import Region
from kqfold.studies.scores import Score
from kqfold.studies.settings import SplitStudy, unique


class FodStudy(SplitStudy):
    baselines = ("csd", "smoothed-csd")
    scores: ClassVar = {
        "angular_error": Score("angular error,\xa0\N{DEGREE SIGN}", 2),
        "bnmse": Score("bNMSE"),
        "crossing": Score("crossing,\xa0\N{DEGREE SIGN}", 2),
        "acc": Score("ACC", higher_is_better=True),
        "count": Score("peak count", higher_is_better=True),
        "density_error": Score("density error"),
    }

    task: Literal["fod"]
    samplings: tuple[Scheme, ...] = Field(min_length=1)
    region: Region = Region()
    responses: Literal["training", "own"] = "training"  # the training subjects' mean, or each scan's own
    backend: Literal["builtin", "mrtrix"] = "builtin"
    patches: PositiveInt | None = None  # for each training scan and epoch: 8, or 1 where the extent is one patch

    @field_validator("samplings")
    @classmethod
    def _differ(cls, samplings: tuple[Scheme, ...]) -> tuple[Scheme, ...]:
        unique([scheme.name for scheme in samplings], "samplings")
        return samplings

    @property
    def conditions(self) -> list[str]:
        return [scheme.name for scheme in self.samplings]

    def scheme(self, condition: str) -> Scheme:
        return self.samplings[self.conditions.index(condition)]
