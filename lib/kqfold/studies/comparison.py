"""The table in which a study compares its methods, whatever its task."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import Markup

from kqfold.report.page import image, render
from kqfold.studies.curves import CAPTION, draw_curves
from kqfold.studies.runs import Run, read_runs
from kqfold.studies.scores import POOLED, Score, metric_rows
from kqfold.studies.settings import Study

DASH = "\N{EN DASH}"
DENOISED = (
    "The scans were denoised whole, which carries unmeasured volumes into the short scans. "
    "All scores here are better than a short acquisition would give."
)

Values = Mapping[tuple[str, str], Mapping[str, float]]  # by run and metric, then by subject or POOLED


class Comparison:
    """The methods of a study that were trained under one condition. `models` are their folders by run name."""

    def __init__(self, study: Study, models: Mapping[str, Path]) -> None:
        self.study, self.methods = study, read_runs(models)

    @property
    def labels(self) -> dict[str, str]:
        """By method name, which is also the name of its first run."""
        return {name: runs[0].label for name, runs in self.methods.items()}

    @property
    def unranked(self) -> dict[str, list[str]]:
        """The labels of the networks whose scores are too unsure to rank, by reason."""
        reasons: dict[str, list[str]] = {}
        for runs in self.methods.values():
            if reason := _why_unranked(runs):
                reasons.setdefault(reason, []).append(runs[0].label)
        return reasons

    def finding(self, rows: Iterable[Mapping[str, Any]], condition: str, metrics: Sequence[str]) -> str | None:
        """A clause that sets the best method against the best baseline, or None if no method has a score.

        The score is the first of `metrics` that any method but a baseline has, or else the first.
        """
        values, baselines = _values(rows, condition), self.study.baselines
        means = {metric: _means(values, self.methods, metric) for metric in metrics}
        metric = next((each for each in metrics if means[each].keys() - baselines), metrics[0])
        score = self.study.scores[metric]
        what, _, unit = score.heading.partition(",")  # as in "signal MAE, %"
        order = sorted(means[metric], key=means[metric].__getitem__, reverse=score.higher_is_better)
        if not order:
            return None
        best, labels = order[0], self.labels
        shown = {name: f"{mean:.{score.digits}f}{unit.strip()}" for name, mean in means[metric].items()}
        said = f"{labels[best]} had the {'highest' if score.higher_is_better else 'lowest'} {what}, {shown[best]}"
        said = f"the baseline {said}" if best in baselines else said
        rival = next((name for name in order if (name in baselines) != (best in baselines)), None)
        if rival is None:
            return said
        role = "baseline" if rival in baselines else "of the other methods"
        return f"{said}; the best {role}, {labels[rival]}, had {shown[rival]}"

    def cost_rows(self, condition: str) -> list[dict[str, object]]:
        """Each run's weights, training time and convergence, as rows of metrics.tsv."""
        runs = [run for runs in self.methods.values() for run in runs]
        return [row for run in runs for row in metric_rows(condition, run.name, POOLED, run.costs)]

    def curves(self) -> Markup:
        """A figure with its caption, or nothing if no method was trained."""
        figure = draw_curves({runs[0].label: runs for runs in self.methods.values()})
        return render("curves.html", image=image(figure, "Training curves"), caption=CAPTION) if figure else Markup()

    def table(
        self,
        rows: Iterable[Mapping[str, Any]],
        condition: str,
        rank_by: Sequence[str],
        sample: str,
        cells: Mapping[str, Mapping[str, object]] | None = None,
    ) -> Markup:
        """A row for each method that has scores under `condition`, among these rows of metrics.tsv.

        Each of the study's scores that any method has gets a column, unless `cells` gives them by method and heading.
        `sample` names what `seconds_per_sample` is the time of, such as "slice".
        """
        values = _values(rows, condition)
        scores = {name: score for name, score in self.study.scores.items() if any(name == key[1] for key in values)}
        methods = {
            name: runs
            for name, runs in self.methods.items()
            if any((run.name, metric) in values for run in runs for metric in scores)
        }
        table: dict[str, dict[str, object]] = {}
        for name, runs in methods.items():
            spreads = {score.heading: _cell(values, runs, metric, score.digits) for metric, score in scores.items()}
            table[name] = {"method": runs[0].label, **(cells[name] if cells else spreads)}
        for metric in (metric for metric in rank_by if metric in scores):
            for name, columns in _ranks(values, methods, metric, scores[metric]).items():
                table[name] |= columns
        for name, runs in methods.items():
            table[name] |= _costs(values, runs, sample)
        published = self.study.published
        figures = published.figures.get(condition, {}) if published else {}
        quoted = {self.study.scores[metric].heading: by_method for metric, by_method in figures.items()}
        return render("comparison.html", table=table, quoted=quoted, source=published and published.source)


def rank_ranges(scores: Mapping[str, Sequence[float]], higher_is_better: bool) -> dict[str, tuple[int, int]]:
    """Each method's best and worst possible rank, from its score with each seed.

    One is ahead of another only if their means lie further apart than the seeds of either do.
    """
    means = np.array([np.mean(values) for values in scores.values()]) * (1 if higher_is_better else -1)
    spreads = np.array([np.ptp(values) for values in scores.values()])
    ahead = means[:, None] - means > np.maximum(spreads[:, None], spreads)
    return {name: (1 + int(ahead[:, at].sum()), len(scores) - int(ahead[at].sum())) for at, name in enumerate(scores)}


def _values(rows: Iterable[Mapping[str, Any]], condition: str) -> Values:
    values: dict[tuple[str, str], dict[str, float]] = {}
    for row in rows:
        if row["condition"] == condition and row["value"] is not None and math.isfinite(row["value"]):
            values.setdefault((row["method"], row["metric"]), {})[row["subject"]] = row["value"]
    return values


def _by_seed(values: Values, runs: Sequence[Run], metric: str, subject: str = POOLED) -> list[float]:
    """Empty unless every seed has the score: a mean of the rest would flatter the method."""
    found = [values.get((run.name, metric), {}).get(subject) for run in runs]
    return [] if None in found else [value for value in found if value is not None]


def _means(values: Values, methods: Mapping[str, list[Run]], metric: str) -> dict[str, float]:
    """The pooled score, as a mean over seeds, of each method that has it."""
    return {name: float(np.mean(seeds)) for name, runs in methods.items() if (seeds := _by_seed(values, runs, metric))}


def _cell(values: Values, runs: Sequence[Run], metric: str, digits: int) -> str:
    """The pooled score and its standard deviation over subjects, each subject's being the mean over seeds."""
    if not (pooled := _by_seed(values, runs, metric)):
        return DASH
    subjects = [subject for subject in values[runs[0].name, metric] if subject != POOLED]
    each = [np.mean(seeds) for subject in subjects if (seeds := _by_seed(values, runs, metric, subject))]
    spread = f"\xa0\N{PLUS-MINUS SIGN}\xa0{np.std(each, ddof=1):.{digits}f}" if len(each) > 1 else ""
    return f"{np.mean(pooled):.{digits}f}{spread}"


def _why_unranked(runs: Sequence[Run]) -> str | None:
    """Why a method can't be ranked."""
    unconverged = [run.convergence for run in runs if run.convergence not in (None, "converged")]
    return unconverged[0] if unconverged else "one seed" if len(runs) == 1 and runs[0].history else None


def _ranks(values: Values, methods: Mapping[str, list[Run]], metric: str, score: Score) -> dict[str, dict[str, str]]:
    """Ranks go to all methods that have the score, or to none: first among the rest could be last among all."""
    seeds = {name: _by_seed(values, runs, metric) for name, runs in methods.items()}
    scored = {name: found for name, found in seeds.items() if found}
    is_ranked = len(scored) > 1 and not any(_why_unranked(methods[name]) for name in scored)
    ranks = rank_ranges(scored, score.higher_is_better) if is_ranked else {}
    columns: dict[str, dict[str, str]] = {name: {} for name in methods}
    for name, row in columns.items():
        if any(len(runs) > 1 for runs in methods.values()):
            ends = [f"{end(seeds[name]):.{score.digits}f}" for end in (min, max)] if len(seeds[name]) > 1 else [DASH]
            row[f"{score.heading} over seeds"] = "\xa0to\xa0".join(ends)
        if ranks:
            row[f"rank by {score.heading}"] = DASH.join(dict.fromkeys(map(str, ranks.get(name, ())))) or DASH
    return columns


def _costs(values: Values, runs: Sequence[Run], sample: str) -> dict[str, str]:
    training = (
        [run.costs[key] for run in runs if run.history and key in run.costs]
        for key in ("training_seconds", "training_processor_seconds")
    )
    each = (_by_seed(values, runs, key) for key in ("seconds_per_sample", "processor_seconds_per_sample"))
    return {
        "weights": f"{runs[0].weights:,}" if runs[0].weights else DASH,
        "training, s (processor)": _times(training),
        f"ms a {sample} (processor)": _times(each, unit=1e-3),
    }


def _times(clocks: Iterable[Sequence[float]], unit: float = 1.0) -> str:
    """The mean over seeds of the elapsed time, then in brackets of the processor's."""
    means = [float(np.mean(seconds)) / unit for seconds in clocks if seconds]
    shown = [f"{mean:,.0f}" if mean >= 10 else f"{mean:.2g}" for mean in means]
    return "\xa0".join([shown[0], *(f"({each})" for each in shown[1:])]) if shown else DASH
