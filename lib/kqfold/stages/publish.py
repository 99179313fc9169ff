"""A command's output folder, as BIDS-derivative files of one scan."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def published(main: Path, endings: Mapping[str, str]) -> Iterator[Path]:
    """Yield a folder to write in. On success each file in it is renamed to the scan's stem and its ending.

    `main` is where the first file of `endings` goes. A file with no ending there keeps its name after the stem.
    """
    stem = main.name.removesuffix(next(iter(endings.values())))
    main.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=main.parent) as scratch:
        yield Path(scratch)
        for file in Path(scratch).iterdir():
            file.replace(main.with_name(stem + endings.get(file.name, file.name)))
