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
