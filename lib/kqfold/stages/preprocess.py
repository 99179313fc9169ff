"""A corrected scan for other tools, from files to files."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from kqfold.data.files import Reading, ScanFiles
from kqfold.data.read import DEFAULT_READING
from kqfold.preprocess.cohort_scan import Source, given_scan
from kqfold.preprocess.pipeline import STEPS, load_scan
from kqfold.preprocess.storage import write_lost
from kqfold.report.page import write_page
from kqfold.report.quality import quality_section, verdict_section
from kqfold.results import Volumes
from kqfold.stages.derivatives import as_derivatives

ENDINGS = {
    "dwi.nii.gz": "dwi.nii.gz",
    "mask.nii.gz": "dwi_mask.nii.gz",
    "preprocess.json": "dwi.json",
    "report.html": "dwi_report.html",
}


@dataclass(eq=False, kw_only=True, repr=False)
class Corrected(Volumes):
    """A scan as the quality step left it."""

    FILES = (*ENDINGS, "dwi.bval", "dwi.bvec", "dwi_lost.nii.gz")
    SIDECAR = "preprocess.json"

    name: str  # of the input, for the report's title

    def _write(self, folder: Path) -> None:
        super()._write(folder)
        write_lost(self.checked, folder / "dwi_lost.nii.gz")
        sections = [
            verdict_section(self.quality, self.checked.scan.notes),
            quality_section(self.quality, self.checked.scan),
        ]
        write_page(folder / "report.html", f"Quality of {self.name}", sections)


def preprocess(
    files: Source, out: Path | str, reading: Reading = DEFAULT_READING, steps: Collection[str] = ()
) -> tuple[str, ...]:
    """Write the corrected scan, its mask, a report and a sidecar into `out`, and return notes for the user.

    `steps` may add `denoise` and `gibbs`. `reading` has been applied to the new table, so read that with the defaults.
    """
    return correct_scan(files, out, reading, steps).notes


def correct_scan(source: Source, out: Path | str | None, reading: Reading, steps: Collection[str]) -> Corrected:
    """The result of `preprocess`, saved if there is an `out`."""
    files = given_scan(source)
    folder = Corrected.folder(out, files.paths())
    checked = load_scan(files, reading, steps)
    return Corrected(
        checked=checked,
        notes=checked.notes,
        inputs=files.paths(),
        settings={"reading": reading, "steps": [step for step in STEPS if step in steps]},
        entries={"HeadPoses": checked.head_poses},
        gradients=checked.scan.gradients,
        name=files.dwi.name,
    ).saved(folder)


def preprocess_in_cohort(files: ScanFiles, reading: Reading, steps: Collection[str], image: Path) -> list[Path]:
    return as_derivatives(lambda folder: preprocess(files, folder, reading, steps), image, ENDINGS)
