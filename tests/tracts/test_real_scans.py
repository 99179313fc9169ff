from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from kqfold.data.files import ScanFiles
from kqfold.data.read import read_scan
from kqfold.tracts.extract import extract
from kqfold.tracts.load import load_atlas
from kqfold.tracts.settings import Atlas


@pytest.fixture(scope="module")
def smatt(real_data):
    return load_atlas(Atlas(folder=real_data / "smatt", template=real_data / "enigma_fa_template.nii.gz"))


@pytest.fixture(scope="module")
def extracted(real_data, smatt):
    return cache(
        lambda name: extract(read_scan(ScanFiles(dwi=real_data / f"{name}_dwi.nii.gz"), check_axes=False), smatt)
    )


@pytest.mark.parametrize("name", ["philips/dir32", "siemens/ortho", "siemens/oblique", "siemens/sagittal"])
def test_the_tracts_lie_in_white_matter_that_runs_their_way(extracted, smatt, name):
    extraction = extracted(name)
    assert extraction.quality.failure is None
    covered = extraction.profiles.covered
    assert covered.mean() > 0.9
    white = extraction.fa.at(extraction.registration.to_scan(smatt.points)) > 0.2
    assert smatt.mean(white)[covered.ravel()].mean() > 0.8
    # Registration sees only FA, so directions are independent evidence.
    course = np.gradient(smatt.mean(smatt.points).reshape(12, 26, 3), axis=1)[covered]
    principal = np.linalg.eigh(extraction.profiles.tensors[covered])[1][..., -1]
    assert np.median(np.abs((principal * course).sum(axis=1)) / np.linalg.norm(course, axis=1)) > np.cos(np.radians(25))


def test_two_slice_angles_give_the_same_profiles(extracted):
    ortho, oblique = (extracted(f"siemens/{name}").profiles for name in ("ortho", "oblique"))
    both = ortho.covered & oblique.covered
    assert np.corrcoef(ortho.measures()["fa"][both], oblique.measures()["fa"][both])[0, 1] > 0.8
    a, b = (np.linalg.eigh(each.tensors[both])[1][..., -1] for each in (ortho, oblique))
    assert np.median(np.abs((a * b).sum(axis=1))) > np.cos(np.radians(5))


def test_a_scan_stored_back_to_front_is_flagged(real_data, smatt):
    scan = read_scan(ScanFiles(dwi=real_data / "siemens/ortho_dwi.nii.gz"), check_axes=False)
    turned = replace(
        scan, signal=scan.unmask(scan.signal)[::-1, ::-1][scan.mask[::-1, ::-1]], mask=scan.mask[::-1, ::-1]
    )
    assert extract(turned, smatt).profiles.flags[0].startswith("Registration failed")


def test_two_slices_are_flagged(extracted):
    profiles = extracted("prisma/slices").profiles
    assert not profiles.covered.any()
    assert "28 mm" in profiles.flags[0]
