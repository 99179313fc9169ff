"""Preprocessing and quality measures, against what was planted in simulated scans."""

from dataclasses import replace

import numpy as np
import pytest
from dipy.denoise.localpca import mppca
from scipy import ndimage
from scipy.spatial.transform import Rotation

from kqfold.data.files import Reading, ScanFiles
from kqfold.data.gradients import Gradients
from kqfold.data.grid import Grid
from kqfold.data.read import read_scan
from kqfold.data.scan import Scan
from kqfold.data.write import write_scan
from kqfold.errors import InputError
from kqfold.physics.denoise import denoise
from kqfold.physics.gibbs import remove_gibbs
from kqfold.physics.preprocess import correct_motion
from kqfold.physics.quality import measure_quality, outlier_slices
from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.subject import WHITE_MATTER_B0, make_gradients, simulate
from kqfold.provenance import read_json
from kqfold.stages.preprocess import preprocess

GRID, SLAB = brain_grid(3), brain_grid(3, 5)
GRADIENTS = make_gradients({0: 2, 1500: 16})


@pytest.fixture(scope="module")
def still():
    return simulate(GRID, GRADIENTS, None)


def with_motion(subject, volumes):
    """The head turns 4 degrees and shifts 3 mm in these volumes. Returns the data and the (N, 4, 4) poses."""
    centre = (GRID.affine @ [*np.argwhere(subject.anatomy.mask).mean(0), 1])[:3]
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_rotvec(np.array([2, -1, 2]) * 4 / 3, degrees=True).as_matrix()
    pose[:3, 3] = centre - pose[:3, :3] @ centre + [1, 2, -2]
    dense, poses = subject.dense.copy(), np.tile(np.eye(4), (len(GRADIENTS), 1, 1))
    for volume in volumes:
        poses[volume] = pose
        dense[..., volume] = ndimage.affine_transform(
            dense[..., volume].copy(), np.linalg.inv(pose @ GRID.affine) @ GRID.affine
        )
    return dense, poses


@pytest.mark.parametrize("moved", [[7, 15, 16, 17], range(2, 18)], ids=["within the shell", "after b=0"])
def test_motion_correction_restores_the_images_and_turns_the_gradients(still, moved):
    dense, poses = with_motion(still, moved)
    mask = still.anatomy.mask
    # The scanner's directions are those that the turned head felt as the simulated ones.
    scanner = Gradients.of(GRADIENTS.bvals, np.einsum("nij,nj->ni", poses[:, :3, :3], GRADIENTS.directions))
    before = np.abs(dense - still.dense)[mask][:, moved].mean()
    gradients, found = correct_motion(dense, mask, GRID, scanner)
    points = np.c_[np.argwhere(mask)[::50], np.ones(len(np.argwhere(mask)[::50]))] @ GRID.affine.T
    worst_mm = np.linalg.norm((found - poses) @ points.T, axis=1).mean(axis=1).max()
    print(f"the worst volume is {worst_mm:.2f} mm out")
    assert worst_mm < 0.6
    assert np.degrees(np.linalg.norm(gradients.directions - GRADIENTS.directions, axis=1)).max() < 0.5
    assert np.abs(dense - still.dense)[mask][:, moved].mean() < 0.3 * before


def test_denoising_nears_the_truth_as_dipys_every_voxel_form_does():
    gradients, box = make_gradients({0: 2, 1000: 30}), np.s_[12:30, 20:38]
    noisy, truth = (simulate(SLAB, gradients, None, snr).dense[box] for snr in (20, None))
    dense = noisy.copy()
    denoise(dense, np.ones(dense.shape[:3], bool), Grid.of(dense.shape, SLAB.affine))
    assert (dense - truth).std() < 0.55 * (noisy - truth).std()
    assert (dense - truth).std() < 1.1 * (mppca(noisy) - truth).std()


@pytest.mark.parametrize("axis", [0, 2])
def test_gibbs_removal_flattens_a_ringing_square_in_the_acquired_plane(axis):
    fine = np.full((320, 320), 0.2)
    fine[85:235, 85:235] = 1
    spectrum = np.fft.fftshift(np.fft.fft2(fine))[144:176, 144:176]
    ringing = np.abs(np.fft.ifft2(np.fft.ifftshift(spectrum))) / 100
    dense = np.expand_dims(ringing, (axis, 3)).astype("f4")
    remove_gibbs(dense, np.ones(dense.shape[:3], bool), Grid.of(dense.shape, np.eye(4), slice_axis=axis))
    inside = np.s_[10:23, 10:23]
    assert np.abs(dense.squeeze() - 1)[inside].mean() < 0.3 * np.abs(ringing - 1)[inside].mean()


def test_the_stage_writes_a_clean_scan(tmp_path):
    noisy, truth = (simulate(brain_grid(4, 1), GRADIENTS, None, snr) for snr in (15, None))
    files = write_scan(tmp_path / "raw", noisy.dense, noisy.anatomy.grid, GRADIENTS)
    np.savetxt(files.bval, GRADIENTS.bvals / 1000)
    reading = Reading(b_units="ms/um2")
    scans = [
        read_scan(preprocess(files, reading, steps, tmp_path / "out/clean"))
        for steps in (["denoise"], ["gibbs", "denoise"])
    ]
    mask = scans[0].mask
    assert (scans[0].signal - truth.dense[mask]).std() < 0.75 * (noisy.dense - truth.dense)[mask].std()
    assert np.abs(scans[1].signal - scans[0].signal).mean() > 1
    np.testing.assert_allclose(scans[1].gradients.bvals, GRADIENTS.bvals)
    assert read_json(tmp_path / "out/clean.json")["Settings"]["steps"] == ["denoise", "gibbs"]
    for steps, message in ((["motion"], r"raw.nii.gz: Motion correction needs"), (["eddy"], "'eddy'")):
        with pytest.raises(InputError, match=message):
            preprocess(files, reading, steps, tmp_path / "refused/clean")
    assert not (tmp_path / "refused").exists()


def test_too_few_volumes_to_denoise(still):
    with pytest.raises(InputError, match="has 7 volumes"):
        denoise(still.dense[..., :7].copy(), still.anatomy.mask, GRID)


@pytest.mark.parametrize("snr", [15, 60])
def test_quality_reports_planted_noise(snr):
    scan = simulate(SLAB, make_gradients({0: 3, 1000: 30}), None, snr).scan
    quality = measure_quality(scan)
    assert quality["noise_sigma"] == pytest.approx(WHITE_MATTER_B0 / snr, rel=0.1)
    assert quality["snr"] == pytest.approx(np.median(scan.signal[:, 0]) / WHITE_MATTER_B0 * snr, rel=0.1)


def test_quality_reports_planted_motion_and_none_in_a_still_head(still):
    quality = measure_quality(still.scan)
    assert quality["translation_max_mm"] < 0.4
    assert quality["rotation_max_degrees"] < 0.5
    assert quality["outlier_slices"] == 0
    quality = measure_quality(Scan.of(with_motion(still, [7, 15, 16, 17])[0], still.anatomy.mask, GRID, GRADIENTS))
    assert quality["translation_max_mm"] == pytest.approx(3, rel=0.2)
    assert quality["rotation_max_degrees"] == pytest.approx(4, rel=0.2)
    assert quality["rotation_mean_degrees"] == pytest.approx(4 * 4 / 18, abs=0.25)


@pytest.mark.parametrize("axis", [0, 2])
def test_quality_finds_exactly_the_dropped_slices(still, axis):
    dense, planted = still.dense.copy(), [[18, 4], [25, 4], [25, 11], [33, 17]]
    for (index, volume), left in zip(planted, (0, 0.5, 0.7, 0.75), strict=True):
        np.moveaxis(dense, axis, 0)[index, ..., volume] *= left
    scan = Scan.of(dense, still.anatomy.mask, replace(GRID, slice_axis=axis), GRADIENTS)
    assert np.argwhere(outlier_slices(scan)[0]).tolist() == planted
    quality = measure_quality(scan)
    assert quality["outlier_slices"] == 4
    assert quality["translation_max_mm"] < 0.5


@pytest.mark.filterwarnings("error")
def test_quality_is_nan_where_it_cannot_be_measured(still):
    def unmeasured(scan):
        return {name.split("_")[0] for name, value in measure_quality(scan).items() if np.isnan(value)}

    one_voxel = np.zeros(GRID.shape, bool)
    one_voxel[26, 32, 24] = True
    assert unmeasured(still.scan.select(range(1, 8))) == {"noise", "snr"}
    assert unmeasured(simulate(SLAB, GRADIENTS, 0).scan) == {"translation", "rotation"}
    assert unmeasured(still.scan.within(one_voxel)) == {"noise", "snr", "translation", "rotation"}
    assert unmeasured(replace(still.scan, signal=np.ones_like(still.scan.signal))) == {"snr"}


def test_quality_of_a_real_scan_with_a_dropped_slice(real_data):
    scan = read_scan(ScanFiles(dwi=real_data / "siemens/sagittal_dwi.nii.gz"), check_axes=False)
    before = outlier_slices(scan)[0]
    scan.signal[np.nonzero(scan.mask)[0] == 20, 9] *= 0.6  # its slices are sagittal
    assert np.argwhere(outlier_slices(scan)[0] & ~before).tolist() == [[20, 9]]
    assert before.sum() < 5
