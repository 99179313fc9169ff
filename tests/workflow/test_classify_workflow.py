"""A classification study and its application, through Snakemake, on tract profiles."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from kqfold.config import validate
from kqfold.errors import InputError
from kqfold.tables import read_table
from kqfold.workflow.classify import compared_methods
from kqfold.workflow.plan import Plan

SNAKEFILE = Path(__file__).parents[2] / "Snakefile"
CONFIG = """
cohorts:
  old: {source: afq, nodes: old.csv, subjects: people.csv}
  new: {source: afq, nodes: new.csv}
studies:
  study: {task: classify, cohort: old, patients: PD, methods: [logistic], positions: 3, repeats: 1, shuffles: 2}
apply:
  scored: {cohort: new, model: study/logistic}
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    for name, count in (("old", 12), ("new", 2)):
        lines = [
            f"{n:03},{tract},{node},{random.normal(1.4, 0.02)},{random.normal(0.5 + n % 2 * 0.1, 0.02)}\n"
            for n in range(count)
            for tract in "ab"
            for node in range(6)
        ]
        (tmp_path / f"{name}.csv").write_text("subjectID,tractID,nodeID,ad,rd\n" + "".join(lines))
    people = "".join(f"{n:03},{['HC', 'pd'][n % 2]},{'AB'[n // 6]}\n" for n in range(12))
    (tmp_path / "people.csv").write_text("subject,group,site\n" + people)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def snakemake(config, *options):
    Path("config.yaml").write_text(config)
    command = [sys.executable, "-m", "snakemake", "--snakefile", SNAKEFILE, "--cores", "1", *options]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 0, done.stdout
    return done.stdout


def test_a_study_runs_to_its_report_and_a_new_method_reruns_no_other(folder):
    snakemake(CONFIG)
    rows = read_table(folder / "results/metrics.tsv")
    aucs = {(row["method"], row["condition"]): float(row["value"]) for row in rows if row["metric"] == "auc"}
    assert aucs["logistic", "cv"] == aucs["logistic", "sites"] == 1
    assert aucs["covariates", "cv"] < 0.7
    assert [row["predicted"] for row in read_table(folder / "results/apply/scored/scans.tsv")] == ["HC", "PD"]
    assert "study: PD against HC" in (folder / "results/report.html").read_text()

    said = snakemake(CONFIG.replace("[logistic]", "[logistic, mvc-net]"), "--dry-run")
    assert re.findall(r"method=([\w-]+)", said) == ["mvc-net"]


def test_the_euclidean_networks_reach_one_row_each_with_two_seeds(folder):
    methods = "[{method: resnet-34, epochs: 6}, capsulenet], seeds: 2, splits: [60/40], shuffles: 0"
    published = "published: {source: a paper, figures: {60/40: {accuracy: {capsulenet: 0.618}}}}"
    snakemake(
        CONFIG.replace("[logistic]", f"{methods}, {published}").replace(", shuffles: 2", "").partition("apply")[0]
    )
    rows = read_table(folder / "results/metrics.tsv")
    scores = {(row["method"], row["metric"]): float(row["value"]) for row in rows}
    for method in ("resnet-34", "capsulenet"):
        assert scores[method, "log_odds"] != scores[f"{method}+seed1", "log_odds"]
        assert scores[method, "training_processor_seconds"] > 0
    table = (folder / "results/report.html").read_text().partition('class="comparison"')[2].partition("</table>")[0]
    assert re.findall("<tr><td>(.*?)</td>", table) == ["resnet-34 (primary)", "capsulenet", "logistic", "covariates"]
    assert '<td class="published">0.618</td>' in table


def test_the_published_table_passes_a_dry_run(folder):
    for stem in (folder / f"data/parkinsons/sub-{n}/dwi/sub-{n}_dwi" for n in range(8)):
        stem.parent.mkdir(parents=True)
        for ending in (".nii", ".bval", ".bvec"):
            stem.with_suffix(ending).touch()
    people = "".join(f"sub-{n}\t{['control', 'PD'][n % 2]}\n" for n in range(8))
    (folder / "data/parkinsons/participants.tsv").write_text("participant_id\tgroup\n" + people)
    said = snakemake((SNAKEFILE.parent / "examples/table-parkinsons.yaml").read_text(), "--dry-run")
    assert len(set(re.findall(r"method=(\S+)", said))) == 2 * 6 + 1


@pytest.mark.parametrize(
    ("study", "apply", "message"),
    [
        ({"patients": "ALS"}, {}, "studies.s: No subject's group is 'ALS'"),
        ({"methods": ["odf-manifoldnet"]}, {}, "only tensors"),
        ({"cohort": "scans", "patients": "patient", "tracts": ["CST"]}, {}, "no tract called CST"),
        ({}, {"a": {"cohort": "scans", "model": "s/logistic"}}, "apply.a: the model reads AFQ's tracts"),
    ],
)
def test_what_a_cohort_cannot_serve_is_refused_before_any_job(folder, study, apply, message):
    cohorts = {
        "old": {"source": "afq", "nodes": "old.csv", "subjects": "people.csv"},
        "scans": {"source": "simulated", "subjects": 8, "disease": {"bundles": ["Left-M1"], "axon_loss": 0.2}},
    }
    study = {"task": "classify", "cohort": "old", "patients": "PD", "methods": ["logistic"]} | study
    with pytest.raises(InputError, match=message):
        compared_methods(Plan(validate({"cohorts": cohorts, "studies": {"s": study}, "apply": apply})))


@pytest.mark.parametrize(
    ("study", "apply"),
    [({"cohort": "real"}, {}), ({"test_cohort": "real"}, {}), ({}, {"a": {"cohort": "real", "model": "s/logistic"}})],
)
def test_the_stand_in_atlas_is_refused_for_real_scans(folder, study, apply):
    for name in (f"{n}.{ending}" for n in range(6) for ending in ("nii", "bval", "bvec")):
        (folder / name).touch()
    rows = "".join(f"{n},{n}.nii,{['control', 'patient'][n % 2]}\n" for n in range(6))
    (folder / "real.csv").write_text("subject,dwi,group\n" + rows)
    cohorts = {
        "real": {"source": "table", "table": "real.csv"},
        "sim": {"source": "simulated", "subjects": 8, "disease": {"bundles": ["Left-M1"], "axon_loss": 0.2}},
    }
    study = {"task": "classify", "cohort": "sim", "methods": ["logistic"], "atlas": {"stand_in": True}} | study
    with pytest.raises(InputError, match="cohort real is not one"):
        compared_methods(Plan(validate({"cohorts": cohorts, "studies": {"s": study}, "apply": apply})))


def test_a_test_cohort_is_read_with_the_training_cohorts_labels(folder):
    cohorts = {
        "old": {"source": "afq", "nodes": "old.csv", "subjects": "people.csv"},
        "new": {"source": "afq", "nodes": "new.csv", "subjects": "others.csv"},
    }
    study = {"task": "classify", "cohort": "old", "test_cohort": "new", "patients": "PD", "methods": ["logistic"]}
    (folder / "others.csv").write_text("subject,group\n000,control\n001,PD\n")
    with pytest.raises(InputError, match="new needs both labels: No subject's group is 'HC'"):
        compared_methods(Plan(validate({"cohorts": cohorts, "studies": {"s": study}})))
