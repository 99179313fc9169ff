import subprocess
import sys

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from kqfold.cli.commands import tracts
from kqfold.data.files import Reading
from kqfold.data.images import read_image
from kqfold.data.write import write_scan
from kqfold.errors import InputError
from kqfold.provenance import read_json
from kqfold.stages.extract_tracts import extract_tracts
from kqfold.stages.tracts import report_tracts
from kqfold.tracts.profiles import Profiles
from kqfold.tracts.settings import TRACTS, Atlas
from kqfold.tracts.warps import WARP_FILES


def run(dwi, out, folder, template):
    app = typer.Typer()
    app.command()(tracts)
    arguments = [dwi, out, "--atlas", folder, "--template", template]
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def files(subject, tmp_path):
    return write_scan(tmp_path / "<b> é", subject.dense, subject.anatomy.grid, subject.gradients)


def test_the_command_writes_what_the_library_finds(files, subject, atlas_files, extraction, tmp_path):
    out = tmp_path / "out"
    assert run(files.dwi, out, *atlas_files).exit_code == 0
    names = {"tensors.npy", "odfs.npy", "profiles.tsv", "tracts.json", "tensors.json", "overlay.jpg", "report.html"}
    names |= {*WARP_FILES, *(f"{tract}_mask.nii.gz" for tract in TRACTS)}
    assert {path.name for path in out.iterdir()} == {*names, ".kqfold.json"}
    mask = read_image(out / "Left-M1_mask.nii.gz")[0][subject.anatomy.mask] > 0
    truth = subject.anatomy.bundle_fraction("Left-M1") > 0.2
    assert 2 * (mask & truth).sum() / (mask.sum() + truth.sum()) > 0.55
    tensors = np.load(out / "tensors.npy")
    assert tensors.shape == (12, 26, 3, 3)
    assert np.nanmedian(np.abs(tensors - extraction.profiles.tensors)) < 0.02  # the mask is made here, not given
    assert read_json(out / "tensors.json")["Registration"]["passed"]
    report = (out / "report.html").read_text()
    assert report.count("<img") == 2
    assert report.index("Scan quality: sound") < report.index("<img")
    assert "&lt;b&gt; é" in report
    assert "<b>" not in report


def test_a_bad_atlas_leaves_no_output(files, atlas_files, tmp_path):
    with pytest.raises(InputError, match="no mask for"):
        run(files.dwi, tmp_path / "out", tmp_path, atlas_files[1])
    assert not (tmp_path / "out").exists()


def test_a_cohorts_report_leads_with_the_failure_and_names_the_stand_in(files, subject, atlas, tmp_path):
    atlas.write(tmp_path / "atlas.npz")
    shuffled = subject.dense.copy()
    shuffled[subject.anatomy.mask] = np.random.default_rng(0).permutation(shuffled[subject.anatomy.mask])
    scans = {"good": files, "shuffled": write_scan(tmp_path / "x", shuffled, subject.anatomy.grid, subject.gradients)}
    reading = Reading(gradient_axes="x,y,z")
    told = {
        name: extract_tracts(scan, reading, Atlas(stand_in=True), tmp_path / name, tmp_path / "atlas.npz")
        for name, scan in scans.items()
    }
    failed = Profiles.read(tmp_path / "shuffled")
    assert np.isnan(failed.tensors).all()
    assert np.isnan(failed.odfs).all()
    assert failed.flags[0].startswith("Registration failed")
    assert failed.flags[0] in told["shuffled"]
    assert "stand-in" in failed.atlas

    report_tracts({name: tmp_path / name for name in scans}, tmp_path / "report.html", "Cohort")
    report = (tmp_path / "report.html").read_text()
    assert "failed for 1 of 2 scans" in report
    assert "<strong>stand-in" in report
    assert report.index("FA of shuffled") < report.index("FA of good")


def test_extraction_loads_no_heavy_library():
    code = (
        "import sys, kqfold.stages.extract_tracts; print(*{'torch', 'dipy', 'matplotlib', 'pooch'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"
