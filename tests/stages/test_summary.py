"""The head of a run's report."""

import re

import pytest

from kqfold.provenance import write_json
from kqfold.report.page import render
from kqfold.stages.summary import summarise_run
from kqfold.studies.scores import write_metrics


@pytest.fixture
def report(tmp_path):
    """The page of a run with a study and an analysis, on cohorts that are simulated or not, by name."""

    def make(**origins):
        write_metrics(tmp_path / "own.tsv", "study", True, [])
        section = render(
            "plan.html",
            title="study: <h2>",
            simulated=next(iter(origins.values())),
            answer=["Ten directions will do.", "Warning: noise."],
            notes=[],
            figure=None,
            refused=[],
        )
        (tmp_path / "section.html").write_text(section)
        findings = [f"Tract {number} is <lower>." for number in range(5)]
        write_json(
            tmp_path / "stats.json", {"Settings": {"formula": "fa ~ group"}, "Warnings": [], "Findings": findings}
        )
        study = {"metrics": tmp_path / "own.tsv", "section": tmp_path / "section.html", "cohorts": [], "scored": {}}
        cohorts = {name: {"simulated": each, "notes": [], "qc_folders": {}} for name, each in origins.items()}
        outputs = [tmp_path / name for name in ("metrics.tsv", "set_aside.tsv", "report.html")]
        summarise_run({"study": study}, cohorts, {}, {}, *outputs, analyses={"fa": tmp_path / "page.html"})
        return outputs[-1].read_text(encoding="utf-8").partition("<body>")[2]

    return make


def test_the_page_opens_with_each_sections_findings_under_a_link_to_it(report):
    head, _, rest = report(a=True).partition("</nav>")
    links = re.findall(r'<a href="#(.*?)">(.*?)</a>', head)
    assert [heading for _, heading in links] == ["study: &lt;h2&gt;", "fa: <code>fa ~ group</code>", "Cohorts"]
    assert re.findall(r'<h2 id="(.*?)">(.*?)</h2>', rest) == links
    study, analysis = re.findall(r"<dd>(.*?)</dd>", head, re.DOTALL)
    assert study == "Ten directions will do."
    assert analysis.endswith("Tract 2 is &lt;lower&gt;. There are 2 more findings.")
    assert "Tract 4" in rest


@pytest.mark.parametrize("simulated", [True, False])
def test_simulated_data_are_said_to_be_so_once_and_nothing_is_claimed_of_a_users_own(report, simulated):
    page = report(a=simulated, b=simulated)
    for part in (page, page.partition("<h2>")[0]):
        assert re.findall("<strong>(simulated|real)</strong>", part) == ["simulated"] * simulated


def test_in_a_mixed_run_each_section_keeps_its_origin(report):
    head, _, rest = report(a=True, b=False).partition("</nav>")
    assert "<strong>simulated</strong> data (a) with <strong>real</strong> data\n(b)" in head
    assert re.findall("<strong>(simulated|real)</strong>", rest) == ["simulated", "simulated", "real"]
