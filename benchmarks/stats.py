"""Measure `kqfold stats` on simulated cohorts: its family-wise error, and its speed beside nilearn's.

python benchmarks/stats.py null [--cohorts 1000]
python benchmarks/stats.py speed [--people 1000]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d

from kqfold import threads
from kqfold.stages.stats import stats
from kqfold.statistics.permutation import corrected_p
from kqfold.statistics.regression import Responses, least_squares
from kqfold.statistics.sample import tract_means
from kqfold.statistics.settings import Analysis


def null_cohort(random, people=40, tracts=4, nodes=30):
    """A design of intercept, group, age and sex; and smooth, skewed profiles that depend on age, but not on group.

    The patients are older, and lack more: whole tracts, stretches at a tract's end, and single nodes.
    """
    group = np.arange(people) % 3 == 0
    age = 50 + 8 * group + 8 * random.normal(size=people)
    noise = gaussian_filter1d(random.gamma(2, size=(people, tracts, nodes)), 3, axis=2)
    values = 0.5 + 0.05 * noise + 0.02 * random.normal(size=(people, tracts, 1)) - 0.003 * age[:, None, None]
    chance = (1 + group)[:, None, None]
    is_lost = (random.random((people, tracts, 1)) < 0.03 * chance) | (random.random(values.shape) < 0.01 * chance)
    is_lost |= np.arange(nodes) < random.exponential(1, (people, tracts, 1)) * chance - 1
    design = np.c_[np.ones(people), group, age, random.integers(2, size=people)]
    return design, np.where(is_lost, np.nan, values).reshape(people, -1), nodes * np.arange(tracts + 1)


def group_p(design, values, edges, permutations, seed=0):
    responses = Responses.of(values)
    return corrected_p(design, [[1]], responses, least_squares(design, responses), edges, permutations, seed)[1]


def null(args):
    least = []
    for seed in range(args.cohorts):
        design, values, edges = null_cohort(np.random.default_rng(seed))
        means = tract_means(values, edges), np.arange(len(edges))
        least.append([np.nanmin(group_p(design, *each, 499, seed)) for each in ((values, edges), means)])
    print("family-wise error at 0.05: nodes {:.1%}, tracts {:.1%}".format(*np.mean(np.array(least) <= 0.05, axis=0)))


def timed(label, work):
    wall, processor = time.perf_counter(), time.process_time()
    work()
    print(
        f"{label}: {time.perf_counter() - wall:.1f} s, {time.process_time() - processor:.1f} on a processor", flush=True
    )


def speed(args):
    from nilearn.mass_univariate import permuted_ols

    design, values, edges = null_cohort(np.random.default_rng(0), args.people, 30, 100)
    whole, count = np.nan_to_num(values, nan=0.45), args.permutations
    group_p(design, values, edges, 100)  # loads the kernels
    timed("one term, with gaps", lambda: group_p(design, values, edges, count))
    timed("one term, no gaps", lambda: group_p(design, whole, edges, count))
    if args.nilearn:
        options = {"n_perm": args.nilearn, "n_jobs": threads.available(), "random_state": 0}
        timed(
            f"nilearn, {args.nilearn} permutations",
            lambda: permuted_ols(design[:, 1:2], whole, design[:, 2:], **options),
        )
    with tempfile.TemporaryDirectory() as folder:
        subject, tract, node = np.indices((args.people, 30, 100)).reshape(3, -1)
        pd.DataFrame({"subjectID": subject, "tractID": tract, "nodeID": node, "fa": values.ravel().round(5)}).to_csv(
            Path(folder, "nodes.csv"), index=False
        )
        pd.DataFrame(design[:, 1:], columns=["group", "age", "sex"]).to_csv(
            Path(folder, "people.csv"), index_label="subject"
        )
        analysis = Analysis(formula="fa ~ group + age + sex", permutations=count)
        timed(
            "three terms, file to report",
            lambda: stats(Path(folder, "nodes.csv"), Path(folder, "out"), analysis, Path(folder, "people.csv")),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["null", "speed"])
    parser.add_argument("--cohorts", type=int, default=1000)
    parser.add_argument("--people", type=int, default=1000)
    parser.add_argument("--permutations", type=int, default=5000)
    parser.add_argument("--nilearn", type=int, default=5000, help="its permutations; 0 leaves it out")
    args = parser.parse_args()
    {"null": null, "speed": speed}[args.part](args)


if __name__ == "__main__":
    main()
