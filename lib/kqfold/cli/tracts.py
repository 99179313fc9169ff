"""`kqfold tracts`."""

from pathlib import Path
from typing import Annotated

import typer

from kqfold.cli.options import Out, say, scan_command
from kqfold.data.files import Reading, ScanFiles
from kqfold.tracts.settings import Atlas

AtlasFolder = Annotated[
    Path | None, typer.Option(metavar="DIR", help="A folder of the 12 SMATT masks. Default: they are downloaded.")
]
Template = Annotated[
    Path | None,
    typer.Option(metavar="FA", help="An FA template in FSL's MNI152 space. Default: FMRIB58 is downloaded."),
]


@scan_command
def tracts(files: ScanFiles, reading: Reading, out: Out, atlas: AtlasFolder = None, template: Template = None) -> None:
    """Tensors and ODFs along the 12 sensorimotor (SMATT) tracts."""
    from kqfold.stages import tracts as stage

    say(stage.tracts(files, reading, Atlas(folder=atlas, template=template), out))
