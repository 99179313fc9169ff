"""Tables as spreadsheets save them, and the one writer of kqfold's own.

Every cell is text, so that the subject `010` never becomes 10. The Snakefile imports this module.
"""

import csv
import gzip
import io
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from charset_normalizer import from_bytes

from kqfold.errors import InputError
from kqfold.files import atomic_path

Row = dict[str, str]
"""A table's row by column name. A missing value has no key."""

ID_COLUMNS = ("subject", "participant_id", "subject_id", "subjectid", "participant", "id")
LARGEST_TABLE = 256 * 2**20  # bytes, uncompressed

_DELIMITERS = "\t,;|"
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # what Excel, LibreOffice and editors write
_MISSING = frozenset({"", "n/a", "na", "nan", "#n/a"})
_LINES_ABOVE_HEADER = 20
# What a spreadsheet would run as a formula: these openings, unless the whole cell is a number.
_FORMULA = re.compile(r"'*(?![-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$)[=+\-@]")


def column_name(text: str) -> str:
    """The name that `read_table` gives a heading: ' Subject ID' is 'subject_id'."""
    return re.sub(r"[\s-]+", "_", text.strip().casefold())


def folded(name: str) -> str:
    """The same for every spelling of a name that differs only in case or Unicode form."""
    return unicodedata.normalize("NFKC", name).casefold()


def bare_label(text: str, entity: str = "sub") -> str:
    """An ID without its BIDS prefix: 'sub-01' and '01' are both '01'."""
    text = unicodedata.normalize("NFC", text.strip())
    return text[len(entity) + 1 :] if text.casefold().startswith(f"{entity}-") else text


def read_text(path: Path) -> str:
    """The text of a small file that a person saved, gzipped or not."""
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            data = file.read(LARGEST_TABLE + 1)
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path} cannot be read: {cause}. Check the path and the file.") from None
    if len(data) > LARGEST_TABLE:
        raise InputError(f"{path} is over the limit of {LARGEST_TABLE >> 20} MiB for a table.")
    readings = from_bytes(data, cp_isolation=_ENCODINGS, threshold=100, steps=1, preemptive_behaviour=False)
    text = min(readings, key=lambda reading: reading.encoding != "utf_8", default=None)  # valid UTF-8 is no accident
    if text is None or "\0" in str(text):
        raise InputError(f"{path} is not a text file. Save it as CSV or TSV, in UTF-8.")
    return str(text).removeprefix("\ufeff")


def read_table(path: Path, key: Collection[str] = ()) -> list[Row]:
    """The rows of a TSV or CSV file, under headings tidied by `column_name`.

    With `key`, the header is the first line that has one of those columns, so titles may stand
    above it; otherwise it is the first line of several cells.
    """
    lines = io.StringIO(read_text(path), newline="").readlines()
    start, delimiter = find_header(path, lines, key)
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    rows = []
    try:
        headings = next(reader)
        header = [column_name(_text(cell)) for cell in headings]
        if doubled := [name for name, count in Counter(header).items() if name and count > 1]:
            raise InputError(f"{path} has two columns named '{doubled[0]}'. Rename one.")
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise InputError(
                    f"{path}, line {start + reader.line_num}: {len(cells)} cells under "
                    f"{len(header)} headings. Put quotes around a value that holds {delimiter!r}."
                )
            row = {
                name: text
                for name, text in zip(header, map(_text, cells), strict=False)
                if name and text.casefold() not in _MISSING
            }
            if row and cells != headings:  # joined files repeat their header
                rows.append(row)
    except csv.Error as error:
        raise InputError(
            f"{path}, line {start + reader.line_num}: {error}. Check the quotes up to that line."
        ) from None
    return rows


def read_subject_rows(path: Path) -> list[Row]:
    """A table's rows, each with its bare ID under `subject`, however that column was headed."""
    rows = read_table(path, key=ID_COLUMNS)
    if not rows:
        raise InputError(f"{path} has a header but no subjects. Add one row for each.")
    present = {name for row in rows for name in row}
    column = next((name for name in ID_COLUMNS if name in present), ID_COLUMNS[0])
    for row in rows:
        label = bare_label(row.pop(column, ""))
        if not label:
            cells = ", ".join(row.values())
            raise InputError(f"{path}: the row '{cells}' has no {column}. Give one or remove it.")
        row["subject"] = label
    return rows


def read_subjects(path: Path, expected: Collection[str] | None = None) -> dict[str, Row]:
    """Each subject's attributes by bare ID, from a table of one row a subject.

    A doubled ID is an error, and so is an `expected` subject with no row.
    """
    rows = read_subject_rows(path)
    counts = Counter(row["subject"] for row in rows)
    problems = []
    if doubled := [label for label, count in counts.items() if count > 1]:
        problems.append(f"{path} has several rows for {some(doubled)}. Keep one for each subject.")
    if absent := [label for label in expected or () if label not in counts]:
        problems.append(
            f"{path} has no row for {some(absent)}; it lists {some(counts)}. IDs are compared as "
            "text, so check that a spreadsheet has not dropped leading zeros."
        )
    if problems:
        raise InputError("\n".join(problems))
    return {row.pop("subject"): row for row in rows}


def write_table(
    path: Path, rows: Iterable[Mapping[str, object]], columns: Sequence[str] | None = None, missing: str = "n/a"
) -> None:
    """Write a TSV file whole. The columns default to the rows' keys, in order of appearance.

    None, NaN and absent keys become `missing`, by default BIDS's word. Text that a spreadsheet would run as a formula
    gains a leading apostrophe, which `read_table` takes off again.
    """
    if columns is None:
        rows = list(rows)
        columns = list(dict.fromkeys(name for row in rows for name in row))
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        writer.writerow(_cell(name, missing) for name in columns)
        writer.writerows([_cell(row.get(name), missing) for name in columns] for row in rows)


def some(names: Iterable[object], most: int = 8) -> str:
    """Names for a message: all of a short list, the first few and a count of a long one."""
    listed = [str(name) for name in names]
    more = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + more


def find_header(path: Path, lines: list[str], key: Collection[str]) -> tuple[int, str]:
    """The header's line index, and the delimiter that cuts it into the most cells."""
    filled = [index for index, line in enumerate(lines) if line.strip(f" \r\n{_DELIMITERS}")]
    if not filled:
        raise InputError(f"{path} is empty. It needs a header line, then one line a row.")
    for index in filled[:_LINES_ABOVE_HEADER]:
        line = lines[index][: csv.field_size_limit()]
        cuts = {each: next(csv.reader([line], delimiter=each)) for each in _DELIMITERS}
        delimiter = max(cuts, key=lambda each: len(cuts[each]))
        names = {column_name(_text(cell).strip('"')) for cell in cuts[delimiter]} - {""}
        if not names.isdisjoint(key) if key else len(names) > 1:
            return index, delimiter
    if key:
        raise InputError(
            f"{path} has no column named {' or '.join(key)}; it starts "
            f"'{lines[filled[0]].strip()[:60]}'. Add a header line, and separate the columns "
            "with tabs, commas or semicolons."
        )
    return filled[0], "\t"


def _text(cell: str) -> str:
    cell = cell.strip()
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _cell(value: object, missing: str) -> str:
    if value is None or value != value:  # NaN, of any float type
        return missing
    if not isinstance(value, str):
        return str(value)
    text = value.strip().replace("\r", "\n")
    return f"'{text}" if _FORMULA.match(text) else text


def rounded(value: object) -> object:
    """A measure to five digits, which is finer than any scan measures it. Other cells stay as they are."""
    return float(f"{value:.5g}") if isinstance(value, float) else value
