"""The files that make up a scan, and the settings for reading them."""

import re
import unicodedata
from pathlib import Path
from typing import Literal

from pydantic import Field, field_validator

from kqfold.data.mif import is_mif
from kqfold.errors import InputError
from kqfold.settings import Settings

_IMAGE_ENDING = re.compile(r"\.(nii|hdr|img|mif)(\.gz)?$", re.IGNORECASE)
_TABLE_ENDINGS = (".{}", ".{}s", "_{}", "_{}s", ".{}.txt", ".{}s.txt", "_{}.txt", "_{}s.txt")
_BARE_TABLES = ("{}s", "{}", "{}s.txt", "{}.txt")
_MRTRIX_ENDINGS = (".b", ".grad")
_ROTATED = "eddy_rotated_bvecs"  # FSL's eddy writes these beside its output, under the same name
_QSIPREP = re.compile(r"_space-(ACPC|T1w)_desc-preproc_dwi\.")
SCANNER = "scanner:"  # before an order of axes: the vectors are in world axes, and not along the image's


class Reading(Settings):
    """What a scan's files can't say for themselves."""

    b0_threshold: float = Field(80.0, ge=0, allow_inf_nan=False)
    """Volumes with b at or below this (s/mm^2) count as b=0. HCP 7T writes up to 65."""

    b_units: Literal["s/mm2", "ms/um2", "s/m2"] = "s/mm2"

    vector_lengths: Literal["check", "normalise", "scale-b"] = "check"
    """Vectors far from unit length are refused, normalised, or scale b by their length squared."""

    gradient_axes: str = "check"
    """`check`, or the order in which to take the table's axes: `x,y,z` is as written. See also SCANNER."""

    check_axes: bool = False
    """Refuse a scan that contradicts a stated order too. Otherwise it is only called doubtful."""

    correct: bool = True
    """Mend what the quality step finds. Otherwise it is only reported."""

    realign: bool = True
    """False for a scan whose motion and eddy currents have been corrected before."""

    @field_validator("gradient_axes")
    @classmethod
    def _names_each_axis_once(cls, value: str) -> str:
        order = value.lower().replace(" ", "").replace("+", "")
        axes = sorted(word.removeprefix("-") for word in order.removeprefix(SCANNER).split(","))
        if order != "check" and axes != ["x", "y", "z"]:
            raise ValueError(f"{value!r} is neither 'check' nor an order such as x,y,z or y,-x,z")
        return order


def setting(name: str, value: str = "") -> str:
    """How a message names a field of `Reading`, for users of the commands and of the config.

    It advises a setting for the one scan at fault: set for a whole cohort, it would spoil the others.
    """
    option = "--" + name.replace("_", "-")
    if value:
        return f"{option}={value} (in a config, scan_reading: {{SUBJECT: {{{name}: '{value}'}}}})"
    return f"{option} (in a config, {name} under scan_reading)"


class ScanFiles(Settings):
    """A diffusion image, its table in FSL's or MRtrix3's form, and perhaps a brain mask."""

    dwi: Path
    bval: Path | None = None
    bvec: Path | None = None
    grad: Path | None = None
    mask: Path | None = None

    def found(self) -> "ScanFiles":
        """These files, with any table that was not given looked for beside the image."""
        return self.model_copy(update={name: on_disk(path) for name, path in self if path})._with_table()

    def _with_table(self) -> "ScanFiles":
        if self.grad and bool(self.bval) != bool(self.bvec):
            raise InputError(f"{self.dwi} is given two gradient tables. Give grad, or bval and bvec, not both.")
        if self.grad or (self.bval and self.bvec) or (is_mif(self.dwi) and not (self.bval or self.bvec)):
            return self  # a .mif holds its own
        stem = _IMAGE_ENDING.sub("", self.dwi.name)
        bval = self.bval or self._beside(_names("bval", stem))
        bvec = self.bvec or self._beside([f"{stem}.{_ROTATED}"]) or self._beside(_names("bvec", stem))
        grad = None if self.bval or self.bvec else self._beside([stem + e for e in _MRTRIX_ENDINGS])
        # A table that bears the image's name wins over one that any image in the folder could own.
        if grad and not (bval and bvec):
            return self.model_copy(update={"grad": grad})
        bval = bval or self._beside([name.format("bval") for name in _BARE_TABLES])
        bvec = bvec or self._beside([name.format("bvec") for name in _BARE_TABLES])
        if bval and bvec:
            if not (self.bvec or bvec.name.endswith(_ROTATED)):
                self._check_for_rotated(bvec)
            return self.model_copy(update={"bval": bval, "bvec": bvec, "grad": grad})
        if not self.dwi.exists():
            raise InputError(f"{self.dwi} does not exist. Give the path of a .nii or .nii.gz image.")
        missing = " or ".join(f"{stem}.{k}" for k, f in (("bval", bval), ("bvec", bvec)) if not f)
        raise InputError(
            f"{self.dwi} has no gradient table: found no {missing} beside it. "
            "Name the files with --bval and --bvec, or an MRtrix3 table with --grad."
        )

    def paths(self) -> list[Path]:
        """The files that are set, the image first."""
        return [path for path in (self.dwi, self.bval, self.bvec, self.grad, self.mask) if path]

    def _check_for_rotated(self, bvec: Path) -> None:
        """Vectors that eddy turned, with no image of their own name, may be this image's under a new one."""
        for rotated in sorted(self.dwi.parent.glob(f"*{_ROTATED}")):
            stem = rotated.name.removesuffix(_ROTATED).removesuffix(".")
            has_image = any(rotated.with_name(stem + ending).exists() for ending in (".nii", ".nii.gz"))
            if not has_image and rotated.read_bytes().split() != bvec.read_bytes().split():
                raise InputError(
                    f"{self.dwi} has both {bvec.name} and {rotated.name} beside it, and they differ. If the image is "
                    "eddy's output it needs the second, and otherwise the first. Name the right one with --bvec."
                )

    def _beside(self, names: list[str]) -> Path | None:
        present = [path for name in names if (path := on_disk(self.dwi.parent / name)).is_file()]
        if any(other.read_bytes() != present[0].read_bytes() for other in present[1:]):
            raise InputError(
                f"{self.dwi} has several gradient files beside it, and they differ: "
                f"{', '.join(path.name for path in present)}. "
                "Name the right one with --bval, --bvec or --grad."
            )
        return present[0] if present else None


def on_disk(path: Path) -> Path:
    """The path itself, or else the one that exists and reads the same: in another Unicode form, or no-break spaces."""
    if path.exists() or path.parent == path or not (folder := on_disk(path.parent)).is_dir():
        return path
    if path.name.isascii() and " " not in path.name:
        alike = list(filter(Path.exists, [folder / path.name]))
    else:
        name = unicodedata.normalize("NFKC", path.name)
        alike = [entry for entry in folder.glob("*") if unicodedata.normalize("NFKC", entry.name) == name]
    return alike[0] if len(alike) == 1 else path


def is_from_qsiprep(path: Path) -> bool:
    return bool(_QSIPREP.search(path.name))


def _names(kind: str, stem: str) -> list[str]:
    return [stem + ending.format(kind) for ending in _TABLE_ENDINGS] + [f"{stem}.{kind.upper()}"]
