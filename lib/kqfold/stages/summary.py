"""The tables and the page that sum up a run."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from markupsafe import Markup

from kqfold.outputs import REPORT
from kqfold.preprocess.cohort_scan import QC_SIDECAR
from kqfold.provenance import read_json, write_json
from kqfold.report.contents import with_contents, without_origins
from kqfold.report.page import render, write_page
from kqfold.stages.scan_tables import DONE, Rows, scan_rows
from kqfold.studies.scores import COLUMNS, POOLED
from kqfold.tables import read_table, some, write_table

Protocols = Mapping[tuple[str, str], str | None]  # by cohort and scan
SET_ASIDE_COLUMNS = ("cohort", "scan", "application", "reason")


def summarise_run(
    studies: Mapping[str, Mapping[str, Any]],
    cohorts: Mapping[str, Mapping[str, Any]],
    applications: Mapping[str, Mapping[str, Any]],
    datasets: Mapping[str, Mapping[str, str]],
    metrics: Path,
    set_aside: Path,
    page: Path,
    leaks: Iterable[str] = (),
    analyses: Mapping[str, Path] | None = None,
    plans: Mapping[str, Mapping[str, Any]] | None = None,
) -> list[Path]:
    """Join the studies' tables and sections, and mark `datasets`, given with their links, as BIDS derivatives.

    A study has its `metrics`, `section`, `cohorts` and `scored` (see `_with_protocols`). A cohort has `simulated`,
    `notes` and `qc_folders`. An application has its `cohort` and `sidecars`. `analyses` are the pages of `stats`.
    Each of `plans` has what an application has, and a `section`.
    """
    quality = {name: scan_rows(cohort["qc_folders"]) for name, cohort in cohorts.items()}
    applied = {
        name: scan_rows(cohorts[each["cohort"]]["qc_folders"], each["sidecars"]) for name, each in applications.items()
    }
    protocols = {(name, row["scan"]): row["protocol"] for name, rows in quality.items() for row in rows}
    scores = [row for study in studies.values() for row in _with_protocols(study, protocols)]
    write_table(metrics, scores, (*COLUMNS, "protocol"))
    plans = {f"plan.{name}": each for name, each in (plans or {}).items()}
    planned = {name: scan_rows(cohorts[each["cohort"]]["qc_folders"], each["sidecars"]) for name, each in plans.items()}
    left_out = _set_aside(quality, applied | planned, {**applications, **plans})
    write_table(set_aside, left_out, SET_ASIDE_COLUMNS)

    mixed = [
        *(
            _mixed(f"studies.{name}", (row for cohort in study["cohorts"] for row in quality[cohort]), _POOLS)
            for name, study in studies.items()
        ),
        *(_mixed(f"apply.{name}", rows, _COMPARE) for name, rows in applied.items()),
    ]
    warnings = list(filter(None, [*leaks, *mixed, *(_doubtful(name, rows) for name, rows in quality.items())]))
    for warning in warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    overview = render(
        "overview.html",
        cohorts=[{**cohort, "name": name, "rows": quality[name]} for name, cohort in cohorts.items()],
        applications={
            name: _by_protocol(applied[name], cohorts[each["cohort"]]["qc_folders"], each["sidecars"], page.parent)
            for name, each in applications.items()
        },
        analyses={name: read_json(path.with_name("stats.json")) for name, path in (analyses or {}).items()},
        version=version("kqfold"),
    )
    sections = [Markup(each["section"].read_text(encoding="utf-8")) for each in (*studies.values(), *plans.values())]
    contents, body = with_contents([render("set_aside.html", set_aside=left_out), *sections, overview])
    simulated = [name for name, cohort in cohorts.items() if cohort["simulated"]]
    real = [name for name in cohorts if name not in simulated]
    head = render("summary.html", simulated=simulated, real=real, warnings=warnings, contents=contents)
    write_page(page, "kqfold report", [head, body if simulated and real else without_origins(body)])
    return [_describe(Path(folder), links) for folder, links in datasets.items()]


_POOLS = "Its models and pooled scores mix them. To keep them apart, make a cohort of each."
_COMPARE = "Their numbers differ for that reason alone: compare scans within one protocol, or adjust for the column."


def _mixed(key: str, rows: Iterable[Mapping[str, Any]], advice: str) -> str | None:
    counts = Counter(row["protocol"] for row in rows if row["protocol"] and row["status"] == DONE)
    listed = " | ".join(f"{count} scan(s) of {protocol}" for protocol, count in sorted(counts.items()))
    return f"{key} has {len(counts)} protocols ({listed}). {advice}" if len(counts) > 1 else None


def _doubtful(cohort: str, rows: Rows) -> str | None:
    scans = [row["scan"] for row in rows if row.get("verdict") == "doubtful"]
    where = f"The notes in cohorts/{cohort}/qc.tsv say why."
    return f"cohorts.{cohort} has {len(scans)} scan(s) of doubtful quality: {some(scans)}. {where}" if scans else None


def _by_protocol(
    rows: Rows, qc_folders: Mapping[str, Path], sidecars: Mapping[str, Path], folder: Path
) -> dict[str | None, Rows]:
    """Those that are done, linked from `folder` to their own pages, without the notes that the cohort's table has."""
    groups: dict[str | None, Rows] = {}
    for row in (row for row in rows if row["status"] == DONE):
        scan, sidecar = row["scan"], sidecars[row["scan"]]
        shown = {key: value for key, value in row.items() if key not in ("status", "protocol", "reason")}
        if (own := sidecar.with_name(f"{scan}_{REPORT}")).exists():
            shown["scan"] = Markup('<a href="{}">{}</a>').format(own.relative_to(folder).as_posix(), scan)
        known = read_json(qc_folders[scan] / QC_SIDECAR).get("Notes", ()) if scan in qc_folders else ()
        shown["notes"] = " ".join(note for note in read_json(sidecar).get("Notes", ()) if note not in known)
        groups.setdefault(row["protocol"], []).append(shown)
    return groups


def _with_protocols(study: Mapping[str, Any], protocols: Protocols) -> Iterator[dict[str, Any]]:
    """A study's scores, each with the protocols of the scans behind it.

    `scored` lists each scan as (cohort, scan, subject), under the first word of its conditions or else under "".
    """
    behind: dict[tuple[str, str], set[str | None]] = {}
    for word, scans in study["scored"].items():
        for cohort, scan, subject in scans:
            for name in (scan, subject, POOLED):
                behind.setdefault((word, name), set()).add(protocols.get((cohort, scan)))
    for row in read_table(study["metrics"]):
        word = row["condition"].partition("/")[0]
        found = behind.get((word if word in study["scored"] else "", row.get("subject", "")), ())
        yield row | {"protocol": " | ".join(sorted(filter(None, found))) or None}


def _set_aside(
    quality: Mapping[str, Rows], applied: Mapping[str, Rows], applications: Mapping[str, Mapping[str, Any]]
) -> Rows:
    """A scan that could not be read is listed once, and one that a model refused once for each such model."""
    unread = {(name, row["scan"]): row["reason"] for name, rows in quality.items() for row in rows if row["reason"]}
    listed: list[tuple[str | None, ...]] = [(*scan, None, reason) for scan, reason in unread.items()]
    for name, rows in applied.items():
        cohort = applications[name]["cohort"]
        refused = (row for row in rows if row["reason"] and (cohort, row["scan"]) not in unread)
        listed += [(cohort, row["scan"], name, row["reason"]) for row in refused]
    return [dict(zip(SET_ASIDE_COLUMNS, row, strict=True)) for row in listed]


def _describe(folder: Path, links: Mapping[str, str]) -> Path:
    description = {
        "Name": folder.name,
        "BIDSVersion": "1.10.0",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "kqfold", "Version": version("kqfold")}],
        "DatasetLinks": links,
    }
    write_json(path := folder / "dataset_description.json", description)
    return path
