"""What every source of scans provides."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Literal, Self

from pydantic import model_validator

from kqfold.data.files import Reading, ScanFiles
from kqfold.data.structural import StructuralFiles
from kqfold.errors import InputError
from kqfold.settings import Settings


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

    @property
    def entities(self) -> list[str]:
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


class Cohort(Settings):
    """A source's settings. A subclass narrows `source` to its own name and lists its scans."""

    simulated: ClassVar[bool] = False

    source: str
    state: Literal["preprocessed", "raw"] = "preprocessed"
    preprocess: tuple[Literal["denoise", "gibbs", "motion"], ...] = ()
    reading: Reading = Reading()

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

    def structural(self, entry: Entry, folder: Path) -> StructuralFiles:
        """A scan's T1 and T2 images, or an InputError. It is asked only when a method reads them."""
        raise InputError(f"The source {self.source} has none. Leave out the method, or this cohort.")

    def is_fetched(self) -> bool:
        """Whether a rule fetches or makes the scans, so that they can't be checked when the run starts."""
        return False

    def notes(self, folder: Path) -> list[str]:
        """What the user should know of the listing, such as subjects left out. It is printed and reported."""
        return []
