import numpy as np
import pytest

from kqfold.errors import InputError
from kqfold.sources.afq import AFQCohort, read_nodes

HEADER = "subjectID,tractID,nodeID,ad,rd"
ROWS = [
    (subject, tract, node, 1.25 + node / 8, 0.5 + (tract == "b") / 8 + (subject == "02") / 16)
    for subject in ("010", "02")
    for tract in "ab"
    for node in range(3)
]


def write(folder, header=HEADER, rows=ROWS, delimiter=","):
    lines = [header.split(","), *rows]
    (folder / "nodes.csv").write_text("\n".join(delimiter.join(map(str, line)) for line in lines))
    return folder / "nodes.csv"


def tensors(path):
    return {entry.subject: profiles.tensors for entry, profiles in read_nodes(path)}


def test_nodes_become_diagonal_tensors(tmp_path):
    read = tensors(write(tmp_path))
    assert list(read) == ["010", "02"]
    np.testing.assert_array_equal(read["02"][1, 2], np.diag([1.5, 0.6875, 0.6875]))


def fa_md(axial, radial):
    return (axial - radial) / np.sqrt(axial**2 + 2 * radial**2), (axial + 2 * radial) / 3


FORMS = {
    "shuffled": (HEADER, ROWS[::-1], ","),
    "mm2/s": (HEADER, [(*row[:3], row[3] / 1e3, row[4] / 1e3) for row in ROWS], "\t"),
    "from one": (HEADER, [(f"sub-{s}", t, n + 1, a, r) for s, t, n, a, r in ROWS], ","),
    "decimal commas": (HEADER, [[str(cell).replace(".", ",") for cell in row] for row in ROWS], ";"),
    "pyAFQ": (
        ",sessionID,subjectID,tractID,nodeID,dti_fa,dti_md",
        [(index, "unknown", *row[:3], *fa_md(*row[3:])) for index, row in enumerate(ROWS)],
        ",",
    ),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_ordinary_forms_give_the_same_tensors(tmp_path, form):
    clean, read = tensors(write(tmp_path)), tensors(write(tmp_path, *form))
    assert list(read) == list(clean)
    np.testing.assert_allclose(list(read.values()), list(clean.values()), rtol=1e-6)


def test_absent_empty_and_impossible_nodes_are_missing(tmp_path):
    rows = [(*ROWS[1][:3], "", 0.5), (*ROWS[2][:3], 1.2, -0.1), *ROWS[3:]]
    assert read_nodes(write(tmp_path, rows=rows))[0][1].covered.tolist() == [[False] * 3, [True] * 3]


def test_end_nodes_that_no_row_has_keep_their_places_or_are_refused(tmp_path):
    whole = read_nodes(write(tmp_path))[0][1].tensors
    for kept in (0, 2):
        path = write(tmp_path, rows=[row for row in ROWS if row[2] == kept])
        profiles = read_nodes(path, (0, 2))[0][1]
        assert profiles.covered.tolist() == [[node == kept for node in range(3)]] * 2
        np.testing.assert_array_equal(profiles.tensors[:, kept], whole[:, kept])
    with pytest.raises(InputError, match="runs from 2 to 2, so the tracts' ends have no rows"):
        read_nodes(path)
    for wrong in ((0, 1), (2, 0)):
        with pytest.raises(InputError, match="outside node_range"):
            read_nodes(path, wrong)


def test_sessions_are_separate_scans_of_one_subject(tmp_path):
    path = write(tmp_path, HEADER + ",sessionID", [(*row, f"ses-{session}") for row in ROWS for session in (1, 2)])
    assert [entry.stem for entry, _ in read_nodes(path)][:2] == ["sub-010_ses-1", "sub-010_ses-2"]


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        (HEADER, [*ROWS, ROWS[4]], "several rows for 010, b, 1"),
        (HEADER, [], "every row needs"),
        (HEADER, [*ROWS, ("02", "a", 1e12, 1, 1)], "whole number"),
        (HEADER, [*ROWS, ("02", "a", 9e6, 1, 1)], "Check nodeID"),
        (HEADER, [*ROWS, ("02", "a", 3, "high", 1)], "column ad"),
        (HEADER, [(*row[:3], 1200, 500) for row in ROWS], "median diffusivity is 850"),
        ("subjectID,tractID,nodeID,fa,volume", ROWS, "ad and rd, or fa and md"),
    ],
)
def test_bad_nodes_are_refused(tmp_path, header, rows, message):
    with pytest.raises(InputError, match=message):
        read_nodes(write(tmp_path, header, rows))


@pytest.mark.parametrize(("ids", "message"), [(["10", "02"], "no row for 010"), (["010", "02", "3"], "no rows for 3")])
def test_ids_must_match_the_subject_table(tmp_path, ids, message):
    (tmp_path / "subjects.csv").write_text("subjectID,class\n" + "".join(f"{each},ALS\n" for each in ids))
    with pytest.raises(InputError, match=message):
        AFQCohort(source="afq", nodes=write(tmp_path), subjects=tmp_path / "subjects.csv").entries(tmp_path)
