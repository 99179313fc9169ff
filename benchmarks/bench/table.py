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


def _figure(result: Result) -> float:
    return result.ratio or (result.processor if result.crowded else result.seconds)


def is_missed(result: Result) -> bool:
    return result.ratio < result.target or 0 < result.most < _figure(result)


def shown(result: Result) -> str:
    figure = _figure(result)
    text = f"{figure:.{1 + (figure < 2) - (figure >= 100)}f} {'times' if result.ratio else 's'}"
    text = "~" * result.extrapolated + text + "*" * result.crowded
    if result.target or result.most:
        aim = f"target {result.target:g}" if result.target else f"at most {result.most:g}"
        return f"{text} ({aim}{', missed' * is_missed(result)})"
    return f"{text}, {result.gigabytes:.2f} GB"


def table(rows: Mapping[str, Mapping[str, Result]], scans: Sequence[str]) -> str:
    columns = [scan for scan in scans if any(scan in row for row in rows.values())]
    lines = [["", *columns], ["---"] * (1 + len(columns))]
    lines += [[name, *(shown(row[scan]) if scan in row else "" for scan in columns)] for name, row in rows.items()]
    return "\n".join([*("| " + " | ".join(line) + " |" for line in lines), "", LEGEND])


def missed(rows: Mapping[str, Mapping[str, Result]]) -> list[str]:
    """Targets of speed, which depend on the machine and so are only reported."""
    return [
        f"{name}, {scan}: {shown(cell)}" for name, row in rows.items() for scan, cell in row.items() if is_missed(cell)
    ]


def problems(rows: Mapping[str, Mapping[str, Result]]) -> list[str]:
    """kqfold's processes that take more memory than a scheduler or a laptop would give them."""
    found = []
    for name, row in rows.items():
        for scan, result in row.items():
            limit = min(result.requested or MOST_GIGABYTES, MOST_GIGABYTES)
            if result.gigabytes > limit and not name.startswith("dwi2"):
                found.append(f"{name}, {scan}: {result.gigabytes:.2f} GB is over the {limit:.2f} GB that it may use.")
    return found
