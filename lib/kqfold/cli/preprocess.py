"""`kqfold preprocess`."""

from typing import Annotated

import typer

from kqfold.cli.options import Out, say, scan_command
from kqfold.data.files import Reading, ScanFiles


@scan_command
def preprocess(
    files: ScanFiles,
    reading: Reading,
    out: Out,
    denoise: Annotated[bool, typer.Option(help="Denoise by MP-PCA first. It needs 12 volumes.")] = False,
    gibbs: Annotated[bool, typer.Option(help="Remove Gibbs ringing. It needs full Fourier data.")] = False,
) -> None:
    """Check a raw scan, and write it corrected for motion, eddy currents, outliers and gain, for other tools."""
    from kqfold.stages.preprocess import preprocess

    say(preprocess(files, out, reading, ["denoise"] * denoise + ["gibbs"] * gibbs))
    say([f"Wrote {out / 'dwi.nii.gz'} and {out / 'report.html'}"])
