"""The labels, columns and tracts that a study names. The Snakefile imports this, so a mistake stops a run at once."""

from collections.abc import Sequence
from dataclasses import dataclass

from kqfold.errors import InputError
from kqfold.sources.base import Entry
from kqfold.tables import some


@dataclass(frozen=True)
class Labels:
    """Which subjects are patients, and which are controls."""

    patients: str  # as the config spells it
    controls: str
    of: dict[str, bool]  # by subject: whether a patient. Those with another label, or none, are absent.
    left_out: list[str]


def read_labels(entries: Sequence[Entry], column: str, patients: str, controls: str | None) -> Labels:
    """Labels that differ only in case are the same. Without `controls`, there must be exactly one other label."""
    spelt: dict[str, str] = {}
    given: dict[str, str] = {}
    for entry in entries:
        if label := entry.attributes.get(column):
            spelt.setdefault(label.casefold(), label)
            if given.setdefault(entry.subject, label.casefold()) != label.casefold():
                raise InputError(f"Subject {entry.subject} has scans with different {column} values. Give one.")
    if not given:
        columns = sorted({name for entry in entries for name in entry.attributes})
        raise InputError(f"No subject has a {column!r}. Set `label` to a column of theirs: {some(columns) or 'none'}.")
    others = [label for key, label in spelt.items() if key != patients.casefold()]
    for key, label in (("patients", patients), ("controls", controls)):
        if label is not None and label.casefold() not in spelt:
            raise InputError(f"No subject's {column} is {label!r}. Set `{key}` to one of {some(spelt.values())}.")
    if controls is None and len(others) != 1:
        raise InputError(f"Column {column} holds {some(spelt.values())}, not two labels. Set `controls` to one.")
    controls = controls or others[0]
    wanted = {patients.casefold(): True, controls.casefold(): False}
    of = {subject: wanted[label] for subject, label in given.items() if label in wanted}
    return Labels(patients, controls, of, sorted({entry.subject for entry in entries} - set(of)))


def choose_covariates(entries: Sequence[Entry], asked: Sequence[str] | None) -> list[str]:
    """The columns asked for, which must exist, or else those of age, sex and site that do."""
    columns = sorted({name for entry in entries for name in entry.attributes})
    if absent := [name for name in asked or () if name not in columns]:
        raise InputError(f"No subject has a {absent[0]!r}. Choose `covariates` among {some(columns, 30)}.")
    return [name for name in (("age", "sex", "site") if asked is None else asked) if name in columns]


def find_tracts(wanted: Sequence[str], held: Sequence[str]) -> list[int]:
    """The index among `held` of each wanted tract, in any case. One that is absent raises InputError."""
    places = {name.casefold(): index for index, name in enumerate(held)}
    if absent := [name for name in wanted if name.casefold() not in places]:
        raise InputError(f"There is no tract called {some(absent)}. The profiles hold {some(held, 30)}.")
    return [places[name.casefold()] for name in wanted]
