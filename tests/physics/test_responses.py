from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kqfold.data.gradients import Gradients
from kqfold.data.grid import Grid
from kqfold.data.scan import Scan
from kqfold.errors import InputError
from kqfold.physics.csd import msmt_csd
from kqfold.physics.responses import Responses, estimate_responses, mean_responses
from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.subject import make_gradients, simulate
from kqfold.sphere import healpix, sh

GRADIENTS = make_gradients({0: 4, 1000: 20, 2500: 36})
UNIT = np.sqrt(4 * np.pi)
SOME = Responses(
    np.array([0.0, 1000, 2000]),
    np.array([[10, 0, 0], [5, -2, 0.5], [3, -2, 1 / 3]]),
    np.array([14.0, 6, 3]),
    np.array([30, 1.5, 0.1]),
)


@pytest.fixture(scope="module")
def scan():
    return simulate(brain_grid(3, 3), GRADIENTS, 1).scan


def numbers(responses):
    return np.c_[responses.wm, responses.csf, responses.csf if responses.gm is None else responses.gm]


def scaled(responses, gain):
    return Responses(responses.shells, gain * responses.wm, gain * responses.gm, gain * responses.csf)


def phantom(gradients, shape, white=0.5, grey=0.4):
    """Pure tissues with known signal, scattered at random."""
    random = np.random.default_rng(0)
    axes = random.normal(size=(*shape, 3))
    cosines = axes / np.linalg.norm(axes, axis=-1, keepdims=True) @ gradients.directions.T
    b, draw = gradients.bvals * 1e-3, random.random((*shape, 1))
    isotropic = np.where(draw < white + grey, 140 * np.exp(-0.9 * b), 300 * np.exp(-3 * b))
    dense = np.where(draw < white, 100 * np.exp(-b * (0.3 + 1.4 * cosines**2)), isotropic)
    dense += random.normal(0, 0.3, dense.shape)
    return Scan.of(dense, np.ones(shape, bool), Grid.of(shape, np.diag([2.0, 2, 2, 1])), gradients)


@pytest.mark.parametrize("shape", [(12, 12, 12), (30, 30, 1), (50, 50, 20)])
@pytest.mark.parametrize("volumes", [{0: 2, 1000: 15, 2000: 15}, {0: 1, 1000: 6}], ids=str)
def test_known_tissues_are_recovered(shape, volumes):
    found = estimate_responses(phantom(make_gradients(volumes), shape))
    b, points = found.shells * 1e-3, healpix.hemisphere()
    profile = sh.basis(points)[:, [0, 3, 10, 21, 36]] @ found.wm.T
    assert np.allclose(profile, 100 * np.exp(-b * (0.3 + 1.4 * points[:, 2:] ** 2)), atol=2)
    assert np.allclose(found.csf / UNIT, 300 * np.exp(-3 * b), atol=2)
    if len(volumes) == 2:
        assert found.gm is None
    else:
        assert np.allclose(found.gm / UNIT, 140 * np.exp(-0.9 * b), atol=2)


def test_mrtrix_back_end_recovers_them_from_one_slice(mrtrix):
    scan = phantom(make_gradients({0: 2, 1000: 20, 2000: 30}), (25, 25, 1))
    assert np.allclose(
        numbers(estimate_responses(scan, "mrtrix"))[:, [0, 1, 2, -2, -1]],
        numbers(estimate_responses(scan))[:, [0, 1, 2, -2, -1]],
        atol=5,
    )


@pytest.mark.parametrize("gain", [1e-6, 1e6])
def test_gain_and_volume_order_change_only_the_scale(scan, gain):
    shuffled = scan.select(np.random.default_rng(0).permutation(len(GRADIENTS)))
    found = estimate_responses(replace(shuffled, signal=shuffled.signal * np.float32(gain)))
    assert np.allclose(numbers(found) / gain, numbers(estimate_responses(scan)), rtol=1e-3, atol=0.01)


def test_a_bias_field_changes_only_the_scale(scan):
    x, y, _ = (np.argwhere(scan.mask) / scan.mask.shape * 2 - 1).T
    biased = replace(scan, signal=scan.signal * np.exp(x**2 + y**2 + 0.3 * np.sin(x - y))[:, None].astype("f4"))
    found, clean = numbers(estimate_responses(biased)), numbers(estimate_responses(scan))
    assert np.allclose(found / found[0, 0], clean / clean[0, 0], rtol=0.01, atol=1e-4)


def test_bad_voxels_and_jitter_barely_move_fods(scan):
    random = np.random.default_rng(0)
    jitter = random.choice([-10, -5, 0, 5, 10], len(GRADIENTS)) * ~GRADIENTS.b0
    gradients = Gradients.of(GRADIENTS.bvals + jitter, GRADIENTS.directions)
    signal, kept = scan.signal.copy(), np.ones_like(scan.mask)
    signal[::500], signal[7::500], signal[9::500, 5] = np.nan, 0, np.inf
    kept[tuple(np.argwhere(scan.mask)[99::500].T)] = False
    disturbed = estimate_responses(replace(scan, signal=signal, gradients=gradients).within(kept))
    found, clean = (msmt_csd(scan.signal[::10], GRADIENTS, r) for r in (disturbed, estimate_responses(scan)))
    assert np.linalg.norm(found - clean) < 0.01 * np.linalg.norm(clean)


def test_six_directions_give_nearly_the_long_scans_response(scan):
    short = estimate_responses(simulate(scan.grid, make_gradients({0: 1, 1000: 6}), 1).scan)
    assert np.allclose(short.wm[:, :2], estimate_responses(scan).wm[:2, :2], rtol=0.1)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: phantom(GRADIENTS, (5, 5, 5)), "125 voxels"),
        (lambda: phantom(GRADIENTS, (8, 8, 8), white=1), "both white matter and CSF"),
        (lambda: phantom(make_gradients({0: 1, 300: 20}), (8, 8, 8), white=0), "both white matter and CSF"),
        (lambda: phantom(make_gradients({0: 1, 1000: 5}), (8, 8, 8)), "six distinct"),
        (lambda: phantom(make_gradients({1000: 9, 2000: 9}), (8, 8, 8)), "need b=0"),
    ],
)
def test_too_little_data_is_refused(make, cause):
    with pytest.raises(InputError, match=cause):
        estimate_responses(make())


def test_files_round_trip_and_leave_no_stale_tissue(tmp_path):
    for responses in (SOME, replace(SOME, gm=None)):
        responses.write(tmp_path)
        found = Responses.read(tmp_path)
        assert np.array_equal(numbers(found), numbers(responses))
        assert np.array_equal(found.shells, SOME.shells)


@pytest.mark.parametrize("header", ["", "# Shells: 60,995.2,2003\n# command_history: amp2response -shells 1,2\n"])
@pytest.mark.parametrize(("separator", "end"), [(" ", "\n"), (",", " \r\n\r\n"), ("\t", " # a note\n")])
def test_ordinary_files_are_read(tmp_path, header, separator, end):
    for tissue, rows in (("wm", SOME.wm), ("csf", SOME.csf[:, None])):
        text = header + "".join(separator.join(map(str, row)) + end for row in rows)
        (tmp_path / f"{tissue}_response.txt").write_bytes(text.encode("utf-8-sig"))
    found = Responses.read(tmp_path)
    assert np.array_equal(numbers(found.for_shells(SOME.shells)), numbers(replace(SOME, gm=None)))
    if header:
        assert np.array_equal(found.for_shells([0, 2000]).wm, SOME.wm[[0, 2]])
    else:
        with pytest.raises(InputError, match="3 rows but the scan has 2 shells"):
            found.for_shells([0, 2000])


@pytest.mark.parametrize(
    ("tissue", "text"),
    [
        ("csf", None),
        ("wm", ""),
        ("wm", "1 0\n2\n3 1"),
        ("wm", "3\n2\n1"),
        ("wm", "3 0\n2 nan\n1 1"),
        ("gm", "three\n2\n1"),
        ("gm", "3\n2"),
        ("gm", "0\n0\n0"),
        ("gm", "# Shells: 0,1000,3000\n3\n2\n1"),
        ("gm", "# Shells: 0,1000\n3\n2\n1"),
        ("csf", "3 0\n2 -1\n1 -1"),
    ],
)
def test_broken_files_are_named(tmp_path, tissue, text):
    SOME.write(tmp_path)
    path = tmp_path / f"{tissue}_response.txt"
    path.unlink() if text is None else path.write_text(text)
    with pytest.raises(InputError, match=path.name):
        Responses.read(tmp_path)


@given(st.floats(1e-4, 1e4))
def test_each_scan_counts_alike_in_the_mean(gain):
    other = replace(SOME, wm=SOME.wm * [1, 2, 1], csf=2 * SOME.csf)
    expected = replace(SOME, wm=SOME.wm * [1, 1.5, 1], csf=1.5 * SOME.csf)
    assert np.allclose(numbers(mean_responses([SOME, scaled(other, gain)])), np.sqrt(gain) * numbers(expected))


@pytest.mark.parametrize(("b", "other", "same"), [(1000, 1070, True), (1000, 1080, False), (3000, 2900, False)])
def test_a_scan_responses_and_their_mean_agree_on_what_one_shell_is(b, other, same):
    first, second = (replace(SOME.for_shells([0, 1000]), shells=np.array([0.0, each])) for each in (b, other))
    assert (len(Gradients.of([b, other], np.eye(3)[:2]).shells) == 2) == same
    for use in (lambda: first.for_shells(second.shells), lambda: mean_responses([first, second])):
        with nullcontext() if same else pytest.raises(InputError):
            use()


def test_protocols_do_not_mix_in_the_mean():
    assert mean_responses([SOME, replace(SOME, shells=SOME.shells * 1.01, gm=None)]).gm is None
    for other in (SOME.for_shells([0, 1000]), replace(SOME, shells=SOME.shells * 1.5)):
        with pytest.raises(InputError, match="can't share"):
            mean_responses([SOME, other])
