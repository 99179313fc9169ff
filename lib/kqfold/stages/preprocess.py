"""A corrected scan for other tools, from files to files."""

from collections.abc import Collection
from pathlib import Path

from kqfold.data.files import Reading, ScanFiles
from kqfold.data.images import write_image
from kqfold.data.read import DEFAULT_READING
from kqfold.outputs import OutputFolder
from kqfold.preprocess.pipeline import STEPS, load_scan
from kqfold.preprocess.storage import record, write_corrected
from kqfold.provenance import write_sidecar
from kqfold.report.page import write_page
from kqfold.report.quality import quality_section, verdict_section
from kqfold.stages.derivatives import as_derivatives

ENDINGS = {
    "dwi.nii.gz": "dwi.nii.gz",
    "mask.nii.gz": "dwi_mask.nii.gz",
    "preprocess.json": "dwi.json",
    "report.html": "dwi_report.html",
}
OUTPUTS = (*ENDINGS, "dwi.bval", "dwi.bvec", "dwi_lost.nii.gz")


def preprocess(
    files: ScanFiles | Path | str, out: Path | str, reading: Reading = DEFAULT_READING, steps: Collection[str] = ()
) -> tuple[str, ...]:
    """Write the corrected scan, its mask, a report and a sidecar into `out`, and return notes for the user.

    `steps` may add `denoise` and `gibbs`. `reading` has been applied to the new table, so read that with the defaults.
    """
    files, out = files if isinstance(files, ScanFiles) else ScanFiles(dwi=Path(files)), Path(out)
    output = OutputFolder(out, OUTPUTS, files.found().paths())
    checked = load_scan(files, reading, steps)
    with output.writing() as scratch:
        write_corrected(checked, scratch / "dwi")
        write_image(scratch / "mask.nii.gz", checked.scan.mask, checked.scan.grid)
        sections = [
            verdict_section(checked.quality, checked.scan.notes),
            quality_section(checked.quality, checked.scan),
        ]
        write_page(scratch / "report.html", f"Quality of {files.dwi.name}", sections)
        settings = {"reading": reading, "steps": [step for step in STEPS if step in steps]}
        entries = record(checked) | {"HeadPoses": checked.head_poses}
        write_sidecar(scratch / "preprocess.json", checked.sources, settings, **entries)
    return checked.notes


def preprocess_in_cohort(files: ScanFiles, reading: Reading, steps: Collection[str], image: Path) -> list[Path]:
    return as_derivatives(lambda folder: preprocess(files, folder, reading, steps), image, ENDINGS)
