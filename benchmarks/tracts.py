"""Speed and accuracy of tract extraction.

python benchmarks/tracts.py real       registration of each real scan of $KQFOLD_TEST_DATA
python benchmarks/tracts.py dipy       our registration beside DIPY's, on the two Siemens angulations
python benchmarks/tracts.py simulated  registration error against the simulator's own deformation
"""

import os
import sys
import time
from pathlib import Path

import numpy as np

from kqfold.data.files import ScanFiles
from kqfold.data.read import read_scan
from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.subject import make_gradients, simulate
from kqfold.physics.tensors import fit_tensors
from kqfold.tracts.extract import extract
from kqfold.tracts.load import load_atlas
from kqfold.tracts.profiles import Profiles
from kqfold.tracts.registration import Registration, register
from kqfold.tracts.sampling import sample
from kqfold.tracts.settings import Atlas
from kqfold.tracts.volumes import Volume, move

DATA = Path(os.environ.get("KQFOLD_TEST_DATA", "."))
SMATT = Atlas(folder=DATA / "smatt", template=DATA / "enigma_fa_template.nii.gz")
SIEMENS = ("siemens/ortho", "siemens/oblique")


def placement(atlas, fa, registration, profiles):
    """How much of the tracts lies in white matter, and how nearly the tensors point along them."""
    covered = profiles.covered
    white = atlas.mean(fa.at(registration.to_scan(atlas.points)) > 0.2)[covered.ravel()].mean()
    course = np.gradient(atlas.mean(atlas.points).reshape(12, 26, 3), axis=1)[covered]
    principal = np.linalg.eigh(profiles.tensors[covered])[1][..., -1]
    angle = np.degrees(np.arccos(np.median(np.abs((principal * course).sum(1)) / np.linalg.norm(course, axis=1))))
    return f"{covered.sum()} positions, {white:.0%} at FA > 0.2, {angle:.1f} degrees from the tract's course"


def agreement(first, second):
    both = first.covered & second.covered
    a, b = first.measures()["fa"], second.measures()["fa"]
    each = [np.corrcoef(x[chosen], y[chosen])[0, 1] for x, y, chosen in zip(a, b, both, strict=True)]
    overall = np.corrcoef(a[both], b[both])[0, 1]
    return f"FA correlates at {overall:.3f} ({both.sum()} positions; worst tract {min(each):.3f})"


def real():
    atlas, profiles = load_atlas(SMATT), {}
    for name in ("philips/dir32", *SIEMENS, "siemens/sagittal"):
        dwi = DATA / f"{name}_dwi.nii.gz"
        found = extract(read_scan(ScanFiles(dwi=dwi)), atlas)
        profiles[name] = found.profiles
        print(name)
        print(f"  r {found.quality.affine_correlation:.2f} before the warp, {found.quality.correlation:.2f} after")
        print("  " + placement(atlas, found.fa, found.registration, profiles[name]))
    print(agreement(*(profiles[name] for name in SIEMENS)))


def register_with_dipy(fa, mask, template):
    """DIPY's affine and SyN pipelines at their defaults, on the grid that ours works on."""
    from dipy.align import affine_registration, syn_registration

    template = template.regridded(3.0, margin=9.0)
    affines = {"moving_affine": fa.affine, "static_affine": template.affine}
    _, affine = affine_registration(fa.data, template.data, **affines)
    _, mapping = syn_registration(fa.data, template.data, prealign=affine, **affines)
    lattice = template.lattice()
    moved = mapping.transform_points(lattice.reshape(-1, 3)).reshape(lattice.shape)
    shift = move(np.linalg.inv(affine), moved) - lattice
    return Registration(affine, tuple(Volume(shift[..., axis], template.affine) for axis in range(3))), None


def dipy():
    atlas = load_atlas(SMATT)
    scans = [read_scan(ScanFiles(dwi=DATA / f"{name}_dwi.nii.gz")) for name in SIEMENS]
    maps = [extract(scan, atlas).fa for scan in scans]
    for method in (register, register_with_dipy):
        profiles = []
        for scan, fa in zip(scans, maps, strict=True):
            start = time.process_time()
            registration, _ = method(fa, scan.mask, atlas.template)
            seconds = time.process_time() - start
            tensors, _ = sample(scan, fit_tensors(scan.signal, scan.gradients), atlas, registration)
            profiles.append(Profiles(atlas.tracts, tensors))
            print(f"{method.__name__}: {seconds:.1f} s of CPU, {placement(atlas, fa, registration, profiles[-1])}")
        print("  " + agreement(*profiles))


def simulated(count=30):
    atlas, gradients, rows = load_atlas(Atlas(stand_in=True)), make_gradients({0: 1, 1000: 20}), []
    for seed in range(count):
        subject = simulate(brain_grid(3.0), gradients, seed, snr=20)
        start = time.process_time()
        found = extract(subject.scan, atlas)
        seconds, white = time.process_time() - start, subject.anatomy.tissues[:, 0] > 0.5
        points, truth = subject.anatomy.points[white], found.fa.points(subject.anatomy.mask)[white]
        maps = (Registration(np.eye(4)), Registration(found.registration.affine), found.registration)
        errors = [np.median(np.linalg.norm(each.to_scan(points) - truth, axis=1)) for each in maps]
        quality = found.quality
        rows.append([seconds, *errors, quality.affine_correlation, quality.correlation, quality.failure is None])
    names = ("CPU s", "mm, unregistered", "mm, affine", "mm, warped", "r, affine", "r, warped", "passed")
    for name, column in zip(names, np.array(rows).T, strict=True):
        print(f"{name}: median {np.median(column):.2f}, from {column.min():.2f} to {column.max():.2f}")


if __name__ == "__main__":
    {"real": real, "dipy": dipy, "simulated": simulated}[sys.argv[1]]()
