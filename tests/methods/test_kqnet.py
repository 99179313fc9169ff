import re
from dataclasses import replace

import numpy as np
import pytest

from kqfold.data.gradients import Gradients
from kqfold.data.grid import Grid
from kqfold.data.scan import Scan
from kqfold.errors import InputError
from kqfold.methods.fod.base import FodMethod
from kqfold.methods.fod.kqnet.examples import Examples
from kqfold.methods.fod.kqnet.inputs import OFFSETS, Acquisition, neighbours, prepare
from kqfold.methods.fod.kqnet.settings import Pretraining
from kqfold.methods.fod.kqnet.symmetries import TURNS, symmetries
from kqfold.methods.fod.patch import Patch
from kqfold.methods.fod.short import ShortScan, normalised_csd
from kqfold.methods.registry import SHIPPED, MethodSettings
from kqfold.methods.upsample.base import Upsampler
from kqfold.metrics.fod import acc, squared_error, white_matter
from kqfold.physics.csd import msmt_csd
from kqfold.physics.maps import peak_maps
from kqfold.physics.responses import estimate_responses
from kqfold.physics.sampling import Sampling, draw_sampling
from kqfold.physics.scheme import Scheme
from kqfold.physics.signal_model import signal_model
from kqfold.physics.simulator import compartments as parts
from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.compartments import Compartments
from kqfold.physics.simulator.subject import make_gradients, simulate
from kqfold.physics.tensors import fit_tensors, fractional_anisotropy
from kqfold.sphere import healpix, sh
from kqfold.sphere.peaks import fibre_directions
from kqfold.stages.pretrain import pretrain
from kqfold.stages.tissue_blocks import tissue_blocks
from kqfold.studies.upsample.targets import fill_shells, joined
from kqfold.training.loop import fit, mean_loss
from kqfold.training.model import read_description
from kqfold.training.recipe import Recipe
from kqfold.workflow.configfile import read_config

TEN = Scheme(volumes={1000: 10})


@pytest.fixture(scope="module")
def subject():
    return simulate(brain_grid(3, 2), make_gradients({0: 4, 1000: 30, 2500: 40}), 5, snr=40)


@pytest.fixture(scope="module")
def reference(subject):
    return normalised_csd(subject.scan, estimate_responses(subject.scan))[0]


@pytest.fixture(scope="module")
def shipped():
    return FodMethod.load(SHIPPED)


@pytest.fixture(scope="module")
def blocks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("blocks") / "0"
    tissue_blocks(1, (0, 1), folder)
    return folder


def shorten(subject, scheme):
    full = subject.scan
    sampling = draw_sampling(scheme, full.gradients, full.mask.shape)
    images = sampling.zero_filled(sampling.forward(subject.dense))
    scan = Scan.of(images, full.mask, full.grid, full.gradients.select(sampling.volumes))
    responses = estimate_responses(full if scheme.rate else scan)
    return ShortScan(scan, sampling, responses, images if sampling.k_rate < 1 else None)


def error(reference, tissues):
    white = white_matter(reference)
    return squared_error(reference[white, :45], tissues[white, :45]).mean()


def test_shipped_weights_beat_smoothed_csd_and_know_where_they_err(subject, reference, shipped):
    short, white = shorten(subject, TEN), white_matter(reference)
    estimate = shipped.estimate(short)
    smoothed = FodMethod.build(MethodSettings(method="smoothed-csd")).predict(short)
    ours, theirs = (acc(reference[white, :45], tissues[white, :45]) for tissues in (estimate.tissues, smoothed))
    assert ours.mean() > theirs.mean() + 0.02
    assert error(reference, estimate.tissues) < 0.85 * error(reference, smoothed)
    assert (estimate.tissues[:, :45] @ sh.basis(healpix.hemisphere()).T).min() > -1e-4
    assert estimate.tissues[subject.anatomy.tissues[:, 2] > 0.85, 0].mean() < 0.05 * reference[white, 0].mean()
    unsure, *_, sure = np.array_split(1 - ours[np.argsort(estimate.confidence[white])], 10)
    assert unsure.mean() > 2 * sure.mean()


def test_the_tissues_explain_the_mean_signal_of_white_matter(subject, reference, shipped):
    short, white = shorten(subject, Scheme(volumes={1000: 30})), white_matter(reference)
    estimate, (matrix, units) = shipped.estimate(short), signal_model(short.scan.gradients, short.responses)
    predicted = (estimate.tissues * estimate.field[:, None]) @ (matrix * units).T
    assert predicted[white].mean() == pytest.approx(short.scan.signal[white].mean(), rel=0.05)


def test_protocols_agree_on_density_and_several_shells_settle_it(subject, reference, shipped):
    white, medians = white_matter(reference), []
    for volumes in ({1000: 10}, {1000: 30}, {1000: 10, 2500: 20}):
        short = shorten(subject, Scheme(volumes=volumes))
        short = replace(short, responses=shipped.own_responses(short.scan))
        estimate = shipped.estimate(short)
        density = (estimate.tissues[:, 0] * estimate.field)[white]
        medians.append(np.median(density) * short.responses.wm[0, 0])
    assert max(medians) < 1.06 * min(medians)
    plain = msmt_csd(short.scan.signal[white], short.scan.gradients, short.responses)[:, 0]
    assert np.abs(density - plain).mean() < 0.03 * plain.mean()


def test_tensors_beat_a_plain_fit_and_upsampling_keeps_their_anisotropy(subject, reference, shipped):
    scan, white = shorten(subject, Scheme(volumes={1000: 6})).scan, white_matter(reference)
    ideal = simulate(brain_grid(3, 2), make_gradients({0: 1, 1000: 30}), 5, snr=None).scan
    upsampler, added = Upsampler.build(MethodSettings(method="kqnet")), fill_shells(scan.gradients, 40)
    true, plain, ours, upsampled = (
        fractional_anisotropy(tensors[white])
        for tensors in (
            fit_tensors(ideal.signal, ideal.gradients),
            fit_tensors(scan.signal, scan.gradients),
            shipped.estimate(ShortScan(scan, Sampling.full(scan.mask.shape, 7), shipped.own_responses(scan))).tensors,
            fit_tensors(np.c_[scan.signal, upsampler.predict(scan, added)], joined(scan.gradients, added)),
        )
    )
    for fa in (ours, upsampled):
        assert np.abs(fa - true).mean() < 0.9 * np.abs(plain - true).mean()
        assert abs((fa - true).mean()) < 0.015


def test_a_peaks_probability_is_how_often_it_is_true(subject, reference, shipped):
    estimate, white = shipped.estimate(shorten(subject, TEN)), white_matter(reference)
    maps = peak_maps(estimate.tissues[white, :45], estimate.fibre_logits[white])
    peaks = maps["peaks"].reshape(-1, 3, 3)
    cosines = np.abs(peaks @ fibre_directions(reference[white, :45]).mT).max(2) / np.linalg.norm(peaks, axis=2)
    for low, high in ((0, 0.3), (0.3, 0.7), (0.7, 1)):
        chosen = (maps["peak_probability"] > low) & (maps["peak_probability"] <= high)
        true = (cosines[chosen] > np.cos(np.radians(20))).mean()
        assert true == pytest.approx(maps["peak_probability"][chosen].mean(), abs=0.15)


def test_it_expects_more_error_where_samples_were_predicted(subject, reference, shipped):
    short, white = shorten(subject, TEN), white_matter(reference)
    whole, patched = (
        shipped.posterior(replace(short, lost=np.full(len(white), share, "f4"))).variances[white].sum()
        for share in (0, 0.3)
    )
    assert patched > 1.03 * whole


def test_the_shipped_weights_are_small_and_from_the_example_recipe(pytestconfig):
    recipe = read_config([pytestconfig.rootpath / "examples" / "kqnet-pretrain.yaml"], {}).pretrain["kqnet"]
    facts = read_description(SHIPPED)["facts"]
    assert Pretraining.model_validate(facts["pretraining"]) == recipe
    assert len(facts["history"]) == recipe.network.epochs
    assert sum(file.stat().st_size for file in SHIPPED.iterdir()) < 10e6


@pytest.mark.parametrize("filler", [parts.SOMA, parts.FLUID])
def test_a_loss_in_one_bundle_of_a_crossing_is_found_in_that_bundle(filler, shipped):
    gradients, tissue, shape = make_gradients({0: 1, 1000: 30}), Compartments(), (12, 12, 1)
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0][:2]
    nearer = np.abs(axes @ healpix.hemisphere().T).argmax(0)

    def densities(loss):
        sources, series = np.zeros(parts.SOURCES), [0.5 * (1 - loss), 0.5] @ parts.fibre_series(axes, tissue.dispersion)
        sources[parts.STICKS], sources[parts.ZEPPELINS] = tissue.axons * series, (1 - tissue.axons) * series
        sources[filler] = 0.5 * loss * (1.4 if filler == parts.SOMA else 3)
        images = sources @ tissue.matrix(gradients) + np.random.default_rng(1).normal(0, 0.04, (*shape, 31))
        scan = Scan.of(images, np.ones(shape), Grid.of(shape, np.diag([2, 2, 2, 1.0])), gradients)
        estimate = shipped.estimate(ShortScan(scan, Sampling.full(shape, 31), tissue.responses(gradients.shells)))
        fods = estimate.tissues[:, :45] * estimate.field[:, None]
        return np.bincount(nearer, sh.basis(healpix.hemisphere()) @ fods.mean(0))

    own, other = (1 - densities(0.2) / densities(0)) / 0.2
    if filler == parts.FLUID:
        assert 0.8 < own < 1.2
        assert abs(other) < 0.2
    else:  # one shell can't tell cells from dispersion, so it settles only the difference between the bundles
        assert own > 0.5
        assert 0.8 < own - other < 1.4


def test_turning_the_head_turns_the_fods_and_gain_changes_nothing(subject, shipped):
    short = shorten(subject, TEN)
    scan, turn = short.scan, np.eye(4)
    turn[:3, :3] = np.linalg.qr(np.eye(3) + 0.2 * np.random.default_rng(0).normal(size=(3, 3)))[0]
    turn[:3, :3] *= np.sign(np.diag(turn)[:3])
    gradients = Gradients.of(scan.gradients.bvals, scan.gradients.directions @ turn[:3, :3].T)
    moved = Scan(scan.signal * 1e-4, scan.mask, Grid.of(scan.mask.shape, turn @ scan.grid.affine), gradients)
    moved, rotation = replace(short, scan=moved), sh.rotation(turn[:3, :3])
    before, after = shipped.posterior(short), shipped.posterior(moved)
    np.testing.assert_allclose(1e4 * after.tissues[:, :45], before.tissues[:, :45] @ rotation.T, atol=1e-3)
    np.testing.assert_allclose(after.fibre_logits, before.fibre_logits @ rotation.T, atol=0.05)
    np.testing.assert_allclose(after.tensors, turn[:3, :3] @ before.tensors @ turn[:3, :3].T, atol=5e-3)
    # Fibres are chosen on a grid that does not turn, so one at the threshold may come or go.
    apart = np.abs(shipped.predict(moved)[:, :45] - shipped.predict(short)[:, :45] @ rotation.T)
    assert np.quantile(apart, 0.998) < 0.02


def test_neighbours_are_those_inside_at_each_offset():
    inside = np.random.default_rng(0).random((3, 4, 5)) < 0.7
    places = [tuple(place) for place in np.argwhere(inside)]
    rows = {place: row for row, place in enumerate(places, 1)}
    expected = [[rows.get(tuple(offset + place), 0) for offset in OFFSETS] for place in places]
    np.testing.assert_array_equal(neighbours(inside, inside, across=True), expected)
    assert not neighbours(inside, inside, across=False)[:, -2:].any()


def test_a_symmetry_gives_the_input_of_the_scan_mirrored_and_transposed():
    random, gradients = np.random.default_rng(0), make_gradients({0: 1, 1000: 12})
    images, mask = random.uniform(0.2, 1, (3, 5, 5, 13)).astype("f4"), random.random((3, 5, 5)) < 0.8
    responses, numbers = Compartments().responses(gradients.shells), np.arange(mask.size).reshape(mask.shape)

    def prepared(turn):
        flipped = np.flip(numbers.transpose(np.abs(turn).argmax(1)), np.flatnonzero(turn.sum(1) < 0))
        table, rows = replace(gradients, directions=gradients.directions @ turn.T), flipped.ravel()
        acquisition = Acquisition.of(table, responses, np.full(3, 2.0), None)
        return rows, prepare(images.reshape(-1, 13)[rows], np.ones_like(mask), mask.flat[flipped], acquisition, True)

    plain = prepared(np.eye(3))[1]
    assert len({turn.tobytes() for turn in TURNS}) == 16
    for turn, tissues, features, order in zip(TURNS, *symmetries(), strict=True):
        rows, expected = prepared(turn)
        np.testing.assert_allclose(plain["estimate"][rows] @ tissues, expected["estimate"], atol=1e-3)
        np.testing.assert_allclose(plain["features"][rows] @ features, expected["features"], atol=1e-3)
        np.testing.assert_array_equal(plain["neighbours"][rows][:, order], np.r_[0, rows + 1][expected["neighbours"]])


def test_a_lesion_pair_differs_only_where_its_bundle_lost_fibres(blocks):
    batch = next(Examples([blocks]).batches(np.random.default_rng(0), 1, size=3, pairs=2))
    assert len(batch["target"]) == 5
    for first, lesioned, bundle in zip((0, 1), (3, 4), batch["bundle"], strict=True):
        lost = batch["target"][first, :, 0] - batch["target"][lesioned, :, 0]
        share = lost.sum() / bundle.sum()
        assert 0.15 <= share <= 0.45
        np.testing.assert_allclose(lost, share * bundle, atol=1e-5)
        change = np.abs(np.subtract(*(batch["estimate"][row] * batch["scale"][row] for row in (first, lesioned)))).sum(
            1
        )
        assert np.median(change[bundle == 0]) < 0.05 * np.median(change[bundle > 0.2])


@pytest.mark.parametrize(("spacing", "are_neighbours"), [(3, True), (28, False)])
def test_slices_far_apart_are_not_neighbours(spacing, are_neighbours, subject, shipped):
    short = shorten(subject, TEN)
    scan = replace(short.scan, grid=Grid.of(short.scan.mask.shape, np.diag([3, 3, spacing, 1.0])))
    upper = np.nonzero(scan.mask)[2] == 1
    signal = scan.signal.copy()
    signal[upper, 1:] = signal[upper, :0:-1]
    before, after = (
        shipped.posterior(replace(short, scan=s)).tissues[~upper] for s in (scan, replace(scan, signal=signal))
    )
    assert (np.abs(before - after).max() > 1e-3) == are_neighbours


@pytest.mark.parametrize(
    ("volumes", "voxel", "outcome"),
    [
        ({0: 1, 1000: 6}, 1.25, None),
        ({0: 1, 1000: 30, 3000: 30}, 3, None),
        ({0: 1, 1000: 12}, 4, "Warning.*voxel width: the scan has 4 mm"),
        ({0: 1, 500: 12}, 2, "Warning.*highest b-value: the scan has 500"),
        ({0: 1, 1000: 340}, 2, "Warning.*directions: the scan has 340"),
        ({0: 1, 200: 12}, 2, "Too far.*highest b-value"),
        ({0: 1, 1000: 12}, 0.2, "Too far.*voxel width"),
    ],
)
def test_scans_outside_the_trained_range(volumes, voxel, outcome, shipped):
    gradients, grid = make_gradients(volumes), Grid.of((4, 4, 4), np.diag([voxel, voxel, voxel, 1.0]))
    scan = Scan.of(np.ones((4, 4, 4, len(gradients))), np.ones(grid.shape), grid, gradients)
    short = ShortScan(scan, Sampling.full(grid.shape, len(gradients)), Compartments().responses(gradients.shells))
    if outcome is None:
        assert not shipped.check(short)
    elif outcome.startswith("Warning"):
        assert re.search(outcome, " ".join(shipped.check(short)))
    else:
        with pytest.raises(InputError, match=outcome):
            shipped.check(short)


@pytest.mark.parametrize("masks", ["shared", "per-volume"])
def test_under_k_masks_the_joint_method_and_a_briefly_trained_kqnet_beat_csd(masks, subject, reference):
    short = shorten(subject, Scheme(rate=0.11, masks=masks))
    baseline = error(reference, short.aliased[short.scan.mask])
    joint = FodMethod.build(MethodSettings(method="joint"))
    assert error(reference, joint.predict(short)) < 0.9 * baseline

    options = {"stages": 2, "width": 48, "message": 8, "warm": 60, "sharpen": 0}
    method = FodMethod.build(MethodSettings(method="kqnet", options=options))
    untrained, batch = error(reference, method.predict(short)), batch_of(method, short, reference)
    fit(method.network, Recipe(epochs=1, batch=1, learning_rate=0.01), lambda _: [batch] * 30, 30)
    assert error(reference, method.predict(short)) < 0.95 * min(baseline, untrained)


def batch_of(method, short, reference):
    patch = Patch.whole(0, short.scan.mask.shape, 2)
    truth = {"target": patch.cut(short.scan.unmask(reference)), "mask": patch.cut(short.scan.mask).astype("f4")}
    example = method.inputs(short, patch) | truth
    return {key: array[None] for key, array in (example | method.targets(example)).items()}


@pytest.mark.parametrize("scheme", [TEN, Scheme(rate=0.2)])
def test_in_training_the_first_slice_has_no_neighbours_below(scheme, subject, shipped):
    short = shorten(subject, scheme)
    table = shipped.inputs(short, Patch.whole(0, short.scan.mask.shape, 2))["neighbours"]
    below, above = table.reshape(3, -1, len(OFFSETS))[1, :, -2:].T
    assert not below.any()
    assert above.any()


def test_fine_tuning_starts_from_the_shipped_weights_and_improves_them(subject, reference):
    short = shorten(subject, TEN)
    fresh, tuned = (
        FodMethod.build(MethodSettings(method="kqnet", start=start, options={"across": True, "heads": True}))
        for start in (None, "shipped")
    )
    batches = [batch_of(tuned, short, reference)]
    before = mean_loss(tuned.network, batches)
    assert before < 0.75 * mean_loss(fresh.network, batches)
    fit(tuned.network, Recipe(epochs=1, batch=1, learning_rate=3e-4), lambda _: batches * 3, 3)
    assert mean_loss(tuned.network, batches) < before


def test_pretraining_learns_and_gives_a_model_for_any_protocol(tmp_path, subject, blocks):
    network = {
        "method": "kqnet",
        "epochs": 2,
        "batch": 2,
        "learning_rate": 0.02,
        "options": {"stages": 2, "width": 32, "message": 8, "heads": True},
    }
    settings = Pretraining(blocks=1, steps=20, twins=1, network=network)
    pretrain(settings, [blocks] * 2, "cpu", (tmp_path / "checkpoint", ""), tmp_path / "model")
    method, short = FodMethod.load(tmp_path / "model"), shorten(subject, TEN)
    first, second = method.facts["history"]
    assert second["validation"] < first["validation"]
    assert not method.check(short)
    assert np.isfinite(method.posterior(short).tissues).all()
