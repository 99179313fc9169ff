"""One measure of a long table of tract profiles, kqfold's or AFQ's, as a matrix of scans by nodes."""

import codecs
import gzip
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from kqfold.errors import InputError
from kqfold.sources.columns import known_attribute
from kqfold.tables import ID_COLUMNS, Row, bare_label, column_name, find_header, some

MOST_VALUES = 200_000_000  # scans by nodes
_KEYS = {
    "subject": ID_COLUMNS,
    "tract": ("tract", "tractid", "tract_id", "bundle"),
    "node": ("node", "nodeid", "node_id", "position"),
    "session": ("session", "sessionid", "session_id"),
    "scan": ("scan",),
}
_NEEDED = ("subject", "tract", "node")
_PREFIXES = ("", "dti_", "dki_")  # pyAFQ's
_MISSING = ["", "n/a", "N/A", "NA", "na", "NaN", "nan", "#N/A"]
_UNREADABLE = (OSError, EOFError, zlib.error, UnicodeError, pd.errors.ParserError, pd.errors.EmptyDataError)


@dataclass(frozen=True, eq=False)
class ProfileTable:
    scans: list[Row]  # each one's subject, and any session, scan and wanted columns that the table has
    tracts: list[str]
    edges: np.ndarray  # (T + 1,) where each tract's columns begin
    nodes: np.ndarray  # (V,) each column's number along its tract
    values: np.ndarray  # (scans, V), NaN where missing


def read_profiles(path: Path, measure: str, wanted: list[str]) -> ProfileTable:
    """Of the other columns, those `wanted` and the known attributes are kept. pandas reads its millions of rows."""
    frame = _read(path, measure, wanted)
    numbers = _numbers(path, frame["node"], "node").to_numpy()
    if not ((numbers == numbers.round()) & (np.abs(numbers) < MOST_VALUES)).all():
        raise InputError(f"{path}: a node must be a whole number that counts along the tract.")
    node, (tract, tracts) = numbers.astype(int), pd.factorize(frame["tract"])
    spans = pd.Series(node).groupby(tract).agg(["min", "max"])
    first, edges = spans["min"].to_numpy(), np.r_[0, (spans["max"] - spans["min"] + 1).cumsum()]

    keys = [key for key in ("subject", "session", "scan") if key in frame]
    scan = frame.groupby(keys, dropna=False, sort=False).ngroup().to_numpy()
    about = frame.drop(columns=["tract", "node", "value"]).iloc[np.unique(scan, return_index=True)[1]]
    if len(about) * edges[-1] > MOST_VALUES:
        raise InputError(f"{path} spans {len(about):,} scans by {edges[-1]:,} nodes, over {MOST_VALUES:,} values.")
    places = scan * edges[-1] + edges[tract] + node - first[tract]
    if (counts := np.bincount(places)).max() > 1:
        doubled = ", ".join(map(str, frame[list(_NEEDED)].iloc[int(np.argmax(counts[places]))]))
        raise InputError(f"{path} has several rows for {doubled}. Remove one, or add a session column.")
    values = np.full((len(about), edges[-1]), np.nan)
    values.flat[places] = _numbers(path, frame["value"], measure)
    values[np.isinf(values)] = np.nan
    scans = [
        {key: cell.strip() for key, cell in row.items() if isinstance(cell, str)} for row in about.to_dict("records")
    ]
    for row in scans:
        row |= {key: bare_label(row[key], key[:3]) for key in ("subject", "session") if key in row}
    nodes = np.concatenate([np.arange(low, high + 1) for low, high in spans.to_numpy()])
    return ProfileTable(scans, list(tracts), edges, nodes, values)


def _read(path: Path, measure: str, wanted: list[str]) -> pd.DataFrame:
    """The key columns and the wanted ones as text, and the measure as `value`."""
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            start = file.read(10_000)
        encoding = "utf-16" if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
        lines = start.decode(encoding, "replace").splitlines(keepends=True)
        skipped, delimiter = find_header(path, lines, _KEYS["node"])
        options = {"sep": delimiter, "skiprows": skipped, "skipinitialspace": True}
        options |= {"encoding": encoding, "encoding_errors": "replace"}
        headings = {column_name(each): each for each in pd.read_csv(path, nrows=0, **options)}
        choices = _KEYS | {"value": tuple(prefix + measure for prefix in _PREFIXES)}
        chosen = {key: next((headings[n] for n in names if n in headings), None) for key, names in choices.items()}
        for key in (*_NEEDED, "value"):
            if chosen[key] is None:
                raise InputError(
                    f"{path} has no column {choices[key][0]}. Its columns are {some(headings, 20)}. "
                    "Give a cohort's profiles.tsv, or AFQ's nodes.csv."
                )
        names = {own: key for key, own in headings.items() if key in wanted or known_attribute(key)} | {
            own: key for key, own in chosen.items() if own
        }
        kinds = {own: object for own, key in names.items() if key not in ("node", "value")}  # so 010 stays 010
        frame = pd.read_csv(
            path,
            usecols=list(names),
            dtype=kinds,
            keep_default_na=False,
            na_values=_MISSING,
            **options,
        ).rename(columns=names)
    except _UNREADABLE as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from None
    absent = frame[list(_NEEDED)].isna()
    if (is_empty := absent.all(axis=1)).any():  # a spreadsheet's empty rows
        frame, absent = frame[~is_empty], absent[~is_empty]
    if frame.empty or absent.any(axis=None):
        raise InputError(
            f"{path}: every row needs a subject, a tract and a node, and a {absent.any().idxmax()} is missing."
        )
    for key in _KEYS.keys() & set(frame) - {"node"}:  # a stray space must not make another tract, or person
        codes, names = pd.factorize(frame[key])
        frame[key] = np.array([*(" ".join(name.split()) for name in names), None], object)[codes]
    return frame


def _numbers(path: Path, column: pd.Series, name: str) -> pd.Series:
    if pd.api.types.is_numeric_dtype(column):
        return column
    try:
        return pd.to_numeric(column.astype(str).str.strip().str.replace(",", ".").where(column.notna()))
    except ValueError as error:
        raise InputError(f"{path}, column {name}: {error}. Leave a missing value empty.") from None
