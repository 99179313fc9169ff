"""A full scan on disk, from which a patch is read without loading the rest."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kqfold.data.gradients import Gradients
from kqfold.data.grid import Grid
from kqfold.data.scan import Scan
from kqfold.files import whole_folder, write_arrays
from kqfold.methods.upsample.patches import Layout, sample
from kqfold.provenance import read_json, write_json


def write_stored(folder: Path, scan: Scan, denoised: np.ndarray | None = None) -> None:
    """`denoised` (V, N), if given, is what predictions are held to. Inputs are always the scan's own."""
    layout = Layout.of(scan.mask, scan.grid.voxel_size)
    arrays = {
        "signal": scan.signal,
        "sample": sample(scan.signal),
        "rows": layout.rows,
        "voxels": np.argwhere(layout.rows >= 0).astype(np.int16),
    }
    with whole_folder(folder) as scratch:
        write_arrays(scratch, **(arrays if denoised is None else arrays | {"denoised": denoised}))
        write_json(
            scratch / "scan.json",
            {
                "bvals": scan.gradients.bvals,
                "directions": scan.gradients.directions,
                "voxel_size": scan.grid.voxel_size,
                "connected": layout.connected,
                "denoised": denoised is not None,
            },
        )


@dataclass(frozen=True, eq=False)
class Stored:
    """Only the gradient table is held, so memory does not grow with the cohort."""

    folder: Path
    gradients: Gradients
    voxel_size: np.ndarray  # (3,) mm
    connected: np.ndarray  # (3,)
    denoised: bool

    @classmethod
    def read(cls, folder: Path) -> "Stored":
        facts = read_json(Path(folder) / "scan.json")
        table = Gradients.of(facts["bvals"], facts["directions"])
        return cls(Path(folder), table, np.array(facts["voxel_size"]), np.array(facts["connected"]), facts["denoised"])

    def scan(self) -> Scan:
        """The scan within its mask's bounding box. Its grid has the right spacing, but not its place in the world."""
        mask = self.array("rows") >= 0
        return Scan(self.array("signal"), mask, Grid.of(mask.shape, np.diag([*self.voxel_size, 1])), self.gradients)

    def truth(self) -> np.ndarray:
        """(V, N): what predictions are held to."""
        return self.array("denoised" if self.denoised else "signal")

    def array(self, name: str) -> np.ndarray:
        """A fresh memory map, whose pages go when it does."""
        return np.asarray(np.load(self.folder / f"{name}.npy", mmap_mode="r"))
