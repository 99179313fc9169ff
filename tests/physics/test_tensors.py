import numpy as np
from dipy.core.gradients import gradient_table
from dipy.reconst.dti import TensorModel
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from kqfold.physics.simulator.subject import make_gradients
from kqfold.physics.tensors import fit_tensors, fractional_anisotropy, principal_directions

GRADIENTS = make_gradients({0: 2, 1000: 12, 2000: 12})


def signal_of(tensors):
    return np.exp(
        -GRADIENTS.bvals / 1000 * np.einsum("ni,vij,nj->vn", GRADIENTS.directions, tensors, GRADIENTS.directions)
    )


@given(st.integers(0, 1000), st.floats(0.7, 2.5), st.floats(0.1, 0.6), st.integers(-20, 20))
def test_a_clean_signal_gives_its_tensor_at_any_gain(seed, axial, radial, power):
    turn = Rotation.random(rng=seed).as_matrix()
    tensors = (turn * [axial, radial, radial] @ turn.T)[None]
    fitted = fit_tensors((10.0**power * signal_of(tensors)).astype("f4"), GRADIENTS)
    np.testing.assert_allclose(fitted, tensors, atol=1e-4)
    assert abs(principal_directions(fitted)[0] @ turn[:, 0]) > 0.9999


def test_a_noisy_fit_is_dipys():
    turns = Rotation.random(50, rng=0).as_matrix()
    signal = 100 * signal_of(turns * [1.2, 0.5, 0.4] @ turns.mT) + np.random.default_rng(0).normal(0, 2, (50, 26))
    reference = TensorModel(gradient_table(GRADIENTS.bvals, bvecs=GRADIENTS.directions), fit_method="WLS").fit(signal)
    tensors = fit_tensors(signal, GRADIENTS)
    np.testing.assert_allclose(tensors, 1000 * reference.quadratic_form, atol=1e-6)
    np.testing.assert_allclose(fractional_anisotropy(tensors), reference.fa, atol=1e-6)


def test_voxels_without_signal_stay_finite():
    tensors = fit_tensors(np.array([np.zeros(26), -np.ones(26), np.eye(26)[0], np.eye(26)[9]], "f4"), GRADIENTS)
    assert np.isfinite(tensors).all()
    np.testing.assert_array_equal(fractional_anisotropy(tensors[:2]), 0)
