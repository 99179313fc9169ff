"""What only some methods need of a scan. It is stored apart, so that adding one retrains no other."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from kqfold.data.structural import StructuralFiles
from kqfold.errors import about
from kqfold.files import write_arrays
from kqfold.methods.registry import Extra
from kqfold.methods.upsample.features import FEATURES
from kqfold.physics.csd import msmt_csd
from kqfold.physics.noddi import fit_noddi
from kqfold.sphere import sh
from kqfold.tasks.upsample.protocol import Sampling
from kqfold.tasks.upsample.scores import full_responses
from kqfold.tasks.upsample.store import Stored


def store_extra(
    stored: Path, kind: Extra, structural: StructuralFiles | None, samplings: Sequence[Sampling], out: Path
) -> None:
    """Write `structural` (V, 2); or `features` (samplings, V, C) of the short scans and the full one's `fitted`."""
    source = Stored.read(stored)
    scan = source.scan()
    if structural:
        from kqfold.tasks.upsample.structural import read_structural

        write_arrays(out, structural=read_structural(structural, scan.mask, scan.grid))
        return
    full = replace(scan, signal=source.truth())
    with about(stored):
        features = np.stack([FEATURES[kind](scan.select(each.split(scan.gradients)[0])) for each in samplings])
        if kind == "noddi":
            fitted = fit_noddi(full.signal, full.gradients)
        else:
            fitted = msmt_csd(full.signal, full.gradients, full_responses(full))[:, : sh.COEFFICIENTS]
    write_arrays(out, features=features, fitted=fitted)
