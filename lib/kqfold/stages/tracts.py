"""Tracts with their report: the whole of `kqfold tracts`, and a cohort's page."""

from collections.abc import Mapping
from pathlib import Path

from kqfold.data.files import Reading, ScanFiles
from kqfold.outputs import TRACT_FILES, OutputFolder
from kqfold.preprocess.findings import Quality
from kqfold.provenance import read_json
from kqfold.report.page import write_page
from kqfold.report.quality import quality_section, verdict_section
from kqfold.report.tracts import tracts_section
from kqfold.stages.extract_tracts import extract_tracts
from kqfold.stages.scan_tables import protocols_of
from kqfold.tracts.settings import Atlas


def tracts(files: ScanFiles, reading: Reading, atlas: Atlas, out: Path) -> tuple[str, ...]:
    """Write a scan's profiles and report.html into `out`; return what the user should be told."""
    given = atlas.files()  # a mistyped path is refused before the scan is read or anything is downloaded
    with OutputFolder(Path(out), TRACT_FILES, [*files.found().paths(), *given]).writing() as scratch:
        notes = extract_tracts(files, reading, atlas, scratch)
        report_tracts({files.dwi.name: scratch}, scratch / "report.html", f"kqfold tracts: {files.dwi.name}")
    return notes


def report_tracts(
    folders: Mapping[str, Path], path: Path, title: str, qc_folders: Mapping[str, Path] | None = None
) -> None:
    """Write one page on the scans that `extract_tracts` left in `folders`, by name. A cohort's have `qc_folders`."""
    sections = [tracts_section(folders, protocols=protocols_of(qc_folders or {}))] if folders else []
    if len(folders) == 1 and "Findings" in (sidecar := read_json(next(iter(folders.values())) / "tensors.json")):
        quality = Quality.from_record(sidecar)
        sections = [verdict_section(quality), *sections, *([quality_section(quality)] if quality.findings else [])]
    write_page(path, title, sections)
