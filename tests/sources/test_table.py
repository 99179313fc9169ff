import pytest

from kqfold.data.files import ScanFiles
from kqfold.errors import InputError
from kqfold.sources.table import TableCohort


def entries(folder, text, **settings):
    (folder / "scans.csv").write_text(text, encoding="utf-8")
    return TableCohort(source="table", table=folder / "scans.csv", **settings).entries(folder / "raw")


def test_rows_become_scans_with_paths_from_the_table(tmp_path, touch):
    touch("é 'a'/a.nii", "é 'a'/a.bval", "é 'a'/a.bvec", "b.nii.gz", "b.txt", "m.nii")
    first, second = entries(
        tmp_path,
        "Participant ID;Session;DWI;grad;mask;Group;Age\n"
        "sub-010;ses-1;é 'a'\\a.nii;;n/a;=1+1;\n"
        f"010;2;{tmp_path}/b.nii.gz;b.txt;m.nii;PD;61\n",
    )
    assert (first.stem, second.stem) == ("sub-010_ses-1", "sub-010_ses-2")
    assert first.files.paths() == [tmp_path / f"é 'a'/a.{ending}" for ending in ("nii", "bval", "bvec")]
    assert second.files == ScanFiles(dwi=tmp_path / "b.nii.gz", grad=tmp_path / "b.txt", mask=tmp_path / "m.nii")
    assert (first.attributes, second.attributes) == ({"group": "=1+1"}, {"group": "PD", "age": "61"})


def test_only_the_chosen_subjects_need_files(tmp_path, touch):
    touch("a.nii", "a.b")
    table = "subject,dwi\n01,a.nii\n02,not_yet.nii\n"
    assert [entry.subject for entry in entries(tmp_path, table, subjects=["sub-01"])] == ["01"]
    with pytest.raises(InputError, match=r"subjects names 1, but .* it has 01, 02"):
        entries(tmp_path, table, subjects=["1"])


def test_all_problems_come_together(tmp_path, touch):
    touch("a.nii", "a.b", "b.nii", "b.b", "bare.nii")
    table = "subject,dwi,family\n01,a.nii,x\nsub-01,b.nii,y\n02,gone.nii,\n03,,x\n04,bare.nii,\n05,./a.nii,\n"
    with pytest.raises(InputError) as caught:
        entries(tmp_path, table)
    causes = ["gone.nii", "03: the dwi cell", "no gradient table", "01 has 2 rows", "sub-01, sub-05", "families (x, y)"]
    for line, cause in zip(str(caught.value).splitlines(), causes, strict=True):
        assert "scans.csv" in line
        assert cause in line


def test_a_table_without_images(tmp_path):
    with pytest.raises(InputError, match="has no dwi column; it has image, subject"):
        entries(tmp_path, "subject,image\n01,a.nii\n")


@pytest.fixture
def one_row(tmp_path, touch):
    """The entry of a.nii, with its table beside it and these further columns."""
    touch("a.nii", "a.bval", "a.bvec", "other.bval", "other.bvec", "other.b", "other.nii")

    def read(**cells):
        row = {"subject": "01", "dwi": "a.nii"} | cells
        return entries(tmp_path, f"{','.join(row)}\n{','.join(row.values())}\n")[0]

    return read


@pytest.mark.parametrize(
    ("heading", "cell", "known"),
    [
        ("bvec_file", "other.bvec", "bvec"),
        ("B-Values", "other.bval", "bval"),
        ("brain_mask", "other.nii", "mask"),
        ("MaskPath", "other.nii", "mask"),
        ("gradient table", "other.b", "grad"),
    ],
)
def test_a_column_of_files_is_taken_under_another_heading(one_row, heading, cell, known):
    assert getattr(one_row(**{heading: cell}).files, known).name == cell


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"eddy_rotated": "other.bvec"}, "eddy_rotated looks meant for bvec"),
        ({"bevc": "other.txt"}, "bevc looks meant for bvec"),
        ({"mask_eroded": "other.nii"}, "mask_eroded looks meant for mask"),
        ({"maks": "other.nii"}, "maks looks meant for mask"),
        ({"scheme": "other.b"}, "scheme looks meant for grad"),
        ({"famliy_id": "7"}, "famliy_id looks meant for family"),
        ({"brain_mask": "a.nii", "mask_file": "other.nii"}, "brain_mask, mask_file could each be mask"),
    ],
)
def test_a_column_that_may_be_meant_for_a_known_one_is_queried(one_row, cells, message):
    with pytest.raises(InputError, match=f"scans.csv: the columns? {message}"):
        one_row(**cells)


def test_columns_that_only_sound_like_known_ones_stay_attributes(one_row):
    cells = {"b_value": "1000", "dti": "yes", "lesion_mask": "other.nii", "family_hx": "no", "eval": "1/2/2020"}
    entry = one_row(**cells)
    assert (entry.files, entry.attributes) == (one_row().files, cells)
    assert one_row(bvec="a.bvec", old_bvec="other.bvec").files.bvec.name == "a.bvec"


@pytest.mark.parametrize("heading", ["family", "FamilyID", "Family ID", "fam_id", "rel_family_id"])
def test_relatives_share_a_family_however_it_is_headed_or_spelt(tmp_path, touch, heading):
    touch("1.nii", "2.nii", "3.nii", "bvals", "bvecs")
    listed = entries(tmp_path, f"subject,dwi,{heading}\n1,1.nii,F1\n2,2.nii,f1\n3,3.nii,F2\n")
    assert listed[0].family == listed[1].family != listed[2].family


def test_ids_that_differ_only_in_case_are_refused(tmp_path, touch):
    touch("1.nii", "2.nii", "bvals", "bvecs")
    with pytest.raises(InputError, match="differ only in case: P01 and p01"):
        entries(tmp_path, "subject,session,dwi\nP01,1,1.nii\np01,2,2.nii\n")
