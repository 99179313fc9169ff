import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from kqfold.data.gradients import Gradients
from kqfold.errors import InputError
from kqfold.methods.registry import MethodSettings
from kqfold.methods.upsample.base import Upsampler
from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.subject import make_gradients, simulate
from kqfold.provenance import read_json
from kqfold.studies.upsample.batches import SignalBatches, training_conditions
from kqfold.studies.upsample.dataset import StoredScan, write_stored
from kqfold.studies.upsample.evaluate import PICTURES, SCORES, evaluate_upsampler
from kqfold.studies.upsample.prepare import patch2self_denoised
from kqfold.studies.upsample.protocol import DirectionSubset, Scoring, TrainingProtocol
from kqfold.studies.upsample.scores import Scorer
from kqfold.studies.upsample.settings import UpsampleStudy
from kqfold.studies.upsample.summarise import summarise_upsample
from kqfold.studies.upsample.targets import fill_shells, joined, unmeasured
from kqfold.studies.upsample.train import train_upsampler
from kqfold.tables import read_table
from kqfold.training.loop import fit

TABLE = make_gradients({0: 2, 1000: 30, 2000: 30})
STUDY = {"task": "upsample", "cohort": "sim", "methods": ["pccnn-bv"]}
BOTH = ("single-shell", "multi-shell")


def subject(seed, snr=30):
    return simulate(brain_grid(4, 4), TABLE, seed, snr).scan


@pytest.fixture(scope="module")
def scan():
    return subject(0)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("stored")
    for seed in range(3):
        write_stored(root / str(seed), subject(seed))
    return [root / str(seed) for seed in range(3)]


@pytest.fixture(scope="module")
def study():
    methods = [{"method": "pccnn-bv", "epochs": 2}]
    given = {"modes": BOTH, "directions": [6], "train_directions": [6, 8], "patch": 4, "steps": 100}
    return UpsampleStudy(**STUDY | given | {"methods": methods, "scoring": {"slices": 1}})


@pytest.fixture(scope="module")
def models(study, folders, tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    for method in study.methods:
        checkpoint = (root / "checkpoint", "")
        train_upsampler(method, study.protocol, folders[1:2], folders[2:], True, "cpu", checkpoint, root / method.name)
    return {method.name: root / method.name for method in study.methods}


def examples_of(folders, form="mended", **protocol):
    method, scans = (
        Upsampler.build(MethodSettings(method="pccnn", options={"form": form})),
        [*map(StoredScan.read, folders)],
    )
    method.facts["experience"] = training_conditions(scans, TrainingProtocol(**protocol))
    return SignalBatches(method, scans, TrainingProtocol(**protocol))


def volumes_of(directions):
    return np.abs(directions @ TABLE.directions.T).argmax(axis=-1)


def test_a_study_learns_scores_and_reports(study, models, folders, tmp_path):
    for name, model in models.items():
        evaluate_upsampler(model, folders[0], study.samplings, study.scoring, "cpu", tmp_path / name)
    results = {"sim": {name: {"<b>": tmp_path / name} for name in models}}
    sizes, outputs = {"train": 1, "validation": 1}, (tmp_path / "metrics.tsv", tmp_path / "section.html")
    summarise_upsample("up", study, {"sim": True}, False, sizes, models, results, *outputs)
    scores = {(row["condition"], row["method"], row["metric"]): float(row["value"]) for row in read_table(outputs[0])}
    for sampling in study.samplings:
        assert scores[sampling.name, "pccnn-bv", "signal_mae"] < 0.98 * scores[sampling.name, "sh", "signal_mae"]
        assert 0.3 < scores[sampling.name, "lowres", "acc"] < 0.95
        assert (sampling.name, "lowres", "signal_mae") not in scores
    page = outputs[1].read_text()
    assert page.count("<img") == 3
    assert "PCCNN-Bv had the lowest signal MAE" in page.partition("</p>")[0]
    assert "&lt;b&gt;" in page


def test_weights_that_are_not_trained_further_still_know_what_they_have_seen(models, folders, tmp_path):
    settings = MethodSettings(method="pccnn-bv", start=models["pccnn-bv"], epochs=0)
    protocol, checkpoint = TrainingProtocol(input_shells=[2000]), (tmp_path / "checkpoint", "")
    train_upsampler(settings, protocol, folders[:1], [], True, "cpu", checkpoint, tmp_path / "model")
    assert Upsampler.load(tmp_path / "model").conditions.shell_pairs == ((1000, 1000), (1000, 2000))


def test_unmeasured_volumes_reach_no_prediction(study, models, scan, tmp_path):
    sampling = study.samplings[1]
    other = scan.signal.copy()
    other[:, np.setdiff1d(np.arange(len(TABLE)), sampling.split(TABLE)[0])] *= 0.8
    found = []
    for name, signal in (("same", scan.signal), ("other", other)):
        write_stored(tmp_path / name, replace(scan, signal=signal), denoised=scan.signal)
        evaluate_upsampler(models["pccnn-bv"], tmp_path / name, [sampling], study.scoring, "cpu", tmp_path / "out")
        scores = read_json(tmp_path / "out" / SCORES)["Scores"][sampling.name]
        found.append((np.load(tmp_path / "out" / PICTURES)[sampling.name], scores["signal_mae"], scores["acc"]))
    np.testing.assert_equal(*found)


@pytest.mark.parametrize("form", ["mended", "published"])
def test_unmeasured_volumes_reach_no_training_input(form, folders, scan, tmp_path):
    examples = examples_of(folders[:1], form, modes=BOTH)
    examples.method.settings = examples.method.settings.model_copy(update={"batch": 1})
    before = next(examples.batches(np.random.default_rng(3), 1))
    unused = np.setdiff1d(np.flatnonzero(~TABLE.b0), volumes_of(before["input_directions"]))
    signal = scan.signal.copy()
    signal[:, unused] *= 3
    write_stored(tmp_path, replace(scan, signal=signal))
    after = next(replace(examples, scans=[StoredScan.read(tmp_path)]).batches(np.random.default_rng(3), 1))
    np.testing.assert_allclose(after.pop("truth"), 3 * before.pop("truth"), rtol=1e-5)
    np.testing.assert_equal(after, before)


@pytest.mark.parametrize(("mode", "shells"), [("single-shell", {1000}), ("multi-shell", {1000, 2000})])
def test_every_example_has_a_fresh_subset(mode, shells, folders):
    batches = list(examples_of(folders, modes=[mode], patch=3).batches(np.random.default_rng(0), 30))
    subsets = [frozenset(row) for batch in batches for row in volumes_of(batch["input_directions"])]
    assert len(set(subsets)) >= 58
    assert {len(subset) for subset in subsets} <= set(range(6, 21))
    assert {b for batch in batches for b in batch["target_bvals"].ravel()} == shells


@pytest.mark.parametrize("form", ["mended", "published"])
def test_a_step_at_the_published_size_reaches_every_weight(form, folders):
    method = Upsampler.build(MethodSettings(method="pccnn-bv-sp", size="paper", batch=1, options={"form": form}))
    examples = replace(examples_of(folders, patch=3), method=method)
    method.facts["experience"] = training_conditions(examples.scans, examples.protocol)
    history = fit(method.network, method.recipe.model_copy(update={"epochs": 1}), lambda r: examples.batches(r, 2), 2)
    assert history[0]["training"] < 1
    assert all(parameter.grad.any() for parameter in method.network.parameters())


def test_training_memory_does_not_grow_with_the_cohort(folders):
    peaks = []
    for copies in (1, 10):
        tracemalloc.start()
        examples = examples_of(folders * copies, patch=3)
        for _ in examples.batches(np.random.default_rng(0), 10):
            pass
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < (folders[0] / "signal.npy").stat().st_size / 2


def test_a_perfect_prediction_gets_perfect_scores(scan):
    scorer = Scorer(scan, Scoring(slices=1))
    measured, wanted = DirectionSubset("multi-shell", 1000, 10).split(TABLE)
    assert sorted([*measured, *wanted, 1]) == list(range(len(TABLE)))
    scores = scorer.scores(measured, wanted, scorer.truth[:, measured], scorer.truth[:, wanted])
    # Not quite: the short scan has one b=0 of the two.
    assert (scores["signal_mae"], scores["psnr"]) == (0, np.inf)
    assert scores["acc"] > 0.99
    assert scores["afd_error"] < 0.03
    dimmed = scorer.scores(measured, wanted, 0.8 * scorer.truth[:, measured], 0.8 * scorer.truth[:, wanted])
    assert 0.12 < dimmed["afd_error"] < 0.25


@pytest.mark.parametrize(
    ("module", "scoring", "metric"),
    [
        ("cs_dmri", {"single_shell_csd": "ss3t"}, "afd_error"),
        pytest.param("amico", {"noddi": True}, "odi_error", marks=pytest.mark.noddi),
    ],
)
def test_optional_fits_prefer_the_truth_to_a_flat_signal(module, scoring, metric, scan):
    pytest.importorskip(module)
    scorer = Scorer(scan, Scoring(slices=1, **scoring))
    scorer.white[np.flatnonzero(scorer.white)[40:]] = False
    measured, wanted = DirectionSubset("single-shell", 2000, 6).split(TABLE)
    truth = scorer.truth[:, wanted]
    flat = np.full_like(truth, truth.mean() / 2)
    right, wrong = (scorer.scores(measured, wanted, scorer.truth[:, measured], guess) for guess in (truth, flat))
    assert right[metric] < wrong[metric] / 3
    assert right["acc"] > 0.98


def test_ss3t_is_in_our_basis_and_axes(scan):
    pytest.importorskip("cs_dmri")
    from kqfold.metrics.fod import acc
    from kqfold.physics.csd import msmt_csd
    from kqfold.physics.ss3t import ss3t_csd

    scorer, kept = Scorer(scan, Scoring(slices=1)), TABLE.shell != 1
    fits = (
        solve(scorer.truth[scorer.white][::10, kept], TABLE.select(kept), scorer.responses)[:, :45]
        for solve in (ss3t_csd, msmt_csd)
    )
    assert np.median(acc(*fits)) > 0.95


def test_patch2self_moves_the_signal_towards_the_truth():
    noisy, clean = subject(0, 15), subject(0, None).signal
    assert np.abs(patch2self_denoised(noisy) - clean).mean() < 0.8 * np.abs(noisy.signal - clean).mean()


@pytest.mark.parametrize(("b", "directions"), [(3000, 6), (1000, 30)])
def test_a_scan_without_the_shell_or_the_directions_is_refused(b, directions):
    with pytest.raises(InputError, match="30 at b=1000, 30 at b=2000"):
        DirectionSubset("single-shell", b, directions).split(TABLE)


@pytest.mark.parametrize(
    "wrong",
    [
        {"directions": [5]},
        {"train_directions": [20, 6]},
        {"also_test": ["sim"]},
        {"modes": ["both"]},
        {"modes": BOTH, "methods": ["kqnet"]},
        {"methods": ["fod-net"]},
        {"modes": BOTH, "input_shells": [1000, 2000], "methods": ["fod-net"]},
        {"modes": BOTH, "methods": ["sr-q-dl"]},
    ],
)
def test_bad_settings_are_refused(wrong):
    UpsampleStudy(**STUDY)
    with pytest.raises(ValidationError):
        UpsampleStudy(**STUDY | wrong)


@given(st.integers(6, 40), st.integers(0, 99))
def test_the_default_scheme_fills_each_shell_evenly(count, seed):
    measured = make_gradients({0: 1, 1000: count, 2500: 70}, seed)
    added = fill_shells(measured, 60)
    table = joined(measured, added)
    assert table.counts.tolist() == [1, 60, 70]
    assert unmeasured(added, measured).all()
    probes = TABLE.directions[2:]
    assert np.abs(probes @ table.directions[table.shell == 1].T).max(axis=1).min() > np.cos(np.radians(22))


def test_a_measured_direction_is_known_by_its_axis_and_shell():
    asked = Gradients.of([0, 1010, 3000], [[0, 0, 0], -TABLE.directions[2], TABLE.directions[2]])
    assert unmeasured(asked, TABLE).tolist() == [False, False, True]
