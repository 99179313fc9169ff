import healpy
import numpy as np
import pytest

from kqfold.sphere import healpix
from kqfold.sphere.spread import spread_directions, spread_subset


@pytest.mark.parametrize("nside", [1, 2, 4, 8])
def test_grid_is_healpys_and_the_hemisphere_holds_one_of_each_pair(nside):
    expected = np.transpose(healpy.pix2vec(nside, np.arange(12 * nside**2), nest=True))
    np.testing.assert_allclose(healpix.grid(nside), expected, atol=1e-12)
    twins = np.abs(expected @ healpix.hemisphere(nside).T) > 1 - 1e-12
    assert (twins.sum(1) == 1).all()


def smallest_angle(directions):
    return np.degrees(np.arccos(np.abs(np.triu(directions @ directions.T, 1)).max()))


def test_six_spread_directions_are_the_icosahedrons():
    assert smallest_angle(spread_directions(6)) == pytest.approx(63.43, abs=1)


def test_a_subset_takes_neither_a_direction_twice_nor_its_opposite_early():
    directions = spread_directions(30)
    doubled = np.concatenate([directions, -directions])
    assert smallest_angle(doubled[spread_subset(doubled, 10)]) >= smallest_angle(directions) > 20
    assert sorted(spread_subset(doubled, 60)) == list(range(60))
