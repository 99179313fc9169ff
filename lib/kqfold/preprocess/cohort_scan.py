"""A scan of a cohort, as later stages take it once `stages.scan_qc` has checked and corrected it."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from kqfold.data.files import Reading, ScanFiles
from kqfold.provenance import read_json

if TYPE_CHECKING:
    from kqfold.data.arrays import ImageLike, ScanArrays
    from kqfold.preprocess.pipeline import CheckedScan

Source: TypeAlias = "ImageLike | ScanFiles | ScanArrays | CohortScan"  # what a command's function takes

MASK, QC_SIDECAR, LOST = "mask.nii.gz", "survey.json", "dwi_lost.nii.gz"
CORRECTED = "dwi"  # the stem of the corrected copy, which is kept only of a scan that was changed
AS_WRITTEN = Reading(gradient_axes="x,y,z", b0_threshold=0)  # for kqfold's own tables, to which all has been applied


@dataclass(frozen=True)
class CohortScan:
    """A scan's files, with the folder that its quality control wrote."""

    files: ScanFiles  # preprocessed, if the cohort asks for that. The mask is the user's own, if any.
    reading: Reading
    folder: Path  # with MASK, QC_SIDECAR, the whole-brain responses, and perhaps CORRECTED and LOST

    def corrected(self) -> tuple[ScanFiles, Reading]:
        """Where the scan lies as the quality step left it, with the mask from that step, and how to read it."""
        if (dwi := self.folder / f"{CORRECTED}.nii.gz").exists():
            return ScanFiles(dwi=dwi, mask=self.folder / MASK), AS_WRITTEN
        return self.files.model_copy(update={"mask": self.folder / MASK}), self.reading

    def load(self) -> "CheckedScan":
        """The scan as the quality step left it, without running that again."""
        from kqfold.preprocess.storage import read_checked  # the Snakefile imports this module

        sidecar = read_json(self.folder / QC_SIDECAR)
        return read_checked(*self.corrected(), sidecar, self.folder / LOST, self.files.paths())


def given_scan(source: Source) -> "ScanFiles | ScanArrays":
    """What the user gave, with its table found."""
    from kqfold.data.arrays import scan_of

    return (source.files if isinstance(source, CohortScan) else scan_of(source)).found()


def checked_scan(source: Source, reading: Reading) -> "CheckedScan":
    """A command's scan goes through the quality step, and a rule's has been."""
    from kqfold.preprocess.pipeline import load_scan

    return source.load() if isinstance(source, CohortScan) else load_scan(given_scan(source), reading)
