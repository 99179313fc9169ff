"""A forked job is held to what Snakemake's own process would do."""

import json
import sys

import pytest
import yaml

from kqfold.workflow.forking import FEWEST_JOBS
from kqfold.workflow.job import TOOK

COHORT = {"source": "simulated", "subjects": FEWEST_JOBS, "protocol": {0: 1, 1000: 6}, "voxel": 4, "slices": 2}
SCANS = [f"results/sourcedata/sim/sub-{number:03}_dwi.nii.gz" for number in range(1, FEWEST_JOBS + 1)]
# It runs in every new interpreter, and in no fork.
SITECUSTOMIZE = "import sys; open('started', 'a').write(f'{sys.orig_argv[-1]!r}\\n')"


@pytest.mark.skipif(sys.platform != "linux", reason="jobs are forked on Linux alone")
def test_forks_write_what_fresh_processes_do_and_import_nothing_from_the_runs_folder(snakemake, tmp_path, monkeypatch):
    (tmp_path / "config.yaml").write_text(yaml.safe_dump({"cohorts": {"sim": COHORT}}))
    (tmp_path / "threadpoolctl.py").write_text("open('imported', 'w')")
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(SITECUSTOMIZE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=":")

    def fresh_jobs():
        return (tmp_path / "started").read_text().count("run_stage.py")

    snakemake(*SCANS)
    forked = (tmp_path / SCANS[0]).read_bytes()
    assert fresh_jobs() == 0
    snakemake(SCANS[0], "--force")
    assert fresh_jobs() == 1
    assert (tmp_path / SCANS[0]).read_bytes() == forked
    assert not (tmp_path / "imported").exists()
    for log in (tmp_path / "results/logs/simulate").rglob("*.log"):
        took = json.loads(log.read_text().splitlines()[-1].removeprefix(TOOK))
        assert took["rule"] == "simulate"
        assert 50 < took["peak_mb"] < took["mem_mb"]
