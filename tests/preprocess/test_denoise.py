import numpy as np
import pytest
from dipy.denoise import localpca
from hypothesis import given
from hypothesis import strategies as st

from kqfold.data.grid import Grid
from kqfold.preprocess.denoise import denoise, mppca
from kqfold.preprocess.noise import noise_variance


def low_rank(shape, volumes, seed):
    random = np.random.default_rng(seed)
    signal = random.normal(size=(*shape, 4)) @ random.normal(size=(4, volumes))
    return (200 + 10 * signal + random.normal(size=signal.shape)).astype("f4")


@given(st.integers(12, 120), st.integers(0, 1000), st.sampled_from([1e-20, 1.0, 1e20]))
def test_a_patch_is_denoised_as_dipy_does_it_at_any_gain(volumes, seed, gain):
    patch = low_rank((5, 5, 5), volumes, seed)
    theirs, sigma = localpca.mppca(patch.astype(float), return_sigma=True)
    np.testing.assert_allclose(mppca(patch * np.float32(gain)) / gain, theirs, atol=0.01)
    eigenvalues = np.linalg.eigvalsh(np.cov(patch.reshape(125, -1).T, bias=True))
    assert noise_variance(eigenvalues, 125) == pytest.approx(sigma.flat[0] ** 2, rel=0.1)


@pytest.mark.parametrize("length", [5, 6, 11, 13])
def test_each_voxel_is_the_mean_of_its_patches_of_the_original(length):
    dense = low_rank((length, 9, 5), 14, 0)
    mask = np.zeros(dense.shape[:3], bool)
    mask[:, 0] = True
    total, count = np.zeros(dense.shape), np.zeros((*mask.shape, 1))
    for x in {*range(0, length - 5, 3), length - 5}:
        total[x : x + 5, :5] += mppca(dense[x : x + 5, :5])
        count[x : x + 5, :5] += 1
    expected = np.where(count > 0, total / count.clip(1), dense)
    denoise(dense, mask, Grid.of(dense.shape, np.eye(4)))
    np.testing.assert_allclose(dense, expected, rtol=1e-5)


def test_a_blank_patch_stays_blank():
    assert not mppca(np.zeros((5, 5, 5, 20), "f4")).any()
