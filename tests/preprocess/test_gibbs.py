import numpy as np
import pytest
from dipy.denoise.gibbs import gibbs_removal
from hypothesis import given
from hypothesis import strategies as st

from kqfold.data.grid import Grid
from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.subject import make_gradients, simulate
from kqfold.preprocess.gibbs import remove_gibbs, unring


@pytest.mark.parametrize("edge", [80, 82, 85, 87])
def test_a_ringing_square_ends_as_near_the_truth_as_dipy_takes_it(edge):
    fine = np.full((320, 320), 0.2)
    fine[edge : edge + 150, edge : edge + 150] = 1
    ringing = np.abs(np.fft.ifft2(np.fft.ifftshift(np.fft.fftshift(np.fft.fft2(fine))[144:176, 144:176]))) / 100
    truth = np.roll(fine, (5, 5), (0, 1)).reshape(32, 10, 32, 10).mean((1, 3))
    ours, theirs = (np.abs(image - truth).mean() for image in (unring(ringing.astype("f4")), gibbs_removal(ringing)))
    assert ours < 1.1 * theirs


@pytest.mark.parametrize("box", [np.s_[:, :], np.s_[1:, 3:]], ids=["even", "odd"])
def test_it_changes_a_brain_as_dipy_does(box):
    before = simulate(brain_grid(3, 1), make_gradients({0: 1, 1000: 17}), 0).dense[box]
    dense, volumes = before.copy(), [0, 15, 17]
    remove_gibbs(dense, np.ones(dense.shape[:3], bool), Grid.of(dense.shape, np.eye(4)))
    theirs = gibbs_removal(before[..., volumes].astype(float))
    assert np.abs(dense[..., volumes] - theirs).mean() < 0.2 * np.abs(before[..., volumes] - theirs).mean()


@given(st.integers(1, 40), st.integers(1, 40), st.floats(0, 1e6))
def test_a_flat_image_of_any_size_stays_flat(rows, columns, level):
    np.testing.assert_allclose(unring(np.full((rows, columns), level, "f4")), level, rtol=1e-4, atol=1e-6)


def test_slices_without_brain_are_left_alone():
    before = np.random.default_rng(0).random((12, 13, 3, 2), "f4")
    dense, mask = before.copy(), np.zeros((12, 13, 3), bool)
    mask[5, 5, 1] = True
    remove_gibbs(dense, mask, Grid.of(dense.shape, np.eye(4)))
    assert (dense != before).any(axis=(0, 1, 3)).tolist() == [False, True, False]
