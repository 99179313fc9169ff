"""The config of the paper's FOD table: as it stands, and shrunk until it runs in seconds."""

import re
from pathlib import Path

import yaml

from kqfold.tables import read_table

TABLE = Path(__file__).parents[2] / "examples/table-fod.yaml"


def test_a_dry_run_plans_the_papers_study_without_asking_the_bucket(planned_on_hcp):
    jobs = planned_on_hcp(TABLE, 432)
    models = 3 * (2 + 6 * 2)  # rates, baselines, networks and seeds
    expected = {"reference": 432, "mrtrix_responses": 392 - 20, "train_fod": models, "evaluate_fod": 40 * models}
    assert {rule: jobs[rule] for rule in expected} == expected


def test_the_papers_rivals_reach_the_report_beside_its_figures(snakemake, tmp_path):
    names = ["s2-unet", "cnn-3d", "fod-net"]
    study = yaml.safe_load(TABLE.read_text())["studies"]["table"]
    figures = study["published"]["figures"]["11pct"]["angular_error"]
    study["published"]["figures"] = {"11pct": {"angular_error": {name: figures[name] for name in names[:2]}}}
    study |= {"split": {"validation": 0, "test": 1}, "samplings": ["11%"], "backend": "builtin", "seeds": 1}
    study["methods"] = [{"method": name, "epochs": 3} for name in names]
    cohort = {"source": "simulated", "subjects": 2, "protocol": {0: 3, 1000: 30, 2000: 30}, "voxel": 5}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump({"cohorts": {"hcp": cohort}, "studies": {"table": study}}))
    snakemake()

    rows = read_table(tmp_path / "results/metrics.tsv")
    pooled = {(row["method"], row["metric"]): row.get("value") for row in rows if row["subject"] == "pooled"}
    page = (tmp_path / "results/report.html").read_text("utf-8")
    assert "published angular error" in page
    labels = {"Spherical U-net": "10.93", "3-D CNN": "11.60", "FOD-Net": "\N{EN DASH}"}
    for name, (label, published) in zip(names, labels.items(), strict=True):
        assert all(float(pooled[name, key]) > 0 for key in ("bnmse", "training_seconds", "seconds_per_sample"))
        cells = re.findall(r"<td.*?>(.*?)</td>", re.search(rf"<tr><td>{label}</td>.*?</tr>", page, re.DOTALL)[0])
        assert f"{int(pooled[name, 'weights']):,}" in cells
        assert cells[-1] == published
