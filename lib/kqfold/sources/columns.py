"""The columns of a subject table that kqfold reads, under the other headings that people give them."""

import difflib
import re
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from pathlib import Path

from kqfold.errors import InputError, about
from kqfold.tables import Row, folded, read_subjects, some

# Each pattern is for a heading's letters and digits alone: Family_ID and FamilyID are both familyid.
_ATTRIBUTES = {
    "family": r"(fam|family|pedigree)(id|identifier|no|num|number|code|name|label|group|unit)?|.*familyid|fid",
    "site": r"(site|centre|center)(id|code|name)?",
    "sex": r"sex|gender",
    "age": r"age((in)?(years|yrs)|atscan)",
}
_SCANS = {"session": r"(ses|session)(id|label)?", "run": r"run(id|label|index)?"}
_FILES = {
    known: rf"(path(to)?)?({words})(image|img|nii|nifti)?(file)?(name|path)?"
    for known, words in {
        "dwi": r"dwi|dmri|dti|diffusion",
        "bval": r"(dwi|fsl)?bval(ue)?s?",
        "bvec": r"(dwi|fsl)?bvec(tor)?s?",
        "grad": r"(dwi|mrtrix)?grad(ient)?s?(table)?",
        "mask": r"(dwi|b0|nodif)?(brain)?mask",
        "t1w": r"t1w?",
        "t2w": r"t2w?",
    }.items()
}
# How a file's name ends. So a b_value of 1000, or a dti of yes, is an attribute.
_PATH = re.compile(r"(\.[a-z]\w*|bv(al|ec)s?|grad)$", re.IGNORECASE)
_OTHER_MASKS = re.compile(r"lesion|tumou?r|roi|wm|gm|csf|white|gr[ae]y|tract|t1|t2|anat|flair")
_MISSPELT = 0.75  # difflib's ratio when two of four letters change places


def read_attributes(path: Path, expected: Collection[str]) -> dict[str, Row]:
    """Each subject's attributes, from a table of one row a subject."""
    rows = read_subjects(path, expected)
    with about(path):
        return dict(zip(rows, _with_attributes(list(rows.values())), strict=True))


def with_scan_columns(rows: Sequence[Row]) -> list[Row]:
    """The rows of a table of scans, with the known columns under their own names."""
    return _with_attributes([_with_files(row) for row in rows])


def known_attribute(heading: str) -> str | None:
    """The attribute that a heading stands for."""
    return next((known for known, pattern in _ATTRIBUTES.items() if re.fullmatch(pattern, _letters(heading))), None)


def _with_attributes(rows: Sequence[Row]) -> list[Row]:
    """The user's headings stay too, since a study may name them. Each family gets one spelling."""
    rows = [_known(row, _ATTRIBUTES) | row for row in rows]
    spellings = {folded(name): name for name in sorted({row["family"] for row in rows if "family" in row})}
    for heading in () if spellings else {heading for row in rows for heading in row}:
        if "family" not in heading and _resembles(heading.removesuffix("id"), "family"):  # family_history is no slip
            raise InputError(f"the column {heading} looks meant for family. Head it family, or with another word.")
    return [row | {"family": spellings[folded(row["family"])]} if "family" in row else row for row in rows]


def _with_files(row: Row) -> Row:
    paths = {heading: cell for heading, cell in row.items() if _PATH.search(cell) or heading in ("bvals", "bvecs")}
    row = _known(row, _SCANS) | _known(paths, _FILES) | row
    used = {row.get(known) for known in _FILES}
    for heading, cell in (item for item in paths.items() if item[1] not in used):
        for known in ("bval", "bvec", "grad", "mask"):
            if known not in row and (known == "mask" or "grad" not in row) and _may_hold(heading, cell, known):
                raise InputError(
                    f"the column {heading} looks meant for {known}, and would not be used. "
                    f"Head it {known} to use it, or else remove it or give the {known} too."
                )
    return row


def _may_hold(heading: str, cell: str, known: str) -> bool:
    if known == "grad":  # by its cell alone, since HCP's grad_dev is an image
        return cell.endswith((".b", ".grad"))
    by_heading = known in heading or _resembles(heading, known)
    if known == "mask":
        return by_heading and not _OTHER_MASKS.search(heading)
    return by_heading or known in Path(cell).name.casefold()


def _resembles(heading: str, known: str) -> bool:
    return difflib.SequenceMatcher(None, _letters(heading), known).ratio() >= _MISSPELT


def _known(row: Row, patterns: Mapping[str, str]) -> Row:
    """The known columns that a row has only under other headings."""
    found = {}
    for known, pattern in patterns.items():
        cells = {heading: cell for heading, cell in row.items() if re.fullmatch(pattern, _letters(heading))}
        if cells and known not in row:
            if len(set(cells.values())) > 1:
                raise InputError(f"the columns {some(cells)} could each be {known}. Head the right one {known}.")
            found[known] = next(iter(cells.values()))
    return found


@cache
def _letters(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading)
