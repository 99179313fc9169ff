import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kqfold.data.grid import Grid
from kqfold.physics.mrtrix import run
from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.subject import make_gradients, simulate
from kqfold.preprocess.gibbs import SHIFTS, remove_gibbs, unring


def acquired(fine, factor):
    """A fine (X, Y, Z, N) image in voxels an odd factor wider: from the middle of its k-space, and as their means."""
    x, y = (length // factor for length in fine.shape[:2])
    fine = fine[: x * factor, : y * factor]
    spectrum = np.fft.fft2(np.roll(fine, -(factor // 2), (0, 1)), axes=(0, 1))
    kept = np.ix_(*(np.fft.fftfreq(length, 1 / length).round().astype(int) for length in (x, y)))
    ringing = np.abs(np.fft.ifft2(spectrum[kept], axes=(0, 1))) / factor**2
    return ringing.astype("f4"), fine.reshape(x, factor, y, factor, *fine.shape[2:]).mean((1, 3))


def assert_as_near_the_truth_as_mrdegibbs(ringing, truth, folder):
    nib.save(nib.Nifti1Image(ringing, np.eye(4)), folder / "in.nii")
    run(["mrdegibbs", "in.nii", "out.nii"], folder)
    ours, theirs = ringing.copy(), nib.load(folder / "out.nii").get_fdata()
    remove_gibbs(ours, np.ones(ours.shape[:3], bool), Grid.of(ours.shape, np.eye(4)))
    assert np.abs(ours - truth).mean() < np.abs(theirs - truth).mean()
    assert np.linalg.norm(ours - truth) < np.linalg.norm(theirs - truth)


def test_ringing_squares_end_as_near_the_truth_as_mrdegibbs_takes_them(mrtrix, tmp_path):
    fine = np.full((288, 288, 1, 4), 0.2)
    for volume, edge in enumerate([72, 74, 76, 79]):
        fine[edge : edge + 135, edge : edge + 135, 0, volume] = 1
    assert_as_near_the_truth_as_mrdegibbs(*acquired(fine, 9), tmp_path)


@pytest.mark.parametrize("noise", [0, 30])
def test_a_ringing_brain_ends_as_near_the_truth_as_mrdegibbs_takes_it(mrtrix, tmp_path, noise):
    ringing, truth = acquired(simulate(brain_grid(1, 1), make_gradients({0: 1, 1000: 17}), 0, None).dense, 3)
    noisy = np.abs(ringing + noise * np.random.default_rng(0).standard_normal(ringing.shape, "f4"))
    assert_as_near_the_truth_as_mrdegibbs(noisy, truth, tmp_path)


def test_real_slices_made_coarser_end_as_near_the_truth_as_mrdegibbs_takes_them(mrtrix, real_data, tmp_path):
    fine = nib.load(real_data / "prisma" / "slices_dwi.nii.gz").get_fdata()[..., ::10]
    assert_as_near_the_truth_as_mrdegibbs(*acquired(fine, 3), tmp_path)


def literal_columns(image):
    """With a Fourier transform for each shift."""
    phases = np.exp(2j * np.pi * np.outer(SHIFTS, np.fft.rfftfreq(len(image))))
    lines = np.fft.irfft(phases[..., None] * np.fft.rfft(image, axis=0), len(image), axis=1)
    variations = [
        sum(np.abs(np.roll(lines, side * k, 1) - np.roll(lines, side * (k + 1), 1)) for k in (1, 2, 3))
        for side in (-1, 1)
    ]
    back = [
        (1 - abs(shift)) * line + abs(shift) * np.roll(line, int(np.sign(shift)), 0)
        for shift, line in zip(SHIFTS, lines, strict=True)
    ]
    return np.average(back, 0, np.minimum(*variations) ** -4)


@pytest.mark.parametrize("gain", [1e-20, 1, 1e20])
@pytest.mark.parametrize("shape", [(20, 32), (33, 71)])
def test_it_is_the_literal_formula_at_any_gain(shape, gain):
    image = 1 + np.random.default_rng(0).random(shape)
    rows, columns = (1 + 1e-9 + np.cos(2 * np.pi * np.fft.fftfreq(length)) for length in shape)
    down = np.fft.ifft2(np.fft.fft2(image) * columns / (rows[:, None] + columns)).real
    expected = literal_columns(down) + literal_columns((image - down).T).T
    np.testing.assert_allclose(unring((gain * image).astype("f4")) / gain, expected, atol=2e-3)


@given(st.integers(1, 40), st.integers(1, 40))
def test_a_lone_bright_voxel_stays_finite_in_an_image_of_any_size(rows, columns):
    image = np.zeros((rows, columns), "f4")
    image[0, 0] = 1
    assert ((unring(image) >= 0) & (unring(image) < 1.5)).all()


@given(st.integers(1, 40), st.integers(1, 40), st.floats(0, 1e6))
def test_a_flat_image_of_any_size_stays_flat(rows, columns, level):
    np.testing.assert_allclose(unring(np.full((rows, columns), level, "f4")), level, rtol=1e-4, atol=1e-6)


def test_slices_without_brain_are_left_alone():
    before = np.random.default_rng(0).random((12, 13, 3, 2), "f4")
    dense, mask = before.copy(), np.zeros((12, 13, 3), bool)
    mask[5, 5, 1] = True
    remove_gibbs(dense, mask, Grid.of(dense.shape, np.eye(4)))
    assert (dense != before).any(axis=(0, 1, 3)).tolist() == [False, True, False]
