"""An atlas of bundles: an anisotropy template, and for each bundle the streamlines that guide tracking."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from kqfold.errors import InputError
from kqfold.files import atomic_path
from kqfold.tracts.registration import FINEST_SPACING
from kqfold.tracts.volumes import Volume

GUIDE_POINTS = 64  # along each guide: 1 to 3 mm apart
MOST_GUIDES = 1000  # of a bundle. More would add nothing to so many seeds
_SHORTEST_MM = 10.0
_SHORT_SHARE = 0.6  # of the bundle's median length: a shorter streamline is a fragment of it
_MIRROR = np.array([-1, 1, 1], np.float32)
# Left-M1 or AF_left; and HCP1065's ArcuateFasciculusL or CingulumL_FrontalParietal, or CST_L
_SIDES = (("Left", "Right"), ("left", "right"), (r"(?<=[a-z_])L(?=_|$)", "R"))


@dataclass(frozen=True, eq=False)
class BundleAtlas:
    name: str  # with its credit; shown wherever the atlas is used
    template: Volume  # FA, or another measure of anisotropy from 0 to 1
    guides: dict[str, np.ndarray]  # each (S, GUIDE_POINTS, 3) in the template's mm, all running the same way

    @classmethod
    def of(cls, name: str, template: Volume, bundles: Mapping[str, Sequence[np.ndarray]]) -> Self:
        """From each bundle's streamlines, (P, 3) each, in any direction and at any step."""
        if template.voxel_size.min() < FINEST_SPACING:
            template = template.regridded(FINEST_SPACING, margin=2 * FINEST_SPACING)
        guides = {bundle: _oriented(_resampled(bundle, lines)) for bundle, lines in bundles.items()}
        for left, right in pairs(list(guides)):
            if _is_reversed(guides[right].mean(axis=0)[None], guides[left].mean(axis=0) * _MIRROR)[0]:
                guides[right] = guides[right][:, ::-1].copy()
        return cls(name, template, guides)

    def write(self, path: Path) -> None:
        """Save as one .npz file."""
        with atomic_path(path) as scratch, scratch.open("wb") as file:
            np.savez(
                file,
                name=self.name,
                template=self.template.data,
                affine=self.template.affine,
                bundles=list(self.guides),
                counts=[len(guides) for guides in self.guides.values()],
                guides=np.concatenate(list(self.guides.values())),
            )

    @classmethod
    def read(cls, path: Path) -> Self:
        with np.load(path, allow_pickle=False) as file:
            guides = zip(file["bundles"].tolist(), np.split(file["guides"], file["counts"].cumsum()[:-1]), strict=True)
            return cls(str(file["name"]), Volume(file["template"], file["affine"]), dict(guides))


def pairs(names: Sequence[str]) -> list[tuple[str, str]]:
    """The (left, right) bundles among these, told by their names."""
    mirrored = ((name, re.sub(left, right, name)) for name in names for left, right in _SIDES)
    return list(dict.fromkeys((name, other) for name, other in mirrored if other != name and other in names))


def _resampled(bundle: str, streamlines: Sequence[np.ndarray]) -> np.ndarray:
    """(S, GUIDE_POINTS, 3) at even steps along each, without the fragments."""
    guides, lengths = [], []
    for line in streamlines[:: len(streamlines) // MOST_GUIDES + 1]:
        along = np.r_[0, np.linalg.norm(np.diff(line, axis=0), axis=1).cumsum()]
        if _SHORTEST_MM <= along[-1] < np.inf:
            guides.append([np.interp(np.linspace(0, along[-1], GUIDE_POINTS), along, axis) for axis in line.T])
            lengths.append(along[-1])
    if not guides:
        raise InputError(f"The atlas's bundle {bundle} has no streamline of {_SHORTEST_MM:g} mm or more. Remove it.")
    return np.array(guides, np.float32).mT[np.array(lengths) >= _SHORT_SHARE * np.median(lengths)]


def _oriented(guides: np.ndarray) -> np.ndarray:
    """All running one way: rightwards, forwards or upwards, along whichever axis the bundle mainly spans."""
    centres = guides.mean(axis=1)
    reference = guides[np.linalg.norm(centres - np.median(centres, axis=0), axis=1).argmin()]
    for _ in range(2):
        guides = np.where(_is_reversed(guides, reference)[:, None, None], guides[:, ::-1], guides)
        reference = guides.mean(axis=0)
    span = reference[-1] - reference[0]
    return np.ascontiguousarray(guides if span[np.abs(span).argmax()] > 0 else guides[:, ::-1])


def _is_reversed(guides: np.ndarray, reference: np.ndarray) -> np.ndarray:
    forwards, backwards = (((each - reference) ** 2).sum(axis=(1, 2)) for each in (guides, guides[:, ::-1]))
    return np.asarray(backwards < forwards)
