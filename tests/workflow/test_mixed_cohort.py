"""A cohort of two protocols and three bad scans, under `apply`."""

import os
import re
import subprocess
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from kqfold.cli.run import snakemake_command
from kqfold.data.write import write_scan
from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.subject import make_gradients, simulate
from kqfold.provenance import read_json
from kqfold.tables import read_table

SHELLS = {"good": 1000, "higher": 2000, "cut": 1000, "mislabelled": 1000, "incomplete": 1000}


def run(*subjects):
    Path("scans.csv").write_text("subject,dwi\n" + "".join(f"{name},my scans/{name}.nii.gz\n" for name in subjects))
    done = subprocess.run(snakemake_command(["-c1"]), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return done.returncode, done.stdout


def test_bad_scans_are_set_aside_in_every_run_and_protocols_are_kept_apart(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, (name, b) in enumerate(SHELLS.items()):
        gradients, grid = make_gradients({0: 1, b: 12}), brain_grid(5, 2)
        write_scan(Path("my scans", name), simulate(grid, gradients, seed).dense, grid, gradients)
    os.truncate("my scans/cut.nii.gz", 5000)
    Path("my scans/incomplete.bvec").unlink()
    np.savetxt("my scans/mislabelled.bval", 3 * np.loadtxt("my scans/mislabelled.bval")[None])
    config = "cohorts: {clinic: {source: table, table: scans.csv}}\napply: {fods: {cohort: clinic, model: csd}}"
    Path("config.yaml").write_text(config)

    status, said = run(*SHELLS)
    assert status == 3, said
    assert re.search(r"Provided resources: gpu=\D*1\D*, mem_mb=", said)
    cut, incomplete, mislabelled, count = last = said.splitlines()[-4:]
    assert "no incomplete.bvec" in incomplete
    assert "sub-cut: my scans/cut.nii.gz" in cut
    assert "Check the b-values" in mislabelled
    assert "3 scan(s) were set aside" in count
    applied = Path("results/apply/fods")
    rows = read_table(applied / "scans.tsv")
    assert [row["status"] for row in rows] == ["done", "done", *["set aside"] * 3]
    assert [row["protocol"] for row in rows[:2]] == [f"12 at b={b}; 5 x 5 x 5 mm" for b in (1000, 2000)]
    assert sorted(path.parts[3] for path in applied.glob("*/dwi/*_fod.nii.gz")) == ["sub-good", "sub-higher"]
    page = Path("results/report.html").read_text()
    assert "apply.fods has 2 protocols" in page
    assert "my scans/cut.nii.gz" in page.rpartition("applied to new scans")[0]
    _, dataset, path = read_json(applied / "sub-good/dwi/sub-good_label-WM_fod.json")["Sources"][0].split(":")
    link = read_json(applied / "dataset_description.json")["DatasetLinks"][dataset]
    assert (applied / link / unquote(path)).samefile("my scans/good.nii.gz")

    status, said = run(*SHELLS)
    assert (status, said.splitlines()[-4:]) == (3, last)
    assert "rule survey" not in said
    assert "rule apply_fod" not in said
