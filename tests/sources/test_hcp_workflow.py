"""The whole workflow on a bucket of simulated scans under HCP's keys."""

import os
import signal
import subprocess
import sys
import threading
import time

import nibabel as nib
import numpy as np
import yaml

from kqfold.sources.simulated import SimulatedCohort
from kqfold.stages.simulate import simulate_subject
from kqfold.tables import read_table

# One subject lacks a third of the volumes, as many of HCP's do.
DIRECTIONS = {"100307": 12, "102008": 8}
NO_DIFFUSION = "107220"
STUDY = {
    "task": "fod",
    "cohort": "hcp",
    "split": {"validation": 0, "test": 1},
    "samplings": [0.3],
    "region": {"slices": 1},
    "patches": 1,
    "methods": [{"method": "eager:MVVSSphereConv", "name": "mvvs", "epochs": 12}],
}
# A method of the user's own, which saves a checkpoint after every epoch.
EAGER = """
from kqfold.methods.fod.volterra import MVVSSphereConv
from kqfold.training import loop

loop.CHECKPOINT_SECONDS = 0
"""


def fill_bucket(s3, folder):
    names = {"data.nii.gz": "dwi.nii.gz", "bvals": "dwi.bval", "bvecs": "dwi.bvec"}
    names["nodif_brain_mask.nii.gz"] = "mask.nii.gz"
    for subject, count in DIRECTIONS.items():
        protocol = {0: 2, 1000: count, 2000: count, 3000: count}
        cohort = SimulatedCohort(source="simulated", subjects=1, voxel=5, slices=7, protocol=protocol)
        simulate_subject(cohort, "hcp", int(subject), None, folder / "scan_dwi.nii.gz")
        s3.put(subject, {f"Diffusion/{name}": (folder / f"scan_{end}").read_bytes() for name, end in names.items()})
    s3.put(NO_DIFFUSION, {"T1w_acpc_dc.nii.gz": b"T1"})


class Project:
    def __init__(self, s3, folder, keep_raw=False):
        self.folder, self.results = folder, folder / "results"
        cohort = s3.settings | {"subjects": [*DIRECTIONS, NO_DIFFUSION], "keep_raw": keep_raw}
        folder.mkdir()
        (folder / "config.yaml").write_text(yaml.safe_dump({"cohorts": {"hcp": cohort}, "studies": {"small": STUDY}}))
        (folder / "eager.py").write_text(EAGER)

    def run(self, kill_when=lambda: False, targets=()):
        """Run to the end, or until the moment to kill Snakemake and its jobs. Returns what it printed."""
        self.most_images = 0
        command = [sys.executable, "-c", "from kqfold.cli.app import main; main()", "run", *targets, "--cores", "1"]
        with (self.folder / "printed.txt").open("w") as printed:
            run = subprocess.Popen(command, cwd=self.folder, stdout=printed, stderr=printed, start_new_session=True)
        try:
            while run.poll() is None and not kill_when():
                self.most_images = max(self.most_images, len(self.find("sourcedata/hcp/*/*_dwi.nii.gz")))
                time.sleep(0.01)
        finally:
            if run.returncode is None:
                os.killpg(run.pid, signal.SIGKILL)
        self.status = run.wait()
        return (self.folder / "printed.txt").read_text()

    def kill(self, when):
        printed = self.run(when)
        assert self.status == -signal.SIGKILL, printed

    def finish(self):
        printed = self.run()
        assert self.status == 0, printed
        return printed

    def find(self, pattern):
        try:
            return sorted(path.relative_to(self.results) for path in self.results.glob(pattern))
        except FileNotFoundError:  # a job removed a folder meanwhile
            return []

    def scores(self):
        return [row for row in read_table(self.results / "metrics.tsv") if "second" not in row["metric"]]


def test_from_the_bucket_to_the_report_and_again_with_kills(s3, tmp_path):
    fill_bucket(s3, tmp_path)
    whole, broken = Project(s3, tmp_path / "whole"), Project(s3, tmp_path / "l'interrompu 2")

    s3.drops = 2
    printed = whole.finish()
    assert s3.drops == 0
    for text in printed, (whole.results / "report.html").read_text():
        assert f"Left out {NO_DIFFUSION}: no diffusion data" in text
    assert [row["scan"] for row in read_table(whole.results / "cohorts/hcp/qc.tsv")] == [f"sub-{s}" for s in DIRECTIONS]
    assert whole.most_images == 1
    assert not whole.find("sourcedata/hcp/*/*_dwi.nii.gz")
    for path in whole.folder.rglob("*"):
        assert path.is_dir() or not any(key.encode() in path.read_bytes() for key in s3.keys), path
    s3.requests.clear()
    assert "Nothing to be done" in whole.finish()
    assert not s3.requests

    halfway, killed = threading.Event(), threading.Event()
    s3.drops, s3.halfway = 1, lambda: (halfway.set(), killed.wait(60))
    broken.kill(halfway.is_set)
    killed.set()
    assert not broken.find("sourcedata/hcp/*/*_dwi.nii.gz")
    broken.kill(lambda: broken.find("logs/reference/**/*.log"))
    assert not broken.find("studies/**/*_desc-reference_fod.nii.gz")
    broken.kill(lambda: broken.find("studies/small/models/*/mvvs.checkpoint"))
    assert not broken.find("studies/small/models/*/mvvs/model.json")
    broken.finish()

    assert broken.find("**/*") == whole.find("**/*")
    assert broken.scores() == whole.scores()
    images = whole.find("studies/**/*_fod.nii.gz")
    assert len(images) == 5  # two references, and three methods on the test subject
    for name in images:
        np.testing.assert_array_equal(*(nib.load(each.results / name).dataobj for each in (whole, broken)))
    (weights,) = whole.find("studies/small/models/*/mvvs/weights.safetensors")
    assert (broken.results / weights).read_bytes() == (whole.results / weights).read_bytes()


def test_downloads_can_be_made_ahead(s3, tmp_path):
    fill_bucket(s3, tmp_path)
    project = Project(s3, tmp_path / "ahead", keep_raw=True)
    printed = project.run(targets=["download"])
    assert len(project.find("sourcedata/hcp/*/*_dwi.nii.gz")) == len(DIRECTIONS), printed
    assert not project.find("work")
