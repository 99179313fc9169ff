import importlib
import os
import sys
import tempfile

import numba
import pytest


@pytest.fixture
def package(tmp_path, monkeypatch):
    """Writes a package whose kernel calls another file's, which reads a third's constant, and imports it afresh."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    folder = tmp_path / "kernels"
    folder.mkdir()
    kernel = "from kqfold.jit import njit\nfrom kernels{}\n@njit(cache=True)\ndef {}(x):\n    return {}\n"
    (folder / "__init__.py").touch()
    (folder / "inner.py").write_text(kernel.format(" import constants", "scale", "x * constants.GAIN"))
    (folder / "outer.py").write_text(kernel.format(".inner import scale", "solve", "scale(x) + 1"))

    def load(gain):
        (folder / "constants.py").write_text(f"GAIN = {gain}\n")
        for name in [name for name in sys.modules if name.startswith(("kernels", "kqfold.jit"))]:
            monkeypatch.delitem(sys.modules, name)
        importlib.invalidate_caches()
        solve = importlib.import_module("kernels.outer").solve
        return solve(10), bool(solve.stats.cache_hits)

    return load


def test_a_kernel_is_compiled_again_only_when_something_that_it_imports_has_changed(package):
    assert [package(2), package(2), package(3)] == [(21, False), (21, True), (31, False)]


def test_a_read_only_install_and_home_cache_in_a_folder_that_no_one_else_can_write(package, tmp_path, monkeypatch):
    for blocked in (tmp_path / "kernels/__pycache__", tmp_path / "home"):
        blocked.touch()  # no folder can be made there, even by root
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert [package(2), package(2)] == [(21, False), (21, True)]
    numba.config.CACHE_DIR = ""
    (tmp_path / f"kqfold-numba-{os.getuid()}").chmod(0o777)
    assert package(2) == (21, False)
