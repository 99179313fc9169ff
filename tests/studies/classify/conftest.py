import numpy as np
import pytest

from kqfold.data.protocol import Protocol
from kqfold.sources.base import Entry
from kqfold.studies.classify.extracted import ScanProfiles
from kqfold.studies.classify.settings import ClassifyStudy
from kqfold.tracts.profiles import Profiles

USUAL = Protocol((1000,), (30,), (2.0, 2.0, 2.0))


@pytest.fixture(scope="session")
def make_scans():
    """Noisy profiles of tracts a, b and c. Odd subjects are patients, with raised RD at positions 3 to 5 of b."""

    def make(count=24, effect=0.4, seed=0, attributes=lambda number: {}, protocol=lambda number: USUAL):
        random, scans = np.random.default_rng(seed), []
        for number in range(count):
            logs = np.log([1.4, 0.5, 0.5]) + 0.08 * random.normal(size=(3, 8, 3))
            logs[1, 2:5, 1:] += effect * (number % 2)
            row = {"group": "patient" if number % 2 else "control"} | attributes(number)
            profiles = Profiles(tuple("abc"), np.exp(logs)[..., None] * np.eye(3), atlas="test atlas")
            scans.append(ScanProfiles(Entry(f"{number:02}", None, attributes=row), profiles, protocol(number)))
        return scans

    return make


@pytest.fixture(scope="session")
def make_study():
    defaults = {"task": "classify", "cohort": "c", "methods": ["logistic"], "folds": 3, "repeats": 2, "shuffles": 0}
    return lambda **given: ClassifyStudy(**defaults | given)
