import subprocess

import nibabel as nib
import numpy as np
import pytest
from dipy.reconst.shm import real_sh_tournier
from hypothesis import given
from hypothesis import strategies as st

from kqfold.sphere import sh

POINTS = np.r_[np.eye(3), -np.eye(3), np.random.default_rng(0).normal(size=(100, 3))]
POINTS /= np.linalg.norm(POINTS, axis=1, keepdims=True)
POLAR, AZIMUTH = np.arccos(POINTS[:, 2]), np.arctan2(POINTS[:, 1], POINTS[:, 0])


@pytest.mark.parametrize("lmax", [0, 2, 8, 16])
def test_basis_is_dipys_tournier_basis(lmax):
    expected, _, degrees = real_sh_tournier(lmax, POLAR, AZIMUTH, legacy=False)
    assert np.allclose(sh.basis(POINTS, lmax), expected, atol=1e-10)
    assert np.array_equal(sh.degrees(lmax), degrees)


def test_amplitudes_are_those_of_sh2amp(mrtrix, tmp_path):
    nib.save(nib.Nifti1Image(np.eye(45, dtype="f4")[:, None, None], np.eye(4)), tmp_path / "sh.nii")
    np.savetxt(tmp_path / "directions.txt", np.c_[AZIMUTH, POLAR])
    subprocess.run(["sh2amp", "sh.nii", "directions.txt", "amplitudes.nii"], cwd=tmp_path, check=True)
    assert np.allclose(sh.basis(POINTS), nib.load(tmp_path / "amplitudes.nii").get_fdata()[:, 0, 0].T, atol=1e-5)


@given(st.integers(0, len(POINTS) - 1), st.sampled_from([0, 2, 4, 6, 8]))
def test_addition_theorem(index, degree):
    part = sh.basis(POINTS)[:, sh.degrees() == degree]
    legendre = np.polynomial.Legendre.basis(degree)(POINTS @ POINTS[index])
    assert np.allclose(part @ part[index], (2 * degree + 1) / (4 * np.pi) * legendre)
