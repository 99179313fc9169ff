"""What every source of scans provides."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import ValidationError, model_validator

from kqfold.data.files import Reading, ScanFiles
from kqfold.data.structural import StructuralFiles
from kqfold.errors import InputError
from kqfold.settings import Settings
from kqfold.tables import bare_label, some

# The settings that a cohort's table may give for one scan, in columns of these names.
READING_COLUMNS = ("b0_threshold", "b_units", "vector_lengths", "gradient_axes")


def bids_label(text: str) -> str:
    """A BIDS label holds only letters and digits. Any other character becomes x and its code, so IDs stay apart."""
    return re.sub(r"[^A-Za-z0-9]", lambda match: f"x{ord(match[0]):02x}", text)


@dataclass(frozen=True)
class Entry:
    """One scan of a cohort. IDs are the user's text, less any `sub-` or `ses-`."""

    subject: str
    files: ScanFiles | None  # None where the source holds no images. They may be a rule's outputs, not yet made.
    session: str | None = None
    run: str | None = None
    attributes: Mapping[str, str] = field(default_factory=dict)  # group, age, sex, site, family...; keys in lower case
    problem: str | None = None  # why its files were not found. `files` then only holds its name.

    @property
    def entities(self) -> list[str]:
        """Its BIDS entities, such as `sub-01` and `ses-2`."""
        named = {"sub": self.subject, "ses": self.session, "run": self.run}
        return [f"{key}-{bids_label(text)}" for key, text in named.items() if text is not None]

    @property
    def stem(self) -> str:
        """`sub-01_ses-2`: how the scan's file names start."""
        return "_".join(self.entities)

    @property
    def folder(self) -> str:
        """`sub-01/ses-2/dwi`: where they lie in a BIDS tree."""
        return "/".join([*(entity for entity in self.entities if not entity.startswith("run-")), "dwi"])

    @property
    def family(self) -> str:
        """Scans that share this must lie on the same side of any split."""
        family = self.attributes.get("family")
        return f"family {family}" if family else f"subject {self.subject}"


class FaultyScans(InputError):
    """A listing whose only problems are those of some of its scans, so that a run may go on with the others."""

    def __init__(self, message: str, entries: Sequence[Entry]) -> None:
        super().__init__(message)
        self.entries = entries


class Cohort(Settings):
    """A source's settings. A subclass narrows `source` to its own name and lists its scans."""

    simulated: ClassVar[bool] = False

    source: str
    state: Literal["preprocessed", "raw"] = "preprocessed"
    preprocess: tuple[Literal["denoise", "gibbs", "motion"], ...] = ()
    reading: Reading = Reading()
    scan_reading: dict[str, Reading] = {}  # by subject, or by a scan's name such as sub-01_ses-2

    @model_validator(mode="after")
    def _preprocess_raw_only(self) -> Self:
        if self.preprocess and self.state != "raw":
            raise ValueError("preprocess is for raw scans: set state to raw, or remove preprocess")
        return self

    def entries(self, folder: Path, offline: bool = False) -> list[Entry]:
        """List the scans, quickly: this runs whenever the Snakefile is read. Raises one InputError with all problems.

        Scans that a rule fetches or makes lie in `folder`. With `offline`, as in a dry run, ask no server.
        """
        raise NotImplementedError

    def readings(self, scans: Mapping[str, Entry]) -> dict[str, Reading]:
        """How each scan is read: by `reading`, then its row of the table, then `scan_reading`."""
        given = {bare_label(name): reading for name, reading in self.scan_reading.items()}
        names = {key: (entry.subject, bare_label(entry.stem)) for key, entry in scans.items()}
        if unknown := sorted(given.keys() - {name for pair in names.values() for name in pair}):
            known = some(entry.stem for entry in scans.values())
            raise InputError(f"scan_reading names {some(unknown)}, which is no subject or scan. The scans are {known}.")
        readings = {}
        for key, entry in scans.items():
            own: dict[str, Any] = {name: entry.attributes[name] for name in READING_COLUMNS if name in entry.attributes}
            for name in names[key]:
                own |= given[name].model_dump(exclude_unset=True) if name in given else {}
            readings[key] = self._reading_with(own, entry)
        return readings

    def _reading_with(self, own: Mapping[str, Any], entry: Entry) -> Reading:
        """An axis order is taken as given only for one scan, and only a raw cohort's scans are registered."""
        check_axes = self.reading.gradient_axes != "check" and "gradient_axes" not in own
        fields = self.reading.model_dump() | {"check_axes": check_axes} | self.reading.model_dump(exclude_unset=True)
        fields |= own
        try:
            return Reading.model_validate(fields | {"realign": fields["realign"] and self.state == "raw"})
        except ValidationError as error:
            problem = error.errors()[0]
            message = problem["msg"].removeprefix("Value error, ")
            raise InputError(f"the {problem['loc'][0]} of {entry.stem} is {problem['input']!r}: {message}.") from None

    def structural(self, entry: Entry, folder: Path) -> StructuralFiles:
        """A scan's T1 and T2 images, or an InputError. It is asked only when a method reads them."""
        raise InputError(f"The source {self.source} has none. Leave out the method, or this cohort.")

    def is_fetched(self) -> bool:
        """Whether a rule fetches or makes the scans, so that they can't be checked when the run starts."""
        return False

    def notes(self, folder: Path) -> list[str]:
        """What the user should know of the listing, such as subjects left out. It is printed and reported."""
        return []
