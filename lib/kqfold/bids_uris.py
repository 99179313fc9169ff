"""Paths as BIDS URIs, `bids:<dataset>:<path within it>`, and the links that resolve them."""

import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote

WORKING_FOLDER, FILE_SYSTEM = "workdir", "root"  # the datasets of files that lie in no BIDS dataset


def bids_uri(path: Path) -> str:
    """A path as `bids:<dataset>:<path within it>`."""
    name, _, within = _locate(path)
    return f"bids:{name}:{quote(os.fsencode(within.as_posix()))}"


def dataset_links(paths: Iterable[Path]) -> dict[str, str]:
    """BIDS's `DatasetLinks` for the URIs of these paths."""
    return {name: root.as_uri() for name, root, _ in sorted(map(_locate, paths))}


def _locate(path: Path) -> tuple[str, Path, Path]:
    """The name and folder of a file's dataset, and its path in that.

    A run's own results count as the working folder's: they become datasets only when the run ends.
    """
    path, here = Path(os.path.normpath(Path(path).absolute())), Path.cwd()
    roots = [folder.parent for folder in path.parents if folder.name.startswith("sub-")]
    if roots and not path.is_relative_to(here / "results") and (roots[0] / "dataset_description.json").is_file():
        # Many datasets' folders have one name, such as bids or rawdata.
        suffix = hashlib.sha256(bytes(roots[0])).hexdigest()[:4]
        name, root = f"{re.sub('[^A-Za-z0-9]', '', roots[0].name)}-{suffix}", roots[0]
    else:
        name, root = (WORKING_FOLDER, here) if path.is_relative_to(here) else (FILE_SYSTEM, Path(path.anchor))
    return name, root, path.relative_to(root)
