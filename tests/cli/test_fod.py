import shutil
import subprocess
import sys
from urllib.parse import unquote

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage

from kqfold.data.files import ScanFiles
from kqfold.data.images import read_image, write_image
from kqfold.data.read import read_scan
from kqfold.data.write import write_scan
from kqfold.errors import InputError
from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.subject import make_gradients, simulate
from kqfold.provenance import read_json
from kqfold.sphere.peaks import find_peaks
from kqfold.stages import fod as stage

OUTPUTS = {
    "fod.json",
    *(f"{name}.nii.gz" for name in ("wm_fod", "gm", "csf", "mask")),
    *(f"{t}_response.txt" for t in ("wm", "gm", "csf")),
}
COMMAND = "import sys\nfrom kqfold.cli.app import main\ntry: main()\nfinally: assert 'torch' not in sys.modules"


def kqfold(*words):
    return subprocess.run([sys.executable, "-c", COMMAND, *map(str, words)], capture_output=True, text=True)


def names(folder):
    return {path.name for path in folder.iterdir()} - {".kqfold.json"}


@pytest.fixture(scope="module")
def subject():
    return simulate(brain_grid(3, 1), make_gradients({0: 2, 1000: 15, 2500: 30}), 0)


@pytest.fixture
def files(subject, tmp_path):
    return write_scan(tmp_path / "José's [b] scan", subject.dense, subject.anatomy.grid, subject.gradients)


def test_the_command_finds_the_true_fibres_without_torch(subject, files, tmp_path):
    run = kqfold("fod", files.dwi, tmp_path / "out", "--threads", 1)
    assert run.returncode == 0, run.stderr
    assert names(tmp_path / "out") == OUTPUTS
    sidecar = read_json(tmp_path / "out/fod.json")
    assert list(map(unquote, sidecar["Sources"])) == [f"bids:root:{path.relative_to('/')}" for path in files.paths()]
    assert sidecar["DatasetLinks"] == {"root": "file:///"}
    assert sidecar["Notes"][0] in run.stderr
    single = subject.anatomy.fractions[:, 0] > 0.8
    peaks = find_peaks(read_image(tmp_path / "out/wm_fod.nii.gz")[0][subject.anatomy.mask][single])[0][:, 0]
    assert np.median(np.abs((peaks * subject.anatomy.directions[single, 0]).sum(1))) > np.cos(np.radians(5))


@pytest.mark.parametrize(
    ("option", "said"), [("--b0-threshold=3000", "3000"), ("--gradient-axes=x,y", "--gradient-axes")]
)
def test_a_refusal_is_one_message_and_no_output(files, tmp_path, option, said):
    run = kqfold("fod", files.dwi, tmp_path / "out", option)
    assert run.returncode != 0
    assert said in run.stderr
    assert "Traceback" not in run.stderr
    assert not (tmp_path / "out").exists()


def test_a_second_run_spares_other_files_and_leaves_nothing_stale(subject, files, tmp_path):
    stage.fod(files, tmp_path)
    write_image(tmp_path / "mask.nii.gz", 255.0 * subject.anatomy.mask, subject.anatomy.grid)
    own_mask, before = (tmp_path / "mask.nii.gz").read_bytes(), names(tmp_path)
    one_shell = subject.gradients.shell != 1
    write_scan(
        files.bval.with_suffix(""),
        subject.dense[..., one_shell],
        subject.anatomy.grid,
        subject.gradients.select(one_shell),
    )
    notes = stage.fod(ScanFiles(dwi=files.dwi, mask=tmp_path / "mask.nii.gz"), tmp_path)
    assert "two tissues" in notes[-1]
    assert names(tmp_path) == before - {"gm_response.txt"}
    assert (tmp_path / "mask.nii.gz").read_bytes() == own_mask


def test_the_users_files_and_the_responses_given_are_never_replaced(files, tmp_path, monkeypatch):
    out = tmp_path / "out"
    stage.fod(files, out)
    with (out / "wm_response.txt").open("a") as file:
        file.write("# mine\n")
    stage.fod(files, out, responses=out)
    assert (out / "wm_response.txt").read_text().endswith("# mine\n")
    (out / "gm.nii.gz").write_text("my own segmentation")
    monkeypatch.setattr("kqfold.stages.fod.load_scan", None)  # the refusal comes before any work
    with pytest.raises(InputError, match=r"would replace gm\.nii\.gz, wm_response\.txt, which kqfold did not write"):
        stage.fod(files, out)


def test_a_failure_while_writing_keeps_the_earlier_results(files, tmp_path, monkeypatch):
    stage.fod(files, tmp_path / "out")
    before = {path: path.stat().st_ino for path in (tmp_path / "out").iterdir()}
    monkeypatch.setattr("kqfold.results.write_sidecar", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        stage.fod(files, tmp_path / "out")
    assert {path: path.stat().st_ino for path in (tmp_path / "out").iterdir()} == before


def test_an_output_folder_that_is_a_file(files):
    with pytest.raises(InputError, match="is not a folder"):
        stage.fod(files, files.bval / "out")


def test_too_few_voxels_for_responses(subject, files, tmp_path):
    mask = np.zeros_like(subject.anatomy.mask)
    mask[20:24, 30:34] = True
    write_image(tmp_path / "few.nii", mask, subject.anatomy.grid)
    with pytest.raises(InputError, match=r"scan.nii.gz: .*16 "):
        stage.fod(ScanFiles(dwi=files.dwi, mask=tmp_path / "few.nii"), tmp_path / "out")


@pytest.mark.parametrize("gain", [1e-10, 1e10])
def test_gain_changes_nothing_unless_the_responses_are_given(subject, files, tmp_path, gain):
    stage.fod(files, tmp_path / "a")
    scaled = write_scan(tmp_path / "scaled", subject.dense * gain, subject.anatomy.grid, subject.gradients)
    stage.fod(scaled, tmp_path / "b")
    notes = stage.fod(scaled, tmp_path / "c", responses=tmp_path / "a")
    a, b, c = (read_image(tmp_path / name / "wm_fod.nii.gz")[0] for name in "abc")
    np.testing.assert_allclose([b, c / gain], [a, a], atol=2e-3)
    assert "another intensity scale" in notes[-1]


@pytest.fixture(scope="module")
def angulations(real_data, tmp_path_factory):
    folders = [tmp_path_factory.mktemp(name) for name in ("ortho", "oblique")]
    for name, folder in zip(("ortho", "oblique"), folders, strict=True):
        stage.fod(ScanFiles(dwi=real_data / f"siemens/{name}_dwi.nii.gz"), folder)
    return folders


def test_two_angulations_of_one_head_agree_in_world_space(angulations):
    ortho, oblique = (nib.load(folder / "wm_fod.nii.gz") for folder in angulations)
    fods = ortho.get_fdata()
    voxels = np.argwhere(fods[..., 0] > 0.15)
    there = nib.affines.apply_affine(np.linalg.inv(oblique.affine) @ ortho.affine, voxels).T
    other = np.stack([ndimage.map_coordinates(volume.T, there, order=1) for volume in oblique.get_fdata().T], -1)
    (first, amplitudes), (second, _) = find_peaks(fods[tuple(voxels.T)]), find_peaks(other)
    single = (amplitudes[:, 0] > 0.5) & (amplitudes[:, 1] < 0.3 * amplitudes[:, 0]) & (other[:, 0] > 0)
    angles = np.degrees(np.arccos(np.abs((first[:, 0] * second[:, 0]).sum(1)).clip(0, 1)))[single]
    print(f"median {np.median(angles):.2f} degrees in {single.sum()} voxels")
    assert single.sum() > 2000
    assert np.median(angles) < 7


def test_tckgen_and_fod2fixel_take_the_output_as_it_stands(angulations, mrtrix, tmp_path):
    shutil.copytree(angulations[1], tmp_path, dirs_exist_ok=True)
    mask, grid = read_image(tmp_path / "mask.nii.gz")
    write_image(tmp_path / "slice.nii", (mask > 0) & (np.arange(mask.shape[2]) == 18), grid)
    for command in (
        "tckgen wm_fod.nii.gz tracks.tck -seed_image mask.nii.gz -mask mask.nii.gz -select 200",
        "fod2fixel wm_fod.nii.gz fixels -mask slice.nii -nii -afd afd.nii",
    ):
        subprocess.run([*command.split(), "-quiet", "-nthreads", "0"], cwd=tmp_path, check=True)
    tracks = nib.streamlines.load(tmp_path / "tracks.tck").streamlines
    assert len(tracks) == 200
    assert np.mean([np.linalg.norm(np.diff(track, axis=0), axis=1).sum() for track in tracks]) > 25  # mm
    assert nib.load(tmp_path / "fixels/afd.nii").shape[0] > 1000


@pytest.mark.parametrize("name", ["philips/dir32", "siemens/sagittal"])
def test_the_other_whole_brains(real_data, tmp_path, name):
    files = ScanFiles(dwi=real_data / f"{name}_dwi.nii.gz")
    stage.fod(files, tmp_path)
    written, source = nib.load(tmp_path / "wm_fod.nii.gz"), nib.load(files.dwi)
    assert (written.shape, written.get_data_dtype()) == ((*source.shape[:3], 45), np.float32)
    np.testing.assert_allclose(written.affine, source.affine, atol=1e-4)
    fods = read_image(tmp_path / "wm_fod.nii.gz")[0][read_scan(files, check_axes=False).mask]
    assert np.isfinite(fods).all()
    assert 0.15 < np.median(fods[:, 0]) < 0.4  # pure white matter is 0.28
