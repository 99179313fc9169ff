"""Compare the FODs from typical responses with those from each scan's own.

python benchmarks/typical_responses.py DWI [DWI ...]
"""

import sys
from pathlib import Path

import numpy as np

from kqfold.data.files import ScanFiles
from kqfold.data.read import read_scan
from kqfold.methods.fod.base import FodMethod
from kqfold.methods.fod.short import ShortScan
from kqfold.methods.registry import SHIPPED, MethodSettings
from kqfold.metrics.fod import acc, white_matter
from kqfold.physics.sampling import Sampling
from kqfold.physics.typical import typical_for
from kqfold.sphere.sh import COEFFICIENTS

if __name__ == "__main__":
    methods = FodMethod.load(SHIPPED, "cpu"), FodMethod.build(MethodSettings.model_validate("csd"), "cpu")
    for dwi in map(Path, sys.argv[1:]):
        mask = dwi.with_name(dwi.name.replace("_dwi.", "_mask."))
        scan = read_scan(ScanFiles(dwi=dwi, mask=mask if mask != dwi and mask.exists() else None))
        sampling = Sampling.full(scan.mask.shape, len(scan.gradients), scan.grid.slice_axis)
        for method in methods:
            own = method.own_responses(scan)
            first, second = (
                method.estimate(ShortScan(scan, sampling, each)).tissues for each in (own, typical_for(own))
            )
            white = white_matter(first)
            agreement = np.median(acc(first[white, :COEFFICIENTS], second[white, :COEFFICIENTS]))
            shift = np.median(second[white, 0]) / np.median(first[white, 0]) - 1
            correlation = np.corrcoef(first[:, 0], second[:, 0])[0, 1]
            print(f"{dwi.name}, {method.label}: ACC {agreement:.3f}, density r {correlation:.3f}, median {shift:+.1%}")
