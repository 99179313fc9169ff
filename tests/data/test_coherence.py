import re
from dataclasses import replace

import numpy as np
import pytest

from kqfold.data.coherence import ORDERS, measure_coherence
from kqfold.data.files import Reading
from kqfold.data.gradients import Gradients, fsl_to_world, write_mrtrix
from kqfold.data.read import read_scan
from kqfold.data.scan import Scan
from kqfold.data.table import axis_matrix
from kqfold.data.write import write_scan
from kqfold.errors import InputError
from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.subject import make_gradients, simulate

WHOLE_BRAINS = ["dir32", "ortho", "oblique", "sagittal"]


@pytest.fixture(scope="module")
def subject():
    return simulate(brain_grid(3), make_gradients({0: 1, 1000: 12}), 0)


def coherence_when_spoilt(scan, order):
    """With the table that `order` would mend."""
    to_world = fsl_to_world(scan.grid.stored_affine)
    directions = scan.gradients.directions @ to_world @ axis_matrix(order) @ to_world.T
    return measure_coherence(replace(scan, gradients=Gradients.of(scan.gradients.bvals, directions)), to_world)


@pytest.mark.parametrize("kind", ["bvec", "grad"])
@pytest.mark.parametrize(("columns", "signs"), [([0, 1, 2], [1, -1, 1]), ([1, 2, 0], [-1, 1, 1])])
def test_the_order_that_a_refusal_names_mends_the_table(subject, tmp_path, kind, columns, signs):
    files = write_scan(tmp_path / "scan", subject.dense, subject.anatomy.grid, subject.gradients)
    if kind == "bvec":
        np.savetxt(files.bvec, np.loadtxt(files.bvec).T[:, columns] * signs)
    else:
        files = files.model_copy(update={"bval": None, "bvec": None, "grad": tmp_path / "scan.b"})
        write_mrtrix(
            Gradients.of(subject.gradients.bvals, subject.gradients.directions[:, columns] * signs), files.grad
        )
    with pytest.raises(InputError, match="flipped or swapped") as refusal:
        read_scan(files)
    order = re.search(r"--gradient-axes=(\S+)", str(refusal.value))[1]

    def agreement(scan):
        return np.abs((scan.gradients.directions * subject.gradients.directions).sum(1))[1:].mean()

    assert agreement(read_scan(files, Reading(gradient_axes=order))) > 0.9999
    assert agreement(read_scan(files, Reading(gradient_axes="x,y,z"))) < 0.8
    assert agreement(read_scan(files, check_axes=False)) < 0.8


def test_right_simulated_tables_and_noise_pass(subject):
    noise = np.random.default_rng(0).uniform(1, 2, subject.scan.signal.shape).astype("f4")
    slabs = [simulate(brain_grid(2.5, 3), subject.gradients, seed).scan for seed in range(4)]
    for scan in (
        subject.scan,
        replace(subject.scan, signal=noise),
        replace(subject.scan, signal=noise * 0 + 1),
        *slabs,
    ):
        assert not coherence_when_spoilt(scan, "x,y,z").is_against_table


@pytest.mark.parametrize("name", WHOLE_BRAINS)
def test_flips_and_swaps_of_real_scans_are_named(real_scans, name):
    for order in ["-x,y,z", "x,-y,z", "x,y,-z", "y,x,z", "x,z,-y", "z,x,y"]:
        coherence = coherence_when_spoilt(real_scans[name][1], order)
        assert coherence.is_against_table
        assert ORDERS[coherence.scores.argmax()] == order


def test_slices_far_apart_show_flips_in_their_plane_only(real_scans):
    scan = real_scans["slices"][1]
    assert all(coherence_when_spoilt(scan, order).is_against_table for order in ["-x,y,z", "x,-y,z", "y,x,z"])
    assert not coherence_when_spoilt(scan, "x,y,-z").is_against_table


@pytest.mark.parametrize("name", [*WHOLE_BRAINS, "slices"])
def test_short_and_thin_parts_of_real_scans_are_never_refused(real_scans, name):
    scan, rng = real_scans[name][1], np.random.default_rng(0)
    weighted = np.flatnonzero(~scan.gradients.b0)
    parts = [scan.select([0, *rng.choice(weighted, count, replace=False)]) for count in (6, 6, 12)]
    dense = scan.unmask(scan.signal)
    for z, thickness in zip(
        np.percentile(np.nonzero(scan.mask)[2], [20, 40, 60, 80]).astype(int), (1, 2, 3, 8), strict=True
    ):
        mask = scan.mask[:, :, z : z + thickness]
        parts.append(
            Scan.of(dense[:, :, z : z + thickness], mask, replace(scan.grid, shape=mask.shape), scan.gradients)
        )
    for part in parts:
        assert not coherence_when_spoilt(part, "x,y,z").is_against_table
