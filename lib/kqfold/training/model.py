"""A model is a folder: `weights.safetensors` and `model.json`. Reading one never unpickles."""

import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import numpy as np
from pydantic import TypeAdapter, ValidationError
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from kqfold.errors import InputError
from kqfold.files import atomic_folder
from kqfold.provenance import write_json

FORMAT = 1
WEIGHTS, DESCRIPTION = "weights.safetensors", "model.json"
_REMEDY = "Copy the model again, or upgrade kqfold if a later version made it."
Part = TypeVar("Part")


class _Entries(dict[str, Any]):
    """A mapping in model.json. A key that it lacks is the file's fault, wherever it is asked for."""

    def __init__(self, path: Path, entries: dict[str, Any]) -> None:
        super().__init__(entries)
        self.path = path

    def __missing__(self, key: str) -> NoReturn:
        raise InputError(f"{self.path} lacks the key {key!r}. {_REMEDY}")


def write_model(folder: Path, description: Mapping[str, object], weights: Mapping[str, np.ndarray]) -> None:
    """Write a model folder atomically."""
    with atomic_folder(folder) as scratch:
        # save_file would make it readable by its owner alone.
        (scratch / WEIGHTS).write_bytes(save({name: np.asarray(array, order="C") for name, array in weights.items()}))
        write_json(scratch / DESCRIPTION, {"format": FORMAT, **description})


def read_description(folder: Path) -> dict[str, Any]:
    """The content of a folder's model.json. If that is damaged or of a later format, raises InputError."""
    path = Path(folder) / DESCRIPTION
    try:
        description = json.loads(path.read_bytes(), object_hook=partial(_Entries, path))
        found = description["format"]
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise InputError(
            f"{folder} is not a model folder: its {DESCRIPTION} can't be read ({error}). "
            "Name a folder under results/studies/<study>/models."
        ) from error
    if found != FORMAT:
        raise InputError(f"{folder} is a model of format {found}, and this kqfold reads {FORMAT}. Upgrade kqfold.")
    for key in ("architecture", "shape", "facts"):
        read_part(folder, key, dict[str, Any], description.get(key, {}))
    return description


def read_part(folder: Path, key: str, kind: type[Part], given: object) -> Part:
    """What a model's description holds under `key`, as the type that it should have."""
    if rebuild := getattr(kind, "model_rebuild", None):
        rebuild()  # in pydantic 2.11, a deferred model that only an adapter has built can't be serialised
    try:
        return TypeAdapter(kind).validate_python(given)
    except ValidationError as error:
        first = error.errors()[0]
        cause = "unknown key" if first["type"] == "extra_forbidden" else first["msg"]
        place = ".".join(map(str, (key, *first["loc"])))
        raise InputError(f"{Path(folder) / DESCRIPTION}, {place}: {cause}. {_REMEDY}") from None


def read_weights(folder: Path) -> dict[str, np.ndarray]:
    """A model folder's arrays, by name."""
    try:
        return load_file(Path(folder) / WEIGHTS)
    except (OSError, SafetensorError) as error:
        raise InputError(f"{Path(folder) / WEIGHTS} is missing or damaged ({error}). Copy the model again.") from error
