import json
import os
import time
from pathlib import Path

import pytest

from kqfold.errors import InputError
from kqfold.outputs import RECORD, OutputFolder

FOD = "wm_fod.nii.gz", "gm.nii.gz", "mask.nii.gz", "wm_response.txt", "fod.json"
RECONSTRUCT = (*FOD[:4], "confidence.nii.gz", "report.html", "reconstruct.json")
TRACTS = "tensors.npy", "report.html"
OUT = Path("out")


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    OUT.mkdir()


def run(names, text="new", scan="scan.nii", inputs=(), declared=None):
    with OutputFolder(OUT, declared or names, [scan, *inputs]).writing() as scratch:
        for name in names:
            (scratch / name).write_text(text)


def held():
    return {file.name: file.read_text() for file in OUT.iterdir() if file.name != RECORD}


def test_a_rerun_leaves_the_users_files_and_none_of_the_earlier_run():
    (OUT / "notes.txt").write_text("mine")
    run(RECONSTRUCT, "old")
    (OUT / "report.html").write_text("edited")
    run(FOD, scan="another.nii")
    assert held() == dict.fromkeys(FOD, "new") | {"notes.txt": "mine", "report.html": "edited"}


@pytest.mark.parametrize("was_ours", [False, True])
def test_a_file_of_the_users_is_refused_before_the_work(was_ours):
    if was_ours:
        run(FOD, "old")
    (OUT / "mask.nii.gz").write_text("drawn by hand")
    with pytest.raises(InputError, match=r"would replace mask\.nii\.gz, which kqfold did not write"):
        OutputFolder(OUT, FOD, ["scan.nii"])


def test_a_file_that_was_not_declared_is_safe_too():
    (OUT / "gm.nii.gz").write_text("mine")
    with pytest.raises(InputError, match=r"would replace gm\.nii\.gz"):
        run(FOD, declared=FOD[:1])
    assert held() == {"gm.nii.gz": "mine"}


def test_an_input_is_neither_replaced_nor_removed():
    run((*FOD, "gm_response.txt"), "old")
    given = ["mask.nii.gz", "wm_response.txt", "gm_response.txt"]
    run(FOD, inputs=[OUT / name for name in given])
    assert held() == dict.fromkeys(FOD, "new") | dict.fromkeys(given, "old")
    Path("link.nii.gz").symlink_to(OUT / "gm.nii.gz")
    with pytest.raises(InputError, match=r"overwrite the input out/gm\.nii\.gz"):
        run(FOD, scan="link.nii.gz")
    run(FOD, "last")  # they are still kqfold's own
    assert held() == dict.fromkeys(FOD, "last")


def test_another_kind_of_result_stays_if_it_is_of_the_same_scan():
    run(RECONSTRUCT, "old")
    with pytest.raises(InputError, match=r"report\.html, which belongs with the wm_fod\.nii\.gz of .*scan\.nii"):
        run(TRACTS, scan="another.nii")
    run(TRACTS)
    run(FOD, "last")
    assert held() == dict.fromkeys(TRACTS, "new") | dict.fromkeys(FOD, "last")


def test_a_record_removes_nothing_outside_its_folder():
    run(FOD)
    record = json.loads((OUT / RECORD).read_text())
    Path("outside").write_text("new")
    record[FOD[0]]["files"]["../outside"] = record[FOD[0]]["files"][FOD[0]]
    (OUT / RECORD).write_text(json.dumps(record))
    run(FOD)
    assert Path("outside").exists()


@pytest.mark.parametrize("mask", ["made", "given elsewhere", "given here", "edited", "moved in"])
def test_a_folder_with_no_record_is_known_by_its_sidecar(mask):
    for name in RECONSTRUCT:
        (OUT / name).write_text("old")
    Path("mask.nii.gz").touch()
    sources = ["scan.nii", *{"given elsewhere": ["mask.nii.gz"], "given here": ["out/mask.nii.gz"]}.get(mask, [])]
    (OUT / "reconstruct.json").write_text(json.dumps({"Sources": sources, "Versions": {"kqfold": "0.1.0"}}))
    os.utime(OUT / "mask.nii.gz", (time.time() + {"edited": 600, "moved in": -3600}.get(mask, 0),) * 2)
    if mask in ("given here", "edited", "moved in"):
        with pytest.raises(InputError, match=r"would replace mask\.nii\.gz, which"):
            run(FOD)
    else:
        run(FOD)
        assert held() == dict.fromkeys(FOD, "new")
