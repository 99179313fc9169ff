import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kqfold.errors import InputError
from kqfold.physics.sampling import draw_mask, draw_sampling, k_density
from kqfold.physics.scheme import Scheme
from kqfold.physics.simulator.subject import make_gradients

TABLE = make_gradients({0: 6, 1000: 30, 2000: 60})
SCHEMES = st.builds(
    Scheme,
    rate=st.floats(0.02, 1),
    masks=st.sampled_from(["shared", "per-volume"]),
    pattern=st.sampled_from(["points", "lines"]),
    seed=st.integers(0, 99),
)
SHAPES = st.tuples(*[st.integers(5, 12)] * 3)


@given(SCHEMES, SHAPES, st.integers(0, 2))
def test_adjoint(scheme, shape, axis):
    sampling, random = draw_sampling(scheme, TABLE, shape, axis), np.random.default_rng(0)
    images = random.normal(size=(*shape, len(TABLE)))
    kspace = random.normal(size=(*shape, len(sampling.volumes), 2)) @ [1, 1j]
    assert np.vdot(sampling.forward(images), kspace).real == pytest.approx(np.vdot(images, sampling.adjoint(kspace)))


@given(SCHEMES, SHAPES, st.integers(0, 2))
def test_masks_are_symmetric_so_aliased_images_hold_just_what_was_measured(scheme, shape, axis):
    sampling = draw_sampling(scheme, TABLE, shape, axis)
    kspace = sampling.forward(np.random.default_rng(0).normal(size=(*shape, len(TABLE))))
    again = np.fft.fftn(sampling.zero_filled(kspace), axes=sampling.plane, norm="ortho")
    np.testing.assert_allclose(again, kspace, atol=1e-10)
    assert sampling.masks[0, 0, 0].all()


@pytest.mark.parametrize("rate", [0.02, 0.07, 0.11, 0.2, 0.9])
@pytest.mark.parametrize(("pattern", "tolerance"), [("points", 0.01), ("lines", 0.1)])
def test_rate_is_met_and_split_between_k_and_q(rate, pattern, tolerance):
    sampling = draw_sampling(Scheme(rate=rate, pattern=pattern), TABLE, (104, 145, 1))
    assert sampling.rate == pytest.approx(rate, rel=tolerance)
    assert len(sampling.volumes) / len(TABLE) == pytest.approx(rate**0.5, abs=0.02)
    assert TABLE.select(sampling.volumes).counts.all()
    assert (sampling.masks == sampling.masks[:1]).all() == (pattern == "lines")


def test_density_is_a_centred_power_law_that_masks_follow():
    density, random = k_density((32, 32), 0.3, 4), np.random.default_rng(0)
    radius = np.hypot(*np.meshgrid(*[np.fft.fftfreq(32, 0.5)] * 2))
    assert (density[radius <= 0.3] == 1).all()
    assert np.ptp((density - (1 - radius / 2**0.5) ** 4)[radius > 0.3]) < 1e-9
    assert np.abs(np.mean([draw_mask(density, random, 1) for _ in range(600)], 0) - density).max() < 0.09


@pytest.mark.parametrize(("masks", "distinct"), [("shared", 1), ("per-volume", 32)])
def test_one_mask_or_one_for_each_volume(masks, distinct):
    sampling = draw_sampling(Scheme(rate=0.11, masks=masks), TABLE, (40, 40, 1))
    assert np.unique(sampling.masks.reshape(1600, -1), axis=1).shape[1] == distinct


def test_a_clinical_scan_keeps_all_of_k_space():
    sampling = draw_sampling(Scheme(volumes={1000: 10}), TABLE, (8, 8, 1))
    assert (str(TABLE.select(sampling.volumes)), sampling.k_rate) == ("1 at b=0, 10 at b=1000", 1)
    with pytest.raises(InputError, match="10 at b=3000"):
        draw_sampling(Scheme(volumes={3000: 10}), TABLE, (8, 8, 1))
