"""`import kqfold`, with a scan in each form that a DIPY user holds it in."""

import pickle
import subprocess
import sys
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pytest
from dipy.core.gradients import gradient_table
from dipy.data import default_sphere
from dipy.io import read_bvals_bvecs
from dipy.tracking.stopping_criterion import BinaryStoppingCriterion
from dipy.tracking.tracker import deterministic_tracking
from scipy.spatial.transform import Rotation

import kqfold
from kqfold.data.grid import Grid
from kqfold.data.write import write_scan
from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.subject import make_gradients, simulate
from kqfold.sphere.peaks import find_peaks
from kqfold.stages.fod import fod

TILT = np.eye(4)
TILT[:3, :3] = Rotation.from_rotvec([0.3, -0.2, 0.25]).as_matrix()
# Right-handed and left-handed, so that FSL's reversal of x matters in one.
STORED = {"ras": np.diag([3.0, 3, 3, 1]), "pls": np.diag([3.0, 3, 3, 1])[:, [1, 0, 2, 3]] * [-1, -1, 1, 1]}


@pytest.fixture(scope="module", params=STORED)
def scan(request, tmp_path_factory):
    """A tilted slab, as files, and what the command's function makes of them."""
    folder, table = tmp_path_factory.mktemp("api"), make_gradients({0: 1, 1000: 20})
    dense = simulate(brain_grid(3, 5), table, 0).dense
    shape = dense.shape[:3] if request.param == "ras" else np.array(dense.shape)[[1, 0, 2]]
    turned = type(table).of(table.bvals, table.directions @ TILT[:3, :3].T)
    files = write_scan(folder / "dwi", dense, Grid.of(shape, TILT @ STORED[request.param]), turned)
    fod(files, folder / "out")
    bvals, bvecs = read_bvals_bvecs(str(files.bval), str(files.bvec))
    image, expected = nib.load(files.dwi), nib.load(folder / "out/wm_fod.nii.gz").get_fdata()
    gtab = gradient_table(bvals, bvecs=bvecs)
    return SimpleNamespace(files=files, image=image, gtab=gtab, expected=expected, out=folder / "out")


def test_importing_the_package_loads_nothing_else():
    code = "import kqfold, sys; assert 'numpy' not in sys.modules; kqfold.fod; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_every_form_of_a_scan_gives_the_commands_result(scan):
    array, affine, gtab = scan.image.get_fdata(), scan.image.affine, scan.gtab
    mask = nib.load(scan.out / "mask.nii.gz")
    for result in (
        kqfold.fod(str(scan.files.dwi)),
        kqfold.fod(scan.image),
        kqfold.fod(scan.files.dwi, gtab, mask=mask),
        kqfold.fod(nib.Nifti1Image(array, affine), bvals=list(gtab.bvals), bvecs=gtab.bvecs.T),
        kqfold.fod(np.ascontiguousarray(array), gtab, affine=affine, mask=mask.get_fdata() > 0),
    ):
        np.testing.assert_allclose(result.fod, scan.expected, atol=2e-3)
        np.testing.assert_allclose(result.affine, affine, atol=1e-5)
        np.testing.assert_array_equal(result.mask, mask.get_fdata())


def test_a_result_outlives_its_input_and_saves_the_commands_files(scan, tmp_path):
    array = scan.image.get_fdata().copy()
    fods, volumes = (
        function(array, scan.gtab, affine=scan.image.affine) for function in (kqfold.reconstruct, kqfold.correct)
    )
    array[:] = 0
    pickle.loads(pickle.dumps(fods)).save(tmp_path / "fods")
    volumes.save(tmp_path / "scan")
    np.testing.assert_array_equal(nib.load(tmp_path / "fods/confidence.nii.gz").get_fdata(), fods.confidence)
    np.testing.assert_array_equal(nib.load(tmp_path / "scan/dwi.nii.gz").get_fdata(), scan.image.get_fdata())
    np.testing.assert_array_equal(volumes.data, scan.image.get_fdata())
    np.testing.assert_allclose(volumes.gtab.bvecs, scan.gtab.bvecs, atol=1e-6)
    assert all((tmp_path / name / "report.html").exists() for name in ("fods", "scan"))


def test_upsample_returns_the_measured_volumes_first(scan):
    result = kqfold.upsample(scan.image, directions=24)
    assert result.data.shape[3] == len(result.gtab.bvals) == 25
    np.testing.assert_array_equal(result.data[..., :21], scan.image.get_fdata())
    assert result.data[result.mask, 21:].mean() == pytest.approx(result.data[result.mask, 1:21].mean(), rel=0.1)


@pytest.mark.filterwarnings("ignore:The legacy descoteaux07")  # it is still DIPY's default
def test_dipy_tracks_along_the_fibres_only_after_the_conversion(scan):
    result = kqfold.fod(scan.image)
    directions, amplitudes = find_peaks(result.fod.reshape(-1, 45), 2)
    single = np.flatnonzero((amplitudes[:, 0] > 0.6) & (amplitudes[:, 1] < 0.1))
    voxels = np.c_[np.unravel_index(single, result.mask.shape)]
    single, voxels = single[voxels[:, 2] == 2], voxels[voxels[:, 2] == 2]
    seeds = nib.affines.apply_affine(result.affine, voxels)

    def median_degrees(coefficients):
        stop = BinaryStoppingCriterion(result.mask)
        options = {"sh": coefficients, "sphere": default_sphere, "save_seeds": True}
        angles = []
        for line, seed in deterministic_tracking(seeds, stop, result.affine, **options):
            fibre = directions[single[np.linalg.norm(seeds - seed, axis=1).argmin()], 0]
            place = np.linalg.norm(line - seed, axis=1).argmin()
            step = line[min(place + 1, len(line) - 1)] - line[max(place - 1, 0)]
            angles.append(np.degrees(np.arccos(min(abs(step @ fibre) / np.linalg.norm(step), 1))))
        assert len(angles) > 20
        return np.median(angles)

    assert median_degrees(result.to_dipy()) < 6
    assert median_degrees(result.fod) > 20


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"affine": None}, "Give affine= if dwi is an array"),
        ({"affine": np.eye(3)}, "4 x 4"),
        ({"gtab": None}, "no gradient table"),
        ({"gtab": np.ones(21)}, "a GradientTable"),
        ({"gtab": None, "bvals": np.ones(20), "bvecs": np.ones((20, 3))}, "21 volumes, but there are 20 b-values"),
        ({"gtab": None, "bvals": np.ones(21), "bvecs": np.ones((21, 2))}, r"Give \(N, 3\)"),
        ({"mask": np.ones((4, 4, 4))}, "mask is not on the scan's grid"),
        ({"mask": [1, 2]}, "mask is a list"),
        ({"b0_treshold": 50}, "b0_treshold"),
    ],
)
def test_a_wrong_argument_is_named(scan, changes, message):
    with pytest.raises(kqfold.InputError, match=message):
        kqfold.fod(scan.image.get_fdata(), **{"gtab": scan.gtab, "affine": scan.image.affine, **changes})


@pytest.mark.usefixtures("mrtrix")
@pytest.mark.parametrize(("name", "strides"), [("-a [1].mif", "2,-3,4,1"), ("dwi.mif.gz", "0,0,0,0")])
def test_a_mif_is_read_with_its_embedded_table(scan, tmp_path, name, strides):
    files, plain = scan.files, tmp_path / f"plain{name[name.index('.') :]}"
    command = ["mrconvert", "-quiet", files.dwi, plain, "-fslgrad", files.bvec, files.bval, "-strides", strides]
    subprocess.run(command, check=True)
    result = kqfold.fod(plain.rename(tmp_path / name))
    found, expected = (
        nib.as_closest_canonical(nib.Nifti1Image(*each)).get_fdata()
        for each in ((result.fod, result.affine), (scan.expected, scan.image.affine))
    )
    np.testing.assert_allclose(found, expected, atol=2e-3)


@pytest.mark.usefixtures("mrtrix")
def test_a_mif_that_cannot_serve_says_why(scan, tmp_path, monkeypatch):
    bare, cut = tmp_path / "bare.mif", tmp_path / "cut.mif"
    subprocess.run(["mrconvert", "-quiet", scan.files.dwi, bare], check=True)
    cut.write_bytes(bare.read_bytes()[:5000])
    with pytest.raises(kqfold.InputError, match=r"bare.mif holds no gradient table"):
        kqfold.fod(bare)
    with pytest.raises(kqfold.InputError, match=r"cut.mif can't be read"):
        kqfold.fod(cut)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(kqfold.InputError, match="Install MRtrix3"):
        kqfold.fod(cut)
