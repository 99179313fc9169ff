"""The hyperparameters of a training."""

import math
from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from kqfold.settings import Settings

Device = Literal["cpu", "cuda"]
Precision = Literal["mixed", "float32"]
Optimiser = Literal["adam", "muon"]
WARM_UP = 0.05  # the share of the steps over which the learning rate rises
FIRST_RATE = 0.1  # its share of the peak at the first step
COSINE_MEAN, COSINE_SWING = 0.51, 0.49  # it ends at 2% of the peak, so that the last steps still count


class Recipe(Settings):
    """A method's training hyperparameters at one size. A config's method can replace any of them."""

    epochs: PositiveInt
    batch: PositiveInt
    learning_rate: PositiveFloat
    optimiser: Optimiser = "adam"
    schedule: Literal["cosine", "constant"] = "cosine"
    weight_decay: NonNegativeFloat = 0.0
    precision: Precision = "mixed"  # bfloat16 in the layers that a network marks, on hardware that has it
    seed: NonNegativeInt = 0

    def rate_factor(self, progress: float) -> float:
        """The share of the learning rate in force when this share of the steps is done."""
        if self.schedule == "constant":
            return 1.0
        cosine = COSINE_MEAN + COSINE_SWING * math.cos(math.pi * min(progress, 1.0))
        return min(FIRST_RATE + progress / WARM_UP, 1.0) * cosine
