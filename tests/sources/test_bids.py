import pytest
from pydantic import ValidationError

from kqfold.errors import InputError
from kqfold.sources.bids import BIDSCohort, QSIPrepCohort

TABLES = "dwi.bval", "dwi.bvec"


def listing(folder, **settings):
    """Each scan's files, by their paths in the tree."""
    entries = BIDSCohort(source="bids", folder=folder, **settings).entries(folder / "raw")
    return {entry.stem: [str(path.relative_to(folder)) for path in entry.files.paths()] for entry in entries}


def test_sessions_inherit_the_nearest_table_that_fits(tmp_path, touch):
    touch(
        *TABLES,
        "acq-other_dwi.bval",
        "sub-01/sub-01_dwi.bvec",
        "sub-01/ses-a/dwi/sub-01_ses-a_dwi.nii",
        "sub-01/ses-a/dwi/sub-01_ses-a_run-2_dwi.bval",
        "sub-01/ses-b/sub-01_ses-b_dwi.bval",
        "sub-01/ses-b/dwi/sub-01_ses-b_run-1_dwi.nii.gz",
        "sub-01/ses-b/dwi/sub-01_ses-b_run-1_dwi.bvec",
        "sub-010/ses-01/dwi/sub-010_dwi.nii.gz",
    )
    assert listing(tmp_path) == {
        "sub-01_ses-a": ["sub-01/ses-a/dwi/sub-01_ses-a_dwi.nii", "dwi.bval", "sub-01/sub-01_dwi.bvec"],
        "sub-01_ses-b": [
            "sub-01/ses-b/dwi/sub-01_ses-b_run-1_dwi.nii.gz",
            "sub-01/ses-b/sub-01_ses-b_dwi.bval",
            "sub-01/ses-b/dwi/sub-01_ses-b_run-1_dwi.bvec",
        ],
        "sub-010_ses-01": ["sub-010/ses-01/dwi/sub-010_dwi.nii.gz", *TABLES],
    }
    assert list(listing(tmp_path, select={"ses": ["ses-b", "01"]})) == ["sub-01_ses-b", "sub-010_ses-01"]


def test_other_images_are_not_scans(tmp_path, touch):
    others = ["sbref.nii.gz", "ADC.nii.gz", "trace.nii", "part-phase_dwi.nii.gz", "dwi.json", "dwi.nii.gz.bak"]
    touch(*TABLES, *(f"sub-01/dwi/sub-01_{name}" for name in ["part-mag_dwi.nii.gz", *others]))
    touch("sub-01/dwi/._sub-01_dwi.nii.gz", "derivatives/x/sub-02/dwi/sub-02_dwi.nii.gz", "sub-01.html")
    assert listing(tmp_path) == {"sub-01": ["sub-01/dwi/sub-01_part-mag_dwi.nii.gz", *TABLES]}


def test_several_runs_are_never_picked_from_silently(tmp_path, touch):
    touch(*TABLES, "sub-01/dwi/sub-01_run-01_dwi.nii", "sub-01/dwi/sub-01_run-02_dwi.nii", "sub-02/dwi/sub-02_dwi.nii")
    with pytest.raises(InputError, match=r"2 diffusion images.*select: \{run: '01'\}, or set runs: each"):
        listing(tmp_path)
    assert list(listing(tmp_path, runs="each")) == ["sub-01_run-01", "sub-01_run-02", "sub-02"]
    first = listing(tmp_path, select={"run": 1})
    assert [files[0] for files in first.values()] == ["sub-01/dwi/sub-01_run-01_dwi.nii", "sub-02/dwi/sub-02_dwi.nii"]


def test_a_reverse_phase_scan_needs_a_choice(tmp_path, touch):
    stems = "sub-01/dwi/sub-01", "sub-01/dwi/sub-01_dir-PA"
    touch(*(f"{stem}_dwi.{ending}" for stem in stems for ending in ("nii", "bval", "bvec")))
    with pytest.raises(InputError, match=r"select: \{dir: 'PA'\}\.$"):
        listing(tmp_path, runs="each")
    for stem, value in zip(stems, (None, "PA"), strict=True):
        assert listing(tmp_path, select={"dir": value})["sub-01"][:2] == [f"{stem}_dwi.nii", f"{stem}_dwi.bval"]


def test_participants_and_subjects_without_a_scan(tmp_path, touch):
    touch(*TABLES, "sub-01/dwi/sub-01_dwi.nii", "sub-02/anat/sub-02_T1w.nii")
    (tmp_path / "participants.tsv").write_text("participant_id\tGroup\tage\nsub-01\tPD\tn/a\nsub-02\tHC\t60\n")
    cohort = BIDSCohort(source="bids", folder=tmp_path)
    assert cohort.state == "raw"
    assert [entry.attributes for entry in cohort.entries(tmp_path)] == [{"group": "PD"}]
    assert "for 02. They are left out" in cohort.notes(tmp_path)[0]
    with pytest.raises(InputError, match="no bids diffusion image for 02"):
        listing(tmp_path, subjects=["01", "02"])
    (tmp_path / "participants.tsv").write_text("participant_id\nsub-01\nsub-03\n")
    assert list(listing(tmp_path)) == list(listing(tmp_path, subjects=["01"])) == ["sub-01"]
    assert "no folder for the participants 03." in cohort.notes(tmp_path)[1]


@pytest.mark.parametrize(("entity", "chosen"), [("chunk", 2), ("echo", "02")])
def test_any_entity_that_tells_images_apart_can_be_selected(tmp_path, touch, entity, chosen):
    touch(*TABLES, *(f"sub-01/dwi/sub-01_{entity}-0{index}_dwi.nii" for index in (1, 2)))
    with pytest.raises(InputError, match=f"select: {{{entity}: '01'}}"):
        listing(tmp_path)
    assert listing(tmp_path, select={entity: chosen})["sub-01"][0].endswith("-02_dwi.nii")
    with pytest.raises(InputError, match=f"select names chnuk, which no image has. Use one of {entity}, sub"):
        listing(tmp_path, select={"chnuk": None})


def test_ids_that_differ_only_in_case_are_refused(tmp_path, touch):
    touch(*TABLES, "sub-P01/ses-1/dwi/sub-P01_ses-1_dwi.nii", "sub-p01/ses-2/dwi/sub-p01_ses-2_dwi.nii")
    with pytest.raises(InputError, match="differ only in case: P01 and p01"):
        listing(tmp_path)


def test_all_problems_come_together(tmp_path, touch):
    touch("dwi.bval", "sub-1/dwi/sub-1_dwi.nii", "sub-2/dwi/sub-1_dwi.nii", "sub-3/dwi/sub-3_dwi.bvec")
    touch("sub-4/dwi/sub-4_acq-a_run-1_dwi.nii", "sub-4/sub-4_acq-a_dwi.bvec", "sub-4/sub-4_run-1_dwi.bvec")
    touch("sub-5/dwi/sub-5_dwi.nii", "sub-5/dwi/sub-5_dwi.nii.gz")
    (tmp_path / "sub-3/dwi/sub-3_dwi.nii.gz").symlink_to("annex/objects/none")
    (tmp_path / "participants.tsv").write_text("participant_id\n01\n2\n3\n4\n5\n")
    with pytest.raises(InputError) as caught:
        listing(tmp_path)
    causes = ["no row for 1", "no .bvec file", "another subject", "datalad get", "all apply to", "Remove all but one"]
    for line, cause in zip(str(caught.value).splitlines(), causes, strict=True):
        assert cause in line


@pytest.mark.parametrize("space", ["ACPC", "T1w"])
def test_qsiprep_takes_the_mask_on_the_diffusion_grid(tmp_path, touch, space):
    stem = f"sub-01/ses-1/dwi/sub-01_ses-1_space-{space}"
    wanted = [
        *(f"{stem}_desc-preproc_dwi.{end}" for end in ("nii.gz", "bval", "bvec", "b")),
        f"{stem}_desc-brain_mask.nii.gz",
    ]
    touch(*wanted, f"{stem}_dwiref.nii.gz")
    touch(f"sub-01/anat/sub-01_space-{space}_desc-brain_mask.nii.gz")
    touch("sub-01/ses-1/dwi/sub-01_ses-1_space-MNI152NLin2009cAsym_desc-preproc_dwi.nii.gz")
    cohort = QSIPrepCohort(source="qsiprep", folder=tmp_path)
    (entry,) = cohort.entries(tmp_path)
    assert (cohort.state, entry.stem) == ("preprocessed", "sub-01_ses-1")
    assert entry.files.paths() == [tmp_path / name for name in wanted]


def test_a_wrong_folder_or_source(tmp_path, touch):
    touch(*TABLES, "sub-01/dwi/sub-01_dwi.nii")
    with pytest.raises(InputError, match="no qsiprep diffusion image for 01"):
        QSIPrepCohort(source="qsiprep", folder=tmp_path).entries(tmp_path)
    with pytest.raises(InputError, match="top of the BIDS tree"):
        listing(tmp_path / "sub-01")
    with pytest.raises(InputError, match="cannot be listed"):
        listing(tmp_path / "none")
    with pytest.raises(ValidationError, match="Put it in quotes"):
        listing(tmp_path, select={"ses": 1.5})
