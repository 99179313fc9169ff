import shutil

import pytest
from typer.testing import CliRunner

from kqfold.cli.app import app
from kqfold.data.files import ScanFiles
from kqfold.data.read import read_scan
from kqfold.errors import InputError


def run(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def test_it_writes_the_protocol_asked_for_and_overwrites_no_ones_scan(tmp_path):
    run("simulate", tmp_path / "sim", "--directions=9", "--b=1500", "--voxel=6")
    scan = read_scan(ScanFiles(dwi=tmp_path / "sim/dwi.nii.gz"))
    assert (str(scan.gradients), scan.grid.voxel_size.tolist()) == ("1 at b=0, 9 at b=1500", [6, 6, 6])
    shutil.copy(tmp_path / "sim/dwi.nii.gz", tmp_path)
    with pytest.raises(InputError, match="which kqfold did not write"):
        run("simulate", tmp_path)
    with pytest.raises(InputError, match="--voxel"):
        run("simulate", tmp_path / "other", "--voxel=0.1")
    with pytest.raises(InputError, match="--stand-in is for simulated scans"):
        run("bundles", tmp_path / "dwi.nii.gz", tmp_path / "out", "--stand-in")
