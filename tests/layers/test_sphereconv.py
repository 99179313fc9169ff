from contextlib import nullcontext

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.polynomial.chebyshev import chebvander
from torch.testing import assert_close

from kqfold.layers.chebyshev import Chebyshev
from kqfold.layers.sphereconv import SphereConv, graph
from kqfold.manifolds.compiled import portable
from kqfold.sphere import healpix, sh


@pytest.mark.parametrize("path", [nullcontext, portable])
@pytest.mark.parametrize("channels", [(2, 5), (5, 2)])
@pytest.mark.parametrize("nside", [1, 4])
def test_equals_spectral_filtering_on_the_whole_grid(channels, nside, path):
    torch.manual_seed(0)
    layer = SphereConv(*channels, graph(nside))
    signal = np.random.default_rng(0).normal(size=(channels[0], 3, 45)) @ sh.basis(healpix.grid(nside)).T
    values, vectors = np.linalg.eigh(healpix.laplacian(nside))
    assert -1 - 1e-9 < values[0] < values[-1] < 1
    response = np.einsum("ft,toi->oif", chebvander(values, 3), layer.weight.detach().numpy())
    expected = np.einsum("oif,ivf->ovf", response, signal @ vectors) @ vectors.T + 0.01
    half = 6 * nside**2
    with path():
        found = layer(torch.tensor(signal[..., :half]).float().mT)
    np.testing.assert_allclose(found.detach().mT, expected[..., :half], atol=1e-4)


@pytest.mark.parametrize("out_channels", [2, 7])
def test_a_coarse_input_is_unpooled_and_put_first(out_channels):
    torch.manual_seed(0)
    layer, fine, coarse = SphereConv(5, out_channels, graph(2)), torch.randn(2, 24, 7), torch.randn(3, 6, 7)
    assert_close(layer(fine, coarse), layer(torch.cat([coarse.repeat_interleave(4, 1), fine])))


@settings(max_examples=20)
@given(st.integers(0, 2**16), st.integers(1, 20), st.integers(1, 70), st.integers(2, 5), st.booleans())
def test_the_sparse_recurrence_equals_the_dense_polynomials(seed, points, voxels, terms, stacked):
    random = np.random.default_rng(seed)
    edges = random.normal(size=(points, points)) * (random.random((points, points)) < 0.3) + np.eye(points)
    polynomials = Chebyshev((edges + edges.T) / np.linalg.norm(edges + edges.T, 2), terms)
    signal = torch.tensor(random.normal(size=(3, *[terms] * stacked, points, voxels))).float().requires_grad_()

    def run():
        out = polynomials(signal)
        return out, torch.autograd.grad(out.sin().sum(), signal)

    with portable():
        dense = run()
    assert_close(run(), dense, atol=1e-4, rtol=1e-4)
