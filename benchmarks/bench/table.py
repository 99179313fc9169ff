"""The one table, in Markdown, and what is wrong in it."""

from collections.abc import Mapping, Sequence

from benchmarks.bench.session import Result, Results

MOST_GIGABYTES = 8
LEGEND = (
    "Elapsed time and peak memory of the whole process. "
    "* Other work shared the machine, so this is processor time. ~ Extrapolated."
)
Everything = Mapping[str, Mapping[str, Results]]  # by part, then by scan


def cells(results: Everything, parts: Sequence[str]) -> dict[str, dict[str, Result]]:
    """By row and scan. Where two parts measure the same thing, a quiet machine's figure wins, and then the first."""
    rows: dict[str, dict[str, Result]] = {}
    for part in parts:
        for scan, found in results.get(part, {}).items():
            for row, result in found.items():
                cell = rows.setdefault(row, {}).setdefault("kernels" if part == "kernels" else scan, result)
                if cell.crowded and not result.crowded:
                    rows[row][scan] = result
    return rows


def shown(result: Result) -> str:
    mark = "~" * result.extrapolated + "{}" + "*" * result.crowded
    if result.target:
        return mark.format(f"{result.ratio:.0f} times") + f" (target {result.target:g})"
    seconds = result.processor if result.crowded else result.seconds
    return mark.format(f"{seconds:.{int(seconds < 100)}f} s") + f", {result.gigabytes:.2f} GB"


def table(rows: Mapping[str, Mapping[str, Result]], scans: Sequence[str]) -> str:
    columns = [scan for scan in scans if any(scan in row for row in rows.values())]
    lines = [["", *columns], ["---"] * (1 + len(columns))]
    lines += [[name, *(shown(row[scan]) if scan in row else "" for scan in columns)] for name, row in rows.items()]
    return "\n".join([*("| " + " | ".join(line) + " |" for line in lines), "", LEGEND])


def problems(rows: Mapping[str, Mapping[str, Result]]) -> list[str]:
    found = []
    for name, row in rows.items():
        for scan, result in row.items():
            if result.ratio < result.target:
                found.append(f"{name}: {result.ratio:.1f} times misses the target of {result.target:g}.")
            limit = min(result.requested or MOST_GIGABYTES, MOST_GIGABYTES)
            if result.gigabytes > limit and not name.startswith("dwi2"):
                found.append(f"{name}, {scan}: {result.gigabytes:.2f} GB is over the {limit:.2f} GB that it may use.")
    return found
