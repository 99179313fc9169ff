"""A command's output folder, in which kqfold replaces only what it wrote itself, and never an input.

A hidden record lists each result there, with the scan that it came from and a digest of each of its files. A file that
is not in the record, or that has been edited since, is the user's.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from pydantic import TypeAdapter

from kqfold.errors import InputError
from kqfold.files import atomic_folder, check_folder, sha256_of
from kqfold.provenance import read_json, write_json
from kqfold.tables import some

RECORD = ".kqfold.json"
MASK, REPORT = "mask.nii.gz", "report.html"
RESPONSES = ("wm_response.txt", "gm_response.txt", "csf_response.txt")
# The files of each kind of result, the main one first.
FOD_FILES = ("wm_fod.nii.gz", "gm.nii.gz", "csf.nii.gz", MASK, *RESPONSES)
SCAN_FILES = ("dwi.nii.gz", "dwi.bval", "dwi.bvec", MASK)
TRACT_FILES = ("tensors.npy", "odfs.npy", "profiles.tsv", "tracts.json", "tensors.json", "overlay.jpg", REPORT)

# What stands beside each sidecar in a folder with no record.
_BESIDE = {
    "fod.json": FOD_FILES,
    "reconstruct.json": (*FOD_FILES, "confidence.nii.gz", REPORT),
    "dwi.json": SCAN_FILES,
    "preprocess.json": (*SCAN_FILES, "dwi_lost.nii.gz", REPORT),
    "tensors.json": TRACT_FILES,
    "prediction.json": TRACT_FILES,
}
# Seconds from a sidecar to the other files of its run. Most come before it, and a report or a copy just after.
_EARLIEST, _LATEST = -600, 30


@dataclass(frozen=True)
class _Result:
    scan: Path | None  # None for a scan that was only in memory
    files: dict[str, str]  # each one's digest, by name


class OutputFolder:
    """Made before any work is done, when it refuses a folder in which something would be lost.

    `names` are the files that the command may write, the main one first. An earlier result with the same main file
    is replaced whole; another kind of result may stay, if it is of the same scan. `inputs` has the scan's image first.
    Where an input is the folder's own mask or responses, that file stays as it is, in place of the command's copy.
    """

    def __init__(self, path: Path, names: Sequence[str], inputs: Iterable[Path]) -> None:
        check_folder(path)
        self.path, self.main = path, names[0]
        self.inputs = [Path(each).resolve() for each in inputs]
        self.scan = self.inputs[0] if self.inputs else None
        self._check(names, self._earlier())

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield a scratch folder, whose files replace the earlier result on success."""
        with atomic_folder(self.path) as scratch:
            yield scratch
            results = self._earlier()  # again, since the work took time
            names = [file.name for file in scratch.iterdir()]
            self._check(names, results)
            for name in filter(self._is_input, names):
                (scratch / name).unlink()
            written = {file.name: sha256_of(file) for file in scratch.iterdir()}
            replaced = results.pop(self.main, _Result(self.scan, {})).files
            kept = {name: digest for name, digest in replaced.items() if self._is_input(name)}
            for result in results.values():
                result.files.update({name: written[name] for name in result.files.keys() & written})
            shared = {name for result in results.values() for name in result.files}
            write_json(scratch / RECORD, results | {self.main: _Result(self.scan, kept | written)})
        for name in replaced.keys() - written.keys() - kept.keys() - shared:
            (self.path / name).unlink()

    def _is_input(self, name: str) -> bool:
        return (self.path / name).resolve() in self.inputs

    def _check(self, names: Collection[str], results: dict[str, _Result]) -> None:
        present = [name for name in names if (self.path / name).exists() or (self.path / name).is_symlink()]
        if clash := [name for name in present if self._is_input(name) and name not in (MASK, *RESPONSES)]:
            raise InputError(
                f"Results in {self.path} would overwrite the input {self.path / clash[0]}. Choose another folder."
            )
        present = [name for name in present if not self._is_input(name)]
        if foreign := [name for name in present if all(name not in result.files for result in results.values())]:
            raise InputError(
                f"Results in {self.path} would replace {some(foreign)}, which kqfold did not write, or which changed "
                "since. Choose another output folder, or move those files."
            )
        for main, result in results.items():
            is_same_scan = self.scan and self.scan in (result.scan, (self.path / main).resolve())
            if main != self.main and not is_same_scan and (shared := [n for n in present if n in result.files]):
                raise InputError(
                    f"Results in {self.path} would replace {some(shared)}, which belongs with the {main} of "
                    f"{result.scan or 'another scan'}. Choose another output folder."
                )

    def _earlier(self) -> dict[str, _Result]:
        """The folder's results by main file, each with those of its files that are still as kqfold left them."""
        try:
            results = TypeAdapter(dict[str, _Result]).validate_json((self.path / RECORD).read_bytes())
        except (OSError, ValueError):
            return _by_sidecars(self.path)
        held = {file.name for file in self.path.iterdir() if file.is_file()}  # so a record can name nothing outside
        listed = {name for result in results.values() for name in result.files}
        digests = {name: sha256_of(self.path / name) for name in listed & held}
        return {
            main: _Result(result.scan, dict(result.files.items() & digests.items())) for main, result in results.items()
        }


def _by_sidecars(folder: Path) -> dict[str, _Result]:
    """The results in a folder with no record, as version 0.1.0 or a copy of the visible files leaves it."""
    results: dict[str, _Result] = {}
    for sidecar, names in _BESIDE.items():
        with suppress(OSError, ValueError, LookupError, TypeError):  # it is absent, or not kqfold's
            content = read_json(folder / sidecar)
            if "kqfold" not in content["Versions"]:
                continue
            sources = [Path(unquote(re.sub("^bids:.*?:", "", source))) for source in content["Sources"]]
            given = [MASK] if any(_may_be(source, folder / MASK) for source in sources) else []
            at = (folder / sidecar).stat().st_mtime
            files = [folder / name for name in (sidecar, *names) if name not in given and (folder / name).is_file()]
            own = {each.name: sha256_of(each) for each in files if _EARLIEST <= each.stat().st_mtime - at <= _LATEST}
            results.setdefault(names[0], _Result(sources[0].resolve(), {})).files.update(own)
    return results


def _may_be(source: Path, file: Path) -> bool:
    """A sidecar's path may be relative to another working folder, and then its last names have to do."""
    if source.exists():
        return source.resolve() == file.resolve()
    return source.name == file.name and source.parent.name in ("", file.parent.resolve().name)
