import csv
import gzip

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kqfold.errors import InputError
from kqfold.tables import read_subjects, read_table, write_table

CLEAN = "subject\tgroup\tsite\n010\tPD\tLiège\n0050772\tcontrol\tn/a\n"
EXPECTED = {"010": {"group": "PD", "site": "Liège"}, "0050772": {"group": "control"}}

FORMS = {
    "clean": CLEAN.encode(),
    "commas": CLEAN.replace("\t", ",").encode(),
    "semicolons": CLEAN.replace("\t", ";").encode(),
    "padded": CLEAN.replace("\t", " , ").encode(),
    "quoted": ('"' + CLEAN.replace("\t", '", "').replace("\n", '"\n"')[:-1]).encode(),
    "excel utf-8": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "excel unicode text": CLEAN.encode("utf-16"),
    "excel ansi": CLEAN.encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "blank rows": ("\n" + CLEAN.replace("\n", "\n\t\t\n\n")).encode(),
    "empty columns": CLEAN.replace("\n", "\t\t\n").encode(),
    "title": ("sep=;\nOur cohort, 2024;;\n" + CLEAN.replace("\t", ";")).encode(),
    "headings": CLEAN.replace("subject\tgroup", " Subject ID\tGROUP ").encode(),
    "bids": CLEAN.replace("subject", "participant_id").replace("\n0", "\nsub-0").encode(),
    "short row": CLEAN.replace("\tn/a", "").encode(),
    "joined": CLEAN.replace("0050772", "subject\tgroup\tsite\n0050772").encode(),
    "index column": b",subject,group,site\n0,010,PD,Li\xc3\xa8ge\n1,0050772,control,\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_ordinary_forms_give_the_clean_result(tmp_path, form):
    path = tmp_path / "subjects.csv"
    path.write_bytes(FORMS[form])
    assert read_subjects(path) == EXPECTED


def test_a_gzipped_table(tmp_path):
    path = tmp_path / "subjects.tsv.gz"
    path.write_bytes(gzip.compress(CLEAN.encode()))
    assert read_subjects(path) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"subject,group\n", "no subjects"),
        (b"010,PD\n011,PD\n", "no column named subject"),
        (b"subject,group\n01,PD\nsub-01,PD\n", "several rows for 01"),
        (b"subject,group\n,PD\n", "'PD' has no subject"),
        (b"subject,age,Age\n01,3,4\n", "two columns named 'age'"),
        (b"subject,age\n01,3\n02,34,5\n", "line 3: 3 cells under 2 headings"),
        (b'subject,site\n01,"Bonn\n02,Bonn\n', "Check the quotes"),
        (b"PK\x03\x04\x00\x00\x08\x00", "not a text file"),
        (b"subject,group\n10,PD\n", "no row for 010; it lists 10.*leading zeros"),
    ],
)
def test_bad_tables_are_refused_by_name(tmp_path, content, message):
    path = tmp_path / "subjects.csv"
    path.write_bytes(content)
    with pytest.raises(InputError, match=f"(?s)subjects.csv.*{message}"):
        read_subjects(path, expected=["010"])


def test_written_text_stays_text_and_numbers_stay_numbers(tmp_path):
    cells = ["=1+1", "@A1", "-x", "+1+cmd", "-1.5e-3", -2, np.float32(0.1), None, np.float32("nan")]
    write_table(tmp_path / "out.tsv", [{"value": cell, "n": 1} for cell in cells] + [{"n": 2}])
    with (tmp_path / "out.tsv").open(newline="") as file:
        written = [row["value"] for row in csv.DictReader(file, delimiter="\t")]
    assert written == ["'=1+1", "'@A1", "'-x", "'+1+cmd", "-1.5e-3", "-2", "0.1", *["n/a"] * 3]


LETTERS = st.sampled_from("=+-@'\",;|\t\n 01.e") | st.characters(categories=["L", "N", "S"])
MISSING = "", "n/a", "na", "nan", "#n/a"  # read as no value, by design
LABELS = st.text(LETTERS, min_size=1).map(str.strip).filter(lambda text: text.casefold() not in MISSING)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(LABELS, min_size=1, max_size=5))
def test_any_text_survives_the_round_trip(tmp_path_factory, labels):
    path = tmp_path_factory.getbasetemp() / "round_trip.tsv"
    rows = [{"subject": f"0{index}", "label": label} for index, label in enumerate(labels)]
    write_table(path, rows)
    assert read_table(path) == rows
