"""The manual's links resolve, and its Python runs."""

import inspect
import pkgutil
import re
from pathlib import Path

import numpy as np
import pytest

import kqfold
from kqfold.cli.commands import app
from kqfold.data.write import write_scan
from kqfold.methods.registry import METHODS
from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.subject import make_gradients, simulate

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("benchmarks/*.md")])
CODE = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def anchors(page):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"^#+ (.*)", CODE.sub("", text_of(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Each link within the project, as a file and an anchor."""
    targets = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", CODE.sub("", text_of(page)))
    return [((page.parent / path).resolve() if path else page.resolve(), anchor) for path, anchor in targets]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_anchors_and_named_files_exist(page):
    assert [(path, at) for path, at in links(page) if not path.exists() or (at and at not in anchors(path))] == []
    named = re.findall(r"(?<![\w/])(?:examples|benchmarks|tests)/[\w/-]+\.(?:yaml|py)", text_of(page))
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_every_page_and_picture_is_linked_from_another():
    linked = {path for page in PAGES for path, _ in links(page) if path != page.resolve()}
    patterns = "docs/*.md", "docs/*.rst", "docs/*.png", "docs/*.jpg", "benchmarks/*.md", "benchmarks/*.png"
    assert {path.resolve() for pattern in patterns for path in ROOT.glob(pattern)} <= linked


def test_every_method_is_in_the_table_of_methods():
    rows = re.findall(rf"^\| ({'|'.join(METHODS)}) \| (.*?) \|", text_of("docs/methods.md"), re.MULTILINE)
    listed = [(task, name.strip("`")) for task, names in rows for name in names.split(", ")]
    assert sorted(listed) == sorted((task, name) for task, methods in METHODS.items() for name in methods)


def test_the_commands_functions_have_the_parameters_given():
    functions = re.findall(r"\| `(\w+\.\w+)\((.*)\)` \|", text_of("docs/python.md"))
    assert functions
    for name, parameters in functions:
        assert ", ".join(inspect.signature(pkgutil.resolve_name(f"kqfold.stages.{name}")).parameters) == parameters


def test_the_reference_has_the_packages_names_and_each_has_a_docstring():
    names = re.findall(r"^\.\. auto\w+:: ([\w.]+)", text_of("docs/api.rst"), re.MULTILINE)
    assert {f"kqfold.{name}" for name in kqfold.__all__} <= set(names)
    assert [name for name in names if not pkgutil.resolve_name(":".join(name.rsplit(".", 1))).__doc__] == []


def test_the_readme_names_every_command():
    names = [command.name or command.callback.__name__.replace("_", "-") for command in app.registered_commands]
    assert [name for name in names if f"`kqfold {name}`" not in text_of("README.md")] == []


def test_the_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    grid, gradients = brain_grid(voxel=3, slices=5), make_gradients({0: 1, 1000: 60})
    write_scan(Path("dwi"), simulate(grid, gradients, seed=0).dense, grid, gradients)
    made = {}
    exec("\n".join(code for language, code in CODE.findall(text_of("docs/python.md")) if language == "python"), made)
    assert all(Path(name).is_file() for name in ("kqnet/wm_fod.nii.gz", "csd/wm_fod.nii.gz", "fod.nii.gz"))
    assert 0.6 < made["agreement"] < 1
    assert np.linalg.eigvalsh(made["field"].detach()).min() > 0
    left_out = made["full"].signal[:, 13:]
    assert np.abs(made["signal"] - left_out).mean() < 0.2 * left_out.mean()
