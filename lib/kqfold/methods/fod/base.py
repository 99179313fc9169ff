"""What a method of the FOD task does."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from kqfold.methods.base import Method
from kqfold.methods.fod import suitability
from kqfold.methods.fod.patch import Patch
from kqfold.methods.fod.short import ShortScan
from kqfold.methods.registry import MethodSettings
from kqfold.training.model import read_description


@dataclass(frozen=True, eq=False)
class Estimate:
    tissues: np.ndarray  # (V, 47) normalised
    field: np.ndarray  # (V,) the gain and bias that were divided out
    confidence: np.ndarray | None = None  # (V,) from 0 to 1


class FodMethod(Method):
    task = "fod"
    whole_slices: ClassVar[bool] = False  # train on whole slices, as a method that works in k-space must

    @classmethod
    def shape_for(cls, short: ShortScan) -> dict[str, Any]:
        """Keywords for the constructor that a training scan decides, such as the number of shells."""
        return {}

    @classmethod
    def check_settings(cls, settings: MethodSettings, device: str) -> None:
        cls.build(settings, device, **(read_description(settings.start)["shape"] if settings.start else {}))

    def calibrate(self, batches: Iterable[Mapping[str, np.ndarray]]) -> None:
        """Take statistics from one epoch of training batches, before a fresh network is trained."""

    def predict(self, short: ShortScan) -> np.ndarray:
        """(V, 47) normalised coefficients of the mask's voxels: a non-negative FOD, GM and CSF."""
        raise NotImplementedError

    def estimate(self, short: ShortScan) -> Estimate:
        """The prediction, with what relates it to the signal and whatever the method knows of its own error."""
        return Estimate(self.predict(short), short.field)

    def inputs(self, short: ShortScan, patch: Patch) -> dict[str, np.ndarray]:
        """What the network reads for one patch.

        A training batch stacks these with `target` (rows, columns, 47), `fa` and `mask` (rows, columns), which are
        from the full scan and so are for the loss alone.
        """
        return {"aliased": patch.cut(short.aliased)}

    def check(self, short: ShortScan) -> list[str]:
        """Refuse a scan that this method can't serve, and return warnings for one that is only unusual."""
        return suitability.check(short, self.facts["trained_on"]) if self.network is not None else []
