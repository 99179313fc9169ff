"""A scan that has been surveyed, as later stages take it."""

from dataclasses import dataclass
from pathlib import Path

from kqfold.data.files import Reading, ScanFiles

MASK, SURVEY = "mask.nii.gz", "survey.json"


@dataclass(frozen=True)
class Surveyed:
    files: ScanFiles  # preprocessed, if the cohort asks for that. The mask is the user's own, if any.
    reading: Reading
    folder: Path  # the survey's: MASK, SURVEY and the whole-brain responses

    @property
    def masked(self) -> ScanFiles:
        """The files with the survey's mask. Read them with `check_axes=False`: the survey has checked."""
        return self.files.model_copy(update={"mask": self.folder / MASK})
