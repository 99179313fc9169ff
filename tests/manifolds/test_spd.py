"""SPD against pyriemann and LAPACK, and its compiled kernels against the tensor operations that a GPU runs."""

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pyriemann.geometry.distance import distance_riemann
from pyriemann.geometry.mean import mean_riemann
from pyriemann.geometry.tangentspace import exp_map_riemann, log_map_riemann
from scipy.linalg import expm
from scipy.spatial.transform import Rotation

from kqfold.layers.volterra import MVVS
from kqfold.layers.wfm import WeightedMean
from kqfold.manifolds.compiled import portable
from kqfold.manifolds.spd import SPD
from kqfold.manifolds.spd_formulas import frechet_mean
from kqfold.methods.classify.mvc_net import VolterraNetwork


def tensors(*shape, spread=0.5, seed=0):
    noise = np.random.default_rng(seed).normal(size=(*shape, 3, 3))
    return expm(spread * (noise + noise.mT) / 2)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.float32, 1e-4)])
@pytest.mark.parametrize("units", [1.0, 1e-3, 1e-9])
def test_agrees_with_pyriemann(dtype, tolerance, units):
    points, base = units * tensors(150), units * tensors(seed=1)  # more than one block, and not whole vectors
    logs = log_map_riemann(points, base, C12=True)
    x, y, v = (torch.tensor(each, dtype=dtype) for each in (points, base, logs))
    for ours, theirs in [
        (SPD().log(y, x) / units, logs / units),
        (SPD().exp(y, v / 2) / units, exp_map_riemann(logs / 2, base, Cm12=True) / units),
        (SPD().dist(y, x), [distance_riemann(base, point) for point in points]),
        (SPD().mean(x) / units, mean_riemann(points, tol=1e-12) / units),
    ]:
        np.testing.assert_allclose(ours, theirs, atol=tolerance, rtol=tolerance)


@settings(max_examples=200)
@given(
    first=st.floats(-4, 4),
    gaps=st.tuples(*[st.sampled_from([0, 1e-16, 1e-7, 1e-4, 0.099, 0.101, 1, -3])] * 2),
    turn=st.tuples(*[st.sampled_from([0, 1e-20, np.pi / 4, np.pi / 2, 1.0])] * 3),
    single=st.booleans(),
)
@example(first=1.0, gaps=(0, 1.2e-7), turn=(0, 0, 0), single=True)
def test_exp_and_its_gradient_match_the_series_at_any_eigenvalue_gap(first, gaps, turn, single):
    axes = Rotation.from_euler("xyz", turn).as_matrix()
    vector = torch.tensor(axes * np.cumsum([first, *gaps]) @ axes.T, requires_grad=True)
    dtype, probe = torch.float32 if single else torch.float64, torch.tensor(tensors())
    ours, theirs = SPD().exp(torch.eye(3, dtype=dtype), vector.to(dtype)), torch.linalg.matrix_exp(vector)
    slopes = [torch.autograd.grad((each * probe).sum(), vector)[0] for each in (ours, theirs)]
    for actual, expected in ((ours, theirs), slopes):
        assert (actual - expected).norm() < (1e-5 if single else 1e-8) * expected.norm()  # the series' own error


@pytest.mark.parametrize("spread", [0.1, 1, 2.5])
def test_weighted_mean_of_arrays_agrees_with_pyriemann(spread):
    points, weights = tensors(3, 8, spread=spread), np.random.default_rng(0).random((3, 8))
    for mean, group, shares in zip(frechet_mean(points, weights), points, weights, strict=True):
        assert distance_riemann(mean, mean_riemann(group, sample_weight=shares, tol=1e-9, maxiter=500)) < 1e-4
        assert np.abs(np.tensordot(shares, log_map_riemann(group, mean), 1)).max() < 1e-8


def test_a_tensor_of_no_weight_is_ignored_and_nan_spreads_no_further_than_its_group():
    points = tensors(3, 4)
    points[:, 3] = np.nan
    means = frechet_mean(points, np.array([[1, 1, 1, 0], [0, 0, 0, 0], [1, 1, 1, 1]]))
    np.testing.assert_allclose(means[0], mean_riemann(points[0, :3]), atol=1e-7)
    assert np.isnan(means[1:]).all()


@pytest.mark.parametrize("spread", [0.025, 0.25])
def test_the_weighted_mean_layer_misses_the_true_weighted_mean_by_the_cube_of_the_spread(spread):
    points = tensors(9, spread=spread)
    torch.manual_seed(0)
    layer = WeightedMean(SPD(), 1, 4, (9,)).double()
    means = layer(torch.tensor(points)[None, :, None])[0, 0].detach().numpy()
    for mean, weights in zip(means, layer.weights.detach().numpy(), strict=True):
        assert distance_riemann(mean, mean_riemann(points, sample_weight=weights, tol=1e-12)) < spread**3


def test_long_steps_are_shortened_and_short_ones_are_not():
    manifold, base = SPD(longest_step=2), torch.tensor(tensors(), requires_grad=True)
    direction = manifold.log(base, torch.tensor(tensors(seed=1))) / manifold.dist(base, torch.tensor(tensors(seed=1)))
    steps = (torch.tensor([0.3, 2, 1e4])[:, None, None] * direction).detach().requires_grad_()
    np.testing.assert_allclose(manifold.dist(base, manifold.exp(base, steps)).detach(), [0.3, 2**0.75, 2], rtol=1e-3)
    assert torch.autograd.gradcheck(manifold.exp, (base, steps))


def test_the_tensor_operations_for_other_devices_match_the_compiled_kernels(monkeypatch):
    torch.manual_seed(0)
    network = VolterraNetwork(SPD(2), MVVS, "paper", 3, 8, "mean").double()
    inputs = torch.tensor(tensors(2, 3, 8), requires_grad=True)

    def run():
        output = network(inputs)
        return output, *torch.autograd.grad(output.sum(), [inputs, *network.parameters()])

    compiled = run()
    monkeypatch.setattr(torch.Tensor, "numpy", None)  # as on a GPU
    with portable():
        torch.testing.assert_close(run(), compiled)
