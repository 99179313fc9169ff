import numpy as np
import pytest
from dipy.reconst.dti import fractional_anisotropy

from kqfold.errors import InputError
from kqfold.tables import read_table
from kqfold.tracts.profiles import Profiles


@pytest.fixture
def profiles():
    tensors = np.tile(np.diag([0.2, 1.5, 0.4]), (2, 5, 1, 1))
    tensors[1, 3] = np.nan
    return Profiles(("=1+1", "Fasciculus arcuatus é"), tensors, np.ones((2, 5, 45)), ("A gap.",), "mine")


def test_files_give_back_what_was_written(profiles, tmp_path):
    profiles.write(tmp_path)
    read = Profiles.read(tmp_path)
    assert (read.tracts, read.flags, read.atlas) == (profiles.tracts, profiles.flags, profiles.atlas)
    np.testing.assert_array_equal(read.tensors, profiles.tensors)
    np.testing.assert_array_equal(read.odfs, profiles.odfs)
    Profiles(profiles.tracts, profiles.tensors).write(tmp_path)
    assert Profiles.read(tmp_path).odfs is None


def test_the_table_holds_each_positions_measures(profiles, tmp_path):
    profiles.write(tmp_path)
    rows = read_table(tmp_path / "profiles.tsv")
    expected = {"fa": fractional_anisotropy(np.array([1.5, 0.4, 0.2])), "md": 0.7, "ad": 1.5, "rd": 0.3}
    assert {name: float(rows[0][name]) for name in expected} == pytest.approx(expected, abs=1e-6)
    assert rows[8] == {"tract": profiles.tracts[1], "position": "4"}
    assert "\n=" not in (tmp_path / "profiles.tsv").read_text()


@pytest.mark.parametrize("array", [np.array([{}], object), np.zeros((3, 5, 3, 3))], ids=["pickle", "shape"])
def test_other_arrays_are_refused(profiles, tmp_path, array):
    profiles.write(tmp_path)
    np.save(tmp_path / "tensors.npy", array)
    with pytest.raises(InputError, match="no readable tract profiles"):
        Profiles.read(tmp_path)
