from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from kqfold.cli.app import app
from kqfold.data.write import write_scan
from kqfold.errors import InputError
from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.subject import make_gradients, simulate
from kqfold.provenance import read_json
from kqfold.sources.base import Entry
from kqfold.studies.classify.extracted import ScanProfiles
from kqfold.studies.classify.prepare import gather
from kqfold.studies.classify.settings import ClassifyStudy
from kqfold.studies.classify.train import fit_method
from kqfold.tracts.extract import extract
from kqfold.tracts.load import load_atlas
from kqfold.tracts.settings import Atlas

GROUPS = {"control": None, "patient": {"Right-M1": 0.6}}
ATLAS = Atlas(stand_in=True)


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    """One simulated person with and without the disease: each version's file and profiles."""
    folder, atlas, gradients = tmp_path_factory.mktemp("scans"), load_atlas(ATLAS), make_gradients({0: 1, 1000: 20})
    made = {}
    for group, loss in GROUPS.items():
        subject = simulate(brain_grid(4, None), gradients, 1, axon_loss=loss)
        files = write_scan(folder / group, subject.dense, subject.anatomy.grid, gradients)
        made[group] = files.dwi, extract(subject.scan, atlas).profiles
    return made


def train(scans, folder, **changes):
    random, cohort = np.random.default_rng(0), []
    for number, group in enumerate([*GROUPS] * 6):
        profiles = scans[group][1]
        jitter = np.eye(3) + 0.02 * random.normal(size=profiles.tensors.shape)
        profiles = replace(profiles, tensors=jitter @ profiles.tensors @ jitter.mT, **changes)
        cohort.append(ScanProfiles(Entry(str(number), None, attributes={"group": group}), profiles))
    study = ClassifyStudy(task="classify", cohort="c", methods=["logistic"], atlas=ATLAS, repeats=1, shuffles=0)
    gather(study, cohort).write(folder / "dataset")
    fit_method(study, folder / "dataset", True, folder / "outcomes", folder / "model")
    return folder / "model"


def classify(dwi, out, model):
    arguments = ["classify", str(dwi), str(out), "--model", str(model), "--threads", "1"]
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


@pytest.mark.parametrize("group", GROUPS)
def test_a_scan_is_classified_from_its_file(scans, tmp_path, group):
    said = classify(scans[group][0], tmp_path / "out", train(scans, tmp_path)).output
    prediction = read_json(tmp_path / "out/prediction.json")
    assert prediction["predicted"] == group
    assert max(prediction["log_odds_by_tract"].items(), key=lambda item: abs(item[1]))[0] == "Right-M1"
    assert "not a diagnosis" in said
    assert "trained on simulated subjects" in said


def test_a_model_of_other_tracts_is_refused_and_nothing_is_written(scans, tmp_path):
    model = train(scans, tmp_path, tracts=tuple("abcdefghijkl"))
    with pytest.raises(InputError, match="reads a, b, c and 9 more"):
        classify(scans["control"][0], tmp_path / "out", model)
    assert not (tmp_path / "out").exists()
