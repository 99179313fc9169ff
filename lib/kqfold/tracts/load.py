"""The atlas that the settings name."""

from pathlib import Path

from platformdirs import user_cache_path

from kqfold.tracts.atlas import TractAtlas
from kqfold.tracts.settings import Atlas


def load_atlas(settings: Atlas, cache: Path | None = None) -> TractAtlas:
    """Downloads, if any are needed, are kept in `cache`: by default, the user's cache folder."""
    if settings.stand_in:
        from kqfold.tracts.stand_in import stand_in_atlas

        return stand_in_atlas()
    from kqfold.tracts.smatt import read_smatt

    return read_smatt(settings.folder, settings.template, cache or user_cache_path("kqfold"), settings.align)
