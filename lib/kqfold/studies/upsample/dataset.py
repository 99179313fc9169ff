"""A full scan on disk, from which a patch is read without loading the rest."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from kqfold.data.gradients import Gradients
from kqfold.data.grid import Grid
from kqfold.data.scan import Scan
from kqfold.data.structural import StructuralScan
from kqfold.errors import InputError
from kqfold.files import atomic_folder, write_arrays
from kqfold.methods.tiling import Box, bounds
from kqfold.methods.upsample.patches import Layout, sample
from kqfold.provenance import read_json, write_json

EXTRA_ARRAYS = ("structural", "features", "fitted")


def write_stored(
    folder: Path, scan: Scan, denoised: np.ndarray | None = None, masks: Mapping[int, np.ndarray] | None = None
) -> None:
    """Save a full scan for `StoredScan`.

    Args:
        folder: Where to write.
        scan: The full scan, which gives every method's inputs.
        denoised: (V, N), the ground truth, if that is not the scan's own signal.
        masks: (X, Y, Z), those of the short scans by b-value, if they are not the scan's own mask.
    """
    layout = Layout.of(scan.mask, scan.grid.voxel_size)
    corner = [part.start for part in bounds(scan.mask)]
    arrays = {
        **{f"mask-{b}": (mask & scan.mask)[bounds(scan.mask)] for b, mask in (masks or {}).items()},
        "signal": scan.signal,
        "sample": sample(scan.signal),
        "rows": layout.rows,
        "voxels": np.argwhere(layout.rows >= 0).astype(np.int16),
    }
    with atomic_folder(folder) as scratch:
        write_arrays(scratch, **(arrays if denoised is None else arrays | {"denoised": denoised}))
        write_json(
            scratch / "scan.json",
            {
                "bvals": scan.gradients.bvals,
                "directions": scan.gradients.directions,
                "affine": scan.grid.affine @ np.c_[np.eye(4, 3), [*corner, 1]],
                "connected": layout.connected,
                "denoised": denoised is not None,
            },
        )


@dataclass(frozen=True, eq=False)
class StoredScan:
    """A full scan in memory-mapped files. Only its gradient table is held, so memory does not grow with the cohort."""

    folder: Path
    gradients: Gradients
    affine: np.ndarray  # (4, 4) of the mask's bounding box
    connected: np.ndarray  # (3,)
    denoised: bool
    extra: Path | None = None  # a folder of more arrays, which only some methods need

    @classmethod
    def read(cls, folder: Path, extra: Path | None = None) -> "StoredScan":
        """Open what `write_stored` wrote in `folder`."""
        facts = read_json(Path(folder) / "scan.json")
        table = Gradients.of(facts["bvals"], facts["directions"])
        return cls(
            Path(folder), table, np.array(facts["affine"]), np.array(facts["connected"]), facts["denoised"], extra
        )

    @cached_property
    def extent(self) -> tuple[int, ...]:
        """The shape (X, Y, Z) of the mask's bounding box."""
        return self.array("rows").shape

    @property
    def grid(self) -> Grid:
        """The voxel grid of that box."""
        return Grid.of(self.extent, self.affine)

    def scan(self, structural: bool = False) -> Scan:
        """The scan within its mask's bounding box."""
        scan = Scan(self.array("signal"), self.array("rows") >= 0, self.grid, self.gradients)
        return StructuralScan.beside(scan, self.array("structural")) if structural else scan

    def mask(self, b: int) -> np.ndarray:
        """(X, Y, Z) bool: the mask that a short scan at this b-value has."""
        return self.array(f"mask-{b}") if (self.folder / f"mask-{b}.npy").exists() else self.array("rows") >= 0

    def truth(self) -> np.ndarray:
        """(V, N): what predictions are held to."""
        return self.array("denoised" if self.denoised else "signal")

    def random_box(self, random: np.random.Generator, shape: np.ndarray, strides: np.ndarray | int = 1) -> Box:
        """`shape` voxels, `strides` apart, around one of the brain's."""
        voxels, span = self.array("voxels"), shape * strides
        corner = (voxels[random.integers(len(voxels))] - span // 2).clip(0, self.extent - span)
        return tuple(map(slice, corner, corner + span, np.broadcast_to(strides, 3)))

    def array(self, name: str) -> np.ndarray:
        """A fresh memory map, whose pages go when it does."""
        folder = self.extra if name in EXTRA_ARRAYS else self.folder
        if folder is None:
            raise InputError("T1 and T2 images and fitted maps are stored only for a method that `needs` them.")
        return np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r"))
