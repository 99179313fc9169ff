"""`kqfold reconstruct`."""

from pathlib import Path
from typing import Annotated

import typer

from kqfold.cli.options import Device, Out, Trusted, say, scan_command
from kqfold.data.files import Reading, ScanFiles
from kqfold.methods.trust import trust


@scan_command
def reconstruct(
    files: ScanFiles,
    reading: Reading,
    out: Out,
    model: Annotated[
        str, typer.Option(metavar="DIR", help="A model folder from an fod study, or kqnet for the shipped weights.")
    ] = "kqnet",
    responses: Annotated[
        Path | None, typer.Option(help="A folder of {wm,gm,csf}_response.txt. Default: estimated from the scan.")
    ] = None,
    normalise: Annotated[
        bool | None,
        typer.Option(help="Divide out gain and bias field. Default: only with responses that are not the scan's own."),
    ] = None,
    device: Device = "cpu",
    trusted: Trusted = None,
) -> None:
    """Fibre orientation distributions from a short scan, with a confidence map and a report. Needs no training."""
    from kqfold.stages.reconstruct import reconstruct

    trust(trusted or ())
    say(reconstruct(files, out, reading, model, responses, device, normalise))
    say([f"Wrote {out / 'wm_fod.nii.gz'} and {out / 'report.html'}"])
