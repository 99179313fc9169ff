"""The HCP1065 atlas (Yeh, 2022), in DSI Studio's files. Its terms keep it out of kqfold, so it is downloaded."""

import gzip
import struct
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import loadmat
from scipy.io.matlab import MatReadError

from kqfold.bundles.settings import HCP1065_FILES
from kqfold.download import download
from kqfold.errors import InputError
from kqfold.tables import read_text
from kqfold.tracts.volumes import Volume, move

NAME = "HCP1065 (Yeh, Nature Communications 13, 2022; CC BY-SA 4.0; data from the WU-Minn Human Connectome Project)"
URL = "https://raw.githubusercontent.com/frankyeh/DSI-Studio-atlas/bf5afab9b2405f076b1acdf4706c9688525eb713/ICBM152_adult/"
SHA256 = (
    "c6b39bbbbbee090d070e26c8b1b9fb943e89eeca19ec6f133d88ca9bd461ed99",
    "481d62767b77e4196ff74dcbc444b0cf302d9e86bdd7fc7a92ffcbc13e0adc93",
    "20d9ca860c4395fa8d1c4296eef35cc3d7773ad7742800ec90f074c266769125",
)
_REMEDY = (
    f"Get {', '.join(HCP1065_FILES)} from ICBM152_adult in the GitHub repository frankyeh/DSI-Studio-atlas, and name "
    "their folder with --atlas (in a config, `atlas:` under `bundles`)."
)
_SUBDIVISIONS = 32  # a streamline's coordinates are in these parts of a voxel
_DAMAGED = (OSError, EOFError, zlib.error, MatReadError, struct.error, ValueError, LookupError, TypeError)

_PAIRED = (
    "CorticospinalTract{}",
    "CorticobulbarTract{}",
    "ArcuateFasciculus{}",
    "SuperiorLongitudinalFasciculus{}_2",
    "SuperiorLongitudinalFasciculus{}_3",
    "InferiorLongitudinalFasciculus{}",
    "InferiorFrontoOccipitalFasciculus{}",
    "UncinateFasciculus{}",
    "Cingulum{}_FrontalParietal",
    "ThalamicRadiation{}_Anterior",
    "ThalamicRadiation{}_Superior",
    "ThalamicRadiation{}_Posterior",
    "OpticRadiation{}",
    "InferiorCerebellarPeduncle{}",
)
MAJOR = (
    *(name.format(side) for name in _PAIRED for side in "LR"),
    *(f"CorpusCallosum_{part}" for part in ("ForcepsMinor", "Body", "Tapetum", "ForcepsMajor")),
    "MiddleCerebellarPeduncle",
    "SuperiorCerebellarPeduncle",
)


def fetch(cache: Path, files: Collection[str] = HCP1065_FILES) -> Path:
    """Download these of the atlas's files into `cache`, once, and return it."""
    for name, sha256 in zip(HCP1065_FILES, SHA256, strict=True):
        if name in files:
            download(URL + name, sha256, cache / name, _REMEDY)
    return cache


def read_template(folder: Path) -> Volume:
    """The quantitative anisotropy of each voxel's main fibre."""
    path = folder / HCP1065_FILES[0]
    try:
        content = _matlab(path)
        data = content["fa0"].reshape(content["dimension"].ravel(), order="F")
        return Volume(np.ascontiguousarray(data), content["trans"].T.astype(float).reshape(4, 4))
    except _DAMAGED as error:
        raise _damaged(path, error) from None


def read_bundles(folder: Path) -> dict[str, list[np.ndarray]]:
    """Each bundle's streamlines in the template's mm, under its full name, such as Association_ArcuateFasciculusL."""
    path, names = folder / HCP1065_FILES[1], read_text(folder / HCP1065_FILES[2]).split()
    try:
        content = _matlab(path)
        stream, to_mm = content["track"].tobytes(), content["trans_to_mni"].reshape(4, 4)
        clusters = content["cluster"].ravel()
        if clusters.max() + 1 != len(names):
            raise ValueError(f"it has {clusters.max() + 1} bundles, and {HCP1065_FILES[2]} names {len(names)}")
        bundles: dict[str, list[np.ndarray]] = {name: [] for name in names}
        place = 0
        for cluster in clusters:  # a count of coordinates, the first point, and then steps of one byte
            count, *first = struct.unpack_from("<I3i", stream, place)
            steps = np.frombuffer(stream, np.int8, count - 3, place + 16).reshape(-1, 3)
            bundles[names[cluster]].append(move(to_mm, np.vstack([first, steps]).cumsum(axis=0) / _SUBDIVISIONS))
            place += 13 + count
        return bundles
    except _DAMAGED as error:
        raise _damaged(path, error) from None


def short_name(name: str) -> str:
    """Without its system, such as Association_."""
    return name.partition("_")[2]


def _matlab(path: Path) -> Any:
    with gzip.open(path) as file:
        content = loadmat(file, variable_names=["fa0", "dimension", "trans", "track", "cluster", "trans_to_mni"])
        file.read()  # reaching the end is what makes gzip verify its checksum
    return content


def _damaged(path: Path, error: Exception) -> InputError:
    return InputError(f"{path} is missing or damaged ({error}). {_REMEDY}")
