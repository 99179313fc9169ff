"""Tables that are not the scan's, or lie in other axes."""

import re

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from kqfold.data.files import Reading, ScanFiles
from kqfold.data.grid import Grid
from kqfold.data.read import read_dense, read_header
from kqfold.data.write import write_scan
from kqfold.errors import InputError
from kqfold.preprocess.pipeline import load_scan

WEIGHTED = np.arange(1, 13)
ORDERS = {
    "1 before": np.roll(WEIGHTED, 1),
    "1 after": np.roll(WEIGHTED, -1),
    "another order": np.random.default_rng(0).permutation(WEIGHTED),
}


def remedy(files):
    """The order of axes that a refusal names."""
    with pytest.raises(InputError) as refusal:
        load_scan(files)
    offer = re.search(r"--gradient-axes=(\S+)", str(refusal.value))
    return offer and offer[1]


@pytest.mark.parametrize("said", ORDERS)
def test_vectors_out_of_order_are_refused_with_no_axis_order(slab, said):
    spoilt = slab.but(directions=slab.directions[np.r_[0, ORDERS[said]]])
    with pytest.raises(InputError, match=f"scan.bvec: the vectors do not match.*{said}"):
        spoilt.load()
    assert remedy(spoilt.write()) is None


def test_two_swapped_vectors_are_dropped_with_their_volumes(planted):
    scan = planted({0: 1, 1000: 20}, slices=9)
    order, far = np.arange(21), 1 + np.abs(scan.directions[1:] @ scan.directions[1]).argmin()
    order[[1, far]] = far, 1
    assert set(range(21)) - set(scan.but(directions=scan.directions[order]).load().numbers) == {1, far}


def test_a_stated_order_that_the_scan_contradicts(head):
    assert head.load(gradient_axes="x,-y,z").quality.verdict == "doubtful"
    with pytest.raises(InputError, match="--gradient-axes=x,y,z"):
        head.load(gradient_axes="x,-y,z", check_axes=True)


def test_the_scanners_axes_on_tilted_slices_are_named_and_the_remedy_works(head):
    turn = np.eye(4)
    turn[:3, :3] = Rotation.from_rotvec([0, 10, 25], degrees=True).as_matrix()
    world = head.directions @ turn[:3, :3].T
    files = head.but(grid=Grid.of(head.grid.shape, turn @ head.grid.affine), directions=world).write()
    assert load_scan(files).quality.verdict == "sound"
    np.savetxt(files.bvec, (world * [-1, 1, 1]).T)
    assert remedy(files) == "scanner:-x,y,z"
    mended = load_scan(files, Reading(gradient_axes="scanner:-x,y,z"))
    np.testing.assert_allclose(mended.scan.gradients.directions, world, atol=1e-5)


def test_what_a_thin_scan_cannot_show_is_said(planted):
    notes = planted({0: 1, 1000: 12}, slices=1).load().notes
    assert notes[0] == "Scan quality: sound."
    assert any(re.match("Unchecked.*flipped z axis", note) for note in notes)
    assert any(re.match("Unchecked.*head motion", note) for note in notes)


def test_six_real_directions_pass_are_mended_when_flipped_and_refused_when_late(real_data, tmp_path):
    source = ScanFiles(dwi=real_data / "canon/s3000_dwi.nii.gz")
    (grid, gradients), six = read_header(source), [0, 1, 2, 3, 7, 8, 9]
    files = write_scan(tmp_path / "six", read_dense(source)[..., six], grid, gradients.select(six))
    assert load_scan(files).quality.verdict != "doubtful"
    vectors = np.loadtxt(files.bvec)
    np.savetxt(files.bvec, vectors * [[1], [-1], [1]])
    assert remedy(files) == "x,-y,z"
    np.savetxt(files.bvec, vectors[:, [0, 6, 1, 2, 3, 4, 5]])
    assert remedy(files) is None


def test_a_flip_in_one_shell_is_refused_with_no_setting_offered(planted):
    scan = planted({0: 1, 1000: 10, 2000: 20}, slices=5)
    flipped = np.where(scan.bvals[:, None] == 1000, scan.directions * [1, -1, 1], scan.directions)
    with pytest.raises(InputError, match=r"b=1000 are not in the axes of those at b=2000.* x,-y,z ") as refusal:
        scan.but(directions=flipped).load()
    assert "--gradient-axes" not in str(refusal.value)
