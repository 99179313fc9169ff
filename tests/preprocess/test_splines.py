import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from kqfold.preprocess.splines import resample


@given(st.tuples(*[st.integers(1, 14)] * 3), st.integers(0, 1000), st.sampled_from([0.0, 0.05, 3.0]))
def test_it_gives_what_scipy_does(shape, seed, size):
    random, transform = np.random.default_rng(seed), np.eye(4)
    volume = random.random(shape, "f4")
    transform[:3] += size * random.normal(size=(3, 4))
    expected = ndimage.affine_transform(volume, transform, order=3, mode="nearest")
    np.testing.assert_allclose(resample(volume, transform), expected, atol=1e-3)
