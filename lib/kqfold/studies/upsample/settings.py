"""The settings of an upsample study."""

from itertools import product
from typing import Literal, Self

from pydantic import Field, model_validator

from kqfold.settings import Name
from kqfold.studies.scores import Score
from kqfold.studies.settings import SplitStudy
from kqfold.studies.upsample.protocol import Count, DirectionSubset, Scoring, TrainingProtocol


class UpsampleStudy(SplitStudy, TrainingProtocol):
    """The config keys of a study with `task: upsample`. Each method trains once, and is scored on every short scan."""

    baselines = ("lowres", "sh")
    scores = {
        "signal_mae": Score("signal MAE, %", 2),
        "psnr": Score("PSNR, dB", 2, higher_is_better=True),
        "acc": Score("FOD ACC", higher_is_better=True),
        "afd_error": Score("AFD error"),
        "odi_error": Score("ODI error"),
        "ndi_error": Score("NDI error"),
        "fwf_error": Score("FWF error"),
    }

    task: Literal["upsample"]
    directions: tuple[Count, ...] = Field((6, 10, 20), min_length=1)  # of the short scans that are scored
    scoring: Scoring = Scoring()
    patch2self: bool = False  # denoise what predictions are held to
    also_test: tuple[Name, ...] = ()  # more cohorts to score, each in a table of its own

    @model_validator(mode="after")
    def _scores_each_cohort_once(self) -> Self:
        if len(set(self.cohorts)) < len(self.cohorts):
            raise ValueError("also_test repeats a cohort of the study. Name only other cohorts, once each")
        return self

    @model_validator(mode="after")
    def _methods_serve_the_modes(self) -> Self:
        for method in self.methods:
            if "multi-shell" in self.modes and not self.record(method).other_shells:
                raise ValueError(
                    f"{method.method} predicts only shells that were measured. Remove it, or the multi-shell mode"
                )
            extra = method.extra
            if extra in ("fods", "noddi") and ("multi-shell" not in self.modes or len(set(self.input_shells)) > 1):
                raise ValueError(
                    f"{method.method} goes from one shell to a fit of all. Add the multi-shell mode and keep one of "
                    "input_shells, or remove it"
                )
            if extra == "noddi" and not self.scoring.noddi:
                raise ValueError(f"{method.method} is scored on NODDI maps. Set scoring: {{noddi: true}}, or remove it")
        return self

    @property
    def cohorts(self) -> list[str]:
        return [*super().cohorts, *self.also_test]

    @property
    def tables(self) -> list[str]:
        return [sampling.name for sampling in self.samplings]

    @property
    def protocol(self) -> TrainingProtocol:
        """The settings that training depends on, so that changing any other retrains nothing."""
        return TrainingProtocol(**{name: getattr(self, name) for name in TrainingProtocol.model_fields})

    @property
    def samplings(self) -> list[DirectionSubset]:
        """The short scans that are scored: one for each mode, input shell and number of directions."""
        combinations = dict.fromkeys(product(self.modes, self.input_shells, self.directions))
        return [DirectionSubset(*each) for each in combinations]
