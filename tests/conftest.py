import importlib.util
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

from kqfold import threads

settings.register_profile("quick", max_examples=20, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
if "PYTEST_XDIST_WORKER" in os.environ:
    threads.limit(1)


@pytest.fixture(scope="session")
def real_data():
    """The folder of real scans, which are not part of the project."""
    if not (folder := os.environ.get("KQFOLD_TEST_DATA")):
        pytest.skip("KQFOLD_TEST_DATA does not name the folder of real scans")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def mrtrix():
    """Skip where MRtrix3 is not installed."""
    if not shutil.which("dwi2fod"):
        pytest.skip("MRtrix3 is not on PATH")


def pytest_collection_modifyitems(config, items):
    """AMICO's licence is non-commercial, so nothing installs it unasked. CI runs its tests in a step of their own."""
    # Whole workflows take longest, and started last they would leave the other cores idle.
    items.sort(key=lambda item: "workflow" not in item.nodeid.partition("::")[0])
    if importlib.util.find_spec("amico") is None:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("noddi")])
        items[:] = [item for item in items if not item.get_closest_marker("noddi")]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """With KQFOLD_REQUIRE_ALL set, as in CI, a skipped test is a failure."""
    report = yield
    if report.skipped and os.environ.get("KQFOLD_REQUIRE_ALL"):
        report.outcome = "failed"
        report.longrepr = f"skipped, but KQFOLD_REQUIRE_ALL is set: {report.longrepr}"
    return report
