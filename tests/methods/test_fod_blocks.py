"""The spherical U-net, the 3-D CNN and FOD-Net."""

from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
import torch
from dipy.core.sphere import Sphere
from dipy.reconst.shm import sf_to_sh
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from scipy.special import eval_legendre

from kqfold.data.write import write_scan
from kqfold.errors import InputError
from kqfold.methods.fod import blocks, harmonics
from kqfold.methods.fod.base import FodMethod
from kqfold.methods.fod.patch import Patch
from kqfold.methods.fod.s2unet import ZonalConv
from kqfold.methods.fod.short import ShortScan
from kqfold.methods.registry import MethodSettings
from kqfold.metrics.fod import acc, white_matter
from kqfold.physics.responses import estimate_responses
from kqfold.physics.scheme import Scheme
from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.subject import make_gradients, simulate
from kqfold.sphere import healpix, sh
from kqfold.stages.reconstruct import reconstruct
from kqfold.studies.fod.dataset import Slab, Target
from kqfold.studies.fod.prepare import fit_reference, undersample
from kqfold.studies.fod.train import train_fod
from kqfold.training.loop import fit

GRID, GRADIENTS = brain_grid(4, 3), make_gradients({0: 4, 1000: 30, 2500: 40})
METHODS = ["s2-unet", "cnn-3d", "fod-net"]


def make_slab(seed):
    subject = simulate(GRID, GRADIENTS, seed, snr=20)
    return Slab(subject.dense, subject.anatomy.mask, True, GRID, GRADIENTS, 2, range(3), (26, 24, 1))


def settings(method, **more):
    return MethodSettings.model_validate({"method": method, **more})


def build(method, short, **more):
    return FodMethod.build(settings(method, **more), **FodMethod.find(method).shape_for(short))


def randomise(network):
    """Last layers start at zero, which would hide all before them."""
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.3)


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    """Two subjects' short scans and targets."""
    folder, slabs = tmp_path_factory.mktemp("examples"), [make_slab(seed) for seed in range(2)]
    responses = estimate_responses(slabs[0].scan)
    responses.write(folder / "responses")
    examples = [(folder / f"short{number}", folder / f"target{number}") for number in range(2)]
    for slab, (short, target) in zip(slabs, examples, strict=True):
        slab.write(folder / "slab")
        fit_reference(folder / "slab", folder / "responses", "builtin", False, target, folder / "reference.nii.gz")
        undersample(slab, Scheme(volumes={1000: 6, 2500: 8}), responses).write(short)
    return examples


@pytest.fixture(scope="module")
def short(examples):
    return ShortScan.read(examples[1][0])


def train(method, examples, folder, patches):
    responses = examples[0][0].with_name("responses")
    train_fod(method, examples[:1], examples[1:], patches, False, responses, True, "cpu", (folder / "x", ""), folder)
    return FodMethod.load(folder)


@pytest.mark.parametrize("name", METHODS)
def test_the_paper_size_takes_a_training_step(name, short, examples):
    method, patch = build(name, short, size="paper", epochs=1), Patch(2, 1, range(24, 26), range(22, 24))
    if name == "fod-net":
        assert (method.weight_count, method.network.margin) == (48_173_658, 4)
    example = method.inputs(short, patch) | Target.read(examples[1][1]).cut(patch)
    batch = {key: array[None] for key, array in example.items()}
    *_, last = method.network.parameters()
    before = last.detach().clone()
    (epoch,) = fit(method.network, method.recipe, lambda _: [batch], 1)
    assert epoch["training"] > 0
    assert not torch.equal(last, before)
    assert all(parameter.isfinite().all() for parameter in method.network.parameters())


@pytest.mark.parametrize(("name", "margin", "axis"), [("fod-net", 4, 2), ("fod-net", 4, 1), ("cnn-3d", 1, 0)])
def test_a_volume_in_blocks_equals_each_voxel_from_its_own_patch(name, margin, axis, short, monkeypatch):
    monkeypatch.setattr(blocks, "make_valid", lambda tissues: tissues)
    monkeypatch.setattr(blocks, "BLOCK", 7)
    short = replace(short, sampling=replace(short.sampling, axis=axis))
    method, mask = build(name, short, options={"widths": [5, 6, 7, 8]}), short.scan.mask
    randomise(method.network)
    whole = method.predict(short)
    padded = np.pad(method.features(short, tuple(np.indices(mask.shape))), [(margin, margin)] * 3 + [(0, 0)], "edge")
    size, chosen = 2 * margin + 1, slice(None, None, 41)
    patches = np.stack([padded[x : x + size, y : y + size, z : z + size] for x, y, z in np.argwhere(mask)[chosen]])
    with torch.no_grad():
        each = method.network(torch.tensor(np.moveaxis(patches, axis + 1, 1)))
    assert each.shape[1:] == (1, 1, 1, 45)
    assert each.std(0).mean() > 0.01
    np.testing.assert_allclose(whole[chosen, :45], each[:, 0, 0, 0], atol=1e-4, rtol=1e-4)
    np.testing.assert_array_equal(whole[:, 45:], short.aliased[mask][:, 45:])


def test_the_signals_series_is_dipys_and_is_free_of_gain(short):
    method, scan = build("cnn-3d", short), short.scan
    features = method.features(short, np.nonzero(scan.mask))
    outer = scan.gradients.shell == 2
    sphere = Sphere(xyz=scan.gradients.directions[outer])
    series = sf_to_sh(
        scan.signal[:, outer],
        sphere,
        sh_order_max=8,
        basis_type="tournier07",
        legacy=False,
        smooth=harmonics.SMOOTHNESS,
    )
    white_b0 = short.field[:, None] * short.responses.wm[0, 0] / np.sqrt(4 * np.pi)
    np.testing.assert_allclose(features[:, -45:], series / white_b0, atol=1e-4)
    brighter = replace(short, scan=replace(scan, signal=7 * scan.signal))
    np.testing.assert_allclose(method.features(brighter, np.nonzero(scan.mask)), features, atol=2e-3, rtol=2e-3)
    assert not method.features(short, np.nonzero(~scan.mask)).any()


def test_a_zonal_convolution_is_the_integral_against_its_kernel():
    layer, series = ZonalConv(2, 1, 8).double(), torch.randn(45, 1, 2, dtype=torch.float64)
    points, degrees = healpix.hemisphere(32), np.arange(0, 9, 2)
    legendre = eval_legendre(degrees, (points[::500] @ points.T)[..., None]) * (2 * degrees + 1) / (4 * np.pi)
    kernels, values = legendre @ layer.weight.detach().numpy()[..., 0], sh.basis(points) @ series.numpy()[:, 0]
    integral = 4 * np.pi * (kernels * values).sum(-1).mean(1)
    np.testing.assert_allclose(sh.basis(points[::500]) @ layer(series).detach().numpy()[:, 0, 0], integral, atol=0.02)


@pytest.fixture(scope="module")
def unet(short):
    method = build("s2-unet", short, size="paper", options={"widths": [4, 6, 8]})
    torch.nn.init.normal_(method.network.last.weight)
    features = method.features(short, np.nonzero(short.scan.mask))
    method.network.scale.observe(features)
    return method.network, features[::200]


@given(seed=st.integers(0, 2**31))
@torch.no_grad()
def test_the_spherical_unet_turns_with_its_input(unet, seed):
    network, features = unet
    turn = torch.tensor(sh.rotation(Rotation.random(random_state=seed).as_matrix())).float()
    given = torch.tensor(features)[None, None, None]
    turned, fods = network(given @ torch.block_diag(torch.eye(1), turn, turn).T), network(given)
    # Only the grid of the ReLU keeps this from being exact.
    assert (turned - fods @ turn.T).norm() < 0.02 * (turned - fods).norm()


@pytest.mark.parametrize("name", METHODS)
def test_no_unmeasured_sample_reaches_the_network(name, short):
    slab, scheme = replace(make_slab(0), mask_is_given=False), Scheme(rate=0.2)
    slab = replace(slab, dense=slab.dense.astype(float))
    first, noise = undersample(slab, scheme, None), np.random.default_rng(0).normal(0, 500, slab.dense.shape)
    unmeasured = noise - first.sampling.adjoint(first.sampling.forward(noise))
    second = undersample(replace(slab, dense=slab.dense + unmeasured, mask=~slab.mask), scheme, None)
    one, other = (build(name, short).inputs(each, slab.patch)["block"] for each in (first, second))
    assert one.std() > 0.01
    np.testing.assert_allclose(other, one, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "steps", "limit"), [("s2-unet", 100, 1.2), ("cnn-3d", 750, 1.2), ("fod-net", 100, 0.95)]
)
def test_it_learns_and_its_model_reconstructs_a_new_scan(name, steps, limit, examples, short, tmp_path):
    """FOD-Net starts from CSD's answer and must better it. The others start from nothing and must come near it."""
    method = train(settings(name, epochs=1), examples, tmp_path / "model", steps)
    write_scan(tmp_path / "dwi", short.scan.unmask(short.scan.signal), GRID, short.scan.gradients)
    notes = reconstruct(tmp_path / "dwi.nii.gz", tmp_path / "out", model=tmp_path / "model")
    assert any("reads 5 slices and was given 3" in note for note in notes) == (name == "fod-net")
    truth = Target.read(examples[1][1]).tissues
    white = white_matter(truth)
    fods = nib.load(tmp_path / "out/wm_fod.nii.gz").get_fdata()[white]
    assert (fods @ sh.basis(healpix.hemisphere()).T).min() > -1e-4
    predicted = short.scan.unmask(method.predict(short))[white][:, :45]
    assert np.median(acc(predicted, fods)) > 0.99
    error, baseline = (
        np.mean((each - truth[white][:, :45]) ** 2) for each in (predicted, short.aliased[white][:, :45])
    )
    assert error < limit * baseline < 0.25 * np.mean(truth[white][:, :45] ** 2)


def test_z_scores_are_the_training_scans_and_a_start_keeps_its_own(examples, tmp_path):
    first = train(settings("fod-net", epochs=1), examples, tmp_path / "first", 2).network
    other_validation = train(settings("fod-net", epochs=1), examples[:1] * 2, tmp_path / "same", 2).network
    started = train(
        settings("fod-net", epochs=1, start=tmp_path / "first"), examples[::-1], tmp_path / "next", 2
    ).network
    assert 0.05 < first.target_scale.mean[0] < 0.4
    for scale in ("scale", "target_scale"):
        for network in (other_validation, started):
            torch.testing.assert_close(getattr(network, scale).state_dict(), getattr(first, scale).state_dict())


@given(cut=st.integers(0, 50))
def test_z_scores_do_not_depend_on_how_the_voxels_are_batched(cut):
    values, scale = np.random.default_rng(0).normal([1, -2, 0], [3, 0.5, 0], (50, 3)), blocks.ZScore(3)
    scale.observe(values[:cut])
    scale.observe(values[cut:])
    scores = scale(torch.tensor(values))
    np.testing.assert_allclose([scores.mean(0), scores.std(0, correction=0)], [[0, 0, 0], [1, 1, 0]], atol=1e-5)
    np.testing.assert_allclose(scale.restore(scores), values)


def test_a_start_with_several_shells_passes_the_check(short, tmp_path):
    build("s2-unet", short).save(tmp_path)
    FodMethod.check_settings(settings("s2-unet", start=tmp_path), "cpu")
    with pytest.raises(InputError, match="don't fit"):
        FodMethod.check_settings(settings("cnn-3d", start=tmp_path), "cpu")


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("widths", [[8, 0, 8, 8], [8] * 9, "wide"])
def test_bad_widths_are_refused(name, widths):
    with pytest.raises(InputError, match="positive whole numbers"):
        FodMethod.check_settings(settings(name, options={"widths": widths}), "cpu")
