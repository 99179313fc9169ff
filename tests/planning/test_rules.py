"""A cohort under `plan`, and an FOD study with no one to train on."""

import subprocess

import pytest

from kqfold.cli.run import snakemake_command
from kqfold.config import validate
from kqfold.data.write import write_scan
from kqfold.errors import InputError
from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.subject import make_gradients, simulate
from kqfold.provenance import read_json
from kqfold.tables import read_table
from kqfold.workflow.plan import Plan

CONFIG = """
cohorts: {pilots: {source: table, table: scans.csv}}
plan:
  short: {cohort: pilots, directions: 10, k_rates: [], methods: [csd], tr: 2, tolerance: {fa: 0.5}}
"""
ONE = {"cohorts": {"one": {"source": "simulated", "subjects": 1}}}


def test_a_cohort_gets_its_answer_and_a_sparse_scan_is_set_aside(tmp_path):
    for name, directions in (("dense", 45), ("sparse", 12)):
        grid, gradients = brain_grid(4, 1), make_gradients({0: 2, 1000: directions})
        write_scan(tmp_path / name, simulate(grid, gradients, 4).dense, grid, gradients)
    (tmp_path / "scans.csv").write_text("subject,dwi\n1,dense.nii.gz\n2,sparse.nii.gz\n")
    (tmp_path / "config.yaml").write_text(CONFIG)
    done = subprocess.run(snakemake_command(["-c1"]), cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 3, done.stderr
    assert "pilots/sub-2, under plan.short: sparse.nii.gz: It is too sparse" in done.stderr
    folder = tmp_path / "results/plan/short"
    [mean], [own] = (read_table(folder / name) for name in ("protocols.tsv", "scans.tsv"))
    assert (mean["fa_error"], mean["scans_within"], own["scan"]) == (own["fa_error"], "1", "sub-1")
    assert read_json(folder / "plan.json")["Shortest"] == {"csd": "10b1000"}
    assert (folder / "sub-1/dwi/sub-1_10b1000.dvs").exists()
    assert "is 10b1000 (0 min 22 s" in (tmp_path / "results/report.html").read_text()


@pytest.mark.parametrize(
    ("entry", "message"),
    [({"cohort": "other"}, "plan.a names the cohort 'other'"), ({"methods": ["mvvs"]}, "plan.a: model 'mvvs' is not")],
)
def test_a_wrong_entry_stops_the_run_before_any_job(entry, message):
    with pytest.raises(InputError, match=message):
        Plan(validate(ONE | {"plan": {"a": {"cohort": "one", **entry}}}))


def test_an_fod_study_needs_training_subjects_only_if_it_trains():
    def parts(*methods):
        study = {"task": "fod", "cohort": "one", "samplings": [0.25], "methods": methods}
        return {part: len(scans) for part, scans in Plan(validate(ONE | {"studies": {"s": study}})).parts["s"].items()}

    assert parts("joint", {"method": "kqnet", "start": "shipped", "epochs": 0}) == {
        "train": 0,
        "validation": 0,
        "test": 1,
    }
    with pytest.raises(InputError, match="no one to train on"):
        parts("mvvs")
