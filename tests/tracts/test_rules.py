import subprocess
import sys
from pathlib import Path

import numpy as np

from kqfold.data.files import Reading, ScanFiles
from kqfold.stages.extract_tracts import extract_tracts
from kqfold.tracts.settings import Atlas

COHORT = "cohorts: {sim: {source: simulated, subjects: %d, protocol: clinical, voxel: 4, disease: %s}}\n"
DISEASE = "{bundles: [Left-M1], axon_loss: 0.2}"


def snakemake(folder, config, *arguments):
    (folder / "config.yaml").write_text(config)
    command = [sys.executable, "-m", "snakemake", *arguments, "-c1", "-s", Path(__file__).parents[2] / "Snakefile"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_the_rules_give_what_the_stage_gives(tmp_path):
    page = "results/cohorts/sim/atlas-standin_tracts.html"
    run = snakemake(tmp_path, COHORT % (1, DISEASE), page)
    assert run.returncode == 0, run.stderr
    assert "<strong>stand-in" in (tmp_path / page).read_text()
    stem = tmp_path / "results/sourcedata/sim/sub-001"
    files = ScanFiles(dwi=f"{stem}_dwi.nii.gz", mask=f"{stem}_mask.nii.gz")
    extract_tracts(files, Reading(), Atlas(stand_in=True), tmp_path / "direct")
    ruled = np.load(tmp_path / "results/cohorts/sim/sub-001/dwi/sub-001_atlas-standin_tracts/tensors.npy")
    assert np.isfinite(ruled).all()
    np.testing.assert_allclose(ruled, np.load(tmp_path / "direct/tensors.npy"), atol=0.01)


def test_a_missing_atlas_stops_the_run_before_any_job(tmp_path):
    study = "studies: {pd: {task: classify, cohort: sim, methods: [logistic], atlas: {folder: nowhere}}}"
    run = snakemake(tmp_path, COHORT % (20, DISEASE) + study)
    assert run.returncode != 0
    assert "The atlas nowhere is not a folder" in run.stderr
    assert not (tmp_path / "results").exists()
