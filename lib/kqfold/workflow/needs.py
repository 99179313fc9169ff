"""What a job needs: its input files, and memory and time to match them."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel


def paths_in(value: object) -> Iterator[str]:
    """Every path among a stage's arguments, however deep, so that a rule's inputs are what its stage reads."""
    if isinstance(value, Path):
        yield str(value)
    elif isinstance(value, list | tuple | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from paths_in(item)
    elif isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        yield from paths_in(vars(value))


def megabytes(paths: Iterable[str]) -> float:
    """The size of those files and folders that exist by now."""
    total = 0
    for path in map(str, paths):
        try:
            total += sum(entry.stat().st_size for entry in os.scandir(path))
        except NotADirectoryError:
            total += Path(path).stat().st_size
        except FileNotFoundError:
            pass
    return total / 1e6


def scaled(base: float, per_megabyte: float = 0.0) -> Callable[[Any, Any, int], int]:
    """A resource that grows with a job's input, and with each attempt."""

    def resource(wildcards: Any, input: Any, attempt: int) -> int:
        return round(attempt * (base + (per_megabyte and per_megabyte * megabytes(input))))

    return resource
