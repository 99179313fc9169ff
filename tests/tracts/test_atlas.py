import hashlib
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import nibabel as nib
import numpy as np
import pytest
from pydantic import ValidationError

from kqfold.errors import InputError
from kqfold.tracts import smatt
from kqfold.tracts.atlas import TractAtlas
from kqfold.tracts.load import load_atlas
from kqfold.tracts.settings import TRACTS, Atlas
from kqfold.tracts.volumes import Volume


@pytest.fixture
def copy(atlas_files, tmp_path):
    folder = shutil.copytree(atlas_files[0], tmp_path / "copy")
    return folder / "SMATT_website", folder / "fa.nii"


def test_the_users_files_give_the_atlas_that_they_hold(atlas, atlas_files):
    read = load_atlas(Atlas(folder=atlas_files[0], template=atlas_files[1]))
    assert read.tracts == TRACTS
    np.testing.assert_allclose(read.mean(read.points), atlas.mean(atlas.points), atol=1e-6)
    assert 0.8 < read.template.data.max() <= 1


def test_spelling_storage_order_and_scale_do_not_matter(atlas, copy):
    folder, template = copy
    for path in list(folder.iterdir()):
        image = nib.load(path, mmap=False).as_reoriented([[2, -1], [0, 1], [1, -1]])
        nib.Nifti1Image(255 * image.get_fdata(), image.affine).to_filename(
            str(path).replace("S-MATT.nii", "SMATT.nii.gz")
        )
        path.unlink()
    read = load_atlas(Atlas(folder=folder, template=template))
    np.testing.assert_allclose(read.mean(read.points), atlas.mean(atlas.points), atol=1e-6)
    np.testing.assert_allclose(read.volumes.sum(), atlas.volumes.sum())


def test_partial_volumes_on_a_coarser_grid_give_the_same_positions(images, atlas):
    template, masks = images
    coarse = {}
    for tract, mask in masks.items():
        x, y, z = np.array(mask.data.shape) // 2
        halve = np.array([[2, 0, 0, 0.5], [0, 2, 0, 0.5], [0, 0, 2, 0.5], [0, 0, 0, 1]])
        coarse[tract] = Volume(mask.data.reshape(x, 2, y, 2, z, 2).mean(axis=(1, 3, 5)), mask.affine @ halve)
    other = TractAtlas.of("", template, coarse)
    assert np.linalg.norm(other.mean(other.points) - atlas.mean(atlas.points), axis=1).mean() < 1.5
    np.testing.assert_allclose(other.volumes.sum(), atlas.volumes.sum(), rtol=0.02)


def edit(path, change=lambda data: data, shift=0):
    image = nib.load(path, mmap=False)
    affine = image.affine.copy()
    affine[:3, 3] += shift
    nib.Nifti1Image(change(np.asarray(image.dataobj)), affine).to_filename(path)


def cut_across(data):
    data[:, :, 30:42] = 0
    return data


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda mask, _: mask.unlink(), "no mask for Left-M1"),
        (lambda mask, _: shutil.copy(mask, mask.with_name("Left-M1-SMATT.nii")), "several masks for Left-M1"),
        (lambda mask, _: shutil.rmtree(mask.parent), "is not a folder"),
        (lambda mask, _: mask.write_bytes(mask.read_bytes()[:999]), "Left-M1-S-MATT.nii is cut off"),
        (lambda mask, _: edit(mask, np.zeros_like), "no voxel above zero"),
        (lambda mask, _: edit(mask, cut_across), "gap along Left-M1"),
        (lambda mask, _: edit(mask, lambda data: data[::-1]), "to the left of its Right"),
        (lambda _, template: edit(template, shift=60), "in the masks' space"),
        (lambda _, template: edit(template, lambda data: np.stack([data] * 2, -1)), "3-D"),
    ],
)
def test_a_bad_atlas_is_refused(copy, spoil, message):
    folder, template = copy
    spoil(folder / "Left-M1-S-MATT.nii", template)
    with pytest.raises(InputError, match=message):
        load_atlas(Atlas(folder=folder, template=template))


@pytest.fixture
def served(copy, monkeypatch):
    """The folder that a loopback server offers in place of the two real addresses."""
    folder = copy[0].parent
    shutil.make_archive(folder / "SMATT", "zip", folder, "SMATT_website")
    monkeypatch.setattr("pooch.core.time.sleep", lambda seconds: None)
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        for name, file in (("MASKS", "SMATT.zip"), ("TEMPLATE", "fa.nii")):
            digest = hashlib.sha256((folder / file).read_bytes()).hexdigest()
            url = f"http://127.0.0.1:{server.server_port}/{file}"
            monkeypatch.setattr(smatt, name, smatt.Remote(url, digest, getattr(smatt, name).remedy))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield folder
        server.shutdown()


def test_both_are_downloaded_once(served, atlas, tmp_path):
    for _ in range(2):
        read = load_atlas(Atlas(), tmp_path / "cache")
        np.testing.assert_allclose(read.mean(read.points), atlas.mean(atlas.points), atol=1e-6)
        shutil.rmtree(served, ignore_errors=True)


@pytest.mark.parametrize(("file", "remedy"), [("SMATT.zip", "--atlas"), ("fa.nii", "--template")])
def test_a_changed_download_is_refused_and_not_kept(served, tmp_path, file, remedy):
    (served / file).write_bytes(b"<html>Moved</html>")
    with pytest.raises(InputError, match=f"SHA-256.*{remedy}"):
        load_atlas(Atlas(), tmp_path / "cache")
    assert not (tmp_path / "cache" / file).exists()


def test_the_stand_in_is_labelled_and_mixes_with_nothing():
    assert "stand-in" in load_atlas(Atlas(stand_in=True)).name
    with pytest.raises(ValidationError, match="its own masks"):
        Atlas(stand_in=True, template="fa.nii")


def test_different_atlases_have_different_labels():
    atlases = [Atlas(), Atlas(stand_in=True), Atlas(folder="a"), Atlas(template="a"), Atlas(folder="b")]
    assert len({atlas.label for atlas in atlases}) == len(atlases)
    assert all(atlas.label.isalnum() for atlas in atlases)


@pytest.mark.parametrize("offset", [*np.eye(3), (-1.5, 0.5, -1)])
def test_a_templates_offset_does_not_move_the_masks_against_it(real_data, tmp_path, offset):
    image = nib.load(given := real_data / "enigma_fa_template.nii.gz")
    moved = image.affine + np.c_[np.zeros((4, 3)), [*offset, 0]]
    nib.Nifti1Image(np.asarray(image.dataobj), moved).to_filename(tmp_path / "moved.nii")
    one, other = (
        load_atlas(Atlas(folder=real_data / "smatt", template=path)) for path in (given, tmp_path / "moved.nii")
    )
    np.testing.assert_allclose(*(each.mean(each.template.at(each.points)) for each in (one, other)), atol=0.01)
