"""Which protocols a pilot can spare, their order, and their tables."""

import re
import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from kqfold.data.gradients import Gradients, fsl_vectors, write_fsl, write_mrtrix
from kqfold.data.grid import Grid
from kqfold.data.images import write_image
from kqfold.data.siemens import write_dvs
from kqfold.errors import InputError
from kqfold.physics.simulator.subject import make_gradients
from kqfold.planning.protocols import acquisition_order, design, left_out
from kqfold.planning.settings import Planning
from kqfold.sphere import healpix

PILOT = make_gradients({0: 5, 1000: 30, 2000: 60})


def gaps(directions):
    """In degrees, from each orientation to the nearest of the directions."""
    return np.degrees(np.arccos(np.abs(healpix.hemisphere() @ directions.T).max(1)))


@given(st.integers(1, 6), st.lists(st.integers(20, 70), min_size=2, max_size=3), st.integers(0, 99))
def test_a_protocol_shares_no_direction_with_a_reference_at_least_as_long(b0s, counts, seed):
    random = np.random.default_rng(seed)
    bvals = random.permutation(np.repeat(1000 * np.arange(len(counts) + 1), [b0s, *counts]))
    pilot = Gradients.of(bvals * random.uniform(0.995, 1.005, len(bvals)), random.normal(size=(len(bvals), 3)))
    protocols, _ = design(pilot, Planning())
    assert [each.cost for each in protocols] == sorted(each.cost for each in protocols)
    for each in protocols:
        rest = left_out(pilot, each.volumes)
        assert set(rest) & set(each.volumes) == (set() if b0s > 1 else {pilot.b0.argmax()})
        assert (~pilot.b0[rest]).sum() >= max(30, len(set(each.volumes)) - 1)
    [again], _ = design(pilot, Planning(protocols=protocols[-1].name))
    np.testing.assert_array_equal(again.volumes, protocols[-1].volumes)


def test_the_default_range_has_each_shell_their_split_and_k_space():
    protocols = {each.name: each for each in design(PILOT, Planning())[0]}
    assert {"6b1000", "20b1000", "45b2000", "10b1000-20b2000"} <= set(protocols)
    assert "30b1000" not in protocols  # it would leave no tensor
    masks = protocols["15b1000-30b2000-k50pct"].sampling(len(PILOT), (40, 64, 3), 2).masks
    assert masks.mean() == pytest.approx(0.5, abs=0.04)
    assert (masks == masks[:1]).all()  # whole lines


@pytest.mark.parametrize(
    ("pilot", "settings", "message"),
    [
        (make_gradients({0: 1, 1000: 32}), {}, "too sparse to be a reference: it has 32"),
        (make_gradients({0: 1, 1000: 12}).select(np.tile(np.arange(13), 6)), {}, "it has 12 different"),
        (PILOT, {"directions": 60}, "can't spare 60 directions"),
        (PILOT, {"protocols": "25b1000"}, "Protocol 25b1000: It leaves"),
        (PILOT, {"protocols": "10b3000"}, "10 at b=3000, but the scan has"),
        (PILOT, {"protocols": "5b1000"}, "don't fix a tensor"),
    ],
)
def test_what_a_pilot_cannot_spare_is_refused(pilot, settings, message):
    with pytest.raises(InputError, match=message):
        design(pilot, Planning(**settings))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tolerance": "speed=1"}, "'speed' is no score"),
        ({"tolerance": "md=5"}, "0.05 for 5%"),
        ({"tolerance": {"tract_fa": 0.01}}, "needs --bundles"),
        ({"protocols": "../x"}, "is no protocol"),
        ({"protocols": "6b1000", "directions": 6}, "not both"),
    ],
)
def test_wrong_settings_are_named(settings, message):
    with pytest.raises(ValidationError, match=message):
        Planning(**settings)


def test_a_scan_that_stops_early_covers_the_sphere_on_every_shell():
    table = PILOT.select(np.lexsort([np.abs(PILOT.directions[:, 2]), PILOT.shell]))  # the worst order: a spiral
    order = acquisition_order(table)
    assert sorted(order) == list(range(len(table)))
    assert table.b0[order[0]]
    random = np.random.default_rng(0)
    for stop in range(22, 70, 6):
        early = table.select(order[:stop])
        assert np.abs(early.counts - table.counts * stop / len(table)).max() < 1.5
        for shell in (1, 2):
            own, pool = early.directions[early.shell == shell], table.directions[table.shell == shell]
            assert gaps(own).max() < min(45, gaps(pool[: len(own)]).max())  # six even directions leave 37
            assert gaps(own).mean() < np.mean([gaps(random.permutation(pool)[: len(own)]) for _ in range(15)])


def test_a_siemens_table_gives_the_b_values_and_the_vectors_that_dcm2niix_would(tmp_path):
    """dcm2niix stores axial slices as LAS, and its bvec is then the vector set's (x, y, -z)."""
    write_dvs(PILOT, tmp_path / "table.dvs")
    comment, *lines = (tmp_path / "table.dvs").read_bytes().decode("ascii").removesuffix("\r\n").split("\r\n")
    assert "b-value to 2000" in comment
    assert lines[:3] == ["[directions=95]", "CoordinateSystem = xyz", "Normalisation = none"]
    found = [re.fullmatch(rf"Vector\[{n}\] = \( (\S+), (\S+), (\S+) \)", line) for n, line in enumerate(lines[3:])]
    vectors = np.array([each.groups() for each in found], float)
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    assert lengths.max() <= 1
    np.testing.assert_allclose(2000 * lengths[:, 0] ** 2, PILOT.bvals, atol=0.1)
    expected = fsl_vectors(PILOT, np.diag([-2.0, 2, 2, 1]))
    np.testing.assert_allclose(vectors * [1, 1, -1], expected * lengths, atol=1e-5)


@pytest.mark.usefixtures("mrtrix")
def test_mrtrix_reads_the_same_protocol_from_both_other_tables(tmp_path):
    [protocol], _ = design(PILOT, Planning(protocols="2b0-6b1000-12b2000"))
    grid = Grid.of((2, 2, 2), [[0, 1.6, 1.2, 0], [2, 0, 0, 0], [0, -1.2, 1.6, 0], [0, 0, 0, 1]])
    write_image(tmp_path / "dwi.nii.gz", np.ones((2, 2, 2, 20), "f4"), grid)
    write_fsl(protocol.gradients, grid.stored_affine, tmp_path / "bval", tmp_path / "bvec")
    write_mrtrix(protocol.gradients, tmp_path / "b")
    expected = np.c_[PILOT.directions, PILOT.bvals][protocol.volumes]
    for table in (["-fslgrad", "bvec", "bval"], ["-grad", "b"]):
        printed = subprocess.check_output(["mrinfo", "dwi.nii.gz", *table, "-dwgrad"], cwd=tmp_path, text=True)
        np.testing.assert_allclose(np.loadtxt(printed.splitlines()), expected, atol=1e-3)
