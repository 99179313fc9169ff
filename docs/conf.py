"""Sphinx's settings for `make docs`. The source folder is the repository, so that links work as they do in it."""

import re
import shutil
from importlib.metadata import version as installed
from pathlib import Path

from sphinx.application import Sphinx

project, release = "kqfold", installed("kqfold")
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "docs/*.rst", "benchmarks/*.md"]
exclude_patterns = [".*", "results*", "site"]
myst_heading_anchors = 4
default_role = "literal"
highlight_language = "text"

autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_preserve_defaults = True
autodoc_inherit_docstrings = False
toc_object_entries_show_parents = "hide"

html_theme, html_title = "furo", "kqfold"
html_show_copyright = html_copy_source = False

SIDEBAR = {
    "Start": "install walkthrough faq glossary",
    "Scans": "inputs quality kqnet csd bundles tracts stats plan",
    "Cohorts": "config cohorts outputs cluster gpu",
    "Studies": "studies fod upsample classify methods own-network",
    "Measurements": "results kqnet-results speed ../benchmarks/*",
    "Programming": "python api architecture ../CHANGELOG",
}


def add_sidebar(app: Sphinx, name: str, source: list[str]) -> None:
    """The README is plain Markdown, so its tables of contents are added here."""
    if name == root_doc:
        for caption, pages in SIDEBAR.items():
            entries = "".join(f"docs/{page}\n" for page in pages.split())
            source[0] += f"\n```{{toctree}}\n:hidden:\n:glob:\n:caption: {caption}\n\n{entries}```\n"


def escape_maths(app: Sphinx, what: str, name: str, member: object, options: object, lines: list[str]) -> None:
    """Outside backticks, the * and | of a docstring are mathematics or shapes, and not markup."""
    lines[:] = [re.sub(r"(`.*?`)|[*|]", lambda found: found[1] or f"\\{found[0]}", line) for line in lines]


def add_index(app: Sphinx, error: Exception | None) -> None:
    if error is None:
        shutil.copyfile(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_sidebar)
    app.connect("autodoc-process-docstring", escape_maths, priority=400)  # before napoleon writes its own markup
    app.connect("build-finished", add_index)
