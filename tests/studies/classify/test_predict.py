"""From a study's files to its report and its model, and from that model to new scans."""

from dataclasses import asdict, replace

import numpy as np
import pytest
from markupsafe import Markup

from kqfold.data.protocol import Protocol
from kqfold.errors import InputError
from kqfold.provenance import read_json, write_json
from kqfold.report.page import write_page
from kqfold.sources.base import Entry
from kqfold.stages.classify import classify_extracted
from kqfold.studies.classify.evaluate import Results
from kqfold.studies.classify.extracted import ProfileSource
from kqfold.studies.classify.predict import load_model, predict
from kqfold.studies.classify.prepare import gather
from kqfold.studies.classify.summarise import summarise_classify
from kqfold.studies.classify.train import fit_method
from kqfold.tables import read_table

PATIENTS, CONTROLS = "<b>ill</b> $x$", "=1+1"


@pytest.fixture(scope="module")
def trained(tmp_path_factory, make_scans, make_study):
    folder = tmp_path_factory.mktemp("study")
    scans = make_scans(attributes=lambda n: {"group": PATIENTS if n % 2 else CONTROLS, "age": str(40 + n + n % 2 * 30)})
    study = make_study(patients=PATIENTS, tracts=["b", "c"], shuffles=3)
    gather(study, scans).write(folder / "dataset")
    outcomes = {}
    for method in study.compared([scan.entry for scan in scans]):
        outcomes[method.name] = folder / f"{method.name}.safetensors"
        fit_method(study.narrowed(method), folder / "dataset", False, outcomes[method.name], folder / method.name)
    models, outs = (
        {name: folder / name for name in outcomes},
        [folder / name for name in ("metrics", "drivers", "section")],
    )
    summarise_classify("study", study, (False, False), folder / "dataset", outcomes, models, {}, *outs)
    return folder, read_table(folder / "metrics")


def test_the_section_keeps_labels_as_text_and_warns_of_the_confound(trained):
    section = (trained[0] / "section").read_text(encoding="utf-8")
    assert "&lt;b&gt;ill&lt;/b&gt;" in section
    assert "<b>" not in section
    for words in ("For research only", "The groups differ in age", "age alone tell", "<td>b</td>", "shuffled 3 times"):
        assert words in section


def test_the_confound_heads_the_page(trained, tmp_path):
    section = Markup((trained[0] / "section").read_text(encoding="utf-8"))
    write_page(tmp_path / "page", "Report", [Markup("<h2>An earlier study</h2>"), section])
    head, _, rest = (tmp_path / "page").read_text(encoding="utf-8").partition("<h2>")
    assert "study is confounded" in head
    assert "can be told from age (AUC 1.00)" in head
    assert "can be told" not in rest


def test_the_table_has_every_score_and_person(trained):
    rows = [row for row in trained[1] if (row["condition"], row["method"]) == ("cv", "covariates")]
    assert sum(row["metric"] == "log_odds" for row in rows) == 24
    wanted = {"accuracy_low", "auc", "auc_gain_high", "sensitivity", "specificity", "weights", "seconds_per_sample"}
    assert wanted <= {row["metric"] for row in rows}


def test_new_scans_are_scored_and_one_that_cannot_be_says_why(trained, make_scans, tmp_path):
    scans = make_scans(5, seed=1)
    scans[4].profiles.tensors[:] = np.nan
    folders = [tmp_path / scan.entry.stem for scan in scans]
    for scan, folder in zip(scans, folders, strict=True):
        scan.profiles.write(folder)
        faults = [{"fault": "It moved.", "mend": None}, {"fault": "It drifts.", "mend": "Mended."}]
        protocol = Protocol((995,), (29,), (1.98, 1.98, 2.05))
        write_json(folder / "tensors.json", {"Protocol": protocol, "Findings": faults * (scan is scans[0])})
    outs = [f"{folder}.json" for folder in folders]
    classify_extracted(trained[0] / "logistic", ProfileSource([scan.entry for scan in scans], folders), outs)
    predictions = list(map(read_json, outs))
    assert [each["predicted"] for each in predictions] == [CONTROLS, PATIENTS, CONTROLS, PATIENTS, None]
    assert predictions[0]["warnings"][:-1] == ["Warning: It moved."]
    assert "covers 0%" in predictions[4]["warnings"][0]
    prediction = predictions[1]
    assert [each.partition(" (")[0] for each in prediction["warnings"]] == [
        "In training, the label could be told from age"
    ]
    assert "not a diagnosis" in prediction["notice"]
    assert prediction["log_odds_by_tract"]["b"] > 2 * abs(prediction["log_odds_by_tract"]["c"])


def test_an_unusual_scan_draws_warnings(trained, make_scans):
    profiles = make_scans(1, seed=1)[0].profiles
    profiles = replace(profiles, tensors=2 * profiles.tensors, atlas="another atlas")
    profiles.tensors[1, :3] = np.nan
    model = load_model(trained[0] / "logistic")
    warnings = " ".join(predict(model, profiles, None)["warnings"])
    for words in ("another atlas", "3 of 16 positions", "times further"):
        assert words in warnings


@pytest.mark.parametrize(
    ("shells", "directions", "voxel", "is_like", "is_like_by_lists"),
    [
        ((1005, 1990), (30, 29), (2, 2, 2), True, True),
        ((1000,), (30,), (2, 2, 2), False, False),  # a shell is missing
        ((1000, 2000), (12, 12), (2, 2, 2), False, True),
        ((1000, 2000), (30, 30), (1.5, 1.5, 3.5), False, True),  # the same volume
        ((1000, 2000), (30, 30), (3, 3, 3), False, True),  # the shells of one protocol with the voxels of another
    ],
)
def test_a_new_scan_is_held_to_a_whole_protocol(
    trained, make_scans, shells, directions, voxel, is_like, is_like_by_lists
):
    model, profiles = load_model(trained[0] / "logistic"), make_scans(1, seed=1)[0].profiles
    seen = Protocol((1000, 2000), (30, 30), (2, 2, 2)), Protocol((1000,), (60,), (3, 3, 3))
    model.facts |= {"protocols": list(map(asdict, seen)), "shells": [1000, 2000], "voxel_sizes": [2, 3]}
    for expected in (is_like, is_like_by_lists):
        warnings = " ".join(predict(model, profiles, Protocol(shells, directions, voxel))["warnings"])
        assert ("and the training scans had" not in warnings) == expected
        model.facts.pop("protocols", None)  # as version 0.1.0 wrote it


def test_a_model_refuses_what_it_cannot_serve(trained, make_scans):
    with pytest.raises(InputError, match="reads c, which are not in test atlas"):
        predict(load_model(trained[0] / "logistic"), replace(make_scans(1)[0].profiles, tracts=tuple("abd")), None)
    with pytest.raises(InputError, match="reads no scan"):
        load_model(trained[0] / "covariates")


def test_no_epochs_score_the_given_model_as_it_is_and_on_its_own_tracts(trained, make_scans, make_study, tmp_path):
    start, scans = trained[0] / "logistic", make_scans(effect=0, seed=2)

    def fit(tracts):
        study = make_study(tracts=tracts, methods=[{"method": "logistic", "start": start, "epochs": 0}])
        gather(study, scans).write(tmp_path / "dataset")
        fit_method(study, tmp_path / "dataset", False, tmp_path / "outcomes", tmp_path / "model")
        return Results.read(study, tmp_path / "dataset", {"logistic": tmp_path / "outcomes"})

    expected = [predict(load_model(start), scan.profiles, None)["log_odds"] for scan in scans]
    np.testing.assert_allclose(fit(["b", "c"]).tested("logistic", "cv")[1][0], expected, atol=1e-4)
    with pytest.raises(InputError, match="reads 8 positions of b, c, and the study has 8 positions of c, b"):
        fit(["c", "b"])


def test_afq_profiles_that_stop_short_are_not_stretched_over_the_training_tracts(make_study, tmp_path):
    entries = [Entry(str(n), None, attributes={"group": ["control", "patient"][n % 2]}) for n in range(8)]

    def cohort(nodes, node_range=None):
        rows = [
            f"{n},a,{node},1.4,{0.5 + n % 2 / 9 + n / 99 + nodes / 999}\n" for n in range(8) for node in range(nodes)
        ]
        (tmp_path / f"{nodes}.csv").write_text("subjectID,tractID,nodeID,ad,rd\n" + "".join(rows))
        return ProfileSource(entries, tmp_path / f"{nodes}.csv", node_range=node_range)

    study, outs = make_study(positions=5, splits=["cv"]), [str(tmp_path / f"{n}.json") for n in range(8)]
    with pytest.raises(InputError, match="have 8 nodes a tract, and those for training have 10"):
        gather(study, cohort(10).read(), cohort(8).read())
    gather(study, cohort(10).read()).write(tmp_path / "dataset")
    fit_method(study, tmp_path / "dataset", False, tmp_path / "outcomes", tmp_path / "model")
    for unstated in (cohort(8), cohort(12, (0, 11))):  # in the second, it is the training file that may stop short
        with pytest.raises(InputError, match="Give the cohort with fewer a node_range"):
            classify_extracted(tmp_path / "model", unstated, outs)
    for node_range, coverage in (((0, 9), 0.8), ((0, 7), 1)):
        classify_extracted(tmp_path / "model", cohort(8, node_range), outs)
        assert read_json(outs[0])["coverage"] == coverage
