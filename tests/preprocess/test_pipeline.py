"""The quality step as a whole: sound scans, the commands, and the workflow's copy of a corrected scan."""

import numpy as np
import pytest
from typer.testing import CliRunner

from kqfold.cli.app import app
from kqfold.data.files import Reading, ScanFiles
from kqfold.data.images import read_image
from kqfold.data.read import read_dense, read_scan
from kqfold.errors import InputError
from kqfold.preprocess.cohort_scan import CohortScan
from kqfold.preprocess.pipeline import load_scan
from kqfold.provenance import read_json
from kqfold.report.reconstruct import find_crossing
from kqfold.sphere import sh
from kqfold.stages.preprocess import preprocess
from kqfold.stages.scan_qc import scan_qc

DARK = np.s_[:, :, 4, 5]


def run(command, dwi, out, *options):
    result = CliRunner().invoke(app, [command, str(dwi), str(out), "--threads=1", *options], catch_exceptions=False)
    return result.output


@pytest.mark.parametrize(
    ("protocol", "snr", "slices"),
    [({0: 1, 1000: 6}, 8, None), ({0: 1, 2000: 12}, 60, None), ({0: 3, 1000: 10, 3000: 15}, 15, 12)],
)
def test_a_still_scan_with_a_large_lesion_is_sound_and_untouched(planted, protocol, snr, slices):
    scan = planted(protocol, snr, snr, slices)
    places = np.indices(scan.grid.shape).transpose(1, 2, 3, 0)
    lesion = np.linalg.norm(places - np.argwhere(scan.brain).mean(0) - [6, 0, 0], axis=3) < 8
    files = scan.scaled(lesion, (2 * np.exp(-scan.bvals / 700)).astype("f4")).write()
    checked, plain = load_scan(files), read_scan(files)
    assert (checked.quality.verdict, checked.is_changed, checked.lost.any()) == ("sound", False, False)
    np.testing.assert_array_equal(checked.scan.signal, plain.signal)
    np.testing.assert_array_equal(checked.scan.gradients.directions, plain.gradients.directions)


@pytest.mark.parametrize(
    ("name", "verdict"),
    [("siemens/ortho", "sound"), ("prisma/slices", "sound"), ("canon/s9000", "corrected"), ("crop/crop", "corrected")],
)
def test_real_scans_are_not_doubted(real_data, name, verdict):
    assert load_scan(ScanFiles(dwi=real_data / f"{name}_dwi.nii.gz")).quality.verdict == verdict


def test_no_correct_reports_and_changes_nothing(slab):
    spoilt = slab.scaled(DARK, 0.3).scaled(np.s_[..., 9], 0.3)
    checked = spoilt.load(correct=False)
    assert checked.quality.verdict == "doubtful"
    assert sum(note.endswith("Not corrected, as asked.") for note in checked.notes) == 2
    np.testing.assert_array_equal(checked.scan.signal, read_scan(spoilt.write()).signal)


def test_preprocess_writes_the_corrected_scan_which_is_then_sound(head, tmp_path):
    spoilt = head.moved(dict.fromkeys(range(7, 13), ((3, 0, 2), (1, 3, 2))))[0].scaled(np.s_[:, :, 25, 5], 0.3)
    files, out = spoilt.write(), tmp_path / "out"
    assert run("preprocess", files.dwi, out).startswith("Scan quality: corrected.")
    sidecar, page = read_json(out / "preprocess.json"), (out / "report.html").read_text()
    assert sidecar["Quality"]["verdict"] == "corrected"
    assert np.abs(np.array(sidecar["HeadPoses"])[12, :3, :3] - np.eye(3)).max() == pytest.approx(
        np.radians(3), abs=0.01
    )
    assert page.index("slice 25 of volume 5") < page.index("<img")
    again = load_scan(ScanFiles(dwi=out / "dwi.nii.gz", mask=out / "mask.nii.gz"))
    assert again.quality.verdict == "sound"
    np.testing.assert_array_equal(again.scan.signal, load_scan(files).scan.signal)
    assert head.error(again) < 0.04


def test_preprocess_denoises_and_applies_the_reading(planted, tmp_path):
    noisy, truth = (planted({0: 2, 1500: 16}, None, snr, 1) for snr in (15, None))
    files = noisy.but(bvals=noisy.bvals / 1000).write()
    errors = []
    for options in ([], ["--denoise"], ["--denoise", "--gibbs"], ["--denoise", "--no-correct"]):
        run("preprocess", files.dwi, tmp_path / "out", "--b-units=ms/um2", *options)
        errors.append((read_dense(ScanFiles(dwi=tmp_path / "out/dwi.nii.gz")) - truth.dense)[truth.brain].std())
    assert errors[3] == errors[1] < 0.75 * errors[0]
    assert abs(errors[2] - errors[1]) > 0.1
    with pytest.raises(InputError, match="'eddy' is not"):
        preprocess(files, tmp_path / "refused", steps=["eddy"])
    assert not (tmp_path / "refused").exists()


def test_reconstruct_mends_a_dark_slice_and_its_confidence_falls_there(slab, tmp_path):
    fods, confidence = {}, {}
    for name, scan, options in (
        ("clean", slab, []),
        ("mended", slab.scaled(DARK, 0.3), []),
        ("left", slab.scaled(DARK, 0.3), ["--no-correct"]),
    ):
        run("reconstruct", scan.write().dwi, tmp_path / name, *options)
        fods[name], confidence[name] = (
            read_image(tmp_path / name / f"{n}.nii.gz")[0] for n in ("wm_fod", "confidence")
        )
    white = fods["clean"][..., 0] > 0.2

    def agreement(name):
        one, other = (fods[each][:, :, 4][white[:, :, 4], 1:] for each in ("clean", name))
        return ((one * other).sum(1) / np.linalg.norm(one, axis=1) / np.linalg.norm(other, axis=1)).mean()

    assert agreement("mended") > 0.97 > 0.9 > agreement("left")
    for name in ("mended", "left"):
        struck, spared = (
            np.median((confidence[name] / (confidence["clean"] + 1e-9))[:, :, z][white[:, :, z]]) for z in (4, 0)
        )
        assert struck < 0.9 < 0.97 < spared
    assert read_json(tmp_path / "left/reconstruct.json")["Summary"]["quality"] == "doubtful"


@pytest.mark.parametrize("command", ["fod", "upsample"])
def test_the_other_commands_go_through_it(planted, tmp_path, command):
    scan = planted({0: 1, 1000: 12}, slices=1).scaled(np.s_[..., 5], 0.3)
    assert "volume 5 " in run(command, scan.write().dwi, tmp_path / "out")
    [sidecar] = (read_json(path) for path in (tmp_path / "out").glob("[!.]*.json"))
    assert (sidecar["Quality"]["verdict"], len(sidecar["VolumesUsed"])) == ("corrected", 12)


@pytest.mark.parametrize("factor", [1, 0.3])
def test_later_jobs_get_what_the_survey_found(slab, tmp_path, factor):
    files, folder = slab.scaled(DARK, factor).write(), tmp_path / "survey"
    scan_qc(files, Reading(), folder)
    stored, fresh = CohortScan(files, Reading(), folder).load(), load_scan(files)
    assert (folder / "dwi.nii.gz").exists() == (factor != 1)
    assert stored.notes == fresh.notes
    np.testing.assert_array_equal(stored.scan.signal, fresh.scan.signal)
    np.testing.assert_array_equal(stored.lost, fresh.lost)


def test_the_glyph_panel_lands_on_a_crossing_and_not_on_the_densest_bundle(head):
    scan = read_scan(head.write())
    x, y, z = np.nonzero(scan.mask)
    along_x, _, along_z = sh.basis(np.eye(3))
    crossing = (np.abs(x - 16) < 5) & (np.abs(y - 30) < 3) & (np.abs(z - 28) < 5)
    tissues = np.zeros((len(x), 47), "f4")
    tissues[:, :45] = np.where(crossing[:, None], 0.4 * (along_x + along_z), along_x)
    centre, axis = find_crossing(scan, tissues)
    assert axis == 1
    assert np.abs(np.subtract(centre, (16, 30, 28))).max() <= 2
