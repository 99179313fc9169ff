"""Atlases of bundles: HCP1065 from a download or a folder, a user's streamlines, and SMATT's masks."""

import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import nibabel as nib
import numpy as np
import pytest

from kqfold.bundles import hcp1065
from kqfold.bundles.load import load_bundle_atlas
from kqfold.bundles.settings import HCP1065_FILES, Tracking
from kqfold.errors import InputError
from kqfold.tracts.settings import TRACTS


@pytest.fixture
def own(tmp_path):
    """A folder of one bundle, and a template around it."""
    nib.Nifti1Image(np.full((30, 30, 30), 0.5, "f4"), np.diag([2, 2, 2, 1])).to_filename(tmp_path / "template.nii.gz")
    lines = [np.linspace([20 + shift, 5, 30], [20 + shift, 55, 30], 9 + shift) for shift in range(3)]
    nib.streamlines.save(nib.streamlines.Tractogram(lines, affine_to_rasmm=np.eye(4)), tmp_path / "my tract.tck")
    return tmp_path


def test_hcp1065_is_downloaded_once_and_lies_where_the_anatomy_does(real_data, tmp_path, monkeypatch):
    handler = partial(SimpleHTTPRequestHandler, directory=real_data / "hcp1065")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        monkeypatch.setattr(hcp1065, "URL", f"http://127.0.0.1:{server.server_port}/")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        major = load_bundle_atlas(Tracking(), tmp_path)
        server.shutdown()
    assert len(major.guides) == 34
    assert len(load_bundle_atlas(Tracking(only=["all"]), tmp_path).guides) == 106
    left, right = (major.guides[f"CorticospinalTract{side}"].mean(axis=0) for side in "LR")
    assert left[:, 0].max() < 0 < right[:, 0].min()
    assert left[0, 2] < -45 < 60 < left[-1, 2]  # from the medulla to the vertex
    assert np.median(major.template.at(left)) > 0.3  # four times the brain's median


def test_names_are_matched_in_any_case_and_a_wrong_one_gets_the_nearest(real_data):
    folder = real_data / "hcp1065"
    atlas = load_bundle_atlas(Tracking(atlas=folder, only=["fornixl, Association_ArcuateFasciculusR"]))
    assert list(atlas.guides) == ["FornixL", "ArcuateFasciculusR"]
    with pytest.raises(InputError, match=r"no bundle 'arcuate'\. The nearest are ArcuateFasciculusL"):
        load_bundle_atlas(Tracking(atlas=folder, only=["arcuate"]))


@pytest.mark.parametrize("name", HCP1065_FILES)
def test_a_damaged_or_missing_file_is_named(real_data, tmp_path, name):
    for each in HCP1065_FILES:
        shutil.copyfile(real_data / "hcp1065" / each, tmp_path / each)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:2000])
    with pytest.raises(InputError, match=f"damaged.*{name}|{name}.*damaged"):
        load_bundle_atlas(Tracking(atlas=tmp_path))
    (tmp_path / name).unlink()
    with pytest.raises(InputError, match=f"{name} is missing"):
        load_bundle_atlas(Tracking(atlas=tmp_path))


def test_a_users_streamlines_are_an_atlas(own):
    (own / "._my tract.tck").write_bytes(b"macOS")
    [(name, guides)] = load_bundle_atlas(Tracking(atlas=own)).guides.items()
    assert name == "my tract"
    np.testing.assert_allclose(guides[2, [0, -1]], [[22, 5, 30], [22, 55, 30]])


def test_streamlines_that_are_cut_off_or_in_another_space_are_refused(own):
    nib.Nifti1Image(np.full((5, 5, 5), 0.5, "f4"), np.diag([2, 2, 2, 1])).to_filename(own / "small.nii")
    with pytest.raises(InputError, match="different spaces"):
        load_bundle_atlas(Tracking(atlas=own, template=own / "small.nii"))
    (own / "my tract.tck").write_bytes((own / "my tract.tck").read_bytes()[:-40])
    with pytest.raises(InputError, match=r"my tract\.tck is cut off"):
        load_bundle_atlas(Tracking(atlas=own))


def test_a_folder_of_no_atlas_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no atlas"):
        load_bundle_atlas(Tracking(atlas=tmp_path))


def test_smatts_guides_run_up_through_its_masks(real_data):
    atlas = load_bundle_atlas(Tracking(atlas=real_data / "smatt", template=real_data / "enigma_fa_template.nii.gz"))
    assert tuple(atlas.guides) == TRACTS
    for guides in atlas.guides.values():
        assert (guides[:, -1, 2] - guides[:, 0, 2]).min() > 40
        assert np.median(atlas.template.at(guides)) > 0.35
