"""JSON files, and the sidecars that say how a result was made."""

import json
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from kqfold.bids_uris import bids_uri, dataset_links
from kqfold.files import write_text

LIBRARIES = ("kqfold", "numpy", "scipy", "numba", "nibabel", "dipy", "SimpleITK", "torch")


def write_json(path: Path, content: object) -> None:
    """Write plain data, paths, settings and numpy values. NaN becomes null."""
    text = to_json(content, indent=2, inf_nan_mode="null", fallback=lambda value: value.tolist())
    write_text(path, text.decode() + "\n")


def read_json(path: Path) -> Any:
    """The content of a JSON file."""
    return json.loads(Path(path).read_bytes())


def write_sidecar(path: Path, inputs: Iterable[Path], settings: object, **more: object) -> None:
    """Record the inputs, the settings and the versions of the libraries in use.

    The links lie in the sidecar too, because a command's output folder is no dataset and has no description.
    """
    inputs = list(inputs)
    sources = {"Sources": list(map(bids_uri, inputs)), "DatasetLinks": dataset_links(inputs)}
    versions = {name: version(name) for name in LIBRARIES if name in sys.modules}
    write_json(path, {**sources, "Settings": settings, "Versions": versions, **more})


def sidecar_of(image: Path) -> Path:
    """The JSON file that BIDS pairs with an image."""
    return image.with_name(re.sub(r"\.(nii|mif)(\.gz)?$", "", image.name) + ".json")


def is_simulated(image: Path) -> bool:
    """Whether the image's sidecar says that kqfold's simulator made it."""
    with suppress(OSError, ValueError, AttributeError):  # there is none, or it is another program's
        return read_json(sidecar_of(image)).get("Simulated") is True
    return False
