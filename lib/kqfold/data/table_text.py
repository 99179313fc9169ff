"""The numbers in a gradient table's file, however they were typed."""

import re
from pathlib import Path

import numpy as np

from kqfold.errors import InputError
from kqfold.tables import read_text

MAX_TABLE_BYTES = 2_000_000


def _read_rows(path: Path) -> list[list[float]]:
    if path.is_file() and path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(
            f"{path} is over {MAX_TABLE_BYTES:,} bytes, the limit for a gradient table. "
            "Check that it is the right file."
        )
    text = read_text(path).replace("\N{MINUS SIGN}", "-")
    lines = [line.partition("#")[0] for line in text.splitlines()]
    decimal_commas = _has_decimal_commas("\n".join(lines))
    rows = []
    for number, line in enumerate(lines, 1):
        if decimal_commas:
            line = line.replace(",", ".")
        words = re.findall(r"""[^\s,;"']+""", line)
        rows.append([_number(word, path, number) for word in words])
    if not any(rows):
        raise InputError(f"{path} is empty. Give the table that was converted with the image.")
    return [row for row in rows if row]


def _has_decimal_commas(text: str) -> bool:
    """Spreadsheets separate with semicolons or tabs where the comma is the decimal mark.

    It is not one in a file that has a decimal point, or a comma that is not the only one inside a number.
    """
    separated = re.search(r"[;\t]\S", text)
    return bool(separated and not re.search(r"\.|,[^\s;]*,|,(?!\d)", text))


def _number(word: str, path: Path, line: int) -> float:
    try:
        return float(word)
    except ValueError:
        raise InputError(
            f"{path}, line {line}: {word[:20]!r} is not a number. A gradient table is plain text "
            "with numbers only; start any other line with #."
        ) from None


def read_bvals(path: Path) -> np.ndarray:
    return np.concatenate(_read_rows(path))


def read_columns(path: Path, width: int) -> np.ndarray:
    """(N, width), whether the file has a row or a column for each volume."""
    rows = _read_rows(path)
    lengths = sorted({len(row) for row in rows})
    # A square table is read as its own tool writes it: FSL's in columns, MRtrix3's in rows.
    if len(lengths) == 1 and len(rows) == width and (width == 3 or lengths != [width]):
        return np.array(rows).T
    if lengths == [width]:
        return np.array(rows)
    raise InputError(
        f"{path} has {len(rows)} rows of {' or '.join(map(str, lengths[:4]))} numbers. It needs "
        f"{'x y z' if width == 3 else 'x y z b'} for each volume, as {width} rows or {width} "
        "columns. FSL's vectors go to --bvec and MRtrix3's table to --grad."
    )
