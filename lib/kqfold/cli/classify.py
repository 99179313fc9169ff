"""`kqfold classify`."""

from pathlib import Path
from typing import Annotated

import typer

from kqfold.cli.options import Device, Out, Trusted, say, scan_command
from kqfold.data.files import Reading, ScanFiles
from kqfold.methods.trust import trust


@scan_command
def classify(
    files: ScanFiles,
    reading: Reading,
    out: Out,
    model: Annotated[Path, typer.Option(metavar="DIR", help="A model folder from a classify study.")],
    atlas: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A folder of the 12 SMATT masks. Default: the model's.")
    ] = None,
    template: Annotated[Path | None, typer.Option(metavar="FA", help="An FA template. Default: the model's.")] = None,
    device: Device = "cpu",
    trusted: Trusted = None,
) -> None:
    """Score a scan's tracts with a trained classifier. For research, not diagnosis."""
    from kqfold.stages.classify import classify_scan

    trust(trusted or ())
    prediction = classify_scan(files, reading, model, out, atlas, template, device)
    say(prediction["warnings"])
    typer.echo(f"{prediction['predicted']} (score {prediction['score']:.2f}). {prediction['notice']}")
