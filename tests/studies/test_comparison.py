import re
from html import unescape

import numpy as np
import pytest
from matplotlib.image import imread

from kqfold.config import validate
from kqfold.errors import InputError
from kqfold.stages.curves import write_curves
from kqfold.studies.comparison import Comparison
from kqfold.studies.scores import POOLED, metric_rows, write_metrics
from kqfold.training.model import write_model

SETTLED, FALLING = 1 + np.exp(-np.arange(12.0)), 2 - np.arange(12) / 20
LOSSES = {"mvvs-net": SETTLED, "mvc-net": SETTLED, "tangent-net": FALLING, "logistic": []}
AUCS = {"mvvs-net": (0.9, 0.92), "mvc-net": (0.7, 0.8), "tangent-net": (0.99, 0.99), "logistic": (0.72,)}


def make_study(**given):
    study = {"task": "classify", "cohort": "c", "methods": list(LOSSES), "seeds": 2} | given
    return validate({"cohorts": {"c": {"source": "simulated", "subjects": 9}}, "studies": {"s": study}}).studies["s"]


def finish(study, folder, **timing):
    """A study's model folders and rows. Its two subjects score 0.1 either side of the pooled figure."""
    models, rows = {}, []
    for run in study.runs:
        history = [{"training": loss, "validation": loss, "seconds": 5.0, **timing} for loss in LOSSES[run.method]]
        models[run.name] = folder / "models/all" / run.name
        facts = {"label": f"<i>${run.method}", "weights": 1200, "architecture": run, "facts": {"history": history}}
        write_model(models[run.name], facts, {})
        for subject, offset in ((POOLED, 0), ("a", 0.1), ("b", -0.1)):
            scores = {"auc": AUCS[run.method][run.seed] + offset, "seconds_per_sample": 0.0025}
            rows += metric_rows("cv", run.name, subject, scores)
    comparison = Comparison(study, models)
    return comparison, rows + comparison.cost_rows("cv")


def cells(html):
    heads, *rows = (re.findall(r"<t[hd].*?>(.*?)</t[hd]>", row) for row in html.split("<tr>")[1:])
    return [dict(zip(heads, (unescape(cell).replace("\xa0", " ") for cell in row), strict=True)) for row in rows]


def test_seeds_share_a_row_and_converged_methods_are_ranked(tmp_path):
    comparison, rows = finish(make_study(methods=["mvvs-net", "mvc-net", "logistic"]), tmp_path, processor_seconds=2.0)
    table = cells(comparison.table(rows, "cv", ["auc"], "scan"))
    assert table[0] == {
        "method": "<i>$mvvs-net",
        "AUC": "0.91 \N{PLUS-MINUS SIGN} 0.14",
        "AUC over seeds": "0.90 to 0.92",
        "rank by AUC": "1",
        "weights": "1,200",
        "training, s (processor)": "60 (24)",
        "ms a scan (processor)": "2.5",
    }
    assert [row["rank by AUC"] for row in table[1:]] == ["2\N{EN DASH}3"] * 2
    assert comparison.unranked == {}


def test_an_unconverged_network_leaves_all_unranked_unless_it_lacks_the_score(tmp_path):
    comparison, rows = finish(make_study(), tmp_path)
    assert "rank by AUC" not in cells(comparison.table(rows, "cv", ["auc"], "scan"))[0]
    assert comparison.unranked == {"not converged": ["<i>$tangent-net"]}
    for row in rows:
        if row["method"].startswith("tangent-net") and row["metric"] == "auc":
            row["metric"] = "accuracy"
    ranks = [row["rank by AUC"] for row in cells(comparison.table(rows, "cv", ["auc"], "scan"))]
    assert ranks == ["1", "2\N{EN DASH}3", "\N{EN DASH}", "2\N{EN DASH}3"]


@pytest.mark.parametrize(
    ("logistic", "expected"),
    [
        (0.72, "tangent-net had the highest AUC, 0.99; the best baseline, logistic, had 0.72"),
        (1, "the baseline logistic had the highest AUC, 1.00; the best of the other methods, tangent-net, had 0.99"),
    ],
)
def test_the_finding_sets_the_best_method_against_the_baseline(tmp_path, monkeypatch, logistic, expected):
    study = make_study()
    monkeypatch.setattr(type(study), "baselines", ("logistic",))
    monkeypatch.setitem(AUCS, "logistic", (logistic,))
    comparison, rows = finish(study, tmp_path)
    assert comparison.finding(rows, "cv", ["accuracy", "auc"]).replace("<i>$", "") == expected
    assert comparison.finding(rows, "cv", ["accuracy"]) is None


def test_one_seed_gives_the_baseline_no_rank_and_a_history_without_processor_time_opens(tmp_path):
    comparison, rows = finish(make_study(seeds=1), tmp_path)
    table = cells(comparison.table(rows, "cv", ["auc"], "scan"))
    assert "rank by AUC" not in table[0]
    assert comparison.unranked["one seed"] == ["<i>$mvvs-net", "<i>$mvc-net"]
    assert table[0]["training, s (processor)"] == "60"


def test_published_figures_have_their_own_column_and_stay_text(tmp_path):
    published = {"source": "<script>", "figures": {"cv": {"accuracy": {"mvvs-net": 0.966, "mvc-net": "<b>0.940"}}}}
    comparison, rows = finish(make_study(published=published), tmp_path)
    html = comparison.table(rows, "cv", [], "scan")
    assert [row["published accuracy"] for row in cells(html)] == ["0.966", "<b>0.940", *"\N{EN DASH}" * 2]
    assert "Source: &lt;script&gt;" in html
    assert not re.search("<[bi]>", html)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"published": {"source": "x", "figures": {"70/30": {}}}}, "the table '70/30'. Use one of cv, 60/40"),
        ({"published": {"source": "x", "figures": {"cv": {"f1": {}}}}}, "the score 'f1'. Use one of accuracy"),
        ({"published": {"source": "x", "figures": {"cv": {"auc": {"svm": 1}}}}}, "the method 'svm'"),
        ({"published": {"figures": {}}}, "published.source: this key is required"),
        ({"methods": ["mvc-net", {"method": "mvvs-net", "name": "mvc-net+seed1"}]}, "called 'mvc-net.seed1'"),
        ({"seeds": 0}, "seeds: Input should be greater"),
    ],
)
def test_bad_settings_are_refused(given, message):
    with pytest.raises(InputError, match=message):
        make_study(**given)


def test_seeds_follow_the_methods_own_and_pass_over_what_is_not_trained():
    methods = [{"method": "mvc-net", "seed": 5}, {"method": "mvvs-net", "start": "old", "epochs": 0}]
    runs = {run.name: run.seed for run in make_study(methods=methods, seeds=3).runs}
    assert runs == {"mvc-net": 5, "mvc-net+seed6": 6, "mvc-net+seed7": 7, "mvvs-net": 0, "logistic": 0}


def test_the_curves_of_a_finished_study_are_drawn(tmp_path):
    _, rows = finish(make_study(), tmp_path)
    with pytest.raises(InputError, match="not a finished study"):
        write_curves(tmp_path, tmp_path / "curves.png")
    write_metrics(tmp_path / "metrics.tsv", "s", True, rows)
    with pytest.raises(InputError, match=r"ends in \.png"):
        write_curves(tmp_path, tmp_path / "curves.txt")
    write_curves(tmp_path, tmp_path / "curves.png")
    assert imread(tmp_path / "curves.png").shape[1] == 3 * 250  # a panel for each network
    write_metrics(tmp_path / "metrics.tsv", "s", True, [row for row in rows if row["method"] == "logistic"])
    with pytest.raises(InputError, match="trained no network"):
        write_curves(tmp_path, tmp_path / "curves.png")


@pytest.mark.parametrize("ending", ["png", "svg", "pdf"])
def test_curves_replace_only_their_own_picture(tmp_path, ending):
    _, rows = finish(make_study(), tmp_path)
    write_metrics(tmp_path / "metrics.tsv", "s", True, [row for row in rows if row["method"] == "mvc-net"])
    out = tmp_path / f"figure.{ending}"
    for _ in range(2):
        write_curves(tmp_path, out)
    out.write_text("mine")
    with pytest.raises(InputError, match="not marked as a picture that kqfold drew"):
        write_curves(tmp_path, out)
