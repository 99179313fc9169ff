from dataclasses import replace

import numpy as np
import pytest
import torch

from kqfold.errors import InputError
from kqfold.methods.fod import tiled
from kqfold.methods.fod.base import FodMethod
from kqfold.methods.fod.short import ShortScan
from kqfold.methods.registry import MethodSettings
from kqfold.physics.responses import estimate_responses
from kqfold.physics.scheme import Scheme
from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.subject import make_gradients, simulate
from kqfold.provenance import read_json
from kqfold.sphere import healpix, sh
from kqfold.studies.fod.dataset import Slab, Target
from kqfold.studies.fod.evaluate import evaluate_fod
from kqfold.studies.fod.prepare import fit_reference, undersample
from kqfold.studies.fod.region import Region, choose_slices, find_centre
from kqfold.studies.fod.train import train_fod

GRADIENTS = make_gradients({0: 4, 1000: 30, 2500: 40})


def make_slab(seed):
    subject = simulate(brain_grid(3.5, 2), GRADIENTS, seed, snr=20)
    return Slab(subject.dense, subject.anatomy.mask, True, subject.anatomy.grid, GRADIENTS, 2, range(1), (30, 27, 0))


@pytest.fixture(scope="module")
def slab():
    return make_slab(0)


def build(method, **settings):
    return FodMethod.build(MethodSettings.model_validate({"method": method, **settings}))


@pytest.mark.parametrize("masks", ["shared", "per-volume"])
def test_no_unmeasured_sample_reaches_a_method(slab, masks):
    scheme, slab = Scheme(rate=0.2, masks=masks), replace(slab, dense=slab.dense.astype(float), mask_is_given=False)
    short = undersample(slab, scheme, None)
    noise = np.random.default_rng(0).normal(0, 500, slab.dense.shape)
    unmeasured = noise - short.sampling.adjoint(short.sampling.forward(noise))
    assert unmeasured.std() > 400
    # The full scan's mask is made of unmeasured samples too.
    changed = undersample(replace(slab, dense=slab.dense + unmeasured, mask=~slab.mask), scheme, None)
    assert np.array_equal(changed.scan.mask, short.scan.mask)
    np.testing.assert_allclose(changed.images, short.images, atol=1e-6)
    np.testing.assert_allclose(changed.aliased, short.aliased, atol=1e-4)
    measured = undersample(replace(slab, dense=slab.dense + (noise - unmeasured) / 10), scheme, None)
    assert np.abs(measured.aliased - short.aliased).max() > 0.01


@pytest.mark.parametrize(("method", "weights"), [("mvvs", 45_144), ("mvc", 15_048), ("sphereconv", 0)])
def test_paper_sizes(method, weights):
    network = build(method, size="paper").network
    assert sum(parameter.numel() for parameter in network.between.parameters()) == weights
    assert [len(layer.bias) for layer in network.within.convolutions] == [64, 128, 256, 256, 128, 48, 1]
    ones = torch.ones(1, 3, 3)
    loss = network.loss(
        {"aliased": torch.rand(1, 3, 3, 47), "target": torch.rand(1, 3, 3, 47), "fa": ones, "mask": ones}
    )
    loss.backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


def test_predictions_are_non_negative_and_have_no_seams(slab, monkeypatch):
    short, method = undersample(slab, Scheme(rate=0.2), None), build("mvvs")
    region = np.zeros_like(slab.mask)
    region[24:34, 22:34, 0] = True
    short = ShortScan(short.scan.within(region), short.sampling, short.responses)
    for parameter in method.network.parameters():
        torch.nn.init.normal_(parameter, std=0.15)
    whole = method.predict(short)
    monkeypatch.setattr(tiled, "TILE", 7)
    np.testing.assert_allclose(method.predict(short), whole, atol=2e-4)
    assert (whole[:, :45] @ sh.basis(healpix.hemisphere()).T).min() > -1e-4
    assert whole[:, [0, 45, 46]].min() >= 0


def test_mvvs_learns_to_beat_csd_on_a_new_subject_and_refuses_other_shells(slab, tmp_path):
    responses = estimate_responses(slab.scan)
    responses.write(tmp_path / "responses")
    examples = [(tmp_path / f"short{number}", tmp_path / f"target{number}") for number in range(2)]
    for one, (short, target) in zip((slab, make_slab(1)), examples, strict=True):
        one.write(tmp_path / "slab")
        fit_reference(
            tmp_path / "slab", tmp_path / "responses", "builtin", False, target, tmp_path / "reference.nii.gz"
        )
        undersample(one, Scheme(volumes={1000: 6, 2500: 8}), responses).write(short)
    assert Target.read(examples[0][1]).scored.any((0, 1)).tolist() == [True, False]
    settings = MethodSettings.model_validate(
        {"method": "mvvs", "epochs": 1, "learning_rate": 0.02, "options": {"channels": [2]}}
    )
    train_fod(settings, examples[:1], [], 40, False, None, True, "cpu", (tmp_path / "state", ""), tmp_path / "model")
    evaluate_fod(tmp_path / "model", *examples[1], "cpu", tmp_path / "estimate.nii.gz")
    assert np.divide(*read_json(tmp_path / "estimate.json")["Scores"]["bnmse"]) < 0.9
    with pytest.raises(InputError, match="trained on shells b=0, 1000, 2500"):
        FodMethod.load(tmp_path / "model").check(undersample(slab, Scheme(volumes={1000: 20}), responses))


def test_the_patch_is_found_in_the_centrum_semiovale_or_put_where_asked():
    anatomy = simulate(brain_grid(4), make_gradients({0: 1, 1000: 6}), 3).anatomy
    centre = find_centre(Region(), anatomy.mask, anatomy.grid)
    index = np.flatnonzero((np.argwhere(anatomy.mask) == centre).all(1))[0]
    assert np.linalg.norm(anatomy.points[index] - [26, -17, 33]) < 8
    asked = find_centre(Region(centre=(-20, 0, 10)), anatomy.mask, anatomy.grid)
    assert np.abs((anatomy.grid.affine @ [*asked, 1])[:3] - [-20, 0, 10]).max() <= 2
    with pytest.raises(InputError, match="outside the brain"):
        find_centre(Region(centre=(0, 0, 300)), anatomy.mask, anatomy.grid)
    assert choose_slices(Region(), 10, 30) == (range(8, 13), range(9, 12))
    assert choose_slices(Region(), 1, 2) == (range(2), range(2))
