"""A study on a table of the user's files, through Snakemake, in a copy of the project whose code can be edited."""

import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import nibabel as nib
import pytest

from kqfold.data.write import write_scan
from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.subject import make_gradients, simulate
from kqfold.provenance import read_json, sidecar_of
from kqfold.tables import read_table

ROOT = Path(__file__).parents[2]
SCANS = "José's $scans (1.5 T)"
CONFIG = """
training_threads: 1
cohorts:
  old: {source: table, table: old.csv}
  new: {source: table, table: new.csv}
studies:
  fod:
    task: fod
    cohort: old
    split: {validation: 0, test: 1}
    region: {slices: 1}
    samplings: [0.3]
    patches: 1
    methods: [{method: mvvs, epochs: 1}]
apply:
  net: {cohort: new, model: fod/mvvs}
  plain: {cohort: new, model: csd}
"""


def list_subjects(path, *subjects):
    path.write_text(
        "subject,dwi\n" + "".join(f"{name},{SCANS}/{number}.nii.gz\n" for name, number in subjects), "utf-8"
    )


def snakemake(folder, *options):
    command = [sys.executable, "-m", "snakemake", "--cores", "1", *options]
    environment = os.environ | {"PYTHONPATH": str(folder / "lib")}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def jobs_in(said):
    return Counter(re.findall(r"^(?:local)?(?:rule|checkpoint) (\w+):", said, re.MULTILINE))


def pending(folder):
    status, said = snakemake(folder, "--dry-run")
    assert status == 0, said
    return jobs_in(said)


def edit(path, old, new):
    assert old in path.read_text("utf-8")
    path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    for name in ("lib", "rules", "scripts", "envs", "profiles"):
        shutil.copytree(ROOT / name, folder / name)
    shutil.copy(ROOT / "Snakefile", folder)
    (folder / "config.yaml").write_text(CONFIG)
    gradients, grid = make_gradients({0: 2, 1000: 16, 2000: 20}), brain_grid(4, 3)
    for number in range(4):
        write_scan(folder / SCANS / str(number), simulate(grid, gradients, number).dense, grid, gradients)
    list_subjects(folder / "old.csv", ("010", 0), ("sub-02", 1))
    list_subjects(folder / "new.csv", ("<b>", 2))
    status, said = snakemake(folder)
    assert status == 0, said
    return folder


def test_results(finished):
    results = finished / "results"
    rows = read_table(results / "metrics.tsv")
    pooled = {(row["method"], row["metric"]): float(row["value"]) for row in rows if row["subject"] == "pooled"}
    assert pooled["csd", "bnmse"] == 1
    assert pooled["mvvs", "rate"] == pytest.approx(0.3, abs=0.01)
    assert all(0.5 < pooled[method, "acc"] < 1 for method in ("csd", "smoothed-csd", "mvvs"))
    assert {row["protocol"] for row in rows} == {"16 at b=1000, 20 at b=2000; 4 x 4 x 4 mm"}
    page = (results / "report.html").read_text("utf-8")
    summary = page.partition("</nav>")[0]
    assert all(words in summary for words in ("had the lowest bNMSE", "MVVS + SphereConv", "order is provisional"))
    assert "rank by" not in page
    assert all(source.startswith("data:") for source in re.findall(r'src="([^"]*)', page))
    assert all((results / link).is_file() for link in re.findall(r'href="(?!data:|#)([^"]*)', page))
    assert "<b>" not in page
    assert [row["scan"] for row in read_table(results / "cohorts/old/qc.tsv")] == ["sub-010", "sub-02"]
    (applied,) = results.glob("apply/net/sub-*/dwi/sub-*_label-WM_fod.nii.gz")
    assert nib.load(applied).shape == (*brain_grid(4, 3).shape, 45)
    bases = [read_json(sidecar_of(image))["SphericalHarmonics"] for image in results.glob("**/*_fod.nii.gz")]
    assert bases == [{"Basis": "MRtrix3", "Degree": 8, "Axes": "world"}] * 7  # 2 references, 3 methods, 2 applied
    assert "Nothing to be done" in snakemake(finished)[1]


@pytest.mark.parametrize(
    ("file", "old", "new", "rerun", "kept"),
    [
        ("config.yaml", "epochs: 1", "epochs: 2", {"train_fod": 1, "evaluate_fod": 1, "apply_fod": 1}, "undersample"),
        ("config.yaml", "[0.3]", "[{rate: 0.3, power: 4.0}]", {}, "summary"),
        ("lib/kqfold/layers/sphereconv.py", "TERMS = 4", "TERMS = 3", {"train_fod": 1, "apply_fod": 1}, "undersample"),
        ("lib/kqfold/methods/registry.py", '"joint": M', '"new": MethodRecord("new:New"), "joint": M', {}, "summary"),
        ("lib/kqfold/layers/sphereconv.py", "DeepSphere's", "The", {}, "summary"),
        ("lib/kqfold/metrics/fod.py", "ERROR_CAP = 2.0", "ERROR_CAP = 3.0", {"evaluate_fod": 3}, "train_fod"),
        ("lib/kqfold/studies/fod/report.html", "Lower is", "Less is", {"summarise_fod": 1}, "evaluate_fod"),
    ],
)
def test_a_change_reruns_what_depends_on_it_and_nothing_else(finished, file, old, new, rerun, kept):
    before = (finished / file).read_bytes()
    edit(finished / file, old, new)
    try:
        jobs = pending(finished)
    finally:
        (finished / file).write_bytes(before)
    assert {rule: jobs[rule] for rule in rerun} == rerun
    assert kept not in jobs


def test_a_file_lost_from_a_model_is_made_again_but_new_dates_and_a_lost_snakemake_folder_cost_nothing(finished):
    for path in (*(finished / SCANS).iterdir(), *(finished / "scripts").iterdir()):
        path.touch()
    weights = finished / "results/studies/fod/models/30pct/mvvs/weights.safetensors"
    hidden = [path.rename(path.with_suffix(".hidden")) for path in (weights, finished / ".snakemake/metadata")]
    try:
        jobs = pending(finished)
    finally:
        shutil.rmtree(finished / ".snakemake/metadata")
        hidden[0].rename(weights)
        hidden[1].rename(finished / ".snakemake/metadata")
    assert jobs == dict.fromkeys(
        ["train_fod", "evaluate_fod", "summarise_fod", "apply_fod", "applied_table", "summary", "all"], 1
    )


def test_bad_scans_stop_a_study_and_are_listed_together_in_the_last_lines(finished):
    scans = finished / SCANS
    for name in ("cut", "short"):
        for ending in ("nii.gz", "bval", "bvec"):
            shutil.copy(scans / f"3.{ending}", scans / f"{name}.{ending}")
    os.truncate(scans / "cut.nii.gz", 200_000)
    edit(scans / "short.bval", "0 0 ", "0 ")
    list_subjects(finished / "old.csv", ("010", 0), ("sub-02", 1), ("a", "cut"), ("b", "short"))
    status, said = snakemake(finished)
    list_subjects(finished / "old.csv", ("010", 0), ("sub-02", 1))
    assert status == 1
    assert re.search(r"2 problem.*\n.*sub-a.*cut\.nii\.gz.*\n.*sub-b.*37.*\n.*check/all\.log.*\n\Z", said), said
    assert "Traceback" not in said
    assert "rule slab" not in said


def test_a_new_scan_runs_only_its_own_jobs(finished):
    list_subjects(finished / "new.csv", ("<b>", 2), ("c", 3))
    summaries = {"check": 1, "quality": 1, "applied_table": 2, "summary": 1, "ending": 1, "all": 1}
    edit(finished / "config.yaml", "model: csd", "model: smoothed-csd")  # not to be hidden by the new check
    status, said = snakemake(finished)
    assert status == 0, said
    assert jobs_in(said) == {"survey": 1, "apply_fod": 1 + 2, **summaries}
