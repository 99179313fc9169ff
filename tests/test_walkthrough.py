"""docs/walkthrough.md, run block by block as a user would, gives what it says."""

import os
import re
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

PAGE = (Path(__file__).parents[1] / "docs/walkthrough.md").read_text(encoding="utf-8")
SECTIONS = dict(re.findall(r"^## (.*?)\n(.*?)(?=^## |\Z)", PAGE, re.DOTALL | re.MULTILINE))
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("walkthrough")


@pytest.fixture(scope="module")
def follow(folder):
    """Runs the blocks of some sections, each once, and gives the Python session's names.

    A `yaml` block is the file that its first line names, and a `text` block has lines that the last command printed.
    """
    names, done = {}, set()
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def run(*headings):
        for heading in (each for each in headings if each not in done):
            printed = ""
            for language, code in BLOCK.findall(SECTIONS[heading]):
                if language == "python":
                    with chdir(folder):
                        exec(code, names)
                elif language == "yaml":
                    (folder / code.split()[1]).write_text(code)
                elif language == "sh":
                    ran = subprocess.run(["sh", "-ec", code], cwd=folder, env=environment, capture_output=True)
                    printed = (ran.stdout + ran.stderr).decode()
                    assert ran.returncode == 0, printed
                else:
                    assert [line for line in code.splitlines() if line not in printed] == [], printed
            done.add(heading)
        return names

    return run


def test_no_section_goes_untested():
    assert list(SECTIONS) == ["One scan", "A cohort", "A group comparison", "On into MRtrix3", "On into DIPY"]


def test_one_scan(follow, folder):
    follow("One scan")
    table = pd.read_table(folder / "out/bundles.tsv")
    assert table.fa.between(0.5, 0.7).tolist() == [True] * 3
    assert (folder / "out/report.html").is_file()


def test_a_cohort_and_its_group_comparison(follow, folder):
    follow("A cohort", "A group comparison")
    means, profiles = (pd.read_table(folder / f"results/apply/anatomy/{name}.tsv") for name in ("tracts", "profiles"))
    assert means.groupby("group").size().to_dict() == {"control": 8, "patient": 8}
    assert len(profiles) == 100 * len(means)
    page = (folder / "results/report.html").read_text(encoding="utf-8")
    assert "8 scan(s) have results" in page
    assert [(folder / "results" / link).is_file() for link in re.findall(r'href="(apply/.*?)"', page)] == [True] * 8
    assert page.count("Scan quality:") == 8  # in the cohort's table alone
    tracts, nodes = (pd.read_table(folder / f"md/{name}.tsv", index_col="tract") for name in ("tracts", "nodes"))
    assert tracts.p_corrected["Right-M1"] == pytest.approx(0.03, abs=0.01)
    assert min(tracts.p_corrected["Left-M1"], nodes.p_corrected["Left-M1"].min()) > 0.05


@pytest.mark.usefixtures("mrtrix")
def test_on_into_mrtrix(follow, folder):
    follow("One scan", "On into MRtrix3")
    assert len(nib.streamlines.load(folder / "brain.tck").streamlines) == 200
    own = pd.read_table(folder / "out/bundles.tsv", index_col="bundle").fa["Left-M1"]
    assert 0.85 * own < np.loadtxt(folder / "left_fa.txt").mean() < own
    assert (folder / "fa_in_template.nii.gz").is_file()


@pytest.mark.filterwarnings("ignore:The legacy descoteaux07")  # it is still DIPY's default
def test_on_into_dipy(follow):
    names = follow("One scan", "On into DIPY")
    middle = np.median(names["seeds"][:, 0])
    crossing = [line[:, 0].min() < middle - 5 and line[:, 0].max() > middle + 5 for line in names["streamlines"]]
    assert sum(crossing) > len(names["seeds"]) / 2
