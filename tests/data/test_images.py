import gzip
import itertools
import subprocess

import nibabel as nib
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from kqfold.data import read
from kqfold.data.files import ScanFiles
from kqfold.data.grid import Grid
from kqfold.data.images import read_image, write_image, write_volumes, write_voxels
from kqfold.data.read import read_dense, read_scan, read_volumes
from kqfold.data.write import write_scan
from kqfold.errors import InputError

ORIENTATIONS = [
    np.c_[order, signs] for order in itertools.permutations(range(3)) for signs in itertools.product([1, -1], repeat=3)
]


def restored(saved, turn):
    """The same scan in another storage order. FSL's vectors follow the voxel axes, x reversed if right-handed."""
    image, mask = (nib.Nifti1Image(array, saved.affine).as_reoriented(turn) for array in (saved.data, saved.mask))
    bvecs = np.empty_like(saved.bvecs)
    bvecs[turn[:, 0]] = saved.bvecs * turn[:, 1:]
    bvecs[0] *= -np.sign(np.linalg.det(image.affine))
    return saved.but(data=np.asarray(image.dataobj), affine=image.affine, mask=np.asarray(mask.dataobj), bvecs=bvecs)


def test_all_48_storage_orders_read_alike_and_are_written_back(saved, assert_clean):
    for turn in ORIENTATIONS:
        form = restored(saved, turn)
        assert_clean(form.but(mask=saved.mask, mask_affine=saved.affine).read())
        scan = form.read()
        assert_clean(scan)
        files = write_scan(saved.folder / "again", read_dense(form.write()), scan.grid, scan.gradients)
        written = nib.load(files.dwi)
        np.testing.assert_array_equal(written.get_fdata(), form.data)
        np.testing.assert_allclose([written.get_sform(), written.get_qform()], [form.affine] * 2, atol=1e-3)
        np.testing.assert_allclose(np.loadtxt(files.bvec), form.bvecs, atol=1e-6)


def test_a_mask_in_another_order_at_45_degrees(saved):
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_euler("z", 45, degrees=True).as_matrix() * [-2, 2, 2]
    form = saved.but(affine=affine)
    for turn in ORIENTATIONS[::5]:
        other = restored(form, turn)
        np.testing.assert_array_equal(form.but(mask=other.mask, mask_affine=other.affine).read().mask, form.read().mask)


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "u2", "i4", "u4", "i8", "f8", ">i2", ">f4", "c8"])
def test_number_types(saved, assert_clean, dtype):
    assert_clean(saved.but(data=saved.data.astype(dtype), dtype=dtype).read())


@pytest.mark.parametrize("gain", [1e-12, 0.37, 1e12])
def test_scale_factors_and_intensity_scales(saved, assert_clean, gain):
    form = saved.but(data=saved.data * np.float32(gain), dtype="i2")
    assert nib.load(form.write().dwi).dataobj.slope != 1
    assert_clean(form.read(), gain=gain)


def test_other_containers(saved, assert_clean):
    assert_clean(saved.but(kind=nib.Nifti2Image).read())
    assert_clean(saved.but(kind=nib.Nifti1Pair, names=("scan.img", "scan.bval", "scan.bvec")).read())
    assert_clean(saved.but(data=saved.data[:, :, :, None]).read())


def test_volume_order_is_kept(saved, clean):
    order = np.random.default_rng(0).permutation(18)
    scan = saved.volumes(order).read()
    np.testing.assert_array_equal(scan.signal, clean.signal[:, order])
    np.testing.assert_array_equal(scan.gradients.shell, clean.gradients.shell[order])


@pytest.mark.parametrize(
    ("header", "warned"),
    [({"qform_code": 0, "qoffset_x": 99}, False), ({"sform_code": 0, "srow_x": 0}, False), ({"qoffset_x": 99}, True)],
)
def test_qform_and_sform(saved, assert_clean, header, warned):
    scan = saved.but(header=header).read()
    assert_clean(scan)
    assert any("qform and sform" in note for note in scan.notes) == warned


@pytest.mark.parametrize("header", [{"qform_code": 0, "sform_code": 0}, {"srow_x": 0}, {"srow_x": np.nan}])
def test_no_orientation_is_refused(saved, header):
    with pytest.raises(InputError, match="no usable sform or qform"):
        saved.but(header=header).read()


@pytest.mark.parametrize(("volumes", "value"), [(5, np.nan), (5, np.inf), ([0, 1], -np.inf), ([0, 1], 0)])
def test_bad_voxels_are_left_out_and_counted(saved, clean, volumes, value):
    data, mask = saved.data.copy(), saved.mask.copy()
    for voxel in np.argwhere(mask)[[3, 50, 51]]:
        data[tuple(voxel)][volumes] = value
        mask[tuple(voxel)] = 0
    scan = saved.but(data=data).read()
    assert f"Left out 3 of the mask's {len(clean.signal)}" in scan.notes[0]
    assert np.isfinite(read_dense(saved.but(data=data).write())).all()
    np.testing.assert_array_equal(scan.signal, saved.but(mask=mask).read().signal)
    np.testing.assert_array_equal(scan.mask, saved.but(mask=mask).read().mask)


@pytest.mark.parametrize("value", [0, np.nan])
def test_a_blank_volume_is_named(saved, value):
    with pytest.raises(InputError, match="volume 4 "):
        saved.but(data=np.where(np.arange(18) == 4, value, saved.data)).read()


MASKS = {
    "4-D and 255": lambda m: m[..., None] * 255,
    "small floats": lambda m: m * 0.3,
    "labels": lambda m: m * np.arange(1, 6, dtype="i2") ** 4,
    "NaN outside": lambda m: np.where(m, 1.0, np.nan),
    "interpolation dust": lambda m: m + 1e-6,
}


@pytest.mark.parametrize("form", MASKS)
def test_mask_forms(saved, assert_clean, form):
    assert_clean(saved.but(mask=MASKS[form](saved.mask)).read())


MISFITS = {
    "empty": lambda s: s.but(mask=s.mask * 0),
    "2 volumes": lambda s: s.but(mask=np.stack([s.mask] * 2, -1)),
    "6 x 7 x 4 voxels.*6 x 7 x 5": lambda s: s.but(mask=s.mask[..., 1:]),
    "2.0 mm apart": lambda s: s.but(mask_affine=s.affine + np.outer([2, 0, 0, 0], [0, 0, 0, 1])),
}


@pytest.mark.parametrize("message", MISFITS)
def test_masks_that_do_not_fit(saved, message):
    with pytest.raises(InputError, match=f"mask.nii.gz: the mask .*{message}"):
        MISFITS[message](saved).read()


DAMAGE = {
    "empty": lambda content: b"",
    "cut in the header": lambda content: content[:40],
    "cut in the voxels": lambda content: content[: len(content) // 2],
    "cut at the end": lambda content: content[:-3],
    "a web page": lambda content: b"<html>Not found</html>" * 40,
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", ["scan.nii", "scan.nii.gz"])
def test_damaged_images(saved, name, damage):
    files = saved.but(names=(name, "scan.bval", "scan.bvec")).write()
    files.dwi.write_bytes(DAMAGE[damage](files.dwi.read_bytes()))
    with pytest.raises(InputError, match=f"{name} is cut off or damaged"):
        read_scan(files)


def test_a_changed_byte_fails_the_checksum(saved):
    files = saved.write()
    content = bytearray(gzip.compress(gzip.decompress(files.dwi.read_bytes()), compresslevel=0))
    content[-100] ^= 1
    files.dwi.write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        read_scan(files)


@pytest.mark.parametrize(
    ("shape", "message"), [((30000, 30000, 30000, 18), "limit"), ((400, 400, 400, 18), "cannot hold")]
)
def test_a_header_that_claims_a_huge_image(saved, shape, message):
    files = saved.write()
    header = nib.load(files.dwi).header
    header.set_data_shape(shape)
    files.dwi.write_bytes(gzip.compress(header.binaryblock + bytes(1000)))
    with pytest.raises(InputError, match=message):
        read_scan(files)


def test_things_that_are_no_diffusion_scan(saved):
    with pytest.raises(InputError, match="3-D"):
        saved.but(data=saved.data[..., 0]).read()
    (saved.folder / "scan.dcm").touch()
    for name, message in [("absent.nii", "does not exist"), ("scan.dcm", "dcm2niix"), (".", "is a folder")]:
        with pytest.raises(InputError, match=message):
            read_scan(ScanFiles(dwi=saved.folder / name))


def test_boxes_and_streams_match_nibabel(saved, monkeypatch):
    files = saved.write()
    expected = nib.as_closest_canonical(nib.load(files.dwi)).get_fdata()
    np.testing.assert_array_equal(read_dense(files, box=np.s_[1:4, :, 2:3]), expected[1:4, :, 2:3])
    np.testing.assert_array_equal(np.stack(list(read_volumes(files)), -1), expected)
    monkeypatch.setattr(read, "_HOLD_BYTES", 0)
    scan = read_scan(ScanFiles(dwi=files.dwi))
    np.testing.assert_array_equal(scan.signal, expected[scan.mask])


def test_the_three_writers_give_the_same_bytes(clean, tmp_path):
    dense = clean.unmask(clean.signal)
    write_image(tmp_path / "a.nii.gz", dense, clean.grid)
    write_voxels(tmp_path / "b.nii.gz", clean.signal, clean.mask, clean.grid)
    write_volumes(tmp_path / "c.nii.gz", np.moveaxis(dense, 3, 0), 18, clean.grid)
    write_image(tmp_path / "d.nii.gz", dense, clean.grid)
    a, b, c, d = ((tmp_path / f"{name}.nii.gz").read_bytes() for name in "abcd")
    assert gzip.decompress(a) == gzip.decompress(b) == gzip.decompress(c)
    assert a == d
    assert a[4:8] == bytes(4)  # gzip's time stamp
    np.testing.assert_array_equal(read_image(tmp_path / "b.nii.gz")[0], dense)


def test_a_failed_write_leaves_nothing(clean, tmp_path):
    with pytest.raises(ValueError, match="shorter"):
        write_volumes(tmp_path / "a.nii.gz", [np.zeros(clean.grid.shape)], 2, clean.grid)
    assert not list(tmp_path.iterdir())


def test_mrtrix3_reads_what_is_written(tmp_path, mrtrix):
    array = np.arange(24.0).reshape(2, 3, 4)
    write_image(
        tmp_path / "a.nii.gz", array, Grid.of((3, 4, 2), [[0, 0, 2, 0], [-2, 0, 0, 0], [0, 2, 0, 0], [0, 0, 0, 1]])
    )
    subprocess.run(["mrconvert", "a.nii.gz", "b.nii", "-strides", "1,2,3", "-quiet"], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(nib.load(tmp_path / "b.nii").get_fdata(), array)


@pytest.mark.parametrize(("factor", "code"), [(1e-3, 1), (1e3, 3), (1e3, 0), (1, 1)])
def test_header_units_stated_lost_or_misstated(saved, assert_clean, factor, code):
    affine = np.diag([factor, factor, factor, 1]) @ saved.affine
    assert_clean(saved.but(affine=affine, header={"xyzt_units": code + 8}).read())


@pytest.mark.parametrize("kind", [nib.Nifti1Image, nib.Nifti2Image])
@pytest.mark.parametrize(("made", "named"), [("scan.nii", "scan.nii.gz"), ("scan.nii.gz", "scan.nii")])
def test_an_image_packed_otherwise_than_its_name_says(saved, assert_clean, kind, made, named):
    files = saved.but(kind=kind, names=(made, "scan.bval", "scan.bvec")).write()
    assert_clean(read_scan(files.model_copy(update={"dwi": files.dwi.rename(saved.folder / named)})))
