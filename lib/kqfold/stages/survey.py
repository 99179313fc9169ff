"""The first full reading of a scan: it is checked, and its mask, responses and quality are kept."""

from pathlib import Path

from kqfold.data.files import Reading, ScanFiles
from kqfold.data.images import write_image
from kqfold.data.read import read_scan
from kqfold.errors import InputError, about
from kqfold.files import whole_folder
from kqfold.physics.quality import measure_quality
from kqfold.physics.responses import estimate_responses
from kqfold.provenance import write_sidecar
from kqfold.stages.surveyed import MASK, SURVEY


def survey(files: ScanFiles, reading: Reading, out: Path, tolerant: bool = False) -> None:
    """With `tolerant`, a problem is recorded and not raised, so that a cohort's problems can be listed together."""
    with whole_folder(out) as scratch:
        try:
            scan = read_scan(files, reading)
            with about(files.dwi):
                estimate_responses(scan).write(scratch)
        except InputError as error:
            if not tolerant:
                raise
            write_sidecar(scratch / SURVEY, files.paths(), reading, Problem=str(error))
            return
        write_image(scratch / MASK, scan.mask, scan.grid)
        facts = {"grid": str(scan.grid), "volumes": str(scan.gradients), "brain_voxels": len(scan.signal)}
        write_sidecar(
            scratch / SURVEY,
            files.found().paths(),
            reading,
            Quality=facts | measure_quality(scan),
            Shells=scan.gradients.shells,
            Notes=scan.notes,
        )
