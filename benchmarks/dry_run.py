"""Time a dry run of an HCP study at three rates, and the listing of a BIDS tree, as the cohort grows.

python benchmarks/dry_run.py [SUBJECTS ...]
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from kqfold.cli.run import snakemake_command
from kqfold.sources.bids import BIDSCohort

STUDY = {"task": "fod", "cohort": "hcp", "samplings": [0.07, 0.11, 0.2], "methods": ["mvvs", "mvc", "sphereconv"]}


def dry_run(subjects: int, folder: Path) -> str:
    cohort = {"source": "hcp", "subjects": list(range(100_000, 100_000 + subjects)), "keep_raw": False}
    (folder / "config.yaml").write_text(yaml.safe_dump({"cohorts": {"hcp": cohort}, "studies": {"paper": STUDY}}))
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    printed = subprocess.check_output(snakemake_command(["--dry-run"]), cwd=folder, text=True, stderr=subprocess.STDOUT)
    seconds, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    jobs = next(line.split()[1] for line in printed.splitlines() if line.startswith("total "))
    return f"dry run of {jobs} jobs in {seconds:.1f} s ({cpu:.1f} s of CPU)"


def bids_listing(subjects: int, folder: Path) -> str:
    for number in range(subjects):
        dwi = folder / f"sub-{number}/ses-1/dwi"
        dwi.mkdir(parents=True)
        for ending in ("nii.gz", "bval", "bvec", "json"):
            (dwi / f"sub-{number}_ses-1_dwi.{ending}").touch()
    start = time.perf_counter()
    BIDSCohort(source="bids", folder=folder).entries(folder)
    return f"BIDS listing in {time.perf_counter() - start:.2f} s"


if __name__ == "__main__":
    for count in map(int, sys.argv[1:] or (432, 4320)):
        with tempfile.TemporaryDirectory() as scratch:
            print(f"{count} subjects: {dry_run(count, Path(scratch))}; {bids_listing(count, Path(scratch))}")
