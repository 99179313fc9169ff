"""A clean gradient table: unit vectors in world axes, b=0 found and shells grouped."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from kqfold.files import atomic_path

# Neighbouring b-values share a shell when closer than this. The first figure is MRtrix3's;
# the second allows for jitter growing with b.
SHELL_GAP = 80.0
SHELL_GAP_SHARE = 0.02


def same_shell(first: ArrayLike, second: ArrayLike) -> np.ndarray:
    """Whether b-values are one shell's: within a scan, and between scans, responses, models and settings."""
    return np.asarray(
        np.abs(np.subtract(first, second)) < np.maximum(SHELL_GAP, SHELL_GAP_SHARE * np.maximum(first, second))
    )


def same_shells(first: ArrayLike, second: ArrayLike) -> bool:
    """Whether two rising lists of b-values match, shell for shell."""
    return np.shape(first) == np.shape(second) and bool(same_shell(first, second).all())


@dataclass(frozen=True, eq=False)
class Gradients:
    """What each volume of a scan measured."""

    bvals: np.ndarray  # (N,) s/mm^2, exactly 0 for b=0
    directions: np.ndarray  # (N, 3) unit length in world axes, zero for b=0
    shell: np.ndarray  # (N,) index into shells
    shells: np.ndarray  # (S,) mean b, rising; shells[0] is 0 even where no volume has b=0

    @classmethod
    def of(cls, bvals: ArrayLike, directions: ArrayLike) -> "Gradients":
        """Group a table whose b=0 volumes are written as 0. Vectors are scaled to unit length."""
        b = np.array(bvals, dtype=float)
        weighted = b > 0
        unit = np.zeros((len(b), 3))
        vectors = np.asarray(directions, dtype=float)[weighted]
        unit[weighted] = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

        levels = np.unique(b[weighted])
        starts = levels[~same_shell(levels, np.r_[-np.inf, levels][:-1])]
        shell = np.searchsorted(starts, b, side="right")
        shells = np.array([0.0] + [b[shell == s + 1].mean() for s in range(len(starts))])
        return cls(b, unit, shell, shells)

    def __len__(self) -> int:
        return len(self.bvals)

    @property
    def b0(self) -> np.ndarray:
        """(N,) true for the b=0 volumes."""
        return np.asarray(self.shell == 0)

    @property
    def counts(self) -> np.ndarray:
        """(S,) volumes in each shell."""
        return np.bincount(self.shell, minlength=len(self.shells))

    def select(self, indices: ArrayLike) -> "Gradients":
        """The table of some volumes, by index or flag. Shells left empty are dropped."""
        chosen = np.asarray(indices)
        return Gradients.of(self.bvals[chosen], self.directions[chosen])

    def shell_means(self, signal: np.ndarray) -> np.ndarray:
        """(..., N) -> (..., S): the mean over each shell's volumes."""
        weights = np.eye(len(self.shells))[self.shell] / np.maximum(self.counts, 1)
        return np.asarray(signal @ weights.astype(np.result_type(signal, np.float32)))

    def __str__(self) -> str:
        return ", ".join(f"{n} at b={b:.0f}" for n, b in zip(self.counts, self.shells, strict=True))


def fsl_to_world(affine: np.ndarray) -> np.ndarray:
    """(3, 3) matrix that takes an FSL bvec of an image stored with this affine to world axes.

    FSL's vectors follow the voxel axes, with the first reversed if those are right-handed.
    """
    axes = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    return np.asarray(axes * [-1 if np.linalg.det(axes) > 0 else 1, 1, 1])


def fsl_vectors(gradients: Gradients, affine: np.ndarray) -> np.ndarray:
    """(N, 3) the .bvec of an image that is stored with `affine` (`Grid.stored_affine`)."""
    vectors = np.linalg.solve(fsl_to_world(affine), gradients.directions.T)
    vectors[:, ~gradients.b0] /= np.linalg.norm(vectors[:, ~gradients.b0], axis=0)
    return np.asarray(vectors.T)


def write_fsl(gradients: Gradients, affine: np.ndarray, bval: Path, bvec: Path) -> None:
    """Write the table for an image that is stored with `affine`."""
    _write_rows(bval, gradients.bvals[None])
    _write_rows(bvec, fsl_vectors(gradients, affine).T)


def write_mrtrix(gradients: Gradients, path: Path) -> None:
    """Write one `x y z b` row a volume, in world axes."""
    _write_rows(path, np.column_stack([gradients.directions, gradients.bvals]))


def _write_rows(path: Path, rows: np.ndarray) -> None:
    with atomic_path(path) as temporary:
        np.savetxt(temporary, rows + 0.0, fmt="%.10g")  # adding 0 turns -0 into 0
