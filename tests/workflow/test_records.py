import os
from pathlib import Path

import pytest

from kqfold.files import write_text
from kqfold.workflow import contents, machine, records
from kqfold.workflow.leftovers import Leftovers


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text):
    write_text(Path(name), text)
    os.utime(name, (10**9, 10**9))


def finish(output, *inputs, config="a.yaml", beside=()):
    files = [f"results/{name}" for name in (output, *beside)]
    for file in files:
        write(file, "")
    records.Record(config, "settings", contents.digest_of(inputs), list(inputs), files[:1], files, "log").write()
    return files[0]


def swap():
    for old, new in (("a.nii", "held"), ("b.nii", "a.nii"), ("held", "b.nii")):
        Path(old).rename(new)


def overwrite_in_place():
    while Path("a.nii").stat().st_ctime_ns <= Path("results/out").stat().st_ctime_ns:  # until the clock has ticked
        Path("a.nii").write_text("3")
    os.utime("a.nii", (10**9, 10**9))


@pytest.mark.parametrize(
    ("change", "current"),
    [
        (swap, False),
        (overwrite_in_place, False),
        (lambda: write("pair.img", "3"), False),
        (lambda: write("results/pretrained/model/weights", "3"), False),
        (lambda: Path("results/confidence").unlink(), False),
        (lambda: Path("a.nii").touch(), True),
        (lambda: write("a.nii", "1"), True),
    ],
)
def test_a_job_is_out_of_date_by_contents_and_not_by_dates(monkeypatch, change, current):
    monkeypatch.setattr(contents, "TICK_NANOSECONDS", -(10**9))  # so that digests are remembered
    for name in ("a.nii", "pair.hdr", "pair.img", "results/pretrained/model/weights"):
        write(name, "1")
    write("b.nii", "2")
    inputs = "a.nii", "pair.hdr", "results/pretrained/model"
    output = finish("out", *inputs, beside=["confidence"])
    assert records.is_current(output, "settings", inputs)
    assert not records.is_current(output, "others", inputs)
    change()
    assert records.is_current(output, "settings", inputs) == current


@pytest.mark.parametrize(("tick", "reads"), [(-(10**9), 1), (10**12, 2)])
def test_a_file_is_read_once_unless_it_may_still_be_changing(monkeypatch, tick, reads):
    read = []
    monkeypatch.setattr(contents, "TICK_NANOSECONDS", tick)
    monkeypatch.setattr(contents, "sha256_of", lambda path: read.append(path) or "digest")
    write("a.nii", "1")
    for _ in range(2):
        contents._remembered.cache_clear()  # as in a new run
        contents.digest_of(["a.nii"])
    assert len(read) == reads


def test_another_configs_results_stay_while_its_file_does_and_its_names_are_its_own():
    Path("other.yaml").touch()
    target = finish("report.html", finish("apply/ours/sub-1", finish("work/shared", config="other.yaml")))
    finish("apply/ours/sub-2", config="other.yaml")
    finish("apply/dropped/sub-1")
    write("results/apply/dropped/sub-1_tracks.tck", "the user's own")
    finish("studies/theirs/model", config="other.yaml")
    finish("studies/orphan/model", config="deleted.yaml")
    assert Leftovers("a.yaml", [target]).move() == 3
    left = {str(path) for path in Path("results").glob("[asw]*/**/*") if path.is_file()}
    assert left == {
        "results/apply/dropped/sub-1_tracks.tck",
        "results/apply/ours/sub-1",
        "results/work/shared",
        "results/studies/theirs/model",
    }
    assert Path("results-removed/studies/orphan/model").exists()
    finish("report.html")
    assert Leftovers("a.yaml", [target]).move() == 2  # the shared job became this config's when it used it


def test_local_memory_is_the_least_of_the_machines_a_containers_and_an_allocations(monkeypatch):
    monkeypatch.setattr(machine, "CONTAINER_LIMITS", [Path("limit")])
    monkeypatch.delenv("SLURM_MEM_PER_NODE", raising=False)
    write("limit", "max\n")
    assert machine.local_resources()["mem_mb"] > 500
    write("limit", "500000000\n")
    assert machine.local_resources() == {"gpu": 1, "mem_mb": 500}
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "300")
    assert machine.local_resources()["mem_mb"] == 300
