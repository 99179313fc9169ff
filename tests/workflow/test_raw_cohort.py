"""The quality step in the workflow."""

import numpy as np
import pytest

from kqfold.config import validate
from kqfold.data.files import Reading
from kqfold.data.images import read_image
from kqfold.data.write import write_scan
from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.subject import make_gradients, simulate
from kqfold.provenance import read_json
from kqfold.stages.scan_qc import scan_qc
from kqfold.tables import read_table
from kqfold.workflow.plan import Plan

CONFIG = """
cohorts:
  raw: {source: table, table: scans.csv, subjects: [dark, left], scan_reading: {left: {correct: false}}}
  denoised: {source: table, table: scans.csv, subjects: [dark], preprocess: [denoise]}
apply:
  raw: {cohort: raw, model: csd}
  denoised: {cohort: denoised, model: csd}
"""


@pytest.fixture
def table(tmp_path):
    grid, gradients = brain_grid(4, 3), make_gradients({0: 1, 1000: 12})
    dense = simulate(grid, gradients, 0).dense
    dense[:, :, 1, 5] *= 0.3
    for name in ("dark", "left"):
        write_scan(tmp_path / name, dense, grid, gradients)
    (tmp_path / "scans.csv").write_text("subject,dwi\ndark,dark.nii.gz\nleft,left.nii.gz\n")
    return tmp_path / "scans.csv"


@pytest.mark.usefixtures("table")
def test_rules_use_the_corrected_scan_and_tables_give_the_verdict(snakemake, tmp_path):
    (tmp_path / "config.yaml").write_text(CONFIG)
    snakemake()
    results = tmp_path / "results"
    assert [row["verdict"] for row in read_table(results / "cohorts/raw/qc.tsv")] == ["corrected", "doubtful"]
    mended, left = read_table(results / "apply/raw/scans.tsv")
    assert (mended["quality"], left["quality"]) == ("corrected", "doubtful")
    assert "slice 1 of volume 5" in mended["notes"]
    fods = [read_image(results / f"apply/raw/sub-{n}/dwi/sub-{n}_label-WM_fod.nii.gz")[0] for n in ("dark", "left")]
    change = np.abs(fods[0] - fods[1]).mean(axis=(0, 1, 3))
    assert change[1] > 10 * change[0]
    assert "1 scan(s) of doubtful quality: sub-left" in (results / "report.html").read_text().partition("<h2>")[0]

    [denoised] = read_table(results / "apply/denoised/scans.tsv")
    assert denoised["notes"].startswith(mended["notes"].partition("No mask")[0])
    sidecar = read_json(results / "cohorts/denoised/sub-dark/dwi/sub-dark_desc-preproc_dwi.json")
    assert sidecar["Settings"]["steps"] == ["denoise"]


@pytest.mark.parametrize(("state", "realign"), [({}, True), ({"state": "preprocessed"}, False)])
def test_only_a_cohort_that_says_it_is_preprocessed_is_not_registered(table, state, realign):
    plan = Plan(validate({"cohorts": {"scans": {"source": "table", "table": str(table), **state}}}))
    assert {plan.raw("scans", scan).reading.realign for scan in plan.scans["scans"]} == {realign}


def test_a_scan_too_short_to_denoise_is_set_aside_by_its_survey(tmp_path):
    grid, gradients = brain_grid(4, 3), make_gradients({0: 1, 1000: 8})
    files = write_scan(tmp_path / "short", simulate(grid, gradients, 0).dense, grid, gradients)
    scan_qc(files, Reading(), tmp_path / "survey", tolerant=True, steps=["denoise"])
    assert "short.nii.gz: Denoising needs 12 volumes" in read_json(tmp_path / "survey/survey.json")["Problem"]
