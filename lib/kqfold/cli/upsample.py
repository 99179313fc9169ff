"""`kqfold upsample`."""

from pathlib import Path
from typing import Annotated

import typer

from kqfold.cli.options import Device, Out, Trusted, say, scan_command
from kqfold.data.files import Reading, ScanFiles
from kqfold.errors import InputError
from kqfold.methods.trust import trust
from kqfold.studies.upsample.targets import DIRECTIONS, MAX_DIRECTIONS, Targets


@scan_command
def upsample(
    files: ScanFiles,
    reading: Reading,
    out: Out,
    model: Annotated[
        Path | None, typer.Option(help="A model folder from an upsample study. Default: kqnet, for measured shells.")
    ] = None,
    to_bval: Annotated[Path | None, typer.Option(help="FSL b-values of the volumes to predict.")] = None,
    to_bvec: Annotated[Path | None, typer.Option(help="Their FSL vectors, in the axes of the scan's own.")] = None,
    directions: Annotated[
        int | None,
        typer.Option(
            min=7,
            max=MAX_DIRECTIONS,
            help=f"With no --to-bval, fill each shell up to this many. Default: {DIRECTIONS}.",
        ),
    ] = None,
    t1w: Annotated[Path | None, typer.Option(help="A T1 image aligned with DWI, for a model that reads one.")] = None,
    t2w: Annotated[Path | None, typer.Option(help="The T2 image that goes with it.")] = None,
    device: Device = "cpu",
    trusted: Trusted = None,
) -> None:
    """Predict the signal in more directions and shells. Measured volumes come first."""
    if (to_bval is None) != (to_bvec is None) or (to_bval and directions):
        raise InputError("Name the targets with both --to-bval and --to-bvec, or with --directions alone.")
    if (t1w is None) != (t2w is None):
        raise InputError("--t1w and --t2w go together. Give both or neither.")
    from kqfold.data.structural import StructuralFiles
    from kqfold.stages.upsample import upsample

    targets = Targets(to_bval=to_bval, to_bvec=to_bvec, directions=directions)
    structural = StructuralFiles(t1w=t1w, t2w=t2w) if t1w and t2w else None
    trust(trusted or ())
    say(upsample(files, out, model, targets, reading, device, structural))
    say([f"Wrote {out / 'dwi.nii.gz'}"])
