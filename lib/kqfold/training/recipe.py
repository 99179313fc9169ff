"""How long and how fast a network trains."""

import math
from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from kqfold.settings import Settings

Device = Literal["cpu", "cuda"]
Precision = Literal["mixed", "float32"]
Optimiser = Literal["adam", "muon"]
WARM_UP = 0.05


class Recipe(Settings):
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
        return min(0.1 + progress / WARM_UP, 1.0) * (0.51 + 0.49 * math.cos(math.pi * min(progress, 1.0)))
