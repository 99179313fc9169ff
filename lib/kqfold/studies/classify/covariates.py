"""Columns of the subject table as numbers."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from kqfold.errors import InputError

ALWAYS_CATEGORIES = "sex", "site"  # whose codes, such as site 3, are not quantities


def _number(text: str) -> float | None:
    try:
        number = float(text.replace(",", ".").removesuffix("+"))  # BIDS caps ages at 89+
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def numeric_column(rows: Sequence[Mapping[str, str]], name: str) -> np.ndarray | None:
    """(S,) with NaN where missing, or None if the column holds categories."""
    if name in ALWAYS_CATEGORIES:
        return None
    texts = [row[name] for row in rows if name in row and _number(row[name]) is None]
    if texts and name == "age":
        raise InputError(f"The age {texts[0]!r} is not a number. Give years, or set `covariates` without age.")
    return None if texts else np.array([_number(row[name]) if name in row else np.nan for row in rows])


def categories(rows: Sequence[Mapping[str, str]], name: str) -> dict[str, np.ndarray]:
    """Who is in each category, under its first spelling. Case does not matter."""
    keys = np.array([row.get(name, "").casefold() for row in rows])
    return {rows[int((keys == key).argmax())][name]: keys == key for key in np.unique(keys) if key}


def encode(rows: Sequence[Mapping[str, str]], names: Sequence[str]) -> np.ndarray:
    """(S, C): numbers as they are and categories as indicators, with NaN where missing."""
    columns = []
    for name in names:
        if (values := numeric_column(rows, name)) is not None:
            columns.append(values)
        else:
            given = [name in row for row in rows]
            columns += [np.where(given, among, np.nan) for among in categories(rows, name).values()]
    return np.stack(columns, 1)
