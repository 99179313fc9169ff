"""Preprocessing and quality measures, against what was planted in simulated scans."""

from dataclasses import replace

import numpy as np
import pytest
from dipy.denoise.localpca import mppca
from scipy import ndimage
from scipy.spatial.transform import Rotation

from kqfold.data.grid import Grid
from kqfold.data.scan import Scan
from kqfold.errors import InputError
from kqfold.physics.quality import measure_quality
from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.subject import WHITE_MATTER_B0, make_gradients, simulate
from kqfold.preprocess.denoise import denoise
from kqfold.preprocess.gibbs import remove_gibbs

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
    assert np.abs(dense.squeeze() - 1)[inside].mean() < 0.55 * np.abs(ringing - 1)[inside].mean()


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


@pytest.mark.filterwarnings("error")
def test_quality_is_nan_where_it_cannot_be_measured(still):
    def unmeasured(scan):
        return {name.split("_")[0] for name, value in measure_quality(scan).items() if np.isnan(value)}

    one_voxel = np.zeros(GRID.shape, bool)
    one_voxel[26, 32, 24] = True
    assert unmeasured(still.scan.select(range(1, 8))) == {"noise", "snr"}
    assert unmeasured(simulate(SLAB, GRADIENTS, 0).scan) == {"translation", "rotation", "eddy"}
    assert unmeasured(still.scan.within(one_voxel)) == {"noise", "snr", "translation", "rotation", "eddy", "outlier"}
    assert unmeasured(replace(still.scan, signal=np.ones_like(still.scan.signal))) == {"snr"}
