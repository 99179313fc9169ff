import numpy as np
import pytest
from dipy.reconst import dti
from hypothesis import given
from hypothesis import strategies as st

from kqfold.physics.maps import peak_maps, tensor_maps, tissue_maps
from kqfold.physics.simulator.subject import make_gradients
from kqfold.physics.tensors import FROM_SERIES, TO_SERIES, tensor_volumes
from kqfold.sphere import sh


@given(st.integers(0, 1000))
def test_tensor_maps_are_dipys_and_a_tensors_series_is_its_diffusivity(seed):
    roots = np.random.default_rng(seed).normal(size=(5, 3, 3))
    tensors = roots @ roots.mT - 0.05 * np.eye(3)  # some have a negative eigenvalue
    values, vectors = dti.decompose_tensor(1e-3 * tensors)
    fa, maps = dti.fractional_anisotropy(values), tensor_maps(tensors)
    expected = {
        "fa": fa,
        "md": dti.mean_diffusivity(values),
        "ad": dti.axial_diffusivity(values),
        "rd": dti.radial_diffusivity(values),
        "colour_fa": dti.color_fa(fa, vectors),
    }
    for name, each in expected.items():
        np.testing.assert_allclose(maps[name], each, atol=1e-9)

    series, axis = tensors.reshape(-1, 9) @ TO_SERIES, vectors[0, :, 0]
    np.testing.assert_allclose(series @ sh.basis(axis, 2) * np.sqrt(4 * np.pi), tensors @ axis @ axis, atol=1e-9)
    np.testing.assert_allclose(series @ FROM_SERIES, tensors.reshape(-1, 9), atol=1e-9)


@pytest.mark.parametrize(
    ("volumes", "shells", "b"),
    [
        ({300: 8, 700: 8, 1200: 8, 3000: 8}, [0, 700], 700),
        ({1000: 3, 2000: 8, 3000: 8}, [0, 1000, 2000], 1000),
        ({2000: 8, 3000: 8}, [0, 2000], None),
    ],
)
def test_tensors_are_of_the_lowest_usual_shell(volumes, shells, b):
    gradients = make_gradients({0: 1} | volumes)
    chosen, found = tensor_volumes(gradients)
    assert (list(gradients.select(chosen).shells), found) == (shells, b)


def test_an_empty_voxel_has_no_peaks_and_a_peak_has_the_probability_at_its_direction():
    axis = np.array([0.6, 0, 0.8])
    tissues = np.zeros((2, 47), "f4")
    tissues[1, :6] = sh.basis(axis, 2)
    logits = np.tile(np.r_[sh.basis(axis, 2), np.zeros(39)], (2, 1))
    maps = peak_maps(tissues[:, :45], logits) | tissue_maps(tissues)
    value = 6 / (4 * np.pi)
    np.testing.assert_allclose(np.abs(maps["peaks"][1, :3]), value * axis, atol=1e-3)
    assert np.isnan(maps["peaks"][0]).all()
    np.testing.assert_allclose(maps["peak_probability"][:, 0], [0, 1 / (1 + np.exp(-value))], atol=1e-3)
    np.testing.assert_allclose([maps["fibre_density"], maps["free_water"]], [[0, 1], [0, 0]], atol=1e-6)
