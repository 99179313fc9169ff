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
FEWEST = 3  # subjects: two to swap, and one that is spared
ENDINGS = (".nii.gz", ".bval", ".bvec")


class Cohort:
    def __init__(self, folder, seed):
        self.folder, self.random = folder, random.Random(seed)
        self.subjects, self.made = [], 0
        self.applications, self.readings = {"first": "csd"}, {}
        self.spared = None  # until the next run it only loses files, so that no other change hides the loss
        for _ in range(FEWEST):
            self.add()

    def choose(self, count=1):
        return self.random.sample([subject for subject in self.subjects if subject != self.spared], count)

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
        (subject,) = self.choose()
        if len(self.subjects) == FEWEST:
            self.add()
        self.subjects.remove(subject)
        self.readings.pop(subject, None)

    def reorder(self):
        self.subjects.append(self.subjects.pop(0))

    def replace(self):
        self.write(*self.choose())

    def swap(self):
        first, second = self.choose(2)
        for ending in ENDINGS:
            for old, new in ((first, "held"), (second, first), ("held", second)):
                (self.folder / "scans" / f"{old}{ending}").rename(self.folder / "scans" / f"{new}{ending}")

    def spoil(self):
        path = self.folder / "scans" / f"{self.choose()[0]}.nii.gz"
        os.truncate(path, path.stat().st_size // 2)
        os.utime(path, LONG_AGO)

    def delete_an_output(self):
        own = [path for path in self.results() if f"sub-{self.spared}" in path.parts]
        (self.folder / self.random.choice(own)).unlink()

    def change_a_setting(self):
        self.readings[self.choose()[0]] = {"b0_threshold": self.random.randrange(80)}

    def change_the_application(self):
        self.applications = {self.random.choice(["first", "second"]): self.random.choice(["csd", "smoothed-csd"])}

    def run(self):
        rows = "".join(f"{subject},scans/{subject}.nii.gz\n" for subject in self.subjects)
        (self.folder / "scans.csv").write_text("subject,dwi\n" + rows)
        cohort = {"source": "table", "table": "scans.csv", "scan_reading": self.readings}
        apply = {name: {"cohort": "clinic", "model": model} for name, model in self.applications.items()}
        (self.folder / "config.yaml").write_text(yaml.safe_dump({"cohorts": {"clinic": cohort}, "apply": apply}))
        done = subprocess.run(snakemake_command(["-c1"]), cwd=self.folder, capture_output=True, text=True)
        assert done.returncode in (0, 3), done.stderr
        self.spared = self.random.choice(self.subjects)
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
