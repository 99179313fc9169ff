import numpy as np
import pytest

from kqfold.data.files import ScanFiles
from kqfold.data.read import read_scan
from kqfold.methods.fod.short import normalised_csd
from kqfold.metrics.fod import acc, white_matter
from kqfold.physics.responses import estimate_responses
from kqfold.physics.typical import typical_for


def test_typical_responses_give_a_real_scan_the_fibres_of_its_own(real_data):
    scan = read_scan(
        ScanFiles(dwi=real_data / "prisma/slices_dwi.nii.gz", mask=real_data / "prisma/slices_mask.nii.gz")
    )
    own = estimate_responses(scan)
    reference, found = (normalised_csd(scan, responses)[0] for responses in (own, typical_for(own)))
    white = white_matter(reference)
    assert np.median(acc(reference[white, :45], found[white, :45])) > 0.98
    assert np.median(found[white, 0] / reference[white, 0]) == pytest.approx(1, abs=0.1)
