"""Downloads that are checked against a known SHA-256 hash."""

from pathlib import Path

import pooch

from kqfold.errors import InputError

_RETRIES = 2


def download(url: str, sha256: str, path: Path, remedy: str = "") -> Path:
    """Fetch `url` to `path`, unless it is there already. The file appears only when it is right.

    `remedy` ends the error message: it tells the user how to supply the file by hand.
    """
    store = pooch.Pooch(
        path=path.parent,
        base_url="",
        registry={path.name: f"sha256:{sha256}"},
        urls={path.name: url},
        retry_if_failed=_RETRIES,
    )
    try:
        store.fetch(path.name, downloader=pooch.HTTPDownloader(chunk_size=2**20))
    except OSError as error:  # requests' errors are OSErrors too
        raise InputError(f"Cannot download {url} to {path}: {error}. {remedy}".strip()) from None
    except ValueError:
        raise InputError(
            f"{url} is not the expected file: its SHA-256 hash is not {sha256}. It may have been "
            f"replaced, or a proxy may have answered in its place. {remedy}".strip()
        ) from None
    return path


def check_hash(path: Path, sha256: str, what: str) -> None:
    """Refuse a local file that is not `what`, by its hash."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. It should be {what}.")
    if (found := pooch.file_hash(str(path))) != sha256:
        raise InputError(f"{path} is not {what}: its SHA-256 hash is {found}, not {sha256}. Download it again.")
