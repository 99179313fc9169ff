"""A model is a folder: `weights.safetensors` and `model.json`. Reading one never unpickles."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from kqfold.errors import InputError
from kqfold.files import whole_folder
from kqfold.provenance import read_json, write_json

FORMAT = 1
WEIGHTS, DESCRIPTION = "weights.safetensors", "model.json"


def write_model(folder: Path, description: Mapping[str, object], weights: Mapping[str, np.ndarray]) -> None:
    with whole_folder(folder) as scratch:
        # save_file would make it readable by its owner alone.
        (scratch / WEIGHTS).write_bytes(save({name: np.asarray(array, order="C") for name, array in weights.items()}))
        write_json(scratch / DESCRIPTION, {"format": FORMAT, **description})


def read_description(folder: Path) -> dict[str, Any]:
    try:
        description = read_json(Path(folder) / DESCRIPTION)
        found = description["format"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{folder} is not a model folder: its {DESCRIPTION} can't be read ({error}). "
            "Name a folder under results/studies/<study>/models."
        ) from error
    if found != FORMAT:
        raise InputError(f"{folder} is a model of format {found}, and this kqfold reads {FORMAT}. Upgrade kqfold.")
    return description


def read_weights(folder: Path) -> dict[str, np.ndarray]:
    try:
        return load_file(Path(folder) / WEIGHTS)
    except (OSError, SafetensorError) as error:
        raise InputError(f"{Path(folder) / WEIGHTS} is missing or damaged ({error}). Copy the model again.") from error
