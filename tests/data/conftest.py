from dataclasses import dataclass, field, replace
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from kqfold.data.files import Reading, ScanFiles
from kqfold.data.read import read_scan


@dataclass(frozen=True)
class Saved:
    """A small scan as a user might save it. Written with nibabel and numpy alone."""

    folder: Path
    data: np.ndarray
    affine: np.ndarray
    bvals: np.ndarray
    bvecs: np.ndarray  # (3, N), FSL's convention
    mask: np.ndarray
    mask_affine: np.ndarray | None = None
    header: dict = field(default_factory=dict)
    dtype: str | None = None
    kind: type = nib.Nifti1Image
    names: tuple = ("scan.nii.gz", "scan.bval", "scan.bvec")

    def but(self, **changes):
        return replace(self, **changes)

    def volumes(self, keep):
        return self.but(data=self.data[..., keep], bvals=self.bvals[keep], bvecs=self.bvecs[:, keep])

    def write(self):
        dwi, bval, bvec = (self.folder / name for name in self.names)
        header = self.kind.header_class(endianness=">" if self.dtype and self.dtype[0] == ">" else "<")
        image = self.kind(self.data, None, header, dtype=self.dtype or self.data.dtype)
        image.header.set_sform(self.affine, 1)
        image.header.set_qform(self.affine, 1)
        for key, value in self.header.items():
            image.header[key] = value
        image.to_filename(dwi)
        mask_affine = self.affine if self.mask_affine is None else self.mask_affine
        nib.Nifti1Image(self.mask, mask_affine).to_filename(self.folder / "mask.nii.gz")
        np.savetxt(bval, self.bvals[None], fmt="%.8g")
        np.savetxt(bvec, self.bvecs, fmt="%.8g")
        return ScanFiles(dwi=dwi, mask=self.folder / "mask.nii.gz")

    def read(self, **settings):
        return read_scan(self.write(), Reading(**settings))


@pytest.fixture
def saved(tmp_path):
    """Oblique, with unequal voxel sides; 2 b=0 volumes, then 8 at b=1000 and 8 at b=2000."""
    rng = np.random.default_rng(0)
    bvals = np.repeat([0.0, 1000, 2000], [2, 8, 8])
    bvecs = rng.normal(size=(3, 18))
    bvecs *= (bvals > 0) / np.linalg.norm(bvecs, axis=0)
    data = np.round(rng.uniform(60, 120, (6, 7, 5, 18)) * np.exp(-bvals / 1500)).astype("f4")
    affine = np.eye(4)
    affine[:3] = np.c_[Rotation.from_euler("xyz", [20, -10, 15], degrees=True).as_matrix() * [-2, 2.5, 3], [9, -8, 7]]
    return Saved(tmp_path, data, affine, bvals, bvecs, (rng.random((6, 7, 5)) > 0.3).astype("u1"))


@pytest.fixture
def clean(saved, tmp_path_factory):
    return saved.but(folder=tmp_path_factory.mktemp("clean")).read()


@pytest.fixture
def assert_clean(clean):
    def check(scan, atol=1e-5, gain=1.0):
        np.testing.assert_array_equal(scan.mask, clean.mask)
        np.testing.assert_allclose(scan.signal / gain, clean.signal, rtol=1e-3)
        np.testing.assert_allclose(scan.grid.affine, clean.grid.affine, atol=1e-4)
        np.testing.assert_allclose(scan.gradients.directions, clean.gradients.directions, atol=atol)
        np.testing.assert_array_equal(scan.gradients.shell, clean.gradients.shell)
        np.testing.assert_allclose(scan.gradients.shells, clean.gradients.shells, atol=10)

    return check


@pytest.fixture(scope="session")
def real_scans(real_data):
    """Each real scan's files, and the scan with a mask made for it."""
    names = ["philips/dir32", "siemens/ortho", "siemens/oblique", "siemens/sagittal", "prisma/slices"]
    files = {name.split("/")[1]: ScanFiles(dwi=real_data / f"{name}_dwi.nii.gz") for name in names}
    return {name: (one, read_scan(one)) for name, one in files.items()}
