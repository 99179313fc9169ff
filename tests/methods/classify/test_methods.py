import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pyriemann.geometry.mean import mean_riemann
from scipy.linalg import expm, logm
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from kqfold.methods.classify.base import Classifier
from kqfold.methods.classify.capsulenet import route
from kqfold.methods.registry import MethodSettings
from kqfold.sphere import healpix, sh

NETWORKS = ["mvc-net", "mvvs-net", "tangent-net", "dti-manifoldnet", "odf-manifoldnet", "resnet-34", "capsulenet"]
LABELS = np.arange(64) % 2 == 0


def build(method, tracts, positions, **settings):
    return Classifier.build(MethodSettings(method=method, **settings), tracts=tracts, positions=positions)


def cohort(tracts, positions, reads="tensors", count=64, change=(0, 0.5, 0.5), where=np.s_[1, 4:12]):
    noise = 0.04 * np.random.default_rng(0).normal(size=(count, tracts, positions, 3, 3))
    logs = noise + noise.mT + np.diag(np.log([1.4, 0.5, 0.5]))
    logs[::2][:, *where] += np.diag(change)
    tensors = expm(logs)
    if reads == "tensors":
        return tensors
    directions = healpix.hemisphere(4)
    density = np.einsum("di,...ij,dj->...d", directions, np.linalg.inv(tensors), directions) ** -1.5
    return density / density.mean(-1, keepdims=True) / (4 * np.pi) @ np.linalg.pinv(sh.basis(directions)).T


@pytest.mark.parametrize(
    ("method", "tracts", "count"),
    [
        ("mvc-net", 12, 13_818),
        ("mvvs-net", 12, 22_522),
        ("dti-manifoldnet", 10, 40_262),
        ("odf-manifoldnet", 12, 151_238),
        # ImageNet's ResNet-34, with two classes for its 1,000 and three more channels
        ("resnet-34", 12, 21_797_672 - 998 * 513 + 3 * 64 * 7 * 7),
        ("capsulenet", 12, 256 * (6 * 81 + 1) + 256 * (256 * 81 + 1) + 32 * 6 * 13 * 2 * 8 * 16),
    ],
)
def test_weight_counts_at_the_published_size(method, tracts, count):
    assert build(method, tracts, 26, size="paper").weight_count == count


@pytest.mark.parametrize("method", ["logistic", *NETWORKS])
def test_each_method_learns_points_to_the_tract_and_survives_saving(method, tmp_path):
    classifier = build(method, 3, 26, epochs=15)
    inputs = cohort(3, 26, classifier.reads, where=np.s_[1, 8:16])
    classifier.fit(inputs[:32], LABELS[:32])
    log_odds, shares = classifier.predict(inputs[32:]), classifier.explain(inputs[32:])
    assert roc_auc_score(LABELS[32:], log_odds) > 0.95
    assert (shares[::2] - shares[1::2]).sum((0, 2)).argmax() == 1
    change = log_odds - classifier.predict(classifier.typical[None])
    assert np.abs(shares.sum((1, 2)) - change).mean() < 0.08 * np.abs(change).mean()
    classifier.save(tmp_path)
    np.testing.assert_allclose(Classifier.load(tmp_path).predict(inputs[32:33]), log_odds[:1], atol=2e-3)


@pytest.mark.parametrize("method", NETWORKS)
@pytest.mark.parametrize("shape", [(1, 2), (2, 31), (13, 5)])
def test_any_number_of_tracts_and_positions(method, shape):
    classifier = build(method, *shape, epochs=2)
    inputs = cohort(*shape, classifier.reads, where=np.s_[0, :1])[:6]
    classifier.fit(inputs, LABELS[:6])
    assert np.ptp(classifier.predict(inputs)) > 0
    assert classifier.explain(inputs).shape == (6, *shape)


@pytest.mark.parametrize("method", NETWORKS)
def test_one_training_step_at_the_published_size_moves_the_weights(method):
    classifier = build(method, 12, 26, size="paper", epochs=1, batch=4)
    before, inputs = [weight.clone() for weight in classifier.network.parameters()], cohort(12, 26, classifier.reads, 4)
    classifier.fit(inputs, LABELS[:4])
    assert not all(map(torch.equal, before, classifier.network.parameters()))
    assert np.isfinite(classifier.predict(inputs)).all()


@given(st.integers(1, 6), st.integers(0, 99))
def test_routing_is_the_published_procedure(count, seed):
    votes = np.random.default_rng(seed).normal(size=(2, count, 16))
    logits = np.zeros((2, count))
    for _ in range(3):
        couplings = np.exp(logits) / np.exp(logits).sum(0)
        sums = [sum(couplings[j, i] * votes[j, i] for i in range(count)) for j in range(2)]
        capsules = [(s @ s) / (1 + s @ s) * s / np.linalg.norm(s) for s in sums]
        logits += [[votes[j, i] @ capsules[j] for i in range(count)] for j in range(2)]
    np.testing.assert_allclose(route(torch.tensor(votes)[None])[0], capsules, atol=1e-9)


@pytest.mark.parametrize(("method", "options"), [("resnet-34", {}), ("odf-manifoldnet", {"standardise": True})])
def test_a_batch_norm_never_gets_one_scan_alone_and_is_saved(method, options, tmp_path):
    classifier = build(method, 2, 8, epochs=1, batch=2, options=options)
    inputs = cohort(2, 8, classifier.reads, 5)
    classifier.fit(inputs, LABELS[:5])
    classifier.save(tmp_path)
    assert any("running_var" in name for name in classifier.state())
    np.testing.assert_allclose(Classifier.load(tmp_path).predict(inputs), classifier.predict(inputs), atol=1e-5)


def test_tangent_net_sees_a_global_change_to_which_mvc_net_is_blind():
    inputs = cohort(2, 18, change=(0.2, 0.2, 0.2), where=np.s_[:, :])
    tangent, mvc = build("tangent-net", 2, 18, epochs=15), build("mvc-net", 2, 18, epochs=3)
    for classifier in (tangent, mvc):
        classifier.fit(inputs[:32], LABELS[:32])
    assert roc_auc_score(LABELS[32:], tangent.predict(inputs[32:])) == 1
    np.testing.assert_allclose(mvc.predict(1.5 * inputs), mvc.predict(inputs), atol=1e-3)


def test_the_baseline_is_the_textbook_pipeline():
    inputs = cohort(2, 5, change=(0, 0.05, 0.05), where=np.s_[1, :])
    features = logm(inputs)[..., *np.triu_indices(3)].reshape(64, -1)
    reference = make_pipeline(StandardScaler(), LogisticRegression()).fit(features[:32], LABELS[:32])
    ours = build("logistic", 2, 5)
    ours.fit(inputs[:32], LABELS[:32])
    np.testing.assert_allclose(ours.predict(inputs[32:]), reference.decision_function(features[32:]), atol=1e-3)


def test_a_missing_position_takes_the_training_mean_and_one_never_seen_is_ignored():
    inputs, classifier = cohort(2, 5), build("logistic", 2, 5)
    inputs[[0, 40], 0, 1] = inputs[:32, 0, 2] = np.nan
    classifier.fit(inputs[:32], LABELS[:32])
    filled = classifier.filled(inputs)
    np.testing.assert_allclose(filled[40, 0, 1], mean_riemann(inputs[1:32, 0, 1]), atol=1e-6)
    assert (filled[:, 0, 2] == np.eye(3)).all()
