import gzip
import hashlib
from zipfile import ZipFile

import nibabel as nib
import numpy as np
import pytest

from kqfold.errors import InputError
from kqfold.sources import mdt_wheel
from kqfold.sources.mdt import MDTCohort

OBLIQUE = np.array([[-2, 0, 0, 9], [0, 1.6, -1.2, 8], [0, 1.2, 1.6, 7], [0, 0, 0, 1]])
SIGNAL = np.arange(96, dtype=np.float32).reshape(4, 4, 2, 3)


@pytest.fixture
def wheel(tmp_path, monkeypatch):
    """A small wheel laid out like MDT's, in the only place where pip may look."""
    path = tmp_path / "mdt-1.2.7-py3-none-any.whl"
    with ZipFile(path, "w") as archive:
        for kind, array in {"dwi": SIGNAL, "mask": np.ones((4, 4, 2), np.int16)}.items():
            archive.writestr(mdt_wheel.MEMBERS[kind], gzip.compress(nib.Nifti1Image(array, OBLIQUE).to_bytes()))
        archive.writestr(mdt_wheel.MEMBERS["bval"], "0 1000 2000")
        archive.writestr(mdt_wheel.MEMBERS["bvec"], "0 1 0\n0 0 1\n0 0 0")
        archive.writestr("mdt-1.2.7.dist-info/METADATA", "Metadata-Version: 2.1\nName: mdt\nVersion: 1.2.7\n")
        archive.writestr("mdt-1.2.7.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    return path


@pytest.fixture
def files(tmp_path):
    return MDTCohort(source="mdt").entries(tmp_path / "raw")[0].files


def test_the_slices_are_set_28_mm_apart(wheel, files, monkeypatch):
    monkeypatch.setattr(mdt_wheel, "SHA256", hashlib.sha256(wheel.read_bytes()).hexdigest())
    mdt_wheel.fetch_slices(**dict(files))
    for image in nib.load(files.dwi), nib.load(files.mask):
        np.testing.assert_allclose(image.header.get_zooms()[:3], [2, 2, 28], rtol=1e-6)
        for affine in image.get_qform(), image.get_sform():
            np.testing.assert_allclose(affine @ [3, 2, 1, 1], OBLIQUE @ [3, 2, 14, 1], atol=1e-4)
    np.testing.assert_array_equal(nib.load(files.dwi).get_fdata(), SIGNAL)
    assert files.bval.read_text() == "0 1000 2000"


def test_another_wheel_is_refused(wheel, files, tmp_path):
    with pytest.raises(InputError, match=r"is not the wheel of mdt==1\.2\.7"):
        mdt_wheel.fetch_slices(wheel, **dict(files))
    assert not (tmp_path / "raw").exists()


def test_no_wheel_to_be_had(wheel, files):
    wheel.unlink()
    with pytest.raises(InputError, match=r"pip could not download.*cohort's wheel"):
        mdt_wheel.fetch_slices(**dict(files))
    with pytest.raises(InputError, match="is not a file"):
        MDTCohort(source="mdt", wheel=wheel).entries(wheel.parent)
