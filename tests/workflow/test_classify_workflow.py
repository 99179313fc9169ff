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
