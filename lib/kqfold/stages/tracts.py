"""Tracts with their report: the whole of `kqfold tracts`, and a cohort's page."""

from collections.abc import Mapping
from pathlib import Path

from kqfold.data.files import Reading
from kqfold.errors import InputError
from kqfold.outputs import TRACT_FILES, OutputFolder
from kqfold.preprocess.cohort_scan import CohortScan, Source, given_scan
from kqfold.preprocess.findings import Quality
from kqfold.provenance import read_json
from kqfold.report.page import write_page
from kqfold.report.quality import quality_section, verdict_section
from kqfold.report.tracts import tracts_section
from kqfold.stages.derivatives import derivatives_or_problem
from kqfold.stages.extract_tracts import extract_tracts
from kqfold.stages.scan_tables import protocols_of
from kqfold.tracts.profiles import Profiles
from kqfold.tracts.settings import TRACTS, Atlas
from kqfold.tracts.warps import WARP_FILES

FILES = (*TRACT_FILES, *WARP_FILES, *(f"{tract}_mask.nii.gz" for tract in TRACTS))


def tracts(files: Source, reading: Reading, atlas: Atlas, out: Path) -> tuple[str, ...]:
    """Write a scan's profiles, masks, warps and report.html into `out`; return what the user should be told."""
    given = atlas.files()  # a mistyped path is refused before the scan is read or anything is downloaded
    scan = given_scan(files)
    with OutputFolder(Path(out), FILES, [*scan.paths(), *given]).writing() as scratch:
        return _write(files, reading, atlas, scratch, None)


def apply_tracts(scan: CohortScan, atlas: Atlas, prepared: Path, sidecar: Path) -> list[Path]:
    """The workflow's `tracts` for one scan. One that can't be registered is set aside."""

    def write(folder: Path) -> None:
        notes = _write(scan, scan.reading, atlas, folder, prepared)
        if not Profiles.read(folder).covered.any():
            raise InputError(f"{scan.files.dwi}: {notes[-1].replace('the overlay', 'the report of kqfold tracts')}")

    return derivatives_or_problem(scan, write, sidecar, {name: name for name in FILES})


def _write(source: Source, reading: Reading, atlas: Atlas, folder: Path, prepared: Path | None) -> tuple[str, ...]:
    notes, name = extract_tracts(source, reading, atlas, folder, prepared, images=True), given_scan(source).dwi.name
    report_tracts({name: folder}, folder / "report.html", f"kqfold tracts: {name}")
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
