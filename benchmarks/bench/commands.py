"""Each command, from its start to its exit, and each function of the Python API."""

import json
import shutil
import sys
from dataclasses import replace
from functools import partial

import typer
from benchmarks.bench.rules import classifier, studies
from benchmarks.bench.session import KQFOLD, Result, Session

import kqfold
from kqfold.cli.commands import app
from kqfold.data.files import ScanFiles
from kqfold.data.read import read_header
from kqfold.planning.protocols import is_dense

_COMMANDS = typer.main.get_command(app).commands
SCAN_COMMANDS = [name for name, command in _COMMANDS.items() if any(each.name == "dwi" for each in command.params)]
# These read no scan, and run in the folder of the `studies` part.
OTHER_COMMANDS = (
    ("--help",),
    ("run", "--dry-run", "--forceall"),
    ("stats", "nodes.csv", "stats", "--subjects=subjects.csv", "--formula=ad ~ group"),
    ("simulate", "simulated"),
    ("curves", "results/studies/patients", "curves.png"),
    ("check-device", "cpu", "--method=mvvs", "--patches=0"),
)
NEW_DIRECTIONS = 30  # in each shell
# In a session that has called the function before, as a user's loop or notebook has.
SECOND_CALL = """
import json, sys, kqfold
from kqfold.clock import Stopwatch
for _ in range(2):
    watch = Stopwatch()
    getattr(kqfold, sys.argv[1])(**json.loads(sys.argv[2]))
print(*watch.read())
"""


def _directions(files: ScanFiles) -> int:
    return int(read_header(files)[1].counts[1:].max() + NEW_DIRECTIONS)


def run_command(session: Session, command: str, scan: str, **environment: str) -> Result:
    files, out = session.scan(scan), session.scratch(scan, command)
    options = [f"--{key}={path}" for key, path in files if path and key != "dwi"]
    if command == "upsample":
        options += [f"--directions={_directions(files)}"]
    elif command == "tracts":
        options += [f"--atlas={session.atlas(scan).folder}", f"--template={session.atlas(scan).template}"]
    elif command == "bundles":
        options += [f"--atlas={session.tracking(scan).atlas}"] if session.tracking(scan).atlas else []
    elif command == "classify":
        options += [f"--model={classifier(session, scan)}"]
    words = [KQFOLD, command, files.dwi, out, f"--threads={session.threads}", *options]
    result = session.run(f"kqfold {command}, {scan}", words, **environment)
    if command in ("upsample", "preprocess"):
        shutil.rmtree(out)  # gigabytes, at HCP's size
    return result


def commands(session: Session, scan: str) -> None:
    if scan == "small":
        # numba compiles its kernels on first use, and keeps them.
        run_command(session, "fod", scan)
        studies(session)
        folder = session.scratch("small", "studies")
        for words in OTHER_COMMANDS:
            row = " ".join(["kqfold", *words[: 2 if words[0] == "run" else 1]])
            session.once("commands", scan, row, partial(session.run, row, [KQFOLD, *words], folder))
    for command in SCAN_COMMANDS:
        if command == "plan" and not is_dense(read_header(session.scan(scan))[1]):
            continue
        if (row := f"kqfold {command}") not in session.results().get("peers", {}).get(scan, {}):
            session.once("commands", scan, row, partial(run_command, session, command, scan))


def python(session: Session, scan: str) -> None:
    """From the file to a result in memory."""
    files = session.scan(scan)
    more = {"track": {"atlas": session.tracking(scan).atlas}, "upsample": {"directions": _directions(files)}}

    def call(name: str) -> Result:
        arguments = json.dumps({"dwi": files.dwi, "mask": files.mask} | more.get(name, {}), default=str)
        whole = session.run(row := f"kqfold.{name}, {scan}", [sys.executable, "-c", SECOND_CALL, name, arguments])
        seconds, processor = map(float, session.log(row).read_text().split()[-2:])
        return replace(whole, seconds=seconds, processor=processor)

    for name in sorted(set(kqfold.__all__) - {"InputError"}):
        session.once("python", scan, f"kqfold.{name}()", partial(call, name))
