"""One scan's tensors and ODFs along its tracts, and their files."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kqfold.errors import InputError
from kqfold.files import write_array
from kqfold.provenance import read_json, write_json
from kqfold.tables import write_table


@dataclass(frozen=True, eq=False)
class Profiles:
    """T tracts of P positions each. A position that the scan does not cover is NaN throughout."""

    tracts: tuple[str, ...]
    tensors: NDArray[np.floating]  # (T, P, 3, 3), µm²/ms, template axes
    odfs: NDArray[np.floating] | None = None  # (T, P, 45), MRtrix's SH basis, template axes
    flags: tuple[str, ...] = ()  # one sentence for each thing that is missing or doubtful
    atlas: str = ""  # what the tracts were taken from, in words

    def __post_init__(self) -> None:
        shape = self.tensors.shape
        if len(shape) != 4 or shape[0] != len(self.tracts) or shape[2:] != (3, 3):
            raise ValueError(f"{len(self.tracts)} tracts need tensors of shape (T, P, 3, 3), not {shape}")
        if self.odfs is not None and self.odfs.shape[:-1] != shape[:2]:
            raise ValueError(f"ODFs of shape {self.odfs.shape} do not match tensors of shape {shape}")

    @property
    def covered(self) -> NDArray[np.bool_]:
        """(T, P): where there is a tensor."""
        return np.asarray(np.isfinite(self.tensors).all(axis=(2, 3)))

    def measures(self) -> dict[str, NDArray[np.float64]]:
        """FA, and mean, axial and radial diffusivity (µm²/ms) of the tensors: each (T, P), NaN where not covered."""
        values = np.full((*self.covered.shape, 3), np.nan)
        values[self.covered] = np.linalg.eigvalsh(self.tensors[self.covered])
        return {
            "fa": np.sqrt(1.5 * values.var(axis=-1) / np.mean(values**2, axis=-1)),
            "md": values.mean(axis=-1),
            "ad": values[..., 2],
            "rd": values[..., :2].mean(axis=-1),
        }

    def write(self, folder: Path) -> None:
        """Write tensors.npy, odfs.npy (if there are ODFs), profiles.tsv and tracts.json."""
        folder.mkdir(parents=True, exist_ok=True)
        for name, array in (("tensors.npy", self.tensors), ("odfs.npy", self.odfs)):
            if array is None:
                (folder / name).unlink(missing_ok=True)
            else:
                write_array(folder / name, array)
        self._write_table(folder / "profiles.tsv")
        write_json(folder / "tracts.json", {"atlas": self.atlas, "tracts": self.tracts, "flags": self.flags})

    def _write_table(self, target: Path) -> None:
        measures = self.measures()
        rows = (
            {"tract": self.tracts[tract], "position": position + 1}
            | {name: round(float(values[tract, position]), 6) for name, values in measures.items()}
            for tract, position in np.ndindex(self.covered.shape)
        )
        write_table(target, rows)

    @classmethod
    def read(cls, folder: Path) -> "Profiles":
        """Read what `write` wrote."""
        try:
            about = read_json(folder / "tracts.json")
            tensors = np.load(folder / "tensors.npy", allow_pickle=False)
            odfs = np.load(folder / "odfs.npy", allow_pickle=False) if (folder / "odfs.npy").exists() else None
            return cls(tuple(about["tracts"]), tensors, odfs, tuple(about["flags"]), about["atlas"])
        except (OSError, EOFError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{folder} holds no readable tract profiles ({error}). Extract them again.") from error
