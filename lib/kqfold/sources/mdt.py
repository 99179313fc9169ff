"""Two real slices from a Siemens Prisma, which the MDT toolbox carries as its example data."""

from pathlib import Path
from typing import Literal

from kqfold.errors import InputError
from kqfold.sources.base import Cohort, Entry
from kqfold.sources.subjects import UserPath, fetched_files


class MDTCohort(Cohort):
    """One subject: the two Prisma slices."""

    source: Literal["mdt"]
    state: Literal["preprocessed", "raw"] = "raw"
    wheel: UserPath | None = None  # a copy of the wheel, for a machine with no package index

    def entries(self, folder: Path, offline: bool = False) -> list[Entry]:
        if self.wheel and not self.wheel.is_file():
            raise InputError(f"wheel: {self.wheel} is not a file. Mend the path, or remove wheel to download it.")
        return [Entry("prisma", fetched_files(folder, "prisma"))]

    def is_fetched(self) -> bool:
        return True

    def notes(self, folder: Path) -> list[str]:
        return ["The Prisma slices are by Robbert Harms and the MDT authors (LGPL-3). They lie 28 mm apart."]
