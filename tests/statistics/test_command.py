"""`kqfold stats`, against statsmodels and on real cohorts."""

import subprocess

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from typer.testing import CliRunner

from kqfold.cli.app import app
from kqfold.cli.run import snakemake_command
from kqfold.errors import InputError
from kqfold.statistics.profiles import read_profiles


@pytest.fixture
def cohort(tmp_path):
    """Three groups of 12. The `ms` group is lower at nodes 3 to 6 of the first tract."""
    random = np.random.default_rng(0)
    people = pd.DataFrame(
        {
            "subject": [f"{index:03}" for index in range(36)],
            "group": ["als", "Healthy", "ms"] * 12,
            "age": random.uniform(20, 70, 36).round(1),
            "sex": random.choice(["f", "m"], 36),
        }
    )
    nodes = people.merge(pd.DataFrame({"tract": np.repeat(["<b>cst", "slf"], 10), "node": [*range(10)] * 2}), "cross")
    is_low = (nodes.group == "ms") & (nodes.tract != "slf") & nodes.node.between(3, 6)
    nodes["fa"] = 0.6 - 0.002 * nodes.age - 0.1 * is_low + random.normal(0, 0.02, len(nodes))
    nodes.loc[random.random(len(nodes)) < 0.05, "fa"] = np.nan
    return people, nodes


@pytest.fixture
def run(tmp_path):
    def stats(people, nodes, formula, *options, **saved):
        columns = [name for name in ("subject", "session", "tract", "node", "fa") if name in nodes]
        nodes[columns].to_csv(tmp_path / "nodes.csv", index=False, **saved)
        people.to_csv(tmp_path / "people.csv", index=False, **saved)
        words = [tmp_path / "nodes.csv", tmp_path / "out", "--subjects", tmp_path / "people.csv", "--formula", formula]
        said = CliRunner().invoke(
            app, ["stats", *map(str, words), "--permutations=200", *options], catch_exceptions=False
        )
        return said.output, *(pd.read_table(tmp_path / f"out/{name}.tsv") for name in ("tracts", "nodes"))

    return stats


def test_estimates_intervals_and_p_values_are_statsmodels(cohort, run):
    people, nodes = cohort
    _, by_tract, by_node = run(people, nodes, "FA ~ Group * age + sex + I(age**2)")
    means = nodes.groupby(["tract", *people.columns], as_index=False).fa.mean()
    formula = "fa ~ C(group, Treatment('Healthy')) * age + sex + I(age**2)"
    for ours, data in (
        (by_tract.query("tract == 'slf'"), means),
        (by_node.query("node == 4 and tract == 'slf'"), nodes.query("node == 4")),
    ):
        fit = smf.ols(formula, data.query("tract == 'slf'")).fit()
        theirs = pd.concat([fit.params, fit.conf_int(), fit.pvalues], axis=1)
        theirs.index = theirs.index.str.replace("C(group, Treatment('Healthy'))", "group").str.replace(" ", "")
        np.testing.assert_allclose(ours[["estimate", "ci_low", "ci_high", "p"]], theirs.loc[ours.term], rtol=1e-6)
        assert (len(ours), set(ours.n)) == (7, {fit.nobs})
        assert ours.effect_size.iloc[0] == pytest.approx(ours.estimate.iloc[0] / fit.scale**0.5)


def test_the_changed_stretch_is_found_and_marked(cohort, run, tmp_path):
    said, _, nodes = run(*cohort, "fa ~ group + age")
    found = nodes.query("p_corrected < 0.05 and term != 'age'")
    assert found[["tract", "node", "term"]].values.tolist() == [["<b>cst", node, "group[T.ms]"] for node in range(3, 7)]
    assert "The reference level of group is Healthy." in said
    assert "lower at nodes 3 to 6" in said
    page = (tmp_path / "out/report.html").read_text()
    assert "&lt;b&gt;cst" in page
    assert "<b>" not in page


@pytest.mark.parametrize(
    "saved", [{"sep": ";", "decimal": ",", "encoding": "utf-8-sig"}, {"sep": "\t", "encoding": "utf-16"}]
)
def test_a_spreadsheets_files_give_the_same(cohort, run, saved):
    pd.testing.assert_frame_equal(run(*cohort, "fa ~ age")[2], run(*cohort, "fa ~ age", **saved)[2])


def test_further_sessions_and_relatives_add_no_one(cohort, run):
    people, nodes = cohort
    alone = run(people, nodes, "fa ~ group")[1]
    twice = pd.concat([nodes.assign(session=10, fa=nodes.fa + 0.1), nodes.assign(session=2)])
    said, first, _ = run(people, twice, "fa ~ group")
    pd.testing.assert_frame_equal(first, alone)
    assert "36 people have 36 further scans" in said
    assert set(run(people, twice, "fa ~ group", "--sessions=mean")[1].n) == {36}
    said, related, _ = run(people.assign(FamilyID=np.arange(36) // 2), nodes, "fa ~ group")
    assert set(related.n) == {18}
    assert "Left out 18 whose family" in said


def test_a_confounded_design_heads_the_report(cohort, run, tmp_path):
    people, nodes = cohort
    said = run(people.assign(site=np.where(people.group == "ms", "a", "b")), nodes, "fa ~ group")[0]
    assert said.startswith("Warning: The design is confounded: the groups differ in site.")
    page = (tmp_path / "out/report.html").read_text()
    assert page.index("confounded") < page.index("Findings")


def test_a_patients_scores_are_the_controls_prediction_interval(cohort, run):
    people, nodes = cohort
    said, _, ours = run(people, nodes, "fa ~ group + age", "--patient=002")
    here = nodes.query("tract != 'slf' and node == 4")
    fit, own = smf.ols("fa ~ age", here.query("group == 'Healthy'")).fit(), here.query("subject == '002'")
    [row] = ours.query("tract != 'slf' and node == 4").itertuples()
    assert fit.get_prediction(own).conf_int(obs=True, alpha=row.p)[0, 0] == pytest.approx(own.fa.item())
    assert row.z < -2
    assert "The 12 controls are those whose group is healthy" in said


@pytest.mark.parametrize(
    ("formula", "columns", "message"),
    [
        ("fa ~ weight", {}, "names weight, which is no column"),
        ("md ~ age", {}, "has no column md"),
        ("fa ~ age + dose", {"dose": 5}, "dose does not vary"),
        ("fa ~ group + site", {"site": ["a", "b", "b"] * 12}, r"deficient rank: group\[T.als\], site\[T.b\]"),
        ("fa ~ age", {"age": [*range(35), "4O"]}, "age holds numbers, but also '4O'"),
        ("fa ~ age", {"subject": range(36)}, "leading zeros"),
        ("fa ~ age +", {}, "can't be read"),
        ("fa ~ I(open('x', 'w'))", {}, "may hold only column names"),
        ("fa ~ {print(1)}", {}, "may hold only column names"),
        ("fa ~ exit()", {}, "may hold only column names"),
        ("fa ~ `exit()`", {}, r"names exit\(\), which is no column"),
    ],
)
def test_a_model_that_cannot_be_fitted_is_refused_by_name(cohort, run, tmp_path, formula, columns, message):
    with pytest.raises(InputError, match=message):
        run(cohort[0].assign(**columns), cohort[1], formula)
    assert not (tmp_path / "out").exists()


def real(folder, out, formula):
    words = ["stats", folder / "nodes.csv.gz", out, "--subjects", folder / "subjects.csv", "--formula", formula]
    CliRunner().invoke(app, [*map(str, words), "--permutations=500"], catch_exceptions=False)
    return pd.read_table(out / "tracts.tsv")


def test_multiple_sclerosis_lowers_the_callosums_fa_as_least_squares_says(real_data, tmp_path):
    rows = real(real_data / "ms", tmp_path, "fa ~ group + sex").query("term.str.startswith('group')")
    assert (rows.estimate.round(4).tolist(), rows.t.round(2).tolist()) == ([-0.0580, -0.0077], [-6.58, -1.16])


def test_als_lowers_fa_in_the_corticospinal_tracts_alone(real_data, tmp_path):
    found = real(real_data / "als", tmp_path, "fa ~ class").query("p_corrected < 0.05 and estimate < 0")
    assert found.tract.tolist() == ["Left Corticospinal", "Right Corticospinal"]


def test_the_workflow_gives_the_commands_result(cohort, run, tmp_path):
    people, nodes = cohort
    expected = run(people, nodes, "fa ~ group + age")[2]
    afq = nodes.rename(columns={"subject": "subjectID", "tract": "tractID", "node": "nodeID"}).assign(md=0.8)
    afq[["subjectID", "tractID", "nodeID", "fa", "md"]].to_csv(tmp_path / "afq.csv", index=False)
    (tmp_path / "config.yaml").write_text(
        "cohorts: {clinic: {source: afq, nodes: afq.csv, subjects: people.csv}}\n"
        "stats: {fa: {profiles: clinic, formula: fa ~ group + age, permutations: 200}}\n"
    )
    done = subprocess.run(snakemake_command(["-c1", "results/stats/fa/report.html"]), cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr
    pd.testing.assert_frame_equal(pd.read_table(tmp_path / "results/stats/fa/nodes.tsv"), expected)


def test_titles_and_stray_spaces_make_no_other_tract_or_person(tmp_path):
    path = tmp_path / "nodes.csv"
    header = "Exported profiles\n\nSubject ID, Tract ID, Node ID, FA\n"
    path.write_text(header + "01,Left CST,1,0.4\n01 ,Left\xa0CST ,2,0.5\n", "utf-8")
    table = read_profiles(path, "fa", [])
    assert (table.scans, table.tracts, table.values.tolist()) == ([{"subject": "01"}], ["Left CST"], [[0.4, 0.5]])


def test_doubtful_scans_are_named_and_can_be_omitted(cohort, tmp_path):
    nodes = cohort[1].assign(quality=np.where(cohort[1].subject.isin(["004", "017"]), "doubtful", "sound"))
    nodes.to_csv(tmp_path / "all.tsv", sep="\t", index=False)
    nodes[nodes.quality == "sound"].to_csv(tmp_path / "sound.tsv", sep="\t", index=False)

    def stats(name, *options):
        words = ["stats", f"{tmp_path / name}.tsv", str(tmp_path / "out"), "--formula=fa ~ group", "--permutations=100"]
        return CliRunner().invoke(app, [*words, *options]).output, (tmp_path / "out/nodes.tsv").read_text()

    (kept, with_them), (omitted, without), (_, expected) = stats("all"), stats("all", "--doubtful=omit"), stats("sound")
    assert "Kept 2 doubtful scan(s): 004, 017." in kept
    assert "Left out 2 doubtful scan(s): 004, 017." in omitted
    assert with_them != without == expected
