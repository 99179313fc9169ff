"""`kqfold plan` on simulated pilots, and its scores beside MRtrix3's on a real one."""

import subprocess

import nibabel as nib
import numpy as np
import pytest
from typer.testing import CliRunner

from kqfold.bundles.settings import Tracking
from kqfold.cli.app import app
from kqfold.data.files import Reading, ScanFiles
from kqfold.data.write import write_scan
from kqfold.errors import InputError
from kqfold.physics.responses import estimate_responses
from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.subject import make_gradients, simulate
from kqfold.planning.settings import Planning
from kqfold.preprocess.cohort_scan import checked_scan
from kqfold.provenance import read_json
from kqfold.stages.planning import plan
from kqfold.tables import read_table


def pilot(stem, grid, protocol):
    gradients = make_gradients(protocol)
    return write_scan(stem, simulate(grid, gradients, 4).dense, grid, gradients)


def command(*words):
    return CliRunner().invoke(app, ["plan", *map(str, words)], catch_exceptions=False).output


def test_a_pilot_gives_scores_tables_and_an_answer(tmp_path):
    files, out = pilot(tmp_path / "a<b>", brain_grid(4, 1), {0: 3, 1000: 24, 2000: 36}), tmp_path / "out"
    (tmp_path / "a<b>.json").write_text('{"RepetitionTime": 3.5}')
    said = command(files.dwi, out, "--protocols=6b1000,8b1000-16b2000,8b1000-16b2000-k50pct", "--tolerance=acc=0")
    rows = {(row["protocol"], row["method"]): row for row in read_table(out / "protocols.tsv")}
    for method in ("kqnet", "csd"):
        short, long, cut = (rows[name, method] for name in ("6b1000", "8b1000-16b2000", "8b1000-16b2000-k50pct"))
        assert [float(row["scan_time_s"]) for row in (short, long, cut)] == [7 * 3.5, 25 * 3.5, 12.5 * 3.5]
        assert float(long["nmse"]) < min(float(short["nmse"]), float(cut["nmse"]))
        assert f"With {method}, the shortest protocol with acc at least 0 is 6b1000" in said
    volumes = read_json(out / "plan.json")["Volumes"]["8b1000-16b2000"]
    np.testing.assert_allclose(np.loadtxt(out / "8b1000-16b2000.bvec"), np.loadtxt(files.bvec)[:, volumes], atol=1e-6)
    assert {path.suffix for path in out.glob("6b1000.*")} == {".bval", ".bvec", ".b", ".dvs"}
    assert "a&lt;b&gt;" in (out / "report.html").read_text()


def test_a_sparse_scan_and_a_wrong_option_are_refused_and_leave_nothing(tmp_path):
    files = pilot(tmp_path / "dwi", brain_grid(4, 1), {0: 1, 1000: 30})
    with pytest.raises(InputError, match=r"dwi\.nii\.gz: It is too sparse to be a reference"):
        command(files.dwi, tmp_path / "out", "--model=csd")
    with pytest.raises(InputError, match="--k-rates: "):
        command(files.dwi, tmp_path / "out", "--k-rates=50")
    assert not (tmp_path / "out").exists()


def test_tract_means_err_less_than_voxels_on_a_single_shell_brain(tmp_path):
    files = pilot(tmp_path / "dwi", brain_grid(6), {0: 2, 1000: 40})
    planning = Planning(protocols="10b1000", methods=["csd"], bundles=Tracking(stand_in=True, only="Left-M1,Right-M1"))
    plan(files, tmp_path / "out", Reading(correct=False, realign=False, gradient_axes="x,y,z"), planning)
    [row] = read_json(tmp_path / "out/plan.json")["Scores"]
    for name in ("fa_error", "md_error", "fa_error_noise"):
        assert 0 < row[f"tract_{name}"] < row[name] / 2


@pytest.mark.usefixtures("mrtrix")
def test_mrtrix_finds_the_same_fa_error_and_correlation_on_a_real_scan(real_data, tmp_path):
    dwi, mask = real_data / "crop/crop_dwi.nii.gz", real_data / "crop/crop_mask.nii.gz"
    files, reading = ScanFiles(dwi=dwi, mask=mask), Reading(correct=False)
    plan(files, tmp_path / "out", reading, Planning(protocols="10b1200-20b2800", methods=["csd"], slices=99))
    sidecar, whole = read_json(tmp_path / "out/plan.json"), checked_scan(files, reading).scan
    white = nib.load(tmp_path / "out/scored.nii.gz")
    is_kept = np.isin(np.arange(len(whole.gradients)), sidecar["Volumes"]["10b1200-20b2800"])
    chosen = np.flatnonzero(white.get_fdata())[::3]  # dwi2fod is slow
    sample = np.isin(np.arange(whole.mask.size), chosen).reshape(white.shape)
    nib.Nifti1Image(sample.astype("u1"), white.affine).to_filename(tmp_path / "sample.nii")

    def by_mrtrix(scan):
        own = write_scan(tmp_path / "part", scan.unmask(scan.signal), scan.grid, scan.gradients)
        estimate_responses(whole).for_shells(scan.gradients.shells).write(tmp_path)
        table, pairs = (
            ["-fslgrad", own.bvec, own.bval],
            [(f"{t}_response.txt", f"{t}.nii") for t in ("wm", "gm", "csf")],
        )
        for words in (
            ["dwi2fod", "msmt_csd", own.dwi, *np.ravel(pairs), *table, "-mask", "sample.nii"],
            ["dwiextract", own.dwi, "low.mif", *table, "-shells", "0,1200"],
            ["dwi2tensor", "low.mif", "tensor.mif"],
            ["tensor2metric", "tensor.mif", "-fa", "fa.nii"],
        ):
            subprocess.run([*words, "-quiet", "-force", "-nthreads", "0"], cwd=tmp_path, check=True)
        fods, fa = (nib.load(tmp_path / name, mmap=False).get_fdata() for name in ("wm.nii", "fa.nii"))
        fods = fods[sample][:, 1:]
        return fods / np.linalg.norm(fods, axis=1, keepdims=True), fa[white.get_fdata() > 0]

    (fods, fa), (true_fods, true_fa) = (by_mrtrix(whole.select(flags)) for flags in (is_kept, ~is_kept))
    [row] = sidecar["Scores"]
    cosines = (fods * true_fods).sum(1)
    assert row["acc"] == pytest.approx(cosines.mean(), abs=3 * cosines.std() / np.sqrt(len(cosines)))
    assert row["fa_error"] == pytest.approx(np.abs(fa - true_fa).mean(), abs=0.002)
