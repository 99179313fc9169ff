import numpy as np
import pytest
import torch
from numpy.polynomial.chebyshev import chebvander

from kqfold.layers.sphereconv import SphereConv, chebyshev
from kqfold.sphere import healpix, sh


@pytest.mark.parametrize("channels", [(2, 5), (5, 2)])
@pytest.mark.parametrize("nside", [1, 4])
def test_equals_spectral_filtering_on_the_whole_grid(channels, nside):
    torch.manual_seed(0)
    layer = SphereConv(*channels, chebyshev(nside))
    signal = np.random.default_rng(0).normal(size=(channels[0], 3, 45)) @ sh.basis(healpix.grid(nside)).T
    values, vectors = np.linalg.eigh(healpix.laplacian(nside))
    assert -1 - 1e-9 < values[0] < values[-1] < 1
    response = np.einsum("ft,toi->oif", chebvander(values, 3), layer.weight.detach().numpy())
    expected = np.einsum("oif,ivf->ovf", response, signal @ vectors) @ vectors.T + 0.01
    half = 6 * nside**2
    found = layer(torch.tensor(signal[..., :half]).float())
    np.testing.assert_allclose(found.detach(), expected[..., :half], atol=1e-4)
