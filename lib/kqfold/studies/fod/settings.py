"""The settings of an FOD study."""

from typing import ClassVar, Literal

from pydantic import Field, PositiveInt, field_validator

from kqfold.physics.scheme import Scheme
from kqfold.studies.fod.region import Region
from kqfold.studies.scores import Score
from kqfold.studies.settings import SplitStudy, check_unique

PATCHES = 8  # drawn from each training scan in an epoch, unless the config says otherwise


class FodStudy(SplitStudy):
    """The config keys of a study with `task: fod`. Each method is trained and scored once for each sampling."""

    baselines = ("csd", "smoothed-csd")
    # `metrics.fod.peak_scores` defines the angles, and `count`: the share of voxels with the right number of peaks.
    scores: ClassVar = {
        "angular_error": Score("angular error,\xa0\N{DEGREE SIGN}", 2),
        "bnmse": Score("bNMSE"),
        "crossing": Score("crossing,\xa0\N{DEGREE SIGN}", 2),
        "acc": Score("ACC", higher_is_better=True),
        "count": Score("peak count", higher_is_better=True),
        "density_error": Score("density error"),
    }

    task: Literal["fod"]
    samplings: tuple[Scheme, ...] = Field(min_length=1)  # the k-q undersampling schemes
    region: Region = Region()
    responses: Literal["training", "own"] = "training"  # the training subjects' mean, or each scan's own
    backend: Literal["builtin", "mrtrix"] = "builtin"  # of CSD and the responses
    patches: PositiveInt | None = None  # for each training scan and epoch: PATCHES, or 1 if the extent is one patch

    @field_validator("samplings")
    @classmethod
    def _differ(cls, samplings: tuple[Scheme, ...]) -> tuple[Scheme, ...]:
        check_unique([scheme.name for scheme in samplings], "samplings")
        return samplings

    @property
    def needs_training(self) -> bool:
        """Classical methods don't, nor do networks that are scored as they start."""
        return any(self.record(method).network and method.epochs != 0 for method in self.methods)

    @property
    def conditions(self) -> list[str]:
        """The samplings' names, such as `11pct`."""
        return [scheme.name for scheme in self.samplings]

    def scheme(self, condition: str) -> Scheme:
        """The sampling with this name."""
        return self.samplings[self.conditions.index(condition)]
