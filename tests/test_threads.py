"""Each library is asked how many threads it would use, in a fresh process. Nothing here is timed."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from kqfold import threads

needs_two_cores = pytest.mark.skipif(
    not hasattr(os, "sched_setaffinity") or threads.allocated() < 2, reason="a limit shows only on two cores of Linux"
)
LIBRARIES = "import numba, scipy.linalg, SimpleITK, torch"
REPORT = f"""
{LIBRARIES}
import json, pathlib, threading, time, threadpoolctl
from kqfold import threads
from kqfold.physics import mrtrix

def worker(_):
    time.sleep(0.05)
    return threading.get_ident()

mrtrix.run([sys.executable, "-c", "import sys; open('argv', 'w').write(' '.join(sys.argv))"], pathlib.Path())
words = open("argv").read().split()
print(json.dumps({{
    "numba": numba.get_num_threads(),
    "torch": torch.get_num_threads(),
    "SimpleITK": SimpleITK.ProcessObject.GetGlobalDefaultNumberOfThreads(),
    "each": len(set(threads.each(worker, range(4)))),
    "MRtrix3": int(words[words.index("-nthreads") + 1]),
    **{{pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()}},
}}))
"""
COMMAND = """
import typer
from kqfold.cli.options import scan_command
app = typer.Typer()
app.command()(scan_command(lambda files, reading: None))
app({}, standalone_mode=False)
"""
JOB = """
from types import SimpleNamespace as Job
from kqfold.workflow.job import run
asks = {"rule": "a", "threads": 1, "resources": Job(mem_mb=1)}
run(Job(**asks, config={"trust": []}, output={}, log=["log"], params=Job(args={})), lambda: None)
"""
ONE_CORE = "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
CASES = {
    "no limit": (COMMAND.format(["dwi.nii"]), {}, None),
    "--threads": (COMMAND.format(["dwi.nii", "--threads=1"]), {}, 1),
    "a job's threads, with the libraries loaded": (LIBRARIES + JOB, {}, 1),
    "affinity, against --threads": (ONE_CORE + COMMAND.format(["dwi.nii", "--threads=8"]), {}, 1),
    "SLURM, with no affinity": (COMMAND.format(["dwi.nii"]), {"SLURM_CPUS_PER_TASK": "1"}, 1),
}


def unlimited():
    return {key: value for key, value in os.environ.items() if not ("THREADS" in key or key.startswith("SLURM"))}


@needs_two_cores
@pytest.mark.parametrize("case", CASES)
def test_every_library_obeys(case, tmp_path):
    program, environment, expected = CASES[case]
    command = [sys.executable, "-c", f"import os, sys\n{program}\n{REPORT}"]
    counts = json.loads(subprocess.check_output(command, cwd=tmp_path, env=unlimited() | environment))
    assert any("blas" in name.lower() for name in counts)
    if expected:
        assert counts == dict.fromkeys(counts, expected)
    else:
        assert min(counts.values()) > 1


@needs_two_cores
def test_reading_solving_and_writing_start_no_second_worker(tmp_path):
    """Compression included: at no moment of `kqfold fod --threads 1` is there more than one thread beside the main."""
    program = """
import sys, threading
from pathlib import Path
from kqfold.cli.app import app
from kqfold.data.write import write_scan
from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.subject import make_gradients, simulate

subject = simulate(brain_grid(4, 3), make_gradients({0: 1, 1000: 20}), 0)
write_scan(Path("dwi"), subject.dense, subject.anatomy.grid, subject.gradients)
alive, start = [], threading.Thread.start
threading.Thread.start = lambda self: (start(self), alive.append(threading.active_count()))
app(["fod", "dwi.nii.gz", "out", "--threads", sys.argv[1]], standalone_mode=False)
print(max(alive, default=1) - 1)
"""
    workers = [
        int(subprocess.check_output([sys.executable, "-c", program, count], cwd=tmp_path, env=unlimited()))
        for count in "12"
    ]
    assert workers == [1, 2]
    assert Path(tmp_path / "out/wm_fod.nii.gz").exists()


@pytest.mark.parametrize(
    ("contents", "expected"),
    [
        (["max 100000"], 8),
        (["250000 100000"], 3),
        (["5000 100000"], 1),
        (["-1", "100000"], 8),
        (["200000", "100000"], 2),
    ],
)
def test_a_containers_quota_limits_the_cores(contents, expected, tmp_path, monkeypatch):
    files = [tmp_path / str(index) for index in range(len(contents))]
    for file, text in zip(files, contents, strict=True):
        file.write_text(text + "\n")
    monkeypatch.setattr(threads, "QUOTAS", ([tmp_path / "absent"], files))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(os, "environ", unlimited())
    assert threads.allocated() == expected
