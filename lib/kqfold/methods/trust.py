"""Which code a model folder may ask for. A folder names its method, and only the user can allow one of their own."""

import sys
from collections.abc import Iterable
from pathlib import Path

from kqfold.errors import InputError
from kqfold.methods.registry import METHODS, locate

_trusted: set[str] = set()


def trust(methods: Iterable[str], folder: Path | None = None) -> None:
    """Let model folders import these `module:Class` methods, from `folder` if PYTHONPATH lacks them."""
    named = set(methods)
    _trusted.update(named)
    if named and folder:
        sys.path.append(str(folder))


def check_trusted(model: Path, task: str, method: str) -> None:
    """Refuse a model whose method would have to be imported on its own word."""
    module, _, name = locate(task, method).partition(":")
    is_bundled = f"{module}:{name}" in (locate(task, known) for known in METHODS[task])
    # By the module's own names: getattr would make a lazy package import the one asked for.
    is_imported = module in sys.modules and name in vars(sys.modules[module])
    if not (is_bundled or is_imported or method in _trusted):
        raise InputError(
            f"{model} needs the code {method}, which is not kqfold's, and importing it would run it. If you trust that "
            f"code, name it: `--trust {method}` for a command, `trust: [{method}]` in a config, or "
            f"`import {module}` in Python."
        )
