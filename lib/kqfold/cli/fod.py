"""`kqfold fod`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from kqfold.cli.options import Out, say, scan_command
from kqfold.data.files import Reading, ScanFiles


@scan_command
def fod(
    files: ScanFiles,
    reading: Reading,
    out: Out,
    backend: Annotated[
        Literal["builtin", "mrtrix"], typer.Option(help="Whose solver and responses to use.")
    ] = "builtin",
    responses: Annotated[
        Path | None, typer.Option(help="A folder of {wm,gm,csf}_response.txt. Default: estimated from the scan.")
    ] = None,
) -> None:
    """Fibre orientation distributions by MSMT-CSD, in MRtrix3's basis and world axes."""
    from kqfold.stages.fod import fod

    say(fod(files, out, reading, backend, responses))
    say([f"Wrote {out / 'wm_fod.nii.gz'}"])
