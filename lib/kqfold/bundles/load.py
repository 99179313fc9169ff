"""The atlas of bundles that the settings name."""

import difflib
from collections.abc import Mapping, Sequence
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.streamlines.tractogram_file import DataError, HeaderError
from platformdirs import user_cache_path

from kqfold.bundles import hcp1065
from kqfold.bundles.atlas import BundleAtlas
from kqfold.bundles.settings import HCP1065_FILES, Tracking
from kqfold.errors import InputError
from kqfold.tracts.atlas import TractAtlas
from kqfold.tracts.registration import TISSUE_FA
from kqfold.tracts.settings import POSITIONS
from kqfold.tracts.smatt import read_smatt, read_template
from kqfold.tracts.volumes import Volume

LARGEST_FILE = 2**30  # bytes of one bundle, of which at most a thousand streamlines are used
_LEAST_IN_BRAIN = 0.8  # of a user's streamlines' points, the share that must lie in the template's brain
_MASK_GUIDES = 200  # drawn through each of SMATT's masks
_SMOOTHED_POSITIONS = 1.0  # the standard deviation by which a mask's centres and spreads are smoothed along it


def load_bundle_atlas(settings: Tracking, cache: Path | None = None) -> BundleAtlas:
    """Downloads, if any are needed, are kept in `cache`: by default, the user's cache folder."""
    settings.files()
    kind, cache, wanted = settings.kind(), cache or user_cache_path("kqfold"), settings.only
    bundles: Mapping[str, Sequence[np.ndarray]]
    if kind == "hcp1065":
        folder = settings.atlas or hcp1065.fetch(cache)
        named = hcp1065.read_bundles(folder)
        short = {full.casefold(): hcp1065.short_name(full) for full in named}
        wanted = tuple(short.get(each.casefold(), each) for each in wanted or hcp1065.MAJOR)
        name, template = hcp1065.NAME, hcp1065.read_template(folder)
        bundles = {hcp1065.short_name(bundle): lines for bundle, lines in named.items()}
    elif kind == "streamlines":
        files = {file.stem: file for file in settings.streamline_files()}
        if len({stem.casefold() for stem in files}) < len(settings.streamline_files()):
            raise InputError(f"{settings.atlas} has two files of one bundle's name. Rename or remove one.")
        name, template = f"the streamlines in {settings.atlas}", _own_template(settings, cache)
        bundles = {each: _read_streamlines(files[each], template) for each in _chosen(wanted, list(files))}
    elif kind == "smatt":
        masks = read_smatt(settings.atlas, settings.own_template(), cache, align=True)
        name, template, bundles = masks.name, masks.template, _through_masks(masks)
    else:
        from kqfold.tracts import stand_in

        name, template, bundles = stand_in.NAME, stand_in.stand_in_images()[0], stand_in.stand_in_streamlines()
    return BundleAtlas.of(name, template, {bundle: bundles[bundle] for bundle in _chosen(wanted, list(bundles))})


def _chosen(wanted: Sequence[str] | None, names: list[str]) -> list[str]:
    """The atlas's spelling of each wanted name, whatever its case."""
    known = {name.casefold(): name for name in names}
    if wanted is None or [name.casefold() for name in wanted] == ["all"]:
        return names
    for name in wanted:
        if name.casefold() not in known:
            near = [each for each in known if name.casefold() in each][:8]
            near = near or difflib.get_close_matches(name.casefold(), known, 4, 0.3)
            hint = f"The nearest are {', '.join(known[each] for each in near)}" if near else f"It has {names[0]}"
            raise InputError(f"The atlas has no bundle {name!r}. {hint}; docs/bundles.md lists HCP1065's.")
    return list(dict.fromkeys(known[name.casefold()] for name in wanted))


def _own_template(settings: Tracking, cache: Path) -> Volume:
    """The user's, or else HCP1065's, in which case the streamlines must be in ICBM152 2009's space."""
    if path := settings.own_template():
        return read_template(path)
    assert settings.atlas
    is_beside = (settings.atlas / HCP1065_FILES[0]).exists()
    return hcp1065.read_template(settings.atlas if is_beside else hcp1065.fetch(cache, HCP1065_FILES[:1]))


def _read_streamlines(path: Path, template: Volume) -> Sequence[np.ndarray]:
    if path.stat().st_size > LARGEST_FILE:
        raise InputError(f"{path} is over the limit of 1 GiB for a bundle. Keep fewer streamlines: tckedit -number.")
    try:
        streamlines = nib.streamlines.load(path).streamlines
    except (OSError, ValueError, TypeError, DataError, HeaderError) as error:
        raise InputError(f"{path} is cut off or damaged ({error}). Copy it again.") from None
    points = streamlines.get_data().reshape(-1, 3)
    points = points[:: len(points) // 10_000 + 1]
    inside = template.contains(points) & (template.at(np.nan_to_num(points)) > TISSUE_FA)
    if len(points) and inside.mean() < _LEAST_IN_BRAIN:
        raise InputError(
            f"Only {inside.mean():.0%} of {path} lies in the template's brain, so they are in different spaces. "
            "Give an FA image in the streamlines' space, with --template or as template.nii.gz beside them."
        )
    return list(streamlines)


def _through_masks(atlas: TractAtlas) -> dict[str, list[np.ndarray]]:
    """Streamlines that fill each mask: each keeps one place in the ellipsoid of every position's points."""
    from scipy.ndimage import gaussian_filter1d

    centres = atlas.mean(atlas.points)
    offsets = atlas.points - centres[atlas.places]
    covariances = atlas.mean(offsets[:, :, None] * offsets[:, None]).reshape(-1, POSITIONS, 3, 3)
    values, axes = np.linalg.eigh(gaussian_filter1d(covariances, _SMOOTHED_POSITIONS, axis=1, mode="nearest"))
    roots = axes * np.sqrt(values.clip(0))[..., None, :] @ axes.mT
    places = np.random.default_rng(0).normal(size=(_MASK_GUIDES, 3)).clip(-1.5, 1.5)
    lines = centres.reshape(-1, 1, POSITIONS, 3) + np.einsum("tpij,sj->tspi", roots, places)
    lines[:, :, 1:-1] = gaussian_filter1d(lines, _SMOOTHED_POSITIONS, axis=2, mode="nearest")[:, :, 1:-1]
    return dict(zip(atlas.tracts, map(list, lines), strict=True))
