"""FOD-Net as the poster uses it: from the FODs of one short shell to those of the full scan."""

from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from kqfold.methods.fod.fodnet import HEADS, WIDTHS, FODNetwork
from kqfold.methods.registry import Size
from kqfold.methods.upsample.estimator import Estimator, Regression
from kqfold.training.network import Batch
from kqfold.training.precision import mixed_precision
from kqfold.training.recipe import Recipe


class ZScored(Regression):
    """The errors are divided by each coefficient's standard deviation in the training targets."""

    body: FODNetwork

    def errors(self, batch: Batch) -> Tensor:
        with mixed_precision():
            errors = super().errors(batch)
        return errors.float() / self.body.target_scale.spread


class FODNet(Estimator):
    """The upsample study's method `fod-net`."""

    label = "FOD-Net"
    recipes: ClassVar = {
        "small": Recipe(epochs=20, batch=4, learning_rate=0.01, optimiser="muon", precision="float32"),
        "paper": Recipe(epochs=1000, batch=256, learning_rate=5e-4, schedule="constant"),
    }
    gives = "fods"
    sides: ClassVar = {"small": 6, "paper": 1}
    network: ZScored

    def __init__(self, size: Size, widths: Sequence[int] | None = None, heads: Sequence[int] | None = None) -> None:
        super().__init__(size)
        self.network = ZScored(FODNetwork(widths or WIDTHS[size], heads or HEADS[size]))
        self.halo = self.network.body.margin

    def calibrate(self, batches: Iterable[Mapping[str, np.ndarray]]) -> None:
        body = self.network.body
        for arrays in batches:
            inside = arrays["weight"] > 0
            body.scale.observe(body.inside(torch.as_tensor(arrays["features"])).numpy()[inside])
            body.target_scale.observe(arrays["truth"][inside])
