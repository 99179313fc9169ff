"""`kqfold bundles` on a simulated subject, with the simulator's bundles as a user's own atlas."""

import csv
import subprocess

import nibabel as nib
import numpy as np
import pytest
from dipy.io.streamline import load_tractogram
from typer.testing import CliRunner

import kqfold
from kqfold.bundles.segment import segment
from kqfold.cli.app import app
from kqfold.data.grid import Grid
from kqfold.data.images import read_image
from kqfold.data.write import write_scan
from kqfold.errors import InputError
from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.subject import make_gradients, simulate
from kqfold.tracts.stand_in import stand_in_images, stand_in_streamlines
from kqfold.tracts.volumes import Volume

NAMES = ("Left-M1", "Right-M1", "Left-cingulum")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """The folder, and the subject. The scan is stored from right to left."""
    folder, subject = tmp_path_factory.mktemp("bundles"), simulate(brain_grid(4), make_gradients({0: 1, 1000: 20}), 4)
    (folder / "atlas").mkdir()
    template, lines = stand_in_images()[0], stand_in_streamlines()
    nib.Nifti1Image(template.data, template.affine).to_filename(folder / "atlas/template.nii.gz")
    lines["a <b>"] = [line + np.array([0, 0, 14]) for line in lines["Left-cingulum"]]  # where there is no such bundle
    for name in (*NAMES, "a <b>"):
        nib.streamlines.save(
            nib.streamlines.Tractogram(lines[name], affine_to_rasmm=np.eye(4)), folder / f"atlas/{name}.tck"
        )
    grid = subject.anatomy.grid
    flip = np.diag([-1.0, 1, 1, 1])
    flip[0, 3] = grid.shape[0] - 1
    write_scan(folder / "dwi", subject.dense, Grid.of(grid.shape, grid.affine @ flip), subject.gradients)
    words = ["bundles", folder / "dwi.nii.gz", folder / "out", "--atlas", folder / "atlas", "--vtk"]
    said = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).output
    return folder, subject, said


def rows(path):
    with path.open() as file:
        return list(csv.DictReader(file, delimiter="\t"))


def test_bundles_lie_on_the_subjects_own_and_a_false_one_has_empty_cells(made):
    folder, subject, said = made
    table = {row["bundle"]: row for row in rows(folder / "out/bundles.tsv")}
    for name in NAMES:
        mask = read_image(folder / f"out/{name}_mask.nii.gz")[0] > 0
        truth = subject.scan.unmask(subject.anatomy.bundle_fraction(name) > 0.1)
        assert 2 * (mask & truth).sum() / (mask.sum() + truth.sum()) > 0.6
        assert float(table[name]["volume_ml"]) == pytest.approx(mask.sum() * 4**3 / 1000)
        assert 6e-4 < float(table[name]["md"]) < 1e-3
    left, right = (float(table[name]["fa"]) for name in NAMES[:2])
    assert float(table["Right-M1"]["fa_asymmetry"]) == pytest.approx((left - right) / (left + right), abs=1e-4)
    false = table["a <b>"]
    assert false["status"] != "found"
    assert {cell for column, cell in false.items() if column not in ("bundle", "status", "detail")} == {""}
    assert not (folder / "out/a <b>.tck").exists()
    assert "Found 3 of 4 bundles" in said
    assert "a &lt;b&gt;" in (folder / "out/report.html").read_text()


def test_a_bundles_mean_is_that_of_its_profile(made):
    profile = [float(row["fa"]) for row in rows(made[0] / "out/profiles.tsv") if row["bundle"] == "Left-M1"]
    [mean] = [float(row["fa"]) for row in rows(made[0] / "out/bundles.tsv") if row["bundle"] == "Left-M1"]
    assert (len(profile), np.mean(profile)) == (100, pytest.approx(mean, abs=1e-4))


def test_dipy_places_the_streamlines_in_their_mask_and_the_vtk_has_the_same_points(made):
    out = made[0] / "out"
    tractogram = load_tractogram(str(out / "Left-M1.tck"), str(out / "fa.nii.gz"), bbox_valid_check=False)
    points = tractogram.streamlines.get_data().copy()
    tractogram.to_vox()
    mask = nib.load(out / "Left-M1_mask.nii.gz").get_fdata()
    voxels = np.rint(tractogram.streamlines.get_data()).astype(int).clip(0, np.array(mask.shape) - 1)
    assert mask[tuple(voxels.T)].mean() > 0.97
    header, _, rest = (out / "Left-M1.vtk").read_bytes().partition(b" float\n")
    assert b"SPACE=RAS" in header
    np.testing.assert_allclose(np.frombuffer(rest, ">f4", points.size).reshape(-1, 3), points, atol=1e-4)


@pytest.mark.usefixtures("mrtrix")
def test_mrtrix_reads_the_streamlines_and_applies_both_warps(made, tmp_path):
    out, template = made[0] / "out", made[0] / "atlas/template.nii.gz"
    for command in (
        ["tcksample", out / "Left-M1.tck", out / "fa.nii.gz", "fa.txt", "-stat_tck", "mean"],
        ["mrtransform", out / "fa.nii.gz", "-warp", out / "scan_to_template_warp.nii.gz", "there.nii"],
        ["mrtransform", template, "-warp", out / "template_to_scan_warp.nii.gz", "here.nii"],
    ):
        subprocess.run([*command, "-quiet"], cwd=tmp_path, check=True)
    [mean] = [float(row["fa"]) for row in rows(out / "bundles.tsv") if row["bundle"] == "Left-M1"]
    assert np.loadtxt(tmp_path / "fa.txt").mean() == pytest.approx(mean, rel=0.15)  # it takes in the ends too
    for moved, fixed in (("there.nii", template), ("here.nii", out / "fa.nii.gz")):
        assert np.corrcoef(*(read_image(each)[0].ravel() for each in (tmp_path / moved, fixed)))[0, 1] > 0.85


def test_the_two_warps_undo_each_other(made):
    (there, grid), (back, _) = (
        read_image(made[0] / f"out/{name}_warp.nii.gz") for name in ("scan_to_template", "template_to_scan")
    )
    mask, scan = read_image(made[0] / "out/mask.nii.gz")
    again = np.stack([Volume(there[..., axis], grid.affine).at(back[mask > 0]) for axis in range(3)], axis=1)
    assert np.quantile(np.linalg.norm(again - Volume(mask, scan.affine).points(mask > 0), axis=1), 0.9) < 0.3


def test_python_gives_the_same_on_one_thread_and_for_one_bundle(made, monkeypatch):
    folder = made[0]
    result = kqfold.track(nib.load(folder / "dwi.nii.gz"), atlas=folder / "atlas", only=["left-m1", "right-m1"])
    saved = nib.streamlines.load(folder / "out/Left-M1.tck").streamlines
    np.testing.assert_array_equal(np.concatenate(result.streamlines["Left-M1"]), saved.get_data())
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    scan = result.checked.scan
    alone = segment(result.tissues[:, :45], result.maps, scan.mask, scan.grid, result.atlas)
    np.testing.assert_array_equal(alone.bundles[0].tracks.points[:, :3], saved.get_data())


def test_a_scan_that_cannot_be_registered_is_refused_and_leaves_nothing(made, tmp_path):
    grid, gradients = brain_grid(4, 3), make_gradients({0: 1, 1000: 12})
    files = write_scan(tmp_path / "slab", simulate(grid, gradients, 0).dense, grid, gradients)
    with pytest.raises(InputError, match="can't be registered"):
        CliRunner().invoke(
            app,
            ["bundles", str(files.dwi), str(tmp_path / "out"), "--atlas", str(made[0] / "atlas")],
            catch_exceptions=False,
        )
    assert not (tmp_path / "out").exists()
