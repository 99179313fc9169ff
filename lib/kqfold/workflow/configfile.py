"""Config files, read so that an ID stays as it was typed."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml
from snakemake.utils import update_config

from kqfold.config import Config, validate
from kqfold.errors import InputError
from kqfold.tables import read_text

# Once every alias is written out. The longest config in use, a list of all HCP's subjects, has about 1,100 values.
MAX_VALUES = 100_000
MAX_DEPTH = 32  # levels; the deepest setting lies at 7


class _TooLarge(Exception):
    pass


def _children(branch: yaml.CollectionNode) -> list[yaml.Node]:
    return [node for pair in branch.value for node in pair] if isinstance(branch, yaml.MappingNode) else branch.value


class _Loader(yaml.SafeLoader):
    """YAML 1.1 reads 010 as 8, 1_2 as 12, no as false and 1e-3 as text. This reads plain values much as JSON does."""

    yaml_implicit_resolvers: dict[Any, Any] = {}

    def construct_document(self, node: yaml.Node) -> Any:
        """Aliases make a small file stand for a huge or endless one, so the levels are counted before any is built."""
        level, count = [node], 0
        for _ in range(MAX_DEPTH):
            branches = [each for each in level if isinstance(each, yaml.CollectionNode)]
            count += sum(len(branch.value) for branch in branches)
            if count > MAX_VALUES:
                break
            if not (level := [child for branch in branches for child in _children(branch)]):
                return super().construct_document(node)
        raise _TooLarge

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value!r} appears twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)

    def construct_scalar(self, node: yaml.ScalarNode | yaml.MappingNode) -> str:
        """`~/` is the home folder in every setting that takes a path."""
        text = str(super().construct_scalar(node))
        return str(Path(text).expanduser()) if text.startswith("~/") else text


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"-?(0|[1-9]\d*)",
    "float": r"-?((0|[1-9]\d*)?\.\d+([eE][-+]?\d+)?|[1-9]\d*[eE]-\d+)",
    "merge": "<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})$"), None)


def read_config(paths: Iterable[Path], overrides: Mapping[str, Any] | None = None) -> Config:
    """Later files, then `overrides`, are merged over earlier ones key by key."""
    merged: dict[str, Any] = {}
    paths = list(paths)
    for path in paths:
        update_config(merged, _parse(path, read_text(path)))
    update_config(merged, overrides or {})
    return validate(merged, " + ".join(map(str, paths)) or "The config")


def check_for_snakemake(path: Path) -> None:
    """Snakemake parses a `--configfile` before the Snakefile can, as UTF-8, and does not say where it fails."""
    try:
        _parse(path, path.read_text(encoding="utf-8"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not in UTF-8, which Snakemake needs. Save it again with that encoding.") from None


def _parse(path: Path, text: str) -> dict[str, Any]:
    try:
        content = yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None
    except (_TooLarge, RecursionError):
        raise InputError(
            f"{path} is over the limit of {MAX_VALUES:,} values or {MAX_DEPTH} levels, with its aliases written out. "
            "Look for an alias (*name) inside its own anchor (&name), or for anchors that repeat each other."
        ) from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold the keys cohorts, and studies or apply. See docs/config.md.")
    return content
