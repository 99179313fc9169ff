"""Where each source finds T1 and T2 images, and how they reach a scan's voxels."""

from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

from kqfold.config import validate
from kqfold.data.grid import Grid
from kqfold.data.structural import StructuralFiles
from kqfold.errors import InputError
from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.structural import structural_images
from kqfold.physics.simulator.subject import make_gradients, simulate
from kqfold.sources.hcp_bucket import fetch_subject
from kqfold.sources.hcp_layout import NAMES, Bucket
from kqfold.studies.upsample.structural import read_structural
from kqfold.workflow.plan import Plan
from kqfold.workflow.upsample import structural_files

ENDINGS = ("nii.gz", "bval", "bvec")
HCP = ["T1w_acpc_dc_restore.nii.gz", "T2w_acpc_dc_restore.nii.gz"]


def found(cohort, method="qspace-cgan"):
    """The names of the images of a test cohort's one scan."""
    cohorts = {"own": cohort, "made": {"source": "simulated", "subjects": 2}}
    study = {"task": "upsample", "cohort": "made", "test_cohort": "own", "methods": [method]}
    files = structural_files(Plan(validate({"cohorts": cohorts, "studies": {"study": study}})))
    return [path.name for (name, _), pair in files.items() if name == "own" for path in (pair.t1w, pair.t2w)]


@pytest.mark.parametrize("headings", ["t1w,t2w", "T1,T2"])
def test_a_table_gives_them_in_columns(headings, touch, tmp_path):
    touch(*(f"a.{ending}" for ending in ENDINGS), "anat/one.nii", "anat/two.nii")
    table, cohort = tmp_path / "subjects.csv", {"source": "table", "table": tmp_path / "subjects.csv"}
    table.write_text(f"subject,dwi,{headings}\n01,a.nii.gz,anat/one.nii,anat\\two.nii\n")
    assert found(cohort) == ["one.nii", "two.nii"]
    for cell, message in (("", "sub-01: qspace-cgan needs T1 and T2 images. Give the t2w"), ("x.nii", "no file")):
        table.write_text(f"subject,dwi,{headings}\n01,a.nii.gz,anat/one.nii,{cell}\n")
        with pytest.raises(InputError, match=message):
            found(cohort)
        assert found(cohort, "rcnn") == []


def test_bids_takes_the_sessions_then_the_subjects_and_never_a_templates(touch, tmp_path):
    cohort = {"source": "bids", "folder": tmp_path}
    touch(*(f"sub-1/ses-a/dwi/sub-1_ses-a_dwi.{ending}" for ending in ENDINGS))
    touch(
        "sub-1/ses-a/anat/sub-1_ses-a_T1w.nii.gz", "sub-1/ses-a/anat/sub-1_ses-a_T1w.json", "sub-1/anat/sub-1_T1w.nii"
    )
    touch("sub-1/anat/sub-1_space-MNI152NLin2009cAsym_T2w.nii.gz")
    with pytest.raises(InputError, match="no T2w image"):
        found(cohort)
    touch("sub-1/anat/sub-1_space-ACPC_desc-preproc_T2w.nii.gz")
    assert found(cohort) == ["sub-1_ses-a_T1w.nii.gz", "sub-1_space-ACPC_desc-preproc_T2w.nii.gz"]
    touch("sub-1/ses-a/anat/sub-1_ses-a_run-2_T1w.nii.gz")
    with pytest.raises(InputError, match="could each be its T1w"):
        found(cohort)


def test_an_hcp_folder_must_hold_them(touch, tmp_path):
    touch(*(f"100307/T1w/Diffusion/{name}" for name in NAMES.values()))
    with pytest.raises(InputError, match="structural package"):
        found({"source": "hcp", "folder": tmp_path})
    touch(*(f"100307/T1w/{name}" for name in HCP))
    assert found({"source": "hcp", "folder": tmp_path}) == HCP


def test_they_are_fetched_from_the_bucket_without_the_scan(s3, tmp_path):
    s3.put("100307", dict(zip(HCP, [b"first", b"second"], strict=True)))
    bucket, paths = Bucket(bucket=s3.bucket, endpoint=s3.endpoint), {"t1w": tmp_path / "1", "t2w": tmp_path / "2"}
    fetch_subject(bucket, "100307", **paths)
    assert [path.read_bytes() for path in paths.values()] == [b"first", b"second"]
    with pytest.raises(InputError, match="100408 has no T1 or T2 image"):
        fetch_subject(bucket, "100408", **paths)


def test_a_source_with_none_is_refused():
    with pytest.raises(InputError, match="The source mdt has none"):
        found({"source": "mdt"})


def test_a_fine_flipped_image_is_read_where_the_scans_voxels_lie(tmp_path):
    def brightness(affine, shape):
        return 500 + nib.affines.apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1)) @ [20, 5, -9]

    grid, mask = Grid.of((6, 5, 4), np.diag([1.25, 1.25, 1.25, 1])), np.ones((6, 5, 4), bool)
    fine = np.array([[0, -0.7, 0, 12], [0.7, 0, 0, -5], [0, 0, 0.7, -5], [0, 0, 0, 1]])
    files = StructuralFiles(t1w=tmp_path / "t1.nii.gz", t2w=tmp_path / "t2.nii.gz")
    for path in (files.t1w, files.t2w):
        nib.save(nib.Nifti1Image(brightness(fine, (24, 24, 24)).astype("f4"), fine), path)
    expected = brightness(grid.affine, grid.shape)[mask]
    np.testing.assert_allclose(read_structural(files, mask, grid).T, [expected / np.percentile(expected, 99)] * 2, 1e-5)

    wrong = {"covers 0%": np.ones((4, 4, 4)), "has 2 volumes": np.ones((24, 24, 24, 2)), "does not exist": None}
    for message, image in wrong.items():
        Path(files.t2w).unlink()
        if image is not None:
            nib.save(nib.Nifti1Image(image, fine), files.t2w)
        with pytest.raises(InputError, match=message):
            read_structural(files, mask, grid)


def test_simulated_images_show_the_subject_of_their_seed():
    grid = brain_grid(5, 3)
    anatomy = simulate(grid, make_gradients({0: 1, 1000: 6}), [1, 2]).anatomy
    white, _, fluid = anatomy.tissues.T
    (t1w, t2w), (other, _) = (structural_images(grid, seed)[:, anatomy.mask] for seed in ([1, 2], [1, 3]))
    assert np.corrcoef(t1w, white)[0, 1] > 0.8 > np.corrcoef(other, white)[0, 1]
    assert np.corrcoef(t2w, fluid)[0, 1] > 0.9
