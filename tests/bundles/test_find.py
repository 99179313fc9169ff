"""Tracking and measuring, in FODs whose fibres are known exactly."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from kqfold.bundles.atlas import GUIDE_POINTS, BundleAtlas, pairs
from kqfold.bundles.find import CORE, find_bundle
from kqfold.bundles.measure import FROM_MAPS, NODES, maps_field, measure
from kqfold.bundles.tracking import PADDED, Field, Rules
from kqfold.data.grid import Grid
from kqfold.sphere import sh
from kqfold.tracts.volumes import Volume

AFFINE = np.diag([2.0, 2.0, 2.5, 1])
AFFINE[:3, 3] = -30, -50, -25
GRID = Grid.of((31, 51, 21), AFFINE)
POINTS = Volume(np.zeros(GRID.shape), AFFINE).lattice().reshape(-1, 3)
X, Y, Z = POINTS.T
LOBE = np.exp(-0.02 * sh.degrees() * (sh.degrees() + 1))  # a unit integral, dispersed as white matter's fibres are
RADIUS = 4.0


def tube(bend=0.0):
    """A bundle along y whose middle lies `bend` mm to the right: its share of each voxel, and its FODs."""
    centre = bend * np.exp(-0.5 * (Y / 14) ** 2)
    along = np.c_[-centre * Y / 14**2, np.ones(len(Y)), np.zeros(len(Y))]
    share = np.clip(0.5 + (RADIUS - np.hypot(X - centre, Z)) / 2, 0, 1)
    return share, share[:, None] * sh.basis(along / np.linalg.norm(along, axis=1, keepdims=True)) * LOBE


def guides(length=45):
    offsets = np.random.default_rng(0).uniform(-2.5, 2.5, (40, 1, 3)) * [1, 0, 1]
    return offsets + np.linspace(-length, length, GUIDE_POINTS)[:, None] * [0, 1, 0]


def found_in(fods, fa, lines=None, grid=GRID, seed=0):
    field = Field.of(fods, np.ones(GRID.shape, bool), grid, PADDED)
    view = Volume(np.reshape(fa, GRID.shape), grid.affine)
    return find_bundle("tube", guides() if lines is None else lines, field, view, seed, Rules()), field


def measured(fods, fa, lines=None):
    bundle, field = found_in(fods, fa, lines)
    maps = maps_field(dict.fromkeys(FROM_MAPS, fa) | {"md": Y}, np.ones(GRID.shape, bool), GRID)
    return measure(bundle.tracks, field, maps, GRID, 1.0)


def dice(voxels, truth):
    return 2 * truth[voxels].sum() / (len(voxels) + truth.sum())


def test_nodes_lie_along_the_core_and_volume_and_length_are_the_tubes():
    share, fods = tube()
    result = measured(fods, share)
    np.testing.assert_allclose(result.profiles["md"], 90 * np.linspace(*CORE, NODES) - 45, atol=0.1)
    assert result.length_mm == pytest.approx(90 + 2 * Rules().overshoot_mm, abs=2)
    assert result.volume_ml == pytest.approx(np.pi * RADIUS**2 * 96 / 1000, rel=0.3)


def test_it_follows_a_bundle_that_lies_6_mm_from_its_guides():
    share, fods = tube(6.0)
    middle = np.abs(Y) < 15
    voxels = measured(fods, share).voxels
    assert dice(voxels[middle[voxels]], middle & (share > 0.5)) > 0.75
    assert dice(np.flatnonzero(middle & (tube()[0] > 0.5)), middle & (share > 0.5)) < 0.35


def test_a_loss_in_one_bundle_of_a_crossing_shows_in_its_density_alone():
    along_y, along_x = (np.tile(sh.basis(axis) * LOBE / 2, (len(X), 1)) for axis in np.eye(3)[[1, 0]])
    across = guides(25)[..., [1, 0, 2]]
    whole, less = (
        [
            measured(share * along_y + along_x, X * 0 + 0.3, lines).profiles["fibre_density"].mean()
            for lines in (None, across)
        ]
        for share in (1, 0.8)
    )
    assert whole == pytest.approx([0.5, 0.5], abs=0.03)
    assert np.divide(less, whole) == pytest.approx([0.8, 1], abs=0.01)


def test_a_gap_is_an_interruption_and_is_placed():
    share, fods = tube()
    is_left = np.abs(Y - 17) > 4
    bundle, _ = found_in(fods * is_left[:, None], share * is_left)
    assert (bundle.status, bundle.tracks) == ("interrupted", None)
    assert 60 <= int(bundle.detail.split("pass ")[1].split("%")[0]) <= 85  # it is three quarters of the way


@pytest.mark.parametrize("fod", [np.zeros(45), np.eye(45)[0] * (4 * np.pi) ** -0.5, sh.basis(np.eye(3)[0]) * LOBE])
def test_guides_make_no_bundle_of_nothing_of_isotropy_or_of_crossing_fibres(fod):
    assert found_in(np.tile(fod, (len(X), 1)), X * 0 + 0.3)[0].status == "not found"


def test_a_bundle_that_leaves_the_image_is_cut():
    share, fods = tube()
    assert found_in(fods, share, guides() + np.array([0, 25, 0]))[0].status == "cut"


def test_a_seed_fixes_the_streamlines():
    share, fods = tube()
    first, again, other = (found_in(fods, share, seed=seed)[0].tracks.points for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first[:100], other[:100])


@settings(max_examples=5, derandomize=True, deadline=None)
@given(st.lists(st.floats(-0.4, 0.4), min_size=3, max_size=3))
def test_a_tilted_scan_gives_the_tilted_bundle(angles):
    turn, affine = Rotation.from_rotvec(angles).as_matrix(), AFFINE.copy()
    affine[:3] = turn @ affine[:3]
    share, fods = tube()
    bundle, _ = found_in(fods @ sh.rotation(turn).T, share, guides() @ turn.T, Grid.of(GRID.shape, affine))
    points, directions = (each @ turn for each in bundle.tracks.at(np.array([0.5])))
    assert np.abs(points.mean(axis=0)).max() < 0.7
    assert np.median(directions[..., 1]) > np.cos(np.radians(5))


def test_guides_run_one_way_and_mirror_each_other():
    angles = np.linspace(0, np.pi, 30)
    hook = np.c_[30 + 20 * np.cos(angles), 40 * np.sin(angles), 0 * angles]  # spans x most, so each side would differ
    lines = [(hook + shift)[:: (-1) ** shift] for shift in range(4)]
    bundles = {"AF_L": [line * [-1, 1, 1] for line in lines], "AF_R": [*lines, hook[:5]]}
    found = BundleAtlas.of("own", Volume(np.ones((2, 2, 2)), AFFINE), bundles).guides
    np.testing.assert_allclose(found["AF_L"] * [-1, 1, 1], found["AF_R"], atol=1e-4)  # the fragment is gone
    assert np.ptp(found["AF_R"][:, 0], axis=0).max() < 3.1


def test_sides_are_paired_by_name():
    names = ["Left-M1", "Right-M1", "SLFasciculusL_2", "SLFasciculusR_2", "ILF_left", "ILF_right", "SLF", "SRF", "UF_L"]
    assert pairs(names) == list(zip(names[:6:2], names[1:6:2], strict=True))
