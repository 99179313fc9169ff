"""What a method of the FOD task does."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from kqfold.data.scan import Scan
from kqfold.methods.base import Method
from kqfold.methods.fod import suitability
from kqfold.methods.fod.patch import Patch
from kqfold.methods.fod.short import ShortScan
from kqfold.methods.registry import MethodSettings
from kqfold.physics.responses import Responses, estimate_responses
from kqfold.training.model import read_description


@dataclass(frozen=True, eq=False)
class Estimate:
    """What a method finds in the mask's V voxels. Those that it leaves as None, it does not estimate."""

    tissues: np.ndarray  # (V, 47) normalised
    field: np.ndarray  # (V,) the gain and bias that were divided out
    confidence: np.ndarray | None = None  # (V,) from 0 to 1
    tensors: np.ndarray | None = None  # (V, 3, 3) um^2/ms, as a fit to `physics.tensors.tensor_volumes` means them
    fibre_logits: np.ndarray | None = None  # (V, 45) SH series of the logit that a fibre lies near each direction


class FodMethod(Method):
    """The base class of FOD methods. A subclass defines `predict`, and if it has a network perhaps `inputs`."""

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

    def own_responses(self, scan: Scan) -> Responses:
        """The responses to use for a scan when none are given."""
        return estimate_responses(scan)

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

    def targets(self, example: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Further targets for the loss, from one patch's `inputs` and `target`."""
        return {}

    def check(self, short: ShortScan) -> list[str]:
        """Refuse a scan that this method can't serve, and return warnings for one that is only unusual."""
        return suitability.check(short, self.facts["trained_on"]) if self.network is not None else []
