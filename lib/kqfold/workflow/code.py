"""A digest of the code behind a job. Snakemake sees a script change, but not the library that the script calls."""

import ast
import hashlib
import itertools
import sys
from functools import cache
from pathlib import Path

from kqfold.report.templates import TEMPLATE_FOLDERS

PACKAGE = Path(__file__).parents[1]
REGISTRY = PACKAGE / "methods" / "registry.py"


@cache
def digest(*names: str) -> str:
    """Follows imports from the modules of a stage and its method, each named as `module:name`.

    It follows them into kqfold, the methods' packages, and whatever lies in the folder of the run. Comments,
    docstrings, layout and the registering of other methods do not count.
    """
    modules = [name.partition(":")[0] for name in names]
    own = frozenset({"kqfold", *(module.partition(".")[0] for module in modules)})
    waiting = list(filter(None, map(_source, modules)))
    found: dict[Path, str] = {}
    while waiting:
        if (path := waiting.pop()) not in found:
            found[path], imports = _read(path)
            followed = [name for name in imports if (top := name.partition(".")[0]) in own or _is_local(top)]
            waiting += filter(None, map(_source, followed))
    return hashlib.sha256("".join([*names, *sorted(found.values())]).encode()).hexdigest()[:16]


@cache
def _is_local(package: str) -> bool:
    return Path(f"{package}.py").is_file() or Path(package, "__init__.py").is_file()


def _package(folder: Path) -> str:
    """The dotted name of the package in a folder."""
    above = itertools.takewhile(lambda parent: (parent / "__init__.py").is_file(), folder.parents)
    return ".".join(part.name for part in reversed([folder, *above]))


@cache
def _source(module: str) -> Path | None:
    """A module's file, found without importing anything. The job runner changes no result, so it has none."""
    if module.startswith("kqfold.workflow"):
        return None
    roots = [PACKAGE.parent] if module.partition(".")[0] == "kqfold" else map(Path, sys.path)
    stems = (root.joinpath(*module.split(".")) for root in roots)
    return next(
        (file for stem in stems for file in (stem.with_suffix(".py"), stem / "__init__.py") if file.is_file()), None
    )


@cache
def _read(path: Path) -> tuple[str, frozenset[str]]:
    """A file's digest, with that of the templates that it names, and what it may import."""
    tree = ast.parse(path.read_bytes(), path)
    imports: set[str] = set()
    templates: set[Path] = set()
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [statement for statement in body if _counts(statement, path)]
        if isinstance(node, ast.Import):
            imports.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = ".".join(filter(None, [_package(path.parents[node.level - 1]) if node.level else None, node.module]))
            imports.update([base, *(f"{base}.{alias.name}" for alias in node.names)])
        elif isinstance(node, ast.Constant) and node.value in _templates():
            templates |= {_templates()[str(node.value)], _templates()["parts.html"]}
    content = ast.dump(tree).encode() + b"".join(template.read_bytes() for template in sorted(templates))
    return hashlib.sha256(content).hexdigest(), frozenset(imports)


def _counts(statement: ast.stmt, path: Path) -> bool:
    match statement:
        case ast.Pass() | ast.Expr(value=ast.Constant()):
            return False
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            # What the table says of one method reaches its jobs as their arguments, and among `digest`'s names.
            return (path, name) != (REGISTRY, "METHODS")
    return True


@cache
def _templates() -> dict[str, Path]:
    return {str(path.relative_to(folder)): path for folder in TEMPLATE_FOLDERS for path in folder.rglob("*.html")}
