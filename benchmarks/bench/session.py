"""Running things as processes of their own, and keeping the results as they come."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import psutil
from benchmarks.bench.scans import scan_files

from kqfold.bundles.settings import Tracking
from kqfold.data.files import ScanFiles
from kqfold.provenance import read_json, write_json
from kqfold.tracts.settings import Atlas

ROOT = Path(__file__).resolve().parents[2]
KQFOLD = Path(sys.executable).with_name("kqfold")
BUSY = 0.15  # cores' worth of other work, above which elapsed time means little


class Failed(Exception):
    """A process ended in an error."""


@dataclass(frozen=True)
class Result:
    """One cell of the table."""

    seconds: float = 0.0
    processor: float = 0.0  # seconds
    gigabytes: float = 0.0
    crowded: bool = False  # other work shared the machine
    requested: float = 0.0  # the gigabytes that a rule asks a scheduler for
    ratio: float = 0.0
    target: float = 0.0  # that the ratio should reach
    most: float = 0.0  # that the ratio, or else the time, should not pass
    extrapolated: bool = False


Results = dict[str, Result]  # by row


def compared(steps: Sequence[Result], other: Result, target: float = 0.0, most: float = 0.0) -> Result:
    """The steps' time over the other's: elapsed, unless other work shared the machine."""
    crowded, extrapolated = any(each.crowded for each in (*steps, other)), any(each.extrapolated for each in steps)
    clock = "processor" if crowded else "seconds"
    ratio = sum(getattr(step, clock) for step in steps) / getattr(other, clock)
    return Result(ratio=ratio, target=target, most=most, crowded=crowded, extrapolated=extrapolated)


@dataclass(frozen=True)
class Session:
    folder: Path
    threads: int
    real: tuple[ScanFiles, Atlas] | None
    share: float  # of the mask for dwi2fod, and of the streamlines for tckgen
    hcp1065: Path | None = None  # its folder, for the real scan
    avx2: bool = False

    @property
    def label(self) -> str:
        """What keeps its results apart from those of other settings."""
        return f"{self.threads}{'-avx2' * self.avx2}"

    def results(self) -> dict[str, dict[str, Results]]:
        """By part and scan."""
        found: dict[str, dict[str, Results]] = {}
        for path in sorted(self.folder.glob(f"results-{self.label}/*/*.json")):
            found.setdefault(path.parent.name, {})[path.stem] = {k: Result(**v) for k, v in read_json(path).items()}
        return found

    def file(self, part: str, scan: str) -> Path:
        return self.folder / f"results-{self.label}" / part / f"{scan}.json"

    def keep(self, part: str, scan: str, results: Results) -> None:
        write_json(self.file(part, scan), {row: asdict(result) for row, result in results.items()})

    def once(self, part: str, scan: str, row: str, measure: Callable[[], Result]) -> Result:
        """A row's result, measured unless an earlier run left it."""
        results = self.results().get(part, {}).get(scan, {})
        if row not in results:
            results[row] = measure()
            self.keep(part, scan, results)
        return results[row]

    def run(self, name: str, command: Sequence[object], folder: Path | None = None, **environment: str) -> Result:
        print(f"{name} ...", end=" ", file=sys.stderr, flush=True)
        log, record = self.log(name), self.folder / f"last-{os.getpid()}.json"
        log.parent.mkdir(parents=True, exist_ok=True)
        launch = [sys.executable, "-S", Path(__file__).with_name("launch.py"), record, *command]
        before = _processor_seconds()
        with log.open("w") as file:
            status = subprocess.call(
                list(map(str, launch)), cwd=folder or ROOT, env=os.environ | environment, stdout=file, stderr=file
            )
        if status:
            raise Failed(f"{name} failed. {log} ends:\n{log.read_text()[-1500:]}")
        result = Result(**json.loads(record.read_text()))
        record.unlink()
        others = _processor_seconds() - before - result.processor
        print(f"{result.seconds:.1f} s", file=sys.stderr)
        return replace(result, crowded=others > BUSY * result.seconds + 0.2)

    def log(self, name: str) -> Path:
        return self.folder / "logs" / (re.sub(r"\W+", "-", name).strip("-") + ".log")

    def scratch(self, *names: str) -> Path:
        folder = self.folder.joinpath(f"scratch-{self.label}", *names)
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def scan(self, name: str, seed: int = 0) -> ScanFiles:
        """Another seed gives a simulated scan other noise."""
        if name == "real":
            assert self.real
            return self.real[0]
        self._make(name := f"{name}+{seed}" if seed else name)
        return scan_files(name, self.folder / "scans")

    def atlas(self, scan: str) -> Atlas:
        if scan == "real":
            assert self.real
            return self.real[1]
        folder = self._make("atlas")
        return Atlas(folder=folder, template=folder / "template.nii.gz")

    def tracking(self, scan: str) -> Tracking:
        """HCP1065 for the real scan, and the simulator's bundles for the others."""
        return Tracking(atlas=self.hcp1065 if scan == "real" else self._make("atlas") / "bundles")

    def _make(self, name: str) -> Path:
        folder = self.folder / "scans" / name
        if not any(folder.glob("*.nii*")):
            self.run(f"making {name}", [sys.executable, "-m", "benchmarks.bench.scans", name, folder.parent])
        return folder


def _processor_seconds() -> float:
    """Of the whole machine."""
    times = psutil.cpu_times()
    return times.user + times.nice + times.system
