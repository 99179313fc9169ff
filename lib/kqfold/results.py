"""A command's results in memory. Arrays lie as the input's did, and `save` writes the command's files."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from kqfold.data.gradients import Gradients, fsl_vectors, write_fsl
from kqfold.data.images import stack_last, write_image, write_volumes, write_voxels
from kqfold.outputs import FOD_FILES, MASK, SCAN_FILES, OutputFolder
from kqfold.physics.csd import CSF, GM
from kqfold.physics.responses import Responses
from kqfold.preprocess.findings import Quality
from kqfold.preprocess.pipeline import CheckedScan
from kqfold.preprocess.storage import record
from kqfold.provenance import write_sidecar
from kqfold.sphere import sh


@dataclass(eq=False, kw_only=True, repr=False)
class Result:
    """What every result has. `notes` are the lines that the command prints."""

    FILES: ClassVar[tuple[str, ...]]  # all that `save` may write, the main one first
    SIDECAR: ClassVar[str]

    checked: CheckedScan
    notes: tuple[str, ...]
    inputs: list[Path]  # the files that it was made from, which `save` never replaces
    settings: Mapping[str, object]
    entries: Mapping[str, Any] = field(default_factory=dict)  # of the sidecar, besides those of the quality step

    @property
    def affine(self) -> np.ndarray:
        """(4, 4) from the arrays' voxel indices to world mm: the input's."""
        return self.checked.scan.grid.stored_affine

    @property
    def mask(self) -> np.ndarray:
        """(X, Y, Z) bool, the voxels that have a result."""
        return self.checked.scan.grid.to_stored(self.checked.scan.mask)

    @property
    def quality(self) -> Quality:
        """The scan's `verdict` (sound, corrected or doubtful), `findings` and `measures`."""
        return self.checked.quality

    @classmethod
    def folder(cls, out: Path | str | None, inputs: list[Path]) -> OutputFolder | None:
        """Refuse a folder in which something would be lost, before any work is done. None is for no folder."""
        return None if out is None else OutputFolder(Path(out), cls.FILES, inputs)

    def saved(self, folder: OutputFolder | None) -> Self:
        if folder:
            self.save(folder)
        return self

    def save(self, out: Path | str | OutputFolder) -> None:
        """Write all the files into a folder, or none. Only kqfold's own earlier results are replaced."""
        folder = out if isinstance(out, OutputFolder) else OutputFolder(Path(out), self.FILES, self.inputs)
        with folder.writing() as scratch:
            self._write(scratch)
            write_image(scratch / MASK, self.checked.scan.mask, self.checked.scan.grid)
            entries = {**self.entries, **record(self.checked), "Notes": self.notes}
            write_sidecar(scratch / self.SIDECAR, self.checked.sources, self.settings, **entries)

    def detached(self) -> Self:
        """This result with no tie left to the input, which the caller may then change or delete."""
        self.checked = replace(self.checked, whole_volumes=tuple)
        return self

    def _write(self, folder: Path) -> None:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.checked.scan.grid}; the scan is {self.quality.verdict}>"


@dataclass(eq=False, kw_only=True, repr=False)
class Fods(Result):
    """Fibre orientation distributions and tissue densities.

    Each of the `maps` is an attribute too, as an (X, Y, Z, ...) array, and is saved as `<name>.nii.gz`.
    """

    FILES: ClassVar[tuple[str, ...]] = (*FOD_FILES, "fod.json")
    SIDECAR: ClassVar[str] = "fod.json"

    tissues: np.ndarray  # (V, 47) of the mask's voxels: the FOD's coefficients, then GM and CSF
    responses: Responses
    maps: Mapping[str, np.ndarray] = field(default_factory=dict)  # each (V, ...)

    @property
    def fod(self) -> np.ndarray:
        """(X, Y, Z, 45) spherical harmonic coefficients, in MRtrix3's basis and in world axes."""
        return self._dense(self.tissues[:, :GM])

    @property
    def gm(self) -> np.ndarray:
        """(X, Y, Z) grey matter's density."""
        return self._dense(self.tissues[:, GM])

    @property
    def csf(self) -> np.ndarray:
        """(X, Y, Z) free water's density."""
        return self._dense(self.tissues[:, CSF])

    def to_dipy(self) -> np.ndarray:
        """(X, Y, Z, 45) the FODs as DIPY's tracking takes them: in its default basis, and along the voxel axes."""
        return self._dense(self.tissues[:, :GM] @ sh.to_dipy(self.affine).T.astype(np.float32))

    def __getattr__(self, name: str) -> np.ndarray:
        if name not in vars(self).get("maps", ()):
            raise AttributeError(f"{type(self).__name__} has no {name!r}")
        return self._dense(self.maps[name])

    def _dense(self, values: np.ndarray) -> np.ndarray:
        scan = self.checked.scan
        return np.ascontiguousarray(scan.grid.to_stored(scan.unmask(values)))

    def _write(self, folder: Path) -> None:
        scan, tissues = self.checked.scan, self.tissues
        images = {"wm_fod": tissues[:, :GM], "gm": tissues[:, GM], "csf": tissues[:, CSF], **self.maps}
        for name, values in images.items():
            write_voxels(folder / f"{name}.nii.gz", values, scan.mask, scan.grid)
        self.responses.write(folder)


@dataclass(eq=False, kw_only=True, repr=False)
class Volumes(Result):
    """A diffusion scan and its table. `checked.whole_volumes` gives its volumes one at a time."""

    FILES: ClassVar[tuple[str, ...]] = (*SCAN_FILES, "dwi.json")
    SIDECAR: ClassVar[str] = "dwi.json"

    gradients: Gradients

    @cached_property
    def data(self) -> np.ndarray:
        """(X, Y, Z, N) float32."""
        return stack_last(map(self.checked.scan.grid.to_stored, self.checked.whole_volumes()), len(self.gradients))

    @property
    def bvals(self) -> np.ndarray:
        """(N,) s/mm^2."""
        return self.gradients.bvals

    @property
    def bvecs(self) -> np.ndarray:
        """(N, 3) as in FSL's .bvec."""
        return fsl_vectors(self.gradients, self.affine)

    @property
    def gtab(self) -> Any:
        """DIPY's `GradientTable` of `bvals` and `bvecs`."""
        from dipy.core.gradients import gradient_table

        return gradient_table(self.bvals, bvecs=self.bvecs)

    def detached(self) -> Self:
        volumes = np.moveaxis(self.checked.scan.grid.from_stored(self.data), 3, 0)
        self.checked = replace(self.checked, whole_volumes=partial(iter, volumes))
        return self

    def _write(self, folder: Path) -> None:
        grid = self.checked.scan.grid
        write_volumes(folder / "dwi.nii.gz", self.checked.whole_volumes(), len(self.gradients), grid)
        write_fsl(self.gradients, grid.stored_affine, folder / "dwi.bval", folder / "dwi.bvec")
