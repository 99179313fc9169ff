"""The entry point: it gathers the commands, and shows a user's error as one message."""

import sys
from importlib.metadata import version
from typing import Annotated

import typer

from kqfold.cli.check_device import check_device
from kqfold.cli.classify import classify
from kqfold.cli.curves import curves
from kqfold.cli.fod import fod
from kqfold.cli.preprocess import preprocess
from kqfold.cli.reconstruct import reconstruct
from kqfold.cli.run import PASS_THROUGH, run
from kqfold.cli.tracts import tracts
from kqfold.cli.upsample import upsample
from kqfold.errors import InputError
from kqfold.files import explain_full_disk

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (reconstruct, preprocess, fod, upsample, tracts, classify, curves, check_device):
    app.command()(command)
app.command(context_settings=PASS_THROUGH)(run)


@app.callback(invoke_without_command=True)
def _options(show_version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """Fibre anatomy from short diffusion MRI scans, and classification from tracts."""
    if show_version:
        typer.echo(f"kqfold {version('kqfold')}")
        raise typer.Exit


def main() -> None:
    """Run the command line."""
    try:
        with explain_full_disk():
            app()
    except InputError as error:
        sys.exit(f"kqfold: {error}")
