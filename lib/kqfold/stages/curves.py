"""The training curves of a finished study, as a picture."""

from pathlib import Path

from kqfold.errors import InputError
from kqfold.files import atomic_path, check_folder
from kqfold.studies.curves import COLUMNS, draw_curves
from kqfold.studies.runs import Run, read_runs
from kqfold.tables import read_table

FORMATS = (".png", ".svg", ".pdf")
TITLE = "kqfold training curves"  # in a picture's metadata, as plain text in each format


def write_curves(study: Path, out: Path) -> None:
    """`study` is its folder under results/studies. Only the methods in its metrics.tsv are drawn."""
    study, out = Path(study), Path(out)
    if out.suffix.lower() not in FORMATS or out.is_dir():
        raise InputError(f"{out} must be a file whose name ends in {', '.join(FORMATS)}. Choose another.")
    check_folder(out.parent)
    if out.exists() and TITLE.encode() not in out.read_bytes():
        raise InputError(f"{out} is not marked as a picture that kqfold drew. Choose another name, or remove it.")
    if not ((study / "models").is_dir() and (study / "metrics.tsv").is_file()):
        raise InputError(f"{study} is not a finished study. Name a folder results/studies/<study> with a metrics.tsv.")
    rows = read_table(study / "metrics.tsv")
    scored = dict.fromkeys((row.get("condition"), row.get("method")) for row in rows if row.get("metric") == "weights")
    # A study that trains once has the one folder `all`, whatever it is scored under.
    models: dict[str, dict[str, Path]] = {}
    for condition, method in scored:
        folder = "all" if (study / "models" / "all").is_dir() else str(condition)
        models.setdefault(folder, {})[str(method)] = study / "models" / folder / str(method)
    methods: dict[str, dict[str, list[Run]]] = {}
    for condition, folders in models.items():
        for name, runs in read_runs(folders).items():
            methods.setdefault(name, {})[runs[0].label + (f", {condition}" if len(models) > 1 else "")] = runs
    # With several conditions, each has a column and each method a row.
    panels = {title: runs for row in methods.values() for title, runs in row.items()}
    if not (figure := draw_curves(panels, len(models) if len(models) > 1 else COLUMNS)):
        raise InputError(f"{study} trained no network, so it has no curves.")
    with atomic_path(out) as scratch:
        figure.savefig(scratch, dpi=100, metadata={"Title": TITLE})
