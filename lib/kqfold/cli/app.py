"""The entry point: it adds `run` and `--version` to the commands, and shows a user's error as one message."""

import atexit
import gc
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from kqfold.cli.commands import app
from kqfold.cli.run import PASS_THROUGH, run
from kqfold.errors import InputError
from kqfold.files import explain_full_disk

# New objects between collections of garbage. At Python's default, those of the imports are searched again and again.
COLLECT_EVERY = 50_000

app.command(context_settings=PASS_THROUGH)(run)


@app.callback(invoke_without_command=True)
def _options(show_version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """Fibre anatomy from short diffusion MRI scans, and classification from tracts."""
    if show_version:
        typer.echo(f"kqfold {version('kqfold')}")
        raise typer.Exit


def main() -> None:
    """Run the command line."""
    gc.set_threshold(COLLECT_EVERY)
    atexit.register(gc.freeze)  # and they need not be searched as the process ends
    try:
        with explain_full_disk():
            app()
    except InputError as error:
        sys.exit(f"kqfold: {error}")
