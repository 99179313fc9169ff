"""A cohort's two tidy tables, of tract means and of profiles, from each scan's bundles or SMATT tracts.

A missing value is an empty cell, which R and pandas both take for one.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from kqfold.provenance import read_json
from kqfold.sources.base import Entry
from kqfold.stages.scan_tables import DONE, SET_ASIDE, scan_rows
from kqfold.tables import read_table, rounded, write_table

_OF_THE_SCAN = ("subject", "session", "scan", "protocol", "quality", "motion_mm")
_SMATT_UNITS = {"fa": 1.0, "md": 1e-3, "ad": 1e-3, "rd": 1e-3}  # its diffusivities are in um^2/ms
Rows = list[dict[str, Any]]


def tract_tables(
    entries: Sequence[Entry], qc_folders: Mapping[str, Path], sidecars: Mapping[str, Path], means: Path, profiles: Path
) -> None:
    """A scan that was set aside has that status for every tract in `means`, and no rows in `profiles`."""
    checks = {row["scan"]: row for row in scan_rows(qc_folders)}
    done = {name: path for name, path in sidecars.items() if "Problem" not in read_json(path)}
    first_means: Rows = [{"tract": None, "status": None}]
    first_nodes: Rows = []
    if first := next(iter(done.values()), None):
        first_means, first_nodes = _of_scan(first, of_nodes=False), _of_scan(first, of_nodes=True)
    mean_columns, node_columns = list(first_means[0]), list(first_nodes[0]) if first_nodes else ["tract", "node"]
    taken = {*_OF_THE_SCAN, *mean_columns, *node_columns}
    attributes = {name: f"subject_{name}" if name in taken else name for each in entries for name in each.attributes}

    def rows(of_nodes: bool) -> Iterator[dict[str, Any]]:
        for entry in entries:
            check = checks.get(entry.stem, {})
            about = [entry.subject, entry.session, entry.stem, *map(check.get, ("protocol", "verdict"))]
            scan = dict(zip(_OF_THE_SCAN, [*about, rounded(check.get("translation_mean_mm"))], strict=True))
            scan |= {attributes[name]: value for name, value in entry.attributes.items()}
            if entry.stem in done and check.get("status") == DONE:
                yield from (scan | row for row in _of_scan(done[entry.stem], of_nodes))
            elif not of_nodes:
                yield from (scan | {"tract": row["tract"], "status": SET_ASIDE} for row in first_means)

    for path, of_nodes, columns in ((means, False, mean_columns), (profiles, True, node_columns)):
        write_table(path, rows(of_nodes), [*_OF_THE_SCAN, *attributes.values(), *columns], missing="")


def _of_scan(sidecar: Path, of_nodes: bool) -> Rows:
    """One scan's rows for one of the tables, every one with all its columns."""
    stem = sidecar.name.rpartition("_")[0]
    nodes = sidecar.with_name(f"{stem}_profiles.tsv")
    if sidecar.name.endswith("_bundles.json"):
        return _bundle_rows(nodes if of_nodes else sidecar.with_suffix(".tsv"))
    by_tract: dict[str, Rows] = defaultdict(list)
    for row in read_table(nodes):
        values = {
            name: rounded(float(row[name]) * unit) if name in row else None for name, unit in _SMATT_UNITS.items()
        }
        by_tract[row["tract"]].append({"tract": row["tract"], "node": int(row["position"]) - 1, **values})
    means = []
    for tract, rows in by_tract.items():
        is_whole = all(row["fa"] is not None for row in rows)
        values = {name: rounded(fmean(row[name] for row in rows)) if is_whole else None for name in _SMATT_UNITS}
        means.append({"tract": tract, "status": "found" if is_whole else "cut", **values})
    return [row for rows in by_tract.values() for row in rows] if of_nodes else means


def _bundle_rows(path: Path) -> Rows:
    with path.open(encoding="utf-8") as file:
        _, *columns = file.readline().split()
    return [{"tract": row["bundle"]} | {name: row.get(name) for name in columns} for row in read_table(path)]
