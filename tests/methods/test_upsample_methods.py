from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kqfold.data.gradients import Gradients
from kqfold.data.grid import Grid
from kqfold.data.scan import Scan
from kqfold.errors import InputError
from kqfold.methods.registry import MethodSettings
from kqfold.methods.tiling import tiles
from kqfold.methods.upsample.base import Upsampler
from kqfold.methods.upsample.classical import interpolation_matrix
from kqfold.methods.upsample.learned import TrainingConditions
from kqfold.methods.upsample.patches import Normalisation
from kqfold.physics.simulator.subject import make_gradients
from kqfold.sphere.spread import spread_directions

VARIANTS = ("pccnn", "pccnn-bv", "pccnn-sp", "pccnn-bv-sp")
AIMS = spread_directions(5, 1)
EXPERIENCE = TrainingConditions(
    shell_pairs=((1000, 1000), (1000, 2000), (1000, 3000)),
    directions=(6, 20),
    voxel_size=(2, 2),
    normalisation=Normalisation(shells=(1000, 3000), levels=(1, 0.5)),
)


def build(name, **options):
    """Untrained, but with a last layer that is not zero: else the network would take no part in these tests."""
    method = Upsampler.build(MethodSettings(method=name, options=options))
    method.facts["experience"] = EXPERIENCE
    if method.network is not None:
        torch.nn.init.normal_(method.network.backbone.last.mix.weight, std=0.02)
    return method


def targets(b=1000, directions=AIMS):
    return Gradients.of(np.broadcast_to(b, len(directions)), directions)


def make_scan(shape=(5, 4, 3), volumes=None, voxel=(2, 2, 2)):
    random, table = np.random.default_rng(0), make_gradients(volumes or {0: 1, 1000: 8})
    dense = np.where(table.b0, 1000, random.uniform(300, 600, (*shape, len(table))))
    return Scan.of(dense, random.random(shape) < 0.9, Grid.of(shape, np.diag([*voxel, 1])), table)


def correction(method, scan, wanted):
    """What the network adds to SH interpolation."""
    added = method.predict(scan, wanted) - build("sh").predict(scan, wanted)
    assert np.abs(added).mean() > 1
    return added


@pytest.fixture(scope="module", params=VARIANTS)
def method(request):
    return build(request.param)


@pytest.fixture(scope="module")
def scan():
    return make_scan()


def test_network_tells_shells_apart_and_is_steady_under_jitter(method, scan):
    def output(b_in, b_out):
        table, seen = Gradients.of(scan.gradients.bvals / 1000 * b_in, scan.gradients.directions), []
        hook = method.network.backbone.last.register_forward_hook(lambda *call: seen.append(call[-1].numpy()))
        predicted = method.predict(replace(scan, gradients=table), targets(b_out))
        hook.remove()
        return seen[0], predicted

    random = np.random.default_rng(1)
    plain, other_shell = output(1000, 1000), output(1000, 3000)
    jittered = output(1000 + random.choice([-10, 10], 9), 1000 + random.choice([-10, 10], 5))
    shell_effect, jitter_effect = (np.abs(plain[0] - other[0]).mean() for other in (other_shell, jittered))
    assert shell_effect > 0.01 * np.abs(plain[0]).mean()
    assert jitter_effect < 0.03 * shell_effect
    assert np.abs(jittered[1] - plain[1]).max() < 0.02 * plain[1].mean()


@given(st.integers(0, 999))
def test_ignores_signs_order_rotation_and_gain(scan, seed):
    random = np.random.default_rng(seed)
    method, order = build(VARIANTS[seed % 4]), random.permutation(9)
    turn = np.linalg.qr(random.normal(size=(3, 3)))[0]
    table = Gradients.of(scan.gradients.bvals, scan.gradients.directions @ turn * random.choice([-1, 1], (9, 1)))
    changed = replace(scan, gradients=table, signal=scan.signal * 1e-5).select(order)
    predicted = method.predict(changed, targets(2000, AIMS @ turn * random.choice([-1, 1], (5, 1))))
    np.testing.assert_allclose(predicted * 1e5, method.predict(scan, targets(2000)), atol=0.003)


def test_a_direction_does_not_depend_on_its_company(method, scan):
    crowd = targets([1000] + [990, 1010, 2000] * 20, np.r_[AIMS[:1], spread_directions(60)])
    alone = correction(method, scan, targets(1000, AIMS[:1]))
    np.testing.assert_allclose(correction(method, scan, crowd)[:, :1], alone, atol=0.001)


def test_tiled_equals_whole_only_with_the_halo(method, monkeypatch):
    scan = make_scan((13, 9, 8))
    whole = correction(method, scan, targets())
    monkeypatch.setattr(method, "tile_side", lambda *_: 5)
    np.testing.assert_allclose(correction(method, scan, targets()), whole, atol=0.001)
    monkeypatch.setattr(method, "halo", method.halo - 1)
    assert np.abs(correction(method, scan, targets()) - whole).max() > 0.005


def test_a_region_gets_what_the_whole_brain_would(method):
    scan = make_scan((13, 9, 8))
    region = scan.mask & (np.arange(13) > 8)[:, None, None]
    whole = method.predict(scan, targets())
    np.testing.assert_allclose(method.predict(scan, targets(), region), whole[region[scan.mask]], atol=0.001)


@pytest.mark.parametrize(("spacing", "mixes"), [(2.5, True), (28, False)])
def test_slices_far_apart_are_not_neighbours(spacing, mixes):
    method, scan = build("pccnn-bv"), make_scan(voxel=(2, 2, spacing))
    top = np.argwhere(scan.mask)[:, 2] == 2
    signal = scan.signal.copy()
    signal[top] = signal[top][::-1]
    difference = correction(method, replace(scan, signal=signal), targets()) - correction(method, scan, targets())
    assert (np.abs(difference[~top]).max() > 0.01) == mixes


@given(st.integers(0, 999), st.integers(1, 9), st.integers(0, 3))
def test_tiles_cover_each_voxel_once(seed, side, halo):
    wanted = np.random.default_rng(seed).random((9, 7, 5)) < 0.1
    covered = np.zeros(wanted.shape, int)
    for box, tile in tiles(wanted, side, halo):
        covered[box][tile] += 1
        assert max(covered[box][tile].shape) <= side
    assert (covered[wanted] == 1).all()


@pytest.mark.parametrize("name", VARIANTS)
def test_published_forms_predict_any_number_of_targets(name, scan):
    predicted = build(name, form="published").predict(scan, targets(3000, spread_directions(13)))
    # Untrained, it puts out about 0: half of the target shell's level, itself half of the input's.
    assert predicted.shape == (len(scan.signal), 13)
    np.testing.assert_allclose(predicted, np.percentile(scan.signal[:, 1:], 99) / 4, rtol=0.02)


def test_sh_interpolation_is_dipys():
    from dipy.core.sphere import Sphere
    from dipy.reconst.shm import sf_to_sh, sh_to_sf

    inputs = spread_directions(20)
    fitted = sf_to_sh(np.eye(20), Sphere(xyz=inputs), sh_order_max=8, smooth=0.004, legacy=False)
    expected = sh_to_sf(fitted, Sphere(xyz=AIMS), sh_order_max=8, legacy=False).T
    np.testing.assert_allclose(interpolation_matrix(inputs, AIMS, 0.004), expected, atol=1e-6)


def test_sh_with_no_stretch_carries_free_water_to_another_shell(scan):
    water = replace(scan, signal=np.broadcast_to(900 * np.exp(-1e-3 * scan.gradients.bvals), scan.signal.shape))
    np.testing.assert_allclose(build("sh", decay=1).predict(water, targets(2500)), 900 * np.exp(-2.5), rtol=1e-4)


def test_a_target_is_served_by_a_shell_that_training_went_from():
    measured = make_gradients({0: 1, 1000: 6, 2000: 6})
    assert list(build("sh").shell_pairs(measured, targets(2000))) == [(2, 1)]
    assert list(build("pccnn").shell_pairs(measured, targets(2000))) == [(1, 1)]


@pytest.mark.parametrize(
    ("scan_options", "b", "warning"),
    [
        ({}, 2050, None),
        ({}, 1500, "b=1500 from b=1000 is far"),
        ({}, 5000, "b=5000 from b=1000 is far"),
        ({"volumes": {0: 1, 2000: 8}}, 2000, "b=2000 from b=2000 is far"),
        ({"volumes": {0: 1, 1000: 30}}, 1000, "30 directions"),
        ({"voxel": (3, 3, 3)}, 1000, "voxels of 2 to 2 mm"),
    ],
)
def test_says_what_is_unlike_its_training(scan_options, b, warning):
    notes = build("pccnn-bv").check(make_scan(**scan_options), targets(b))
    assert [warning in note for note in notes] == ([True] if warning else [])


@pytest.mark.parametrize(
    ("volumes", "message"), [({0: 1, 5000: 8}, "can't serve"), ({0: 1, 1000: 4, 2000: 4}, "6 different directions")]
)
def test_refuses_what_it_cannot_serve(volumes, message):
    with pytest.raises(InputError, match=message):
        build("pccnn-bv").check(make_scan(volumes=volumes), targets())


@pytest.mark.parametrize("form", ["mended", "published"])
def test_a_saved_model_keeps_its_normalisation(form, scan, tmp_path):
    method = build("pccnn-bv", form=form)
    method.save(tmp_path)
    loaded = Upsampler.load(tmp_path)
    np.testing.assert_array_equal(loaded.predict(scan, targets(3000)), method.predict(scan, targets(3000)))
