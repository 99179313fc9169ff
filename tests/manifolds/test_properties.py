"""What every manifold must satisfy, and every layer on it."""

from collections.abc import Callable
from dataclasses import dataclass

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import gradcheck
from torch.nn.functional import normalize

from kqfold.layers.distance import Distances
from kqfold.layers.volterra import MVC, MVVS
from kqfold.layers.wfm import WeightedMean
from kqfold.manifolds.base import Manifold
from kqfold.manifolds.spd import SPD
from kqfold.manifolds.sphere import Sphere

TOLERANCE = {torch.float32: 2e-4, torch.float64: 1e-8}


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64)


def sphere_points(shape, spread):
    return normalize(1 + spread * normal(*shape, 7), dim=-1)


def spd_points(shape, spread):
    root = torch.linalg.matrix_exp(spread / 2 * normal(*shape, 3, 3)) * torch.tensor([1.2, 0.7, 0.6])[:, None]
    return root @ root.mT


def rotation():
    turn = torch.linalg.qr(normal(7, 7)).Q
    return lambda points: points @ turn.to(points)


def congruence():
    matrix = torch.linalg.qr(normal(3, 3)).Q @ torch.linalg.matrix_exp(0.3 * normal(3, 3))
    return lambda points: matrix.to(points) @ points @ matrix.T.to(points)


@dataclass(frozen=True)
class Case:
    manifold: Manifold
    points: Callable
    isometry: Callable
    holds: Callable


CASES = {
    "sphere": Case(Sphere(), sphere_points, rotation, lambda x: ((x.norm(dim=-1) - 1).abs() < 1e-4).all()),
    "spd": Case(SPD(), spd_points, congruence, lambda x: x.equal(x.mT) and (torch.linalg.eigvalsh(x) > 0).all()),
}
pytestmark = pytest.mark.parametrize("case", CASES.values(), ids=CASES)
drawn = given(
    seed=st.integers(0, 10**6),
    spread=st.sampled_from([0, 1e-7, 1e-3, 0.05, 0.3]),
    dtype=st.sampled_from(list(TOLERANCE)),
)


def draw(case, seed, spread, dtype, *shape):
    torch.manual_seed(seed)
    return case.points(shape, spread).to(dtype)


def assert_close(actual, expected, slack=1):
    tolerance = slack * TOLERANCE[actual.dtype]
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance)


@drawn
def test_exp_undoes_log_and_follows_a_geodesic(case, seed, spread, dtype):
    x, y = draw(case, seed, spread, dtype, 2, 5)
    manifold, vector = case.manifold, case.manifold.log(x, y)
    assert_close(manifold.exp(x, vector), y)
    between = manifold.exp(x, 0.3 * vector)
    assert case.holds(between)
    assert_close(manifold.dist(x, between), 0.3 * manifold.dist(x, y))
    assert_close(manifold.dist(between, y), 0.7 * manifold.dist(x, y))


@drawn
def test_distance_is_an_invariant_metric(case, seed, spread, dtype):
    x, y, z = draw(case, seed, spread, dtype, 3, 5)
    dist, move = case.manifold.dist, case.isometry()
    assert_close(dist(x, x), x.new_zeros(5))
    assert_close(dist(x, y), dist(y, x))
    assert_close(dist(move(x), move(y)), dist(x, y))
    assert (dist(x, z) <= dist(x, y) + dist(y, z) + TOLERANCE[dtype]).all()
    assert (dist(x, y) >= spread / 10).all()


@drawn
def test_projection_keeps_tangent_vectors_and_makes_them(case, seed, spread, dtype):
    x, y = draw(case, seed, spread, dtype, 2, 5)
    manifold = case.manifold
    assert_close(manifold.project(x, manifold.log(x, y)), manifold.log(x, y))
    vector = manifold.project(x, 0.1 * torch.randn_like(x))
    assert_close(manifold.log(x, manifold.exp(x, vector)), vector)


@drawn
def test_logs_cancel_at_the_mean(case, seed, spread, dtype):
    points = draw(case, seed, spread, dtype, 4, 9)
    mean, move = case.manifold.mean(points), case.isometry()
    assert case.holds(mean)
    assert_close(case.manifold.log(mean[:, None], points).mean(1), torch.zeros_like(mean))
    assert_close(case.manifold.mean(move(points)), move(mean))


@drawn
def test_weighted_logs_are_the_plain_sums(case, seed, spread, dtype):
    points = draw(case, seed, spread, dtype, 2, 3, 6)
    base, points, weights = points[:, :, 0], points[:, :, 1:], normal(4, 5).to(dtype)
    plain = Manifold.weighted_logs(case.manifold, base, points, weights)
    assert_close(case.manifold.weighted_logs(base, points, weights), plain)


@pytest.mark.parametrize("shapes", [((), ()), ((), (3,)), ((3,), ()), ((2, 1), (3,)), ((1, 3), (2, 1)), ((1,), (2, 3))])
def test_leading_axes_broadcast(case, shapes):
    x, y = (draw(case, seed, 0.3, torch.float64, *shape) for seed, shape in enumerate(shapes))
    for function in (case.manifold.log, case.manifold.dist):
        assert_close(function(x, y), function(*(each.clone() for each in torch.broadcast_tensors(x, y))))


@pytest.mark.parametrize("spread", [0, 1e-7, 0.03, 0.3])
def test_gradients_are_right_even_where_points_coincide(case, spread):
    manifold = case.manifold
    base = draw(case, 0, 0.3, torch.float64, 1)
    nudges = (spread * normal(3, *base.shape[1:])).requires_grad_()

    def everything(nudges):
        points = manifold.exp(base, manifold.project(base, nudges))
        log = manifold.log(points[0], points[1])
        return manifold.exp(points[0], 2 * log), manifold.dist(points[0], points[1]).square(), manifold.mean(points)

    assert gradcheck(everything, nudges)
    same = base.clone().requires_grad_()
    assert torch.autograd.grad(manifold.dist(same, base), same)[0].isfinite().all()


@pytest.mark.parametrize("anchor", ["mean", "centre"])
@drawn
def test_mvc_is_equivariant_to_isometries(case, anchor, seed, spread, dtype):
    field = draw(case, seed, spread, dtype, 2, 6, 3)
    layer, move = MVC(case.manifold, 3, 2, (4,), anchor=anchor).to(dtype), case.isometry()
    assert_close(layer(move(field)), move(layer(field)), slack=5)


def test_mvvs_and_the_trelu_stay_on_the_manifold_but_are_not_equivariant(case):
    field, move = draw(case, 0, 0.3, torch.float64, 2, 6, 3), case.isometry()
    volterra = MVVS(case.manifold, 3, 2, (4,)).double()
    torch.nn.init.normal_(volterra.weight, std=0.3)
    for layer in (volterra, MVC(case.manifold, 3, 2, (4,), activation=True).double()):
        assert case.holds(layer(field))
        assert (layer(move(field)) - move(layer(field))).abs().max() > 1e-3


@pytest.mark.parametrize("by_channel", [False, True])
@drawn
def test_distances_after_a_weighted_mean_are_invariant(case, by_channel, seed, spread, dtype):
    field = draw(case, seed, spread, dtype, 2, 3, 4, 2)
    layer = WeightedMean(case.manifold, 2, 3, (2, 2)).to(dtype)
    network = torch.nn.Sequential(layer, Distances(case.manifold, by_channel=by_channel))
    distances = network(field)
    assert distances.shape == (2, 2 * 3 * 3)
    assert distances.max() >= spread / 100
    assert_close(network(case.isometry()(field)), distances)
