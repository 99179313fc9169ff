"""Whole-brain responses by another back end than the survey's, and a group's mean."""

from collections.abc import Sequence
from pathlib import Path

from kqfold.physics.responses import Backend, Responses, estimate_responses, mean_responses
from kqfold.provenance import write_sidecar
from kqfold.stages.surveyed import Surveyed


def scan_responses(scan: Surveyed, backend: Backend, out: Path) -> None:
    estimate_responses(scan.load().scan, backend).write(out)


def group_responses(folders: Sequence[Path], out: Path) -> None:
    mean_responses([Responses.read(folder) for folder in folders]).write(out)
    write_sidecar(out / "responses.json", folders, {})
