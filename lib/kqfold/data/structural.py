"""T1- and T2-weighted images, for the methods that read them beside a diffusion scan."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from kqfold.data.scan import Scan
from kqfold.settings import Settings


class StructuralFiles(Settings):
    """They may be on any grid, but their headers must place them where the scan's places the head."""

    t1w: Path
    t2w: Path


@dataclass(frozen=True, eq=False)
class StructuralScan(Scan):
    """A scan that also has both images in its voxels."""

    structural: np.ndarray = field(kw_only=True)  # (V, 2) float32: T1w and T2w, each about 1 at its brightest

    @classmethod
    def beside(cls, scan: Scan, structural: np.ndarray) -> "StructuralScan":
        return cls(scan.signal, scan.mask, scan.grid, scan.gradients, scan.notes, structural=structural)

    def within(self, region: np.ndarray) -> "StructuralScan":
        return self.beside(super().within(region), self.structural[region[self.mask]])
