"""RCNN, the Q-space CGAN, SR-q-DL and FOD-Net."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kqfold.data.gradients import Gradients
from kqfold.data.images import write_image
from kqfold.data.structural import StructuralFiles
from kqfold.errors import InputError
from kqfold.files import write_arrays
from kqfold.methods.registry import MethodSettings
from kqfold.methods.tiling import windows
from kqfold.methods.upsample.base import Upsampler
from kqfold.methods.upsample.features import FEATURES
from kqfold.methods.upsample.patches import Layout
from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.structural import structural_images
from kqfold.physics.simulator.subject import make_gradients, simulate
from kqfold.studies.upsample.batches import SignalBatches, training_conditions
from kqfold.studies.upsample.dataset import StoredScan, write_stored
from kqfold.studies.upsample.prepare import store_extra
from kqfold.studies.upsample.protocol import DirectionSubset, TrainingProtocol
from kqfold.studies.upsample.train import train_upsampler
from kqfold.training.loop import take_step

TABLE, GRID = make_gradients({0: 1, 1000: 24, 2000: 24}), brain_grid(6, 3)
SHORT = DirectionSubset("multi-shell", 1000, 8)
MEASURED, WANTED = SHORT.split(TABLE)


def write_subject(root, grid, seed):
    subject, files = simulate(grid, TABLE, seed), StructuralFiles(t1w=root / "t1.nii", t2w=root / "t2.nii")
    write_stored(root / "stored", subject.scan)
    for path, image in zip((files.t1w, files.t2w), structural_images(grid, seed), strict=True):
        write_image(path, image, grid)
    store_extra(root / "stored", "structural", files, [], root / "structural")
    return subject


@pytest.fixture(scope="module")
def subjects(tmp_path_factory):
    """One to train on and one to test. The true tissue fractions stand in for NODDI's three maps."""
    roots = [tmp_path_factory.mktemp("subject") for _ in range(2)]
    for seed, root in enumerate(roots):
        subject = write_subject(root, GRID, seed)
        store_extra(root / "stored", "fods", None, [SHORT], root / "fods")
        features = FEATURES["noddi"](subject.scan.select(MEASURED))[None]
        write_arrays(root / "noddi", features=features, fitted=subject.anatomy.tissues)
    return roots


def stored(root, name):
    return StoredScan.read(root / "stored", root / (MethodSettings(method=name).extra or ""))


def train(subjects, folder, name, steps, **settings):
    """On all but the last subject."""
    scans = [stored(root, name) for root in subjects[:-1]]
    protocol = TrainingProtocol(train_directions=(8, 8), patch=3, steps=steps)
    settings = MethodSettings(method=name, epochs=1, **settings)
    folders, extras = [scan.folder for scan in scans], {str(scan.folder): scan.extra for scan in scans}
    train_upsampler(settings, protocol, folders, [], True, "cpu", (folder / "checkpoint", ""), folder, extras)
    return Upsampler.load(folder)


def untrained(subjects, name, **settings):
    method = Upsampler.build(MethodSettings(method=name, **settings))
    method.facts["experience"] = training_conditions([stored(subjects[0], name)], TrainingProtocol(patch=8))
    return method


def output(method, scan, region=None, targets=TABLE.select(WANTED[:3])):  # noqa: B008
    region = scan.mask if region is None else region
    return method.predict(scan, targets, region) if method.gives == "signal" else method.estimate(scan, region)


@pytest.mark.parametrize(
    ("name", "weights"),
    # The poster gives SR-q-DL 0.52 million, and no more digits.
    [("rcnn", 6_820_953), ("qspace-cgan", 13_603_969), ("fod-net", 48_173_658), ("sr-q-dl", 521_642)],
)
def test_published_size_has_its_weights_and_a_step_moves_them(name, weights, subjects, tmp_path):
    method = train(subjects, tmp_path, name, 1, size="paper", batch=2)
    assert method.weight_count == weights
    before = dict(Upsampler.build(method.settings.model_copy(update={"start": None})).network.named_parameters())
    moved = [not torch.equal(value, before[key]) for key, value in method.network.named_parameters()]
    # FOD-Net's last layers start at zero, so its first step reaches them alone.
    assert sum(moved) == 10 if name == "fod-net" else np.mean(moved) > 0.95
    assert np.isfinite(method.facts["history"][0]["training"])


def test_rcnn_is_the_authors_network():
    theirs = pytest.importorskip("dmri_pcconv.core.model.rcnn").RCNN(3, 2, (3, 4, 2))
    ours = Upsampler.build(MethodSettings(method="rcnn", size="paper")).network.train()
    own = dict(ours.named_parameters())
    names = [name for name in own if "lstm" not in name]
    at = next(index for index, name in enumerate(names) if name.startswith("expand"))
    names[at:at] = [f"lstm.{kind}_{part}_l0" for part in ("ih", "hh") for kind in ("weight", "bias")]
    signal, inputs, targets = torch.rand(2, 3, 3, 4, 2), torch.randn(2, 3, 3), torch.randn(2, 2, 3)
    with torch.no_grad():
        for name, parameter in zip(names, theirs.parameters(), strict=True):
            parameter.copy_(own[name].view_as(parameter))
        expected = theirs(signal.movedim(1, -1), inputs, targets).movedim(-1, 1)
        found = ours({"signal": signal, "input_vectors": inputs, "target_vectors": targets, "gain": 1})
    assert expected.std() > 0.005
    torch.testing.assert_close(found, expected, atol=2e-4, rtol=0)


@pytest.mark.parametrize(("name", "steps"), [("rcnn", 200), ("sr-q-dl", 150), ("fod-net", 100)])
def test_it_learns_to_beat_a_plain_guess_on_a_new_subject(name, steps, subjects, tmp_path):
    options = {"widths": [16], "heads": [16]} if name == "fod-net" else {}
    source = stored(subjects[1], name)
    method = train(subjects, tmp_path, name, steps, options=options)
    scan = source.scan(method.structural)
    made = output(method, scan.select(MEASURED))
    truth = scan.signal[:, WANTED[:3]] if method.gives == "signal" else source.array("fitted")
    # FOD-Net must beat its input, and the others the best constant.
    guess = source.array("features")[0] if name == "fod-net" else truth.mean(axis=0)
    errors = [np.square(each - truth).mean() for each in (made, guess)]
    assert errors[0] < 0.85 * errors[1]


def test_the_cgan_learns_to_beat_each_volumes_mean_on_a_new_subject(tmp_path):
    # It halves a slice twice, which leaves little at 6 mm, and it learns the slices of one subject by heart.
    roots = [tmp_path / f"subject{seed}" for seed in range(9)]
    for seed, root in enumerate(roots):
        root.mkdir()
        write_subject(root, brain_grid(3, 2), seed)
    method = train(roots, tmp_path / "model", "qspace-cgan", 400, options={"widths": [16, 64]})
    scan, wanted = stored(roots[-1], "qspace-cgan").scan(True), WANTED[TABLE.shell[WANTED] == 1]
    made, truth = method.predict(scan.select(MEASURED), TABLE.select(wanted)), scan.signal[:, wanted]
    assert np.square(made - truth).mean() < 0.85 * truth.var(axis=0).mean()


@pytest.mark.parametrize("widths", [[16], [16, 0], [16.5, 8], [8, 8, 8]])
def test_the_cgan_refuses_unusable_widths(widths):
    with pytest.raises(InputError, match="give 2 positive whole numbers"):
        Upsampler.build(MethodSettings(method="qspace-cgan", options={"widths": widths}))


@pytest.mark.parametrize("name", ["rcnn", "qspace-cgan", "sr-q-dl"])
def test_a_prediction_ignores_the_region_the_gain_and_the_signs_of_directions(name, subjects):
    method = untrained(subjects, name)
    scan = stored(subjects[1], name).scan(method.structural).select(MEASURED)
    whole, region = output(method, scan), scan.mask.copy()
    region[:13], region[..., ::2] = False, False
    flipped = Gradients.of(scan.gradients.bvals, -scan.gradients.directions)
    other = replace(scan, signal=4 * scan.signal, gradients=flipped)
    part = output(method, other, region, Gradients.of(TABLE.bvals[WANTED[:3]], -TABLE.directions[WANTED[:3]]))
    assert whole.std() > 1e-3 * whole.mean() > 0
    np.testing.assert_allclose(part / (4 if method.gives == "signal" else 1), whole[region[scan.mask]], 1e-3, 1e-5)


def test_the_cgan_reads_t1_and_t2_and_no_weighted_volume(subjects):
    method = untrained(subjects, "qspace-cgan")
    torch.nn.init.normal_(method.network.generator.up[-1].weight, std=0.01)
    scan = stored(subjects[1], "qspace-cgan").scan(True).select(MEASURED)
    plain, signal = output(method, scan), scan.signal.copy()
    signal[:, 1:] = 3 * signal[::-1, 1:]
    np.testing.assert_allclose(output(method, replace(scan, signal=signal)), plain, rtol=1e-3, atol=0.1)
    for image in range(2):
        blank = replace(scan, structural=scan.structural * np.float32(np.arange(2) != image))
        assert np.abs(output(method, blank) - plain).mean() > 0.01 * plain.mean()


@pytest.mark.parametrize(("optimiser", "steps"), [("adam", 30), ("muon", 100)])
def test_the_discriminator_learns_to_tell_and_its_verdict_reaches_the_generator(optimiser, steps, subjects):
    method = untrained(subjects, "qspace-cgan", optimiser=optimiser)
    torch.nn.init.zeros_(method.network.generator.up[-1].bias)
    network, examples = method.network, SignalBatches(method, [stored(subjects[0], "qspace-cgan")], TrainingProtocol())
    arrays = next(examples.batches(np.random.default_rng(0), 1))
    batch, optimisers = network.place(arrays), network.optimisers(method.recipe)
    for group in optimisers[0].param_groups:
        group["lr"] = 0
    for _ in range(steps):
        take_step(network, optimisers, arrays)
    generating, telling = network.losses(batch)
    assert telling < 0.25  # a guess of one half costs 0.5
    (pull,) = torch.autograd.grad(generating - network.loss(batch), network.generator.up[-1].weight)
    assert pull.abs().max() > 1e-4


@given(st.integers(0, 999), st.tuples(st.integers(1, 9), st.integers(1, 7), st.integers(1, 5)))
def test_windows_have_one_shape_and_cover_each_voxel_once(seed, shape):
    wanted = np.random.default_rng(seed).random((9, 7, 5)) < 0.1
    covered = np.zeros(wanted.shape, int)
    for box, tile in windows(wanted, np.array(shape)):
        covered[box][tile] += 1
        assert covered[box].shape == shape
    assert (covered[wanted] == 1).all()


@given(st.integers(0, 999), st.integers(0, 4))
def test_a_block_is_a_crop_of_the_padded_image(seed, halo):
    random = np.random.default_rng(seed)
    mask, dense = random.random((6, 5, 4)) < 0.8, random.random((6, 5, 4, 2))
    start = random.integers(mask.shape)
    stop = random.integers(start, mask.shape) + 1
    block = Layout.of(mask, np.ones(3)).block(dense[mask], tuple(map(slice, start, stop)), halo)
    padded = np.pad(dense * mask[..., None], [(halo, halo)] * 3 + [(0, 0)])
    np.testing.assert_array_equal(block, padded[*map(slice, start, stop + 2 * halo)])
