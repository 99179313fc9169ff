import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kqfold.layers.consistency import resolve
from kqfold.physics.consistency import Consistency, cached_step
from kqfold.physics.sampling import draw_mask

VOLUMES, TISSUES = 4, 3


def problem(seed, rows, columns, kind):
    random = np.random.default_rng(seed)
    drawn = [draw_mask(np.full((rows, columns), 0.5), random) for _ in range(VOLUMES)]
    masks = {"full": [np.ones((rows, columns), bool)] * VOLUMES, "shared": drawn[:1] * VOLUMES, "own": drawn}[kind]
    images, guess = (random.normal(size=(rows, columns, size)).astype("f4") for size in (VOLUMES, TISSUES))
    return random.normal(size=(VOLUMES, TISSUES)), random.uniform(0.1, 2, TISSUES), np.stack(masks, -1), images, guess


@pytest.mark.parametrize("kind", ["full", "shared", "own"])
@given(st.integers(0, 1000), st.integers(3, 6), st.integers(3, 6))
def test_the_step_solves_the_literal_least_squares_problem(kind, seed, rows, columns):
    matrix, penalty, masks, images, guess = problem(seed, rows, columns, kind)
    fourier = np.kron(*(np.fft.fft(np.eye(size), norm="ortho") for size in (rows, columns)))
    operator = np.kron(fourier, matrix)[masks.ravel()]
    samples = (fourier @ images.reshape(-1, VOLUMES)).ravel()[masks.ravel()]
    root = np.tile(np.sqrt(penalty), rows * columns)
    design = np.vstack([operator.real, operator.imag, np.diag(root)])
    expected = np.linalg.lstsq(design, np.r_[samples.real, samples.imag, root * guess.ravel()])[0].reshape(guess.shape)

    step = Consistency.of(matrix, penalty, masks)
    aliased = np.fft.ifft2(np.fft.fft2(images, axes=(0, 1)) * masks, axes=(0, 1)).real.astype("f4")
    estimate = step.estimate(aliased)
    np.testing.assert_allclose(step.step(guess, estimate), expected, atol=2e-4)

    measured = None if step.measured is None else torch.tensor(step.measured)[None]
    seen = resolve(torch.tensor(guess)[None, None], torch.tensor(step.resolution)[None], measured)
    np.testing.assert_allclose(guess + estimate - seen[0, 0].numpy(), expected, atol=2e-4)


def test_a_step_is_reused_only_for_the_same_masks():
    matrix, penalty, masks, *_ = problem(0, 6, 6, "own")
    first = cached_step(matrix, penalty, masks)
    assert cached_step(matrix.copy(), penalty, masks.copy()) is first
    other = cached_step(matrix, penalty, masks[..., ::-1])
    np.testing.assert_array_equal(other.resolution, Consistency.of(matrix, penalty, masks[..., ::-1]).resolution)
    assert not np.allclose(other.resolution, first.resolution)
