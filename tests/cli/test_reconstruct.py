import subprocess

import nibabel as nib
import numpy as np
import pytest
from typer.testing import CliRunner

from kqfold.cli.app import app
from kqfold.data.files import ScanFiles
from kqfold.data.read import read_scan
from kqfold.data.write import write_scan
from kqfold.errors import InputError
from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.subject import make_gradients, simulate
from kqfold.provenance import read_json
from kqfold.sphere import sh
from kqfold.sphere.peaks import find_peaks
from kqfold.stages.reconstruct import reconstruct

GRID, TABLE = brain_grid(3, 1), make_gradients({0: 1, 1000: 10})


@pytest.fixture(scope="module")
def subject():
    return simulate(GRID, TABLE, 3)


@pytest.fixture(scope="module")
def folder(subject, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reconstruct")
    write_scan(folder / "<b>scan", subject.dense, GRID, TABLE)
    run("reconstruct", folder / "<b>scan.nii.gz", folder / "out")
    return folder


def run(*words):
    result = CliRunner().invoke(app, [*map(str, words), "--threads", "1"], catch_exceptions=False)
    assert result.exit_code == 0
    return result.output


def load(path):
    return nib.as_closest_canonical(nib.load(path)).get_fdata()


def test_the_scan_alone_gives_every_output_and_the_true_fibres(folder, subject):
    images = [f"{name}.nii.gz" for name in ("wm_fod", "gm", "csf", "mask", "confidence")]
    maps = "fa", "md", "ad", "rd", "colour_fa", "fibre_density", "free_water", "peaks", "peak_probability"
    others = [
        *(f"{name}.nii.gz" for name in maps),
        "report.html",
        "reconstruct.json",
        "wm_response.txt",
        "csf_response.txt",
    ]
    assert {path.name for path in (folder / "out").iterdir()} == {*images, *others, ".kqfold.json"}
    fods, gm, csf, _, confidence = (load(folder / "out" / name)[subject.anatomy.mask] for name in images)
    single = subject.anatomy.fractions[:, 0] > 0.8
    cosines = (find_peaks(fods[single])[0][:, 0] * subject.anatomy.directions[single, 0]).sum(1)
    assert np.median(np.abs(cosines)) > np.cos(np.radians(6))
    inside = confidence > 0
    for found, truth in zip((fods[:, 0], gm, csf), subject.anatomy.tissues.T, strict=True):
        assert np.corrcoef(found[inside], truth[inside])[0, 1] > 0.8
    assert confidence.max() <= 1
    page = (folder / "out" / "report.html").read_text()
    assert page.count("<img") == 5
    assert "&lt;b&gt;scan" in page


def test_mrtrix_takes_the_result_and_its_storage_order_changes_nothing(folder, tmp_path, mrtrix):
    scan = folder / "<b>scan"
    table = ["-fslgrad", f"{scan}.bvec", f"{scan}.bval", "-export_grad_fsl", "turned.bvec", "turned.bval"]
    subprocess.run(
        ["mrconvert", f"{scan}.nii.gz", "turned.nii", "-strides", "-3,1,2,4", *table], cwd=tmp_path, check=True
    )
    reconstruct(tmp_path / "turned.nii", tmp_path / "out")
    np.testing.assert_allclose(load(tmp_path / "out/wm_fod.nii.gz"), load(folder / "out/wm_fod.nii.gz"), atol=2e-3)
    np.savetxt(tmp_path / "directions.txt", TABLE.directions[1:])
    subprocess.run(["sh2amp", "out/wm_fod.nii.gz", "directions.txt", "amplitudes.nii"], cwd=tmp_path, check=True)
    expected = load(folder / "out/wm_fod.nii.gz") @ sh.basis(TABLE.directions[1:]).T
    np.testing.assert_allclose(load(tmp_path / "amplitudes.nii"), expected, atol=5e-3)


def test_the_maps_are_those_that_mrtrix_makes(folder, tmp_path, mrtrix):
    scan, out = folder / "<b>scan", tmp_path / "out"
    run("reconstruct", f"{scan}.nii.gz", out, "--model", "csd", "--no-correct")
    for command in (
        f"dwi2tensor {scan}.nii.gz tensor.nii -fslgrad {scan}.bvec {scan}.bval",
        "tensor2metric tensor.nii -fa fa.nii -adc md.nii -ad ad.nii -rd rd.nii -vector colour_fa.nii",
        "sh2peaks out/wm_fod.nii.gz peaks.nii -mask white.nii",
    ):
        white = (load(out / "fa.nii.gz") > 0.4) & (load(out / "fibre_density.nii.gz") > 0.6)
        nib.save(nib.Nifti1Image(white.astype("u1"), GRID.affine), tmp_path / "white.nii")
        subprocess.run([*command.split(), "-quiet"], cwd=tmp_path, check=True)
    for name in ("fa", "md", "ad", "rd", "colour_fa"):
        ours, theirs = load(out / f"{name}.nii.gz")[white], np.abs(load(tmp_path / f"{name}.nii")[white])
        assert np.abs(ours - theirs).mean() < 0.01 * theirs.mean()
    ours, theirs = (load(path)[white] for path in (out / "peaks.nii.gz", tmp_path / "peaks.nii"))
    assert ours.shape == theirs.shape
    apart = np.minimum(*(np.abs(ours[:, :3] - sign * theirs[:, :3]).max(1) for sign in (1, -1)))
    assert np.quantile(apart, 0.95) < 0.01


def test_free_water_and_fibre_density_follow_the_tissue(folder, subject):
    water, density = (
        load(folder / f"out/{name}.nii.gz")[subject.anatomy.mask] for name in ("free_water", "fibre_density")
    )
    white, _, fluid = subject.anatomy.tissues.T
    assert np.abs(water - fluid)[(water > 0) | (density > 0)].mean() < 0.06
    assert np.median(density[white > 0.9]) == pytest.approx(1, abs=0.2)


def test_with_shared_responses_densities_are_free_of_gain_and_bias(folder, subject, tmp_path):
    bias = 3 * np.exp(np.linspace(-0.3, 0.3, GRID.shape[0]))[:, None, None, None]
    densities = []
    for name, dense in (("plain", subject.dense), ("biased", subject.dense * bias)):
        files = write_scan(tmp_path / name, dense.astype("f4"), GRID, TABLE)
        run(
            "reconstruct",
            files.dwi,
            tmp_path / name,
            "--responses",
            folder / "out",
            "--mask",
            folder / "out/mask.nii.gz",
        )
        densities.append(
            subject.scan.unmask(subject.anatomy.tissues[:, 0] > 0.8) * load(tmp_path / name / "wm_fod.nii.gz")[..., 0]
        )
    assert np.abs(densities[0] - densities[1]).sum() < 0.03 * densities[0].sum()


def test_a_method_with_no_error_estimate_says_what_its_confidence_is(folder, tmp_path):
    said = run("reconstruct", folder / "<b>scan.nii.gz", tmp_path, "--model", "csd")
    assert "how well it fits the signal" in said
    assert read_json(tmp_path / "reconstruct.json")["Summary"]["method"] == "MSMT-CSD"


def test_refusals_write_nothing(folder, tmp_path):
    low = make_gradients({0: 1, 250: 10})
    files = write_scan(tmp_path / "low", simulate(GRID, low, 3).dense, GRID, low)
    with pytest.raises(InputError, match=r"low\.nii\.gz: Too far outside the trained range in highest b-value"):
        reconstruct(files, tmp_path / "out")
    with pytest.raises(InputError, match="not a model folder"):
        reconstruct(folder / "<b>scan.nii.gz", tmp_path / "out", model=tmp_path)
    assert not (tmp_path / "out").exists()


def test_upsample_needs_no_model_and_beats_interpolation_on_measured_shells(folder, subject, tmp_path):
    run("upsample", folder / "<b>scan.nii.gz", tmp_path / "out", "--directions", "30")
    longer = read_scan(ScanFiles(dwi=tmp_path / "out/dwi.nii.gz", mask=tmp_path / "out/mask.nii.gz"), check_axes=False)
    white = subject.scan.unmask(subject.anatomy.tissues[:, 0] > 0.8) & longer.mask
    truth, signal = simulate(GRID, longer.gradients, 3, snr=None).dense[white][:, 11:], longer.within(white).signal
    before, after = (sh.basis(directions, 2) for directions in np.split(longer.gradients.directions[1:], [10]))
    interpolated = signal[:, 1:11] @ np.linalg.pinv(before).T @ after.T
    assert np.abs(signal[:, 11:] - truth).mean() < 0.9 * np.abs(interpolated - truth).mean()

    np.savetxt(tmp_path / "to.bval", [[3000] * 3])
    np.savetxt(tmp_path / "to.bvec", np.eye(3))
    table = "--to-bval", tmp_path / "to.bval", "--to-bvec", tmp_path / "to.bvec"
    with pytest.raises(InputError, match="only to shells that were measured"):
        run("upsample", folder / "<b>scan.nii.gz", tmp_path / "far", *table)
