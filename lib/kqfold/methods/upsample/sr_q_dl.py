"""Super-resolved q-space deep learning (Ye et al. 2019): NODDI's maps from a short scan, on its own grid."""

from typing import ClassVar

import numpy as np
from torch import Tensor, nn

from kqfold.data.scan import Scan
from kqfold.methods.registry import Size
from kqfold.methods.upsample.estimator import Estimator, Regression
from kqfold.methods.upsample.features import FIXED_DIRECTIONS
from kqfold.physics.noddi import MAPS
from kqfold.training.recipe import Recipe

# Atoms, and two hidden widths. The poster gives only the total, 0.52 million weights, which these have.
SIZES = {"paper": (301, 50, 100), "small": (32, 16, 32)}
ITERATIONS = 8  # of hard thresholding, unrolled
THRESHOLD = 0.01  # below which a code is set to zero
DROPOUT = 0.1


class SparseCoder(nn.Module):
    """Sparse codes of each voxel, by iterative hard thresholding with learnt matrices; then convolutions of them."""

    def __init__(self, atoms: int, first: int, second: int) -> None:
        super().__init__()
        self.analyse, self.refine = nn.Linear(FIXED_DIRECTIONS, atoms), nn.Linear(atoms, atoms)
        hidden = (nn.Conv3d(atoms, first, 3), nn.Conv3d(first, second, 1))
        layers = (layer for convolution in hidden for layer in (convolution, nn.ReLU(), nn.Dropout(DROPOUT)))
        # The published ReLU after the last layer is left to `estimate`: in training it can silence a map for good.
        self.convolutions = nn.Sequential(*layers, nn.Conv3d(second, len(MAPS), 3))

    def forward(self, signal: Tensor) -> Tensor:
        codes = start = self.analyse(signal).relu()
        for _ in range(ITERATIONS):
            codes = start + self.refine(nn.functional.threshold(codes, THRESHOLD, 0))
        return self.convolutions(nn.functional.threshold(codes, THRESHOLD, 0).movedim(-1, 1)).movedim(1, -1)


class SRqDL(Estimator):
    """The method `sr-q-dl`."""

    label = "SR-q-DL"
    recipes: ClassVar = {
        "small": Recipe(epochs=20, batch=4, learning_rate=4e-3, optimiser="muon"),
        "paper": Recipe(epochs=1000, batch=128, learning_rate=1e-4, schedule="constant"),
    }
    gives = "noddi"
    sides: ClassVar = {"small": 6, "paper": 1}
    halo = 2

    def __init__(self, size: Size) -> None:
        super().__init__(size)
        self.network = Regression(SparseCoder(*SIZES[size]))

    def estimate(self, scan: Scan, region: np.ndarray) -> np.ndarray:
        return super().estimate(scan, region).clip(0, 1)
