import io
import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from kqfold.data.files import Reading, ScanFiles
from kqfold.data.gradients import Gradients, write_mrtrix
from kqfold.data.read import read_dense, read_scan
from kqfold.data.table import read_scheme
from kqfold.errors import InputError


def typed(rows, separator=" ", end="\n", form="{:.8g}"):
    return "".join(separator.join(form.format(x) for x in row) + end for row in rows)


TYPINGS = {
    "two spaces and CRLF": lambda rows: typed(rows, "  ", " \r\n").encode(),
    "old Mac line ends": lambda rows: typed(rows, end="\r").encode(),
    "commas": lambda rows: typed(rows, ", ").encode(),
    "trailing commas": lambda rows: typed(rows, ",", ",\n").encode(),
    "semicolons": lambda rows: typed(rows, ";").encode(),
    "decimal commas": lambda rows: typed(rows, ";", form="{:.7f}").replace(".", ",").encode(),
    "decimal commas and tabs": lambda rows: typed(rows, "\t", form="{:.7f}").replace(".", ",").encode(),
    "commas and tabs": lambda rows: typed(rows, ",\t").encode(),
    "quoted": lambda rows: typed(rows, ",", form='"{:.8g}"').encode(),
    "a row a volume": lambda rows: typed(rows.T, "\t").encode(),
    "UTF-8 mark": lambda rows: typed(rows).encode("utf-8-sig"),
    "UTF-16": lambda rows: typed(rows).encode("utf-16"),
    "blank lines and a comment": lambda rows: ("# from the scanner\n\n" + typed(rows, end="\n \n")).encode(),
    "exponents, no last newline": lambda rows: typed(rows, form="{:+.7E}").strip().encode(),
}


@pytest.mark.parametrize("typing", TYPINGS)
def test_any_typing_gives_the_same_scan(saved, assert_clean, typing):
    files = saved.write().found()
    files.bval.write_bytes(TYPINGS[typing](saved.bvals[None]))
    files.bvec.write_bytes(TYPINGS[typing](saved.bvecs))
    assert_clean(read_scan(files))


@pytest.mark.parametrize("decimals", [1, 2, 3])
def test_few_decimals(saved, assert_clean, decimals):
    assert_clean(saved.but(bvecs=saved.bvecs.round(decimals)).read(), atol=10.0**-decimals)


@pytest.mark.parametrize(
    "names",
    [
        ("a.nii", "a.bvals", "a.bvecs"),
        ("data.nii.gz", "bvals", "bvecs"),
        ("a.b.NII.GZ", "a.b_bval.txt", "a.b_bvec.txt"),
        ("José's [1] *.nii", "José's [1] *.bval", "José's [1] *.bvec"),
    ],
)
def test_tables_are_found_beside_the_image(saved, assert_clean, names):
    assert_clean(saved.but(names=names).read())


def test_a_named_table_wins_over_a_bare_one_and_rivals_are_refused(saved, assert_clean):
    files = saved.write()
    (saved.folder / "bvals").write_text("0 0 0")
    assert_clean(read_scan(files))
    (saved.folder / "scan.bvals").write_text("0 0 0")
    with pytest.raises(InputError, match=r"scan.bval, scan.bvals"):
        read_scan(files)


def test_missing_and_doubled_tables(saved):
    files = saved.write().found()
    with pytest.raises(InputError, match="not both"):
        read_scan(files.model_copy(update={"grad": files.bval, "bvec": None}))
    files.bvec.unlink()
    with pytest.raises(InputError, match=r"no scan.bvec beside it"):
        read_scan(ScanFiles(dwi=files.dwi))
    with pytest.raises(InputError, match=r"scan.bvec"):
        read_scan(files)


def test_mrtrix_table_beside_the_image(saved, clean, assert_clean):
    files = saved.write()
    for path in files.found().paths()[1:3]:
        path.unlink()
    write_mrtrix(clean.gradients, saved.folder / "scan.b")
    assert_clean(read_scan(files))


@pytest.mark.parametrize("sign", [1, -1])
def test_world_directions_are_mrtrix3s(saved, mrtrix, sign):
    files = saved.but(affine=saved.affine * [sign, 1, 1, 1]).write().found()
    table = subprocess.check_output(["mrinfo", files.dwi, "-fslgrad", files.bvec, files.bval, "-dwgrad"], text=True)
    np.testing.assert_allclose(read_scan(files).gradients.directions, np.loadtxt(io.StringIO(table))[:, :3], atol=1e-5)


@pytest.mark.parametrize("b0", [1.29, 5, 65])
@pytest.mark.parametrize("vector", [0, np.nan, 3**-0.5, 1])
def test_ways_to_write_b0_and_jitter(saved, assert_clean, b0, vector):
    weighted = saved.bvals > 0
    bvals = np.where(weighted, saved.bvals + np.resize([-10, 5, 0, 15], 18), b0)
    assert_clean(saved.but(bvals=bvals, bvecs=np.where(weighted, saved.bvecs, vector)).read())


def test_a_high_b0_needs_the_setting(saved, assert_clean):
    high = saved.but(bvals=np.maximum(saved.bvals, 150), bvecs=np.where(saved.bvals > 0, saved.bvecs, 3**-0.5))
    for form in (high, high.but(bvecs=saved.bvecs)):
        with pytest.raises(InputError, match=r"lowest b-value is 150.*--b0-threshold"):
            form.read()
        assert_clean(form.read(b0_threshold=150))


@pytest.mark.parametrize(("b", "vector", "said"), [(1000, 0, "trace"), (3000, 3**-0.5, "fewer than 3")])
@pytest.mark.parametrize("place", [0, 18])
def test_derived_volumes_and_tiny_shells_are_dropped_and_said(saved, assert_clean, b, vector, said, place):
    form = saved.but(
        data=np.insert(saved.data, place, 7, axis=3),
        bvals=np.insert(saved.bvals, place, b),
        bvecs=np.insert(saved.bvecs, place, vector, axis=1),
    )
    scan = form.read()
    assert_clean(scan)
    assert said in scan.notes[0]
    assert f"volume {place} " in scan.notes[0]
    np.testing.assert_array_equal(read_dense(form.write())[scan.mask], scan.signal)


@pytest.mark.parametrize(("units", "factor"), [("ms/um2", 1e-3), ("s/m2", 1e6)])
def test_other_units_need_the_setting(saved, assert_clean, units, factor):
    form = saved.but(bvals=saved.bvals * factor)
    with pytest.raises(InputError, match=f"--b-units={units}"):
        form.read()
    assert_clean(form.read(b_units=units))


def test_short_vectors_need_a_choice(saved, assert_clean):
    short = saved.but(bvecs=saved.bvecs * np.sqrt(saved.bvals / 2000))
    with pytest.raises(InputError, match=r"8 of 16 vectors.*0.707.*--vector-lengths"):
        short.read()
    assert_clean(short.read(vector_lengths="normalise"))
    assert_clean(short.but(bvals=np.full(18, 2000)).read(vector_lengths="scale-b"))


BROKEN = {
    "17 b-values.*18 volumes": lambda s: s.but(bvals=s.bvals[1:]),
    "17 vectors.*18 volumes": lambda s: s.but(bvecs=s.bvecs[:, 1:]),
    "2 rows of 18": lambda s: s.but(bvecs=s.bvecs[:2]),
    "NaN or infinite, at b=2000": lambda s: s.but(bvecs=np.where(s.bvals == 2000, np.nan, s.bvecs)),
    "is nan": lambda s: s.but(bvals=np.r_[s.bvals[:-1], np.nan]),
    "is -1000": lambda s: s.but(bvals=-s.bvals),
    "from 0 to 0": lambda s: s.but(bvals=s.bvals * 0),
    "no b=0 volume.*1000": lambda s: s.volumes(s.bvals > 0),
    "too few directions": lambda s: s.volumes(np.arange(7)),
    "6 different directions": lambda s: s.but(bvecs=np.tile([[1], [0], [0]], 18)),
    "2 at b=0 can be used": lambda s: s.but(bvecs=s.bvecs * 0),
    "grouped into shells": lambda s: s.but(bvals=np.r_[0, 0, 200 + 60 * np.arange(16)]),
    "does not fit its gradient table": lambda s: s.but(data=s.data[..., ::-1]),
}


@pytest.mark.parametrize("message", BROKEN)
def test_broken_tables_are_refused_with_the_numbers(saved, message):
    with pytest.raises(InputError, match=message) as refusal:
        BROKEN[message](saved).read()
    assert str(saved.folder / "scan.") in str(refusal.value)


@pytest.mark.parametrize(
    ("content", "message"), [(b"", "empty"), (b"0 0\nb 1000", "line 2: 'b'"), (b"0 " * 2**20, "limit")]
)
def test_files_that_are_no_table(saved, content, message):
    files = saved.write().found()
    files.bval.write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_scan(files)


@pytest.mark.parametrize("order", ["x,y", "x,x,z", "--x,y,z", "xyz"])
def test_an_axis_order_names_each_axis_once(order):
    with pytest.raises(ValidationError, match="x,y,z"):
        Reading(gradient_axes=order)


@pytest.mark.parametrize("count", [1, 3, 4])
def test_a_scheme_needs_no_image_or_b0(saved, clean, count):
    files = saved.volumes(np.arange(2, 2 + count)).write().found()
    scheme = read_scheme(files.bval, files.bvec, Reading(), saved.affine)
    np.testing.assert_allclose(scheme.directions, clean.gradients.directions[2 : 2 + count], atol=1e-6)


@given(st.lists(st.tuples(st.sampled_from([0, 300, 1000, 3000, 10000]), st.integers(-30, 30)), min_size=1))
def test_jitter_and_order_never_change_the_shells(volumes):
    nominal, jitter = np.array(volumes).T
    gradients = Gradients.of(nominal + jitter * (nominal > 0), np.ones((len(nominal), 3)))
    np.testing.assert_array_equal(gradients.shell, np.searchsorted(np.union1d(nominal, [0]), nominal))
    np.testing.assert_allclose(gradients.shells[gradients.shell], nominal, atol=30)


def test_commas_and_a_tab_on_one_line(saved, assert_clean):
    files = saved.write().found()
    for path, rows in ((files.bval, saved.bvals[None]), (files.bvec, saved.bvecs)):
        path.write_text("".join(typed([row], ",").replace(",", "\t", 1) for row in rows))
    assert_clean(read_scan(files))


@pytest.mark.parametrize(("stored", "asked"), [("a\xa0b", "a b"), ("a b", "a\xa0b"), ("Jose\u0301", "Jos\xe9")])
def test_names_that_read_the_same(saved, assert_clean, stored, asked):
    files = saved.but(names=(f"{stored}.nii", f"{asked}.bval", f"{stored}.bvec")).write()
    assert_clean(read_scan(files.model_copy(update={"dwi": saved.folder / f"{asked}.nii"})))


@pytest.mark.parametrize("stem", ["sub-1_space-ACPC_desc-preproc_dwi", "renamed"])
def test_qsipreps_vectors_lie_along_the_voxel_axes(saved, stem):
    """Its images are right-handed, and its .bvec lacks FSL's reversal of x. Its .b is in world axes."""
    affine = saved.affine * [-1, 1, 1, 1]
    world = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0) @ saved.bvecs
    files = saved.but(affine=affine, names=[f"{stem}.{end}" for end in ("nii.gz", "bval", "bvec")]).write()
    forms = [files.found()] * (stem != "renamed")  # with no .b, or with the .bvec named, its name tells
    np.savetxt(saved.folder / f"{stem}.b", np.c_[world.T, saved.bvals])
    for form in (*forms, files):
        np.testing.assert_allclose(read_scan(form).gradients.directions, world.T, atol=1e-6)


def test_two_tables_must_agree(saved, clean, assert_clean):
    files = saved.write()
    write_mrtrix(clean.gradients, saved.folder / "scan.b")
    assert_clean(read_scan(files))
    for bvals, signs in ((saved.bvals, [1, -1, 1]), (2 * saved.bvals, 1)):
        write_mrtrix(Gradients.of(bvals, clean.gradients.directions * signs), saved.folder / "scan.b")
        with pytest.raises(InputError, match=r"disagree: scan\.bvec.*scan\.b\."):
            read_scan(files)
    assert_clean(read_scan(files.model_copy(update={"bvec": saved.folder / "scan.bvec"})))


def test_eddys_rotated_vectors_win_or_are_asked_about(saved, assert_clean):
    files = saved.but(bvecs=saved.bvecs[::-1]).write()
    np.savetxt(rotated := saved.folder / "scan.eddy_rotated_bvecs", saved.bvecs)
    assert_clean(read_scan(files))
    rotated = rotated.rename(saved.folder / "unwarped.eddy_rotated_bvecs")
    with pytest.raises(InputError, match=r"unwarped\.eddy_rotated_bvecs.*--bvec"):
        read_scan(files)
    assert_clean(read_scan(files.model_copy(update={"bvec": rotated})))
    (saved.folder / "unwarped.nii.gz").touch()  # so they are that image's
    assert files.found().bvec.name == "scan.bvec"
