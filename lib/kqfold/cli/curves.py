"""`kqfold curves`."""

from pathlib import Path
from typing import Annotated

import typer


def curves(
    study: Annotated[Path, typer.Argument(metavar="STUDY", help="A finished study: results/studies/<study>.")],
    out: Annotated[Path, typer.Argument(metavar="OUT", help="The picture to write: .png, .svg or .pdf.")],
) -> None:
    """Draw the training curves of a study's networks, with whether each converged."""
    from kqfold.stages.curves import write_curves

    write_curves(study, out)
