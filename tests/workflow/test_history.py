"""Whatever was done to a cohort before, a run ends with the results of a fresh one.

KQFOLD_HISTORIES sets how many random histories are tried with a run after every change. Without it, one short history
has every kind of change.
"""

import os
import random
import shutil
import subprocess

import pytest
import yaml

from kqfold.cli.run import snakemake_command
from kqfold.data.write import write_scan
from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.subject import make_gradients, simulate

HISTORIES = int(os.environ.get("KQFOLD_HISTORIES", "0"))
LONG_AGO = 10**9, 10**9  # the dates of every input, so that only contents tell them apart
ENDINGS = (".nii.gz", ".bval", ".bvec")


class Cohort:
    def __init__(self, folder, seed):
        self.folder, self.random = folder, random.Random(seed)
        self.subjects, self.made = [], 0
        self.applications, self.threshold = {"first": "csd"}, 80
        self.add()
        self.add()

    def write(self, subject):
        self.made += 1
        gradients, grid = make_gradients({0: 1, 1000: self.random.choice([12, 16])}), brain_grid(5, 2)
        files = write_scan(self.folder / "scans" / subject, simulate(grid, gradients, self.made).dense, grid, gradients)
        for path in files.paths():
            os.utime(path, LONG_AGO)

    def add(self):
        subject = self.random.choice([name for name in "ABCDEFGH" if name not in self.subjects])
        self.subjects.insert(self.random.randint(0, len(self.subjects)), subject)
        self.write(subject)

    def remove(self):
        self.subjects.remove(self.random.choice(self.subjects))
        if len(self.subjects) < 2:
            self.add()

    def reorder(self):
        self.subjects.append(self.subjects.pop(0))

    def replace(self):
        self.write(self.random.choice(self.subjects))

    def swap(self):
        first, second = self.random.sample(self.subjects, 2)
        for ending in ENDINGS:
            for old, new in ((first, "held"), (second, first), ("held", second)):
                (self.folder / "scans" / f"{old}{ending}").rename(self.folder / "scans" / f"{new}{ending}")

    def spoil(self):
        path = self.folder / "scans" / f"{self.random.choice(self.subjects)}.nii.gz"
        os.truncate(path, path.stat().st_size // 2)
        os.utime(path, LONG_AGO)

    def delete_an_output(self):
        (self.folder / self.random.choice(list(self.results()))).unlink()

    def change_a_setting(self):
        self.threshold = self.random.choice([value for value in (20, 50, 80) if value != self.threshold])

    def change_the_application(self):
        self.applications = {self.random.choice(["first", "second"]): self.random.choice(["csd", "smoothed-csd"])}

    def run(self):
        rows = "".join(f"{subject},scans/{subject}.nii.gz\n" for subject in self.subjects)
        (self.folder / "scans.csv").write_text("subject,dwi\n" + rows)
        cohort = {
            "source": "table",
            "table": "scans.csv",
            "scan_reading": {min(self.subjects): {"b0_threshold": self.threshold}},
        }
        apply = {name: {"cohort": "clinic", "model": model} for name, model in self.applications.items()}
        (self.folder / "config.yaml").write_text(yaml.safe_dump({"cohorts": {"clinic": cohort}, "apply": apply}))
        done = subprocess.run(snakemake_command(["-c1"]), cwd=self.folder, capture_output=True, text=True)
        assert done.returncode in (0, 3), done.stderr
        return done.returncode

    def results(self):
        """Every file but the logs, and the records of inputs, which hold their dates."""
        files = sorted(path.relative_to(self.folder) for path in (self.folder / "results").rglob("[!.]*"))
        return {
            path: (self.folder / path).read_bytes()
            for path in files
            if path.parts[1] not in ("logs", "records") and (self.folder / path).is_file()
        }


CHANGES = [
    Cohort.add,
    Cohort.remove,
    Cohort.reorder,
    Cohort.replace,
    Cohort.swap,
    Cohort.delete_an_output,
    Cohort.change_a_setting,
]


@pytest.mark.parametrize("seed", range(HISTORIES or 1))
def test_a_history_ends_with_the_results_of_a_fresh_run(tmp_path, seed):
    cohort = Cohort(tmp_path, seed)
    status = cohort.run()
    changes = cohort.random.sample(CHANGES, len(CHANGES))
    if HISTORIES:
        choices = [*CHANGES, Cohort.spoil, Cohort.change_the_application]
        changes = cohort.random.sample(choices, 4)
    for change in changes:
        change(cohort)
        if HISTORIES or change is changes[-1]:
            status = cohort.run()
    found = cohort.results()
    for name in ("results", ".snakemake"):
        shutil.rmtree(tmp_path / name)
    assert cohort.run() == status
    fresh = cohort.results()
    assert list(found) == list(fresh)
    assert [path for path in fresh if found[path] != fresh[path]] == []
