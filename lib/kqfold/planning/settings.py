"""Which protocols to try, with which methods, and how much error is acceptable."""

import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveInt, field_validator, model_validator

from kqfold.bundles.settings import Tracking
from kqfold.provenance import sidecar_of
from kqfold.settings import Name, Settings, all_defaults
from kqfold.studies.scores import Score

# The columns of protocols.tsv that a tolerance may name.
SCORES = {
    "acc": Score("FOD angular correlation", higher_is_better=True),
    "nmse": Score("FOD squared error"),
    "resolved": Score("crossings resolved", higher_is_better=True),
    "false_peaks": Score("false peaks a voxel"),
    "density_error": Score("density error, relative"),
    "fa_error": Score("FA error"),
    "md_error": Score("MD error, relative"),
    "tract_density_error": Score("tract density error, relative"),
    "tract_fa_error": Score("tract FA error"),
    "tract_md_error": Score("tract MD error, relative"),
}
DIRECTIONS = (6, 10, 20, 30, 45, 60, 90)  # the usual sizes of clinical and research protocols
K_RATES = (0.5, 0.25)
METHODS = ("kqnet", "csd")
SLICES = 5  # thousands of white-matter voxels, in a tenth of a whole brain's time
LONGEST_TR = 100  # seconds; a larger number is in milliseconds
PROTOCOL_NAME = re.compile(r"(?P<volumes>[1-9]\d*b\d+(?:-[1-9]\d*b\d+)*)(?:-k(?P<percent>[1-9]\d?)pct)?")


def _words(given: Any) -> Any:
    """Items may be joined by commas or spaces, and one may stand alone."""
    items = [given] if isinstance(given, str | int | float) else given
    if not isinstance(items, list | tuple):
        return given
    return list(dict.fromkeys(word for item in items for word in str(item).replace(",", " ").split()))


class Planning(Settings):
    """The settings of `kqfold plan`."""

    directions: tuple[Annotated[int, Field(ge=6)], ...] = Field(DIRECTIONS, min_length=1)
    """Each number is tried on the low shell, on the high shell, and split over shells, as far as the scan allows."""
    k_rates: tuple[Annotated[float, Field(ge=0.05, le=0.99)], ...] = K_RATES
    """Shares of the phase-encoding lines, each tried on the longest of those protocols."""
    protocols: tuple[str, ...] = ()
    """By name, such as `10b1000-20b2000` or `2b0-30b1000-k50pct`, in place of `directions` and `k_rates`."""
    methods: tuple[str, ...] = Field(METHODS, min_length=1)
    """Model folders, or methods that need no training."""
    tolerance: dict[str, NonNegativeFloat] = {}
    """The worst acceptable value of some of SCORES."""
    tr: Annotated[float, Field(gt=0, le=LONGEST_TR)] | None = None
    """Seconds a volume. By default the RepetitionTime of the JSON file beside the scan."""
    slices: PositiveInt = SLICES
    """That are scored, about the centrum semiovale. With `bundles`, it is all of them."""
    bundles: Annotated[Tracking | None, BeforeValidator(all_defaults)] = None
    """Whose means are scored too."""

    @field_validator("directions", "k_rates", "protocols", mode="before")
    @classmethod
    def _as_list(cls, given: Any) -> Any:
        return [] if _words(given) == ["none"] else _words(given)

    @field_validator("protocols")
    @classmethod
    def _are_names(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if wrong := [name for name in names if not PROTOCOL_NAME.fullmatch(name)]:
            raise ValueError(f"{wrong[0]!r} is no protocol. Write it as 20b1000, 10b1000-20b2000 or 2b0-30b1000-k50pct")
        return names

    @field_validator("methods")
    @classmethod
    def _differ(cls, methods: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(methods))

    @field_validator("tolerance", mode="before")
    @classmethod
    def _by_score(cls, given: Any) -> Any:
        """It may be text, as `fa=0.05,acc=0.7`, and a score may leave out its `_error`."""
        if isinstance(words := _words(given), list):
            given = dict(word.partition("=")[::2] for word in words)
        if not isinstance(given, dict):
            return given
        limits = {f"{name}_error" if f"{name}_error" in SCORES else name: limit for name, limit in given.items()}
        if unknown := [name for name in limits if name not in SCORES]:
            raise ValueError(f"{unknown[0]!r} is no score. Give limits such as fa_error=0.05, on {', '.join(SCORES)}")
        return limits

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.protocols and (self.directions, self.k_rates) != (DIRECTIONS, K_RATES):
            raise ValueError("name protocols, or give directions and k-space rates, not both")
        if not self.bundles and any(name.startswith("tract_") for name in self.tolerance):
            raise ValueError("a tolerance on tract means needs --bundles or --atlas (in a config, `bundles`)")
        if self.bundles and "model" in self.bundles.model_fields_set:
            raise ValueError("bundles are tracked on CSD of the whole scan: remove their `model`")
        if shares := [name for name, limit in self.tolerance.items() if limit > 1 and name != "false_peaks"]:
            raise ValueError(f"the tolerance on {shares[0]} is above 1. Give a share: 0.05 for 5%")
        return self


class CohortPlanning(Planning):
    """An entry under the config's `plan`."""

    cohort: Name


def timing_file(dwi: Path) -> Path | None:
    """The JSON file that dcm2niix and BIDS put beside an image, if there is one."""
    path = sidecar_of(dwi)
    return path if path.is_file() else None
