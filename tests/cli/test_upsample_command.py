import subprocess

import nibabel as nib
import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from kqfold.cli.commands import upsample
from kqfold.data.files import Reading, ScanFiles
from kqfold.errors import InputError
from kqfold.methods.registry import MethodSettings
from kqfold.methods.upsample.base import Upsampler
from kqfold.methods.upsample.learned import TrainingConditions
from kqfold.methods.upsample.patches import Normalisation
from kqfold.physics.simulator.subject import make_gradients
from kqfold.provenance import read_json
from kqfold.stages import upsample as stage
from kqfold.studies.upsample.targets import Targets

TABLE = make_gradients({0: 1, 1000: 12})
FIBRE = np.array([1, 2, 2]) / 3
# Oblique and permuted. Its determinant is positive, so FSL's vectors have their first component reversed.
AXES = np.array([[0, 0.8, -0.6], [0, 0.6, 0.8], [1, 0, 0]])
TO_WORLD = AXES * [-1, 1, 1]


def tensor_signal(bvals, directions):
    return 1000 * np.exp(-bvals * (4e-4 + 1e-3 * (directions @ FIBRE) ** 2))


def save_model(folder, name="pccnn-bv"):
    """Untrained, a mended PCCNN gives SH interpolation, so the right answer is known."""
    known = TrainingConditions(
        shell_pairs=[(1000, 1000)], directions=(6, 20), voxel_size=(2, 2), normalisation=Normalisation()
    )
    Upsampler.build(MethodSettings(method=name)).save(folder, experience=known)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    affine = np.eye(4)
    affine[:3, :3] = 2 * AXES
    gains = np.random.default_rng(0).uniform(0.9, 1.1, (7, 6, 5, 1))
    mask = np.zeros((7, 6, 5), np.uint8)
    mask[1:, :5, 1:] = 1
    nib.save(nib.Nifti1Image((gains * tensor_signal(TABLE.bvals, TABLE.directions)).astype("f4"), affine), "dwi.nii.gz")
    nib.save(nib.Nifti1Image(mask, affine), "brain.nii.gz")
    np.savetxt("dwi.bval", TABLE.bvals[None])
    np.savetxt("dwi.bvec", (TABLE.directions @ TO_WORLD).T)
    save_model(tmp_path / "model")
    return tmp_path


def run(*options, out="out"):
    app = typer.Typer()
    app.command()(upsample)
    shared = ["--mask", "brain.nii.gz", "--gradient-axes", "x,y,z", "--threads", "1"]
    return CliRunner().invoke(app, ["dwi.nii.gz", out, *shared, *options], catch_exceptions=False)


def ask(bvals, directions):
    np.savetxt("to.bval", [bvals])
    np.savetxt("to.bvec", (directions @ TO_WORLD).T)
    return "--model", "model", "--to-bval", "to.bval", "--to-bvec", "to.bvec"


def test_measured_volumes_are_kept_and_the_table_fits_the_rest(folder):
    from dipy.core.gradients import gradient_table
    from dipy.io import read_bvals_bvecs

    assert "Warning" not in run("--model", "model").output
    before, after = nib.load("dwi.nii.gz"), nib.load("out/dwi.nii.gz")
    np.testing.assert_allclose(after.affine, before.affine, atol=1e-6)
    np.testing.assert_array_equal(after.dataobj[..., :13], before.dataobj)
    bvals, bvecs = read_bvals_bvecs("out/dwi.bval", "out/dwi.bvec")
    table = gradient_table(bvals, bvecs=bvecs)
    assert table.bvals.round().tolist() == [0] + [1000] * 90
    inside, signal = nib.load("brain.nii.gz").get_fdata() > 0, after.get_fdata()
    expected = signal[inside][:, :1] / 1000 * tensor_signal(table.bvals, table.bvecs @ TO_WORLD.T)
    np.testing.assert_allclose(signal[inside], expected, rtol=0.08)
    assert not signal[~inside][:, 13:].any()


def test_mrtrix_finds_the_fibre_in_the_predicted_volumes(folder, mrtrix):
    run("--model", "model", "--directions", "30")
    for command in (
        "mrconvert out/dwi.nii.gz -fslgrad out/dwi.bvec out/dwi.bval -coord 3 0,13:end new.mif",
        "dwi2tensor new.mif -mask brain.nii.gz tensor.mif",
        "tensor2metric tensor.mif -modulate none -vector vector.nii",
    ):
        assert not subprocess.run([*command.split(), "-nthreads", "0"], capture_output=True).returncode
    vectors = nib.load("vector.nii").get_fdata().reshape(-1, 3)
    assert np.count_nonzero(np.abs(vectors @ FIBRE) > 0.999) == 120


def test_a_given_table_is_added_less_what_was_measured_and_a_far_shell_is_said(folder):
    aims = np.r_[TABLE.directions[:2], [FIBRE]]
    said = run(*ask([0, 1000, 3000], aims)).output
    assert np.loadtxt("out/dwi.bval").tolist() == [*TABLE.bvals, 3000]
    np.testing.assert_allclose(TO_WORLD @ np.loadtxt("out/dwi.bvec")[:, -1], FIBRE, atol=1e-6)
    for note in ("2 of the 3 volumes", "b=3000 from b=1000 is far", "MRtrix3 ignores the shell at b=3000"):
        assert note in said
        assert note in " ".join(read_json("out/dwi.json")["Notes"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: ("--model", "nowhere"), "not a model folder"),
        (lambda: ("--model", "model", "--to-bval", "dwi.bval"), "both --to-bval and --to-bvec"),
        (lambda: ("--model", "model", "--directions", "12"), "no shell is short"),
        (lambda: ask(TABLE.bvals, TABLE.directions), "has every volume"),
        (lambda: ask([1000] * 3, TABLE.directions[1:3]), "3 b-values"),
        (lambda: ask([1000] * 2001, np.tile(FIBRE, (2001, 1))), "limit is 2,000"),
        (lambda: save_model("rows", "lowres") or ("--model", "rows"), "predicts nothing"),
        (lambda: save_model("maps", "sr-q-dl") or ("--model", "maps"), "gives NODDI maps and no signal"),
        (lambda: save_model("fods", "fod-net") or ("--model", "fods"), "gives FODs and no signal"),
        (lambda: save_model("gan", "qspace-cgan") or ("--model", "gan"), "Give them with --t1w and --t2w"),
        (lambda: ("--model", "model", "--t1w", "brain.nii.gz"), "go together"),
        (lambda: ("--model", "model", "--t1w", "brain.nii.gz", "--t2w", "brain.nii.gz"), "reads no T1"),
        (lambda: np.savetxt("dwi.bval", 4 * TABLE.bvals[None]) or ("--model", "model"), "can't serve"),
    ],
)
def test_bad_requests_are_refused_and_write_nothing(options, message, folder):
    with pytest.raises(InputError, match=message):
        run(*options())
    assert not (folder / "out").exists()


@pytest.mark.parametrize("name", ["pccnn-bv", "rcnn", "qspace-cgan"])
def test_targets_predicted_in_groups_are_those_predicted_at_once(name, folder, monkeypatch):
    save_model("model", name)
    structural = ["--t1w", "brain.nii.gz", "--t2w", "brain.nii.gz"] * (name == "qspace-cgan")
    run("--model", "model", "--directions", "20", *structural)
    monkeypatch.setattr(stage, "GROUP_VALUES", 400)
    run("--model", "model", "--directions", "20", *structural, out="grouped")
    whole, grouped = (nib.load(f"{out}/dwi.nii.gz").get_fdata() for out in ("out", "grouped"))
    assert whole[..., 13:].max() > 1
    np.testing.assert_allclose(grouped, whole, atol=0.01)


def test_the_input_is_never_overwritten(folder):
    with pytest.raises(InputError, match="would overwrite"):
        run("--model", "model", out=".")


def test_the_inputs_sidecar_is_never_overwritten(folder):
    nib.save(nib.load("dwi.nii.gz"), "dwi.nii")
    tables = {name: (folder / f"dwi.{name}").rename(f"table.{name}") for name in ("bval", "bvec")}
    (folder / "dwi.json").write_text("{}")
    with pytest.raises(InputError, match=r"would replace .*dwi\.json"):
        stage.upsample(ScanFiles(dwi="dwi.nii", **tables), folder, folder / "model", Targets(), Reading())
