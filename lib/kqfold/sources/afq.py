"""A cohort of tract profiles in AFQ's long form, `nodes.csv`: one row for each subject, tract and node."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import NonNegativeInt, model_validator

from kqfold.errors import InputError
from kqfold.sources.base import Cohort, Entry
from kqfold.sources.columns import read_attributes
from kqfold.sources.subjects import UserPath, check_case
from kqfold.tables import Row, bare_label, read_table, some
from kqfold.tracts.profiles import Profiles

ATLAS = "AFQ tract profiles"
KEYS = "subjectid", "tractid", "nodeid"
UNITS = {"µm²/ms": 1.0, "mm²/s": 1e3, "m²/s": 1e9}
PLAUSIBLE = 0.1, 5.0  # median diffusivity in µm²/ms
MOST_TENSORS = 20_000_000


NodeRange = tuple[NonNegativeInt, NonNegativeInt]  # the nodeIDs at a tract's two ends


@dataclass(frozen=True)
class Length:
    """How many nodes a file's tracts have. Unless the config states it, the file may only lack their last rows."""

    nodes: int
    stated: bool

    def check_against(self, trained: Self) -> None:
        """Tracts of two lengths are stretched to match, which is right only if the shorter ones are whole."""
        shorter, longer = sorted((self, trained), key=lambda length: length.nodes)
        if shorter.nodes < longer.nodes and not shorter.stated:
            raise InputError(
                f"These AFQ profiles have {self.nodes} nodes a tract, and those for training have {trained.nodes}. "
                f"Give the cohort with fewer a node_range: such as [0, {longer.nodes - 1}] if its end nodes are "
                f"missing, or [0, {shorter.nodes - 1}] if its tracts are whole."
            )


class AFQCohort(Cohort):
    """Ready-made tract profiles in AFQ's nodes.csv, with no images."""

    source: Literal["afq"]
    nodes: UserPath
    subjects: UserPath | None = None  # one row a subject: its ID, and its group, age, sex, site and family where known
    node_range: NodeRange | None = None  # by default, the lowest and highest nodeID in the file

    @model_validator(mode="after")
    def _no_images(self) -> Self:
        if unused := self.model_fields_set & {"preprocess", "reading", "scan_reading"}:
            raise ValueError(f"an afq cohort holds no scans: remove {some(sorted(unused))}")
        return self

    def entries(self, folder: Path, offline: bool = False) -> list[Entry]:
        entries = [entry for entry, _ in read_nodes(self.nodes, self.node_range)]
        check_case((entry.subject for entry in entries), self.nodes)
        if self.subjects is None:
            return entries
        table = read_attributes(self.subjects, expected=dict.fromkeys(entry.subject for entry in entries))
        if absent := sorted(set(table) - {entry.subject for entry in entries}):
            raise InputError(f"{self.nodes} has no rows for {some(absent)}. Remove them from {self.subjects}.")
        return [replace(entry, attributes=table[entry.subject]) for entry in entries]


def read_nodes(path: Path, node_range: NodeRange | None = None) -> list[tuple[Entry, Profiles]]:
    """Each subject's or session's tensors diag(AD, RD, RD). A node with no row, or no positive values, is missing."""
    rows = read_table(path, key=KEYS[1:])
    for key in KEYS:
        if not rows or any(key not in row for row in rows):
            raise InputError(f"{path}: every row needs a subjectID, tractID and nodeID, and {key} is missing.")
    scans = [(bare_label(row["subjectid"]), bare_label(row.get("sessionid", ""), "ses")) for row in rows]
    names = sorted(set(scans))
    tracts, tract = np.unique([row["tractid"] for row in rows], return_inverse=True)
    node, length = _node_indices(path, rows, node_range)
    shape = len(names), len(tracts), length
    if np.prod(shape, dtype=float) > MOST_TENSORS:
        raise InputError(f"{path} spans {shape} scans, tracts and nodes, over {MOST_TENSORS} in all. Check nodeID.")
    order = {name: index for index, name in enumerate(names)}
    places = np.ravel_multi_index(([order[scan] for scan in scans], tract, node), shape)
    if (counts := np.bincount(places)[places]).max() > 1:
        doubled = ", ".join(rows[counts.argmax()][key] for key in KEYS)
        raise InputError(f"{path} has several rows for {doubled}. Remove one, or add a sessionID column.")

    values = np.full((*shape, 2), np.nan, np.float32)
    values.reshape(-1, 2)[places] = _diffusivities(path, rows)
    tensors = values[..., [0, 1, 1], None] * np.eye(3, dtype=np.float32)
    several = len({session for _, session in names}) > 1  # pyAFQ calls a lone session "unknown"
    return [
        (Entry(subject, None, (several and session) or None), Profiles(tuple(tracts.tolist()), field, atlas=ATLAS))
        for (subject, session), field in zip(names, tensors, strict=True)
    ]


def _column(path: Path, rows: list[Row], name: str) -> np.ndarray | None:
    """The numbers under a heading, or under pyAFQ's form of it."""
    for heading in (name, f"dti_{name}", f"dki_{name}"):
        if any(heading in row for row in rows):
            try:
                return np.array([float(row.get(heading, "nan").replace(",", ".")) for row in rows])
            except ValueError as error:
                raise InputError(f"{path}, column {heading}: {error}. Leave a missing value empty.") from None
    return None


def _node_indices(path: Path, rows: list[Row], node_range: NodeRange | None) -> tuple[np.ndarray, int]:
    """Each row's place along its tract, and the tracts' length. Nodes may count from 0 or from 1."""
    nodes = np.asarray(_column(path, rows, "nodeid"))
    if not ((nodes == nodes.round()) & (np.abs(nodes) < MOST_TENSORS)).all():
        raise InputError(f"{path}: nodeID must be a whole number that counts along the tract.")
    lowest, highest = int(nodes.min()), int(nodes.max())
    first, last = node_range or (lowest, highest)
    found = f"{path}: nodeID runs from {lowest} to {highest}"
    if not first <= lowest <= highest <= last:
        raise InputError(f"{found}, outside node_range [{first}, {last}]. Set that to the tracts' first and last.")
    if not node_range and lowest not in (0, 1):
        raise InputError(
            f"{found}, so the tracts' ends have no rows. Give the cohort the node_range of whole tracts, "
            f"such as AFQ's [0, 99], or [{lowest}, {highest}] to take them as they are."
        )
    return nodes.astype(int) - first, last - first + 1


def _diffusivities(path: Path, rows: list[Row]) -> np.ndarray:
    """(rows, 2): AD and RD in µm²/ms."""
    axial, radial = _column(path, rows, "ad"), _column(path, rows, "rd")
    if axial is None or radial is None:
        fa, md = _column(path, rows, "fa"), _column(path, rows, "md")
        if fa is None or md is None:
            raise InputError(f"{path} needs the columns ad and rd, or fa and md, to make tensors of.")
        if np.nanmedian(fa) > 1:
            raise InputError(f"{path}: the median fa is {np.nanmedian(fa):g}. Scale it to lie between 0 and 1.")
        fa = np.where((fa >= 0) & (fa < 1), fa, np.nan)
        excess = fa / np.sqrt(3 - 2 * fa**2)  # of the one cylindrical tensor with this FA and MD
        axial, radial = md * (1 + 2 * excess), md * (1 - excess)
    values = np.stack([axial, radial], 1)
    usable = (np.isfinite(values) & (values > 0)).all(1)
    median = np.median(values[usable]) if usable.any() else 0.0
    for factor in UNITS.values():
        if PLAUSIBLE[0] < median * factor < PLAUSIBLE[1]:
            return np.where(usable[:, None], values * factor, np.nan)
    raise InputError(f"{path}: the median diffusivity is {median:g}. Give diffusivities in {', '.join(UNITS)}.")
