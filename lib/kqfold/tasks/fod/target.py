"""What the full scan gives: the target of training and the reference of scoring."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kqfold.files import read_arrays, write_arrays
from kqfold.methods.fod.patch import Patch


@dataclass(frozen=True, eq=False)
class Target:
    tissues: np.ndarray  # (X, Y, Z, 47) normalised MSMT-CSD
    fa: np.ndarray  # (X, Y, Z)
    scored: np.ndarray  # (X, Y, Z) bool: the brain voxels that are trained on and scored
    centre: np.ndarray  # (3,) the voxel at the middle of the centrum semiovale's patch

    def cut(self, patch: Patch) -> dict[str, np.ndarray]:
        mask = patch.cut(self.scored).astype(np.float32)
        return {"target": patch.cut(self.tissues), "fa": patch.cut(self.fa) * mask, "mask": mask}

    def write(self, folder: Path) -> None:
        write_arrays(folder, **vars(self))

    @classmethod
    def read(cls, folder: Path) -> "Target":
        return cls(**read_arrays(folder))
