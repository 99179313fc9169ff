"""MRtrix3's .mif images, read through its `mrconvert`."""

import shutil
import subprocess
import tempfile
from functools import lru_cache
from pathlib import Path

from kqfold.errors import InputError

_NO_TABLE = "no gradient information"  # mrconvert's words


def is_mif(path: Path) -> bool:
    return path.name.lower().endswith((".mif", ".mif.gz"))


class Converted:
    """A .mif as temporary files, which last as long as this object: a NIfTI image, and any table in MRtrix3's form."""

    def __init__(self, path: Path) -> None:
        if not shutil.which("mrconvert"):
            raise InputError(
                f"{path} is an MRtrix3 image, which is read with mrconvert, and that is not on the PATH. "
                "Install MRtrix3, or convert the image where it is installed: mrconvert -export_grad_fsl."
            )
        self._temporary = tempfile.TemporaryDirectory(prefix="kqfold-")
        folder = Path(self._temporary.name)
        # MRtrix3 takes brackets in a name for a series of files, and a leading dash for an option.
        link = folder / ("given.mif.gz" if path.suffix.lower() == ".gz" else "given.mif")
        link.symlink_to(path.resolve())
        self.image, self.table = folder / "image.nii", folder / "table.b"
        command = ["mrconvert", link.name, self.image.name, "-quiet", "-force", "-nthreads", "0"]
        for export in (["-export_grad_mrtrix", self.table.name], []):
            done = subprocess.run([*command, *export], cwd=folder, capture_output=True, text=True, errors="replace")
            if _NO_TABLE not in done.stderr:
                break
        if done.returncode:
            cause = " ".join(done.stderr.replace(link.name, path.name).split())
            raise InputError(f"{path} can't be read ({cause}). Copy or convert it again.")


def converted(path: Path) -> Converted:
    status = path.stat()
    return _converted(path.absolute(), (status.st_ino, status.st_size, status.st_ctime_ns))


@lru_cache(maxsize=2)  # a scan and its mask, each of which a command may open more than once
def _converted(path: Path, version: tuple[int, ...]) -> Converted:
    return Converted(path)
