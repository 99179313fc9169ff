"""An epoch of each study's training, on cohorts of 4 and of 40.

The subjects are links to the one that the `rules` part prepared. Each is opened and mapped apart, so whatever a
training held of them would count as many times.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.bench.rules import rules
from benchmarks.bench.session import Session

from kqfold import threads
from kqfold.methods.registry import MethodSettings

SUBJECTS = (4, 40)
METHODS = {"fod": "mvvs", "upsample": "pccnn-bv"}
VISITS = 2  # to each subject, on average


def growth(session: Session, scan: str) -> None:
    rules(session, scan)
    for task in METHODS:
        for count in SUBJECTS:
            row = f"{task} training on {count} subjects"
            command = [sys.executable, "-m", "benchmarks.bench.growth", task, count, session.scratch(scan, "rules")]
            session.once("growth", scan, row, partial(session.run, row, command))


def train(task: str, count: int, run: Path, scratch: Path) -> None:
    study = "fods" if task == "fod" else "directions"
    [prepared] = run.glob(f"results/work/studies/{study}/twin/*/dwi/*")
    subjects = [scratch / str(number) for number in range(count)]
    for subject in subjects:
        subject.symlink_to(prepared)
    shared = {
        "settings": MethodSettings.model_validate({"method": METHODS[task], "epochs": 1}),
        "validation": [],
        "simulated": True,
        "device": "cpu",
        "checkpoint": (scratch / "checkpoint", ""),
        "out": scratch / "model",
    }
    if task == "fod":
        from kqfold.studies.fod.train import train_fod

        examples = [(next(subject.glob("short/*")), subject / "target") for subject in subjects]
        train_fod(training=examples, patches=VISITS, patch_only=False, responses=None, **shared)
    else:
        from kqfold.studies.upsample.dataset import StoredScan
        from kqfold.studies.upsample.protocol import TrainingProtocol
        from kqfold.studies.upsample.train import train_upsampler

        table = StoredScan.read(prepared / "stored").gradients
        shell = round(table.shells[1 + table.counts[1:].argmax()])
        protocol = TrainingProtocol(input_shells=(shell,), train_directions=(10, 10), steps=VISITS * count)
        train_upsampler(protocol=protocol, training=[subject / "stored" for subject in subjects], **shared)


if __name__ == "__main__":
    threads.limit()
    with tempfile.TemporaryDirectory() as scratch:
        train(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]), Path(scratch))
