from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from kqfold.data.files import Reading
from kqfold.data.gradients import Gradients, fsl_to_world
from kqfold.data.grid import Grid
from kqfold.data.images import write_image
from kqfold.data.write import write_scan
from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.subject import make_gradients, simulate
from kqfold.preprocess.pipeline import load_scan


@dataclass(frozen=True)
class Planted:
    """A simulated scan to plant faults in."""

    folder: Path
    dense: np.ndarray
    grid: Grid
    bvals: np.ndarray
    directions: np.ndarray
    brain: np.ndarray
    mask: np.ndarray | None = None

    @classmethod
    def of(cls, folder, subject):
        table, anatomy = subject.gradients, subject.anatomy
        return cls(folder, subject.dense, anatomy.grid, table.bvals, table.directions, anatomy.mask)

    def but(self, **changes):
        return replace(self, **changes)

    def scaled(self, where, factor):
        dense = self.dense.copy()
        dense[where] *= factor
        return self.but(dense=dense)

    def volumes(self, order):
        return self.but(dense=self.dense[..., order], bvals=self.bvals[order], directions=self.directions[order])

    def inserted(self, place, volume, b, direction=(0, 0, 0)):
        return self.but(
            dense=np.insert(self.dense, place, volume, axis=3),
            bvals=np.insert(self.bvals, place, b),
            directions=np.insert(self.directions, place, direction, axis=0),
        )

    def moved(self, poses):
        """`poses` has, by volume, degrees, mm and perhaps an eddy current's row. Returns the voxel transforms too."""
        to_mm = np.diag([*self.grid.voxel_size, 1])
        to_mm[:3, 3] = -np.argwhere(self.brain).mean(0) * self.grid.voxel_size
        dense, directions, truth = (
            self.dense.copy(),
            self.directions.copy(),
            np.tile(np.eye(4), (len(self.bvals), 1, 1)),
        )
        for volume, (degrees, mm, *eddy) in poses.items():
            pose = np.eye(4)
            pose[:3] = np.c_[Rotation.from_rotvec(degrees, degrees=True).as_matrix(), mm]
            directions[volume] = pose[:3, :3] @ directions[volume]
            pose = (np.eye(4) + sum(eddy)) @ pose
            truth[volume] = np.linalg.inv(to_mm) @ pose @ to_mm
            dense[..., volume] = ndimage.affine_transform(
                self.dense[..., volume], np.linalg.inv(truth[volume]), mode="nearest"
            )
        return self.but(dense=dense.clip(0), directions=directions), truth

    def write(self):
        """The table is written as it stands, so that it can hold what no `Gradients` would."""
        placeholder = Gradients.of(np.zeros(len(self.bvals)), self.directions)
        files = write_scan(self.folder / "scan", self.dense, self.grid, placeholder)
        np.savetxt(files.bval, self.bvals[None])
        np.savetxt(files.bvec, np.linalg.solve(fsl_to_world(self.grid.stored_affine), self.directions.T))
        if self.mask is None:
            return files
        write_image(self.folder / "brain.nii.gz", self.mask, self.grid)
        return files.model_copy(update={"mask": self.folder / "brain.nii.gz"})

    def load(self, **settings):
        return load_scan(self.write(), Reading(**settings))

    def error(self, checked, where=np.s_[...]):
        """The mean absolute difference of a loaded scan from this one, over its mean signal."""
        found, inside = checked.scan.unmask(checked.scan.signal), np.zeros(self.dense.shape, bool)
        inside[where] = True
        inside &= (self.brain & checked.scan.mask)[..., None]
        return np.abs(found - self.dense)[inside].mean() / self.dense[inside].mean()


@pytest.fixture(scope="session")
def subjects():
    table = make_gradients({0: 1, 1000: 12})
    return {"head": simulate(brain_grid(3), table, 3), "slab": simulate(brain_grid(3, 9), table, 3)}


@pytest.fixture
def head(subjects, tmp_path):
    """A whole brain at 12 directions."""
    return Planted.of(tmp_path, subjects["head"])


@pytest.fixture
def slab(subjects, tmp_path):
    """Nine of its slices, too few to register, which makes them quick."""
    return Planted.of(tmp_path, subjects["slab"])


@pytest.fixture
def planted(tmp_path):
    def make(protocol, seed=0, snr=30, slices=None):
        return Planted.of(tmp_path, simulate(brain_grid(3, slices), make_gradients(protocol), seed, snr))

    return make
