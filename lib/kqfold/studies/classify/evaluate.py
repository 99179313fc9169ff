"""From each method's held-out decisions to a study's scores."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors.numpy import load_file

from kqfold.methods.registry import split_run
from kqfold.metrics import classification as metrics
from kqfold.studies.classify.dataset import Dataset, Member, people
from kqfold.studies.classify.settings import BASELINE, ClassifyStudy
from kqfold.studies.scores import POOLED, metric_rows

Estimate = tuple[float, float, float]  # with the ends of its interval
TIMES = "seconds_per_sample", "processor_seconds_per_sample"


@dataclass(frozen=True, eq=False)
class Results:
    """Every method's held-out log odds, from which the study's scores and their intervals are computed."""

    study: ClassifyStudy
    dataset: Dataset
    outcomes: Mapping[str, Mapping[str, np.ndarray]]  # by run, as `validate` gives them, with the TIMES

    @classmethod
    def read(cls, study: ClassifyStudy, dataset: Path, outcomes: Mapping[str, Path]) -> Self:
        """From the dataset's file, and the files that `fit_method` wrote, by run."""
        return cls(study, Dataset.read(dataset), {name: load_file(path) for name, path in outcomes.items()})

    def by_method(self) -> Self:
        """With each method's seeds joined as further repeats, so that its scores are their means."""
        seeds: dict[str, list[Mapping[str, np.ndarray]]] = {}
        for run, outcome in self.outcomes.items():
            seeds.setdefault(split_run(run)[0], []).append(outcome)
        joined = {
            method: {scheme: np.concatenate([outcome[scheme] for outcome in each]) for scheme in self.schemes}
            | {"shares": np.mean([outcome["shares"] for outcome in each], 0)}
            for method, each in seeds.items()
        }
        return replace(self, outcomes=joined)

    @property
    def people(self) -> list[Member]:
        """Each person's first scan."""
        return [self.dataset.members[first] for first in people(self.dataset.members)[0]]

    @property
    def schemes(self) -> list[str]:
        """The study's schemes that could be carried out: leaving out a site needs several."""
        return [scheme for scheme in self.study.schemes if scheme in self.outcomes[self.study.primary_name]]

    def tested(self, method: str, scheme: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The labels (N,), log odds (R, N) and families (N,) of those whom a scheme tested."""
        log_odds = self.outcomes[method][scheme]
        chosen = np.isfinite(log_odds[0])
        labels, families = zip(*((person.patient, person.family) for person in self.people), strict=True)
        return np.array(labels)[chosen], log_odds[:, chosen], np.array(families)[chosen]

    def scores(self, method: str, scheme: str) -> dict[str, Estimate]:
        """Accuracy, sensitivity, specificity and AUC, and the gains over the baseline, each with its 95% interval."""
        labels, log_odds, families = self.tested(method, scheme)
        result = metrics.scores(labels, log_odds, families)
        if method != BASELINE and BASELINE in self.outcomes:
            baseline = self.tested(BASELINE, scheme)[1]
            for name, score in (("accuracy_gain", metrics.accuracy), ("auc_gain", metrics.auc)):
                result[name] = metrics.paired_difference(score, labels, log_odds, baseline, families)
        return result

    def permutation_test(self, method: str) -> dict[str, float]:
        """What shuffled labels gave, and the share of all labellings, the true one included, that did as well."""
        aucs = self.outcomes[method]["shuffled"]
        if not len(aucs):
            return {}
        found = self.scores(method, self.study.splits[0])["auc"][0]
        p = (1 + np.count_nonzero(aucs >= found - 1e-12)) / (1 + len(aucs))
        return {"shuffled_auc": float(aucs.mean()), "shuffled_auc_highest": float(aucs.max()), "shuffled_p": float(p)}

    def drivers(self, method: str) -> tuple[np.ndarray, np.ndarray] | None:
        """Each position's part (T, P) in the gap between held-out patients' and controls' mean log odds, and the
        interval (T, 2) of each tract's total. A position that a model only overfitted adds nothing to that gap."""
        labels, _, families = self.tested(method, self.study.splits[0])
        shares = self.outcomes[method]["shares"]
        shares = shares[np.isfinite(shares[:, 0, 0])]
        if not len(shares):
            return None
        counts = metrics.resampled_counts(labels, families)
        patients, controls = (counts * among / (counts @ among)[:, None] for among in (labels, ~labels))
        gaps = ((patients - controls) @ shares.sum(2)).T
        intervals = [metrics.percentile_interval(draws, among=len(gaps)) for draws in gaps]
        return shares[labels].mean(0) - shares[~labels].mean(0), np.array(intervals)

    def rows(self) -> Iterator[dict[str, Any]]:
        """The rows of metrics.tsv."""
        main = self.study.splits[0]
        for method, outcome in self.outcomes.items():
            for scheme in self.schemes:
                pooled: dict[str, float] = {"people": len(self.tested(method, scheme)[0])}
                for name, estimate in self.scores(method, scheme).items():
                    pooled |= zip((name, f"{name}_low", f"{name}_high"), estimate, strict=True)
                if scheme == main:
                    pooled |= self.permutation_test(method)
                yield from metric_rows(scheme, method, POOLED, pooled | {name: outcome[name].item() for name in TIMES})
                for person, log_odds in zip(self.people, outcome[scheme].mean(0).tolist(), strict=True):
                    if np.isfinite(log_odds):
                        yield from metric_rows(scheme, method, person.subject, {"log_odds": log_odds})

    def driver_rows(self) -> Iterator[dict[str, Any]]:
        """The rows of drivers.tsv."""
        for method in self.outcomes:
            if drivers := self.drivers(method):
                for (tract, position), share in np.ndenumerate(drivers[0]):
                    name = self.dataset.about.tracts[tract]
                    yield {"method": method, "tract": name, "position": position + 1, "share": float(share)}
