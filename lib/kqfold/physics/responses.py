"""The signal of each pure tissue in each shell, and MRtrix3's files for it."""

import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np

from kqfold.data.gradients import same_shell
from kqfold.data.scan import Scan
from kqfold.errors import InputError
from kqfold.files import atomic_folder
from kqfold.physics import mrtrix
from kqfold.physics.unsupervised import fit_responses
from kqfold.sphere import sh
from kqfold.tables import read_text

Backend = Literal["builtin", "mrtrix"]
TISSUES = ("wm", "gm", "csf")


@dataclass(frozen=True, eq=False)
class Responses:
    """Zonal SH coefficients, in the image's units: a shell's mean signal is its first over sqrt(4 pi)."""

    shells: np.ndarray  # (S,) rising b-values; NaN if read from files that do not state them
    wm: np.ndarray  # (S, L) for l = 0, 2, ...
    gm: np.ndarray | None  # (S,)
    csf: np.ndarray  # (S,)

    @property
    def lmax(self) -> int:
        """The FOD's degree: 8, or less if the white-matter response has no such terms."""
        return min(sh.LMAX, 2 * int(np.flatnonzero(self.wm.any(axis=0))[-1]))

    def for_shells(self, shells: np.ndarray) -> Self:
        """The rows for these b-values. Responses without b-values are matched by position, as MRtrix3 does."""
        shells = np.asarray(shells, float)
        if np.isnan(self.shells).any():
            if len(shells) != len(self.shells):
                raise InputError(
                    f"The responses have {len(self.shells)} rows but the scan has {len(shells)} shells "
                    f"(b={_listed(shells)}). Start each response file with its b-values, as '# Shells: 0,1000,2000'."
                )
            rows = np.arange(len(shells))
        else:
            rows = np.abs(shells[:, None] - self.shells).argmin(axis=1)
            if (missing := ~same_shell(shells, self.shells[rows])).any():
                raise InputError(
                    f"The responses are for b={_listed(self.shells)}, and the scan also has "
                    f"b={_listed(shells[missing])}. Use responses from a scan with the same shells."
                )
        return type(self)(shells, self.wm[rows], None if self.gm is None else self.gm[rows], self.csf[rows])

    def write(self, folder: Path) -> None:
        """Write {wm,gm,csf}_response.txt; two-tissue responses have no GM file."""
        header = "" if np.isnan(self.shells).any() else "Shells: " + ",".join(f"{b:.10g}" for b in self.shells)
        with atomic_folder(folder) as scratch:
            for tissue in TISSUES:
                if (rows := getattr(self, tissue)) is not None:
                    np.savetxt(_file(scratch, tissue), rows, fmt="%.17g", header=header)
        if self.gm is None:
            _file(folder, "gm").unlink(missing_ok=True)  # an earlier scan's would be read with these

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read {wm,gm,csf}_response.txt, from kqfold or from MRtrix3; GM is optional."""
        paths = {t: _file(folder, t) for t in TISSUES if t != "gm" or _file(folder, t).exists()}
        files = {tissue: _read_file(path) for tissue, path in paths.items()}
        shells, wm = files["wm"]
        if not wm[:, 1:].any():
            raise InputError(f"{paths['wm']} is isotropic, so it is not white matter's. Check the files' names.")
        for tissue, (stated, rows) in files.items():
            if not _agree(stated, shells):
                raise InputError(f"{paths[tissue]} and {paths['wm']} are for different shells. Use one scan's files.")
            if tissue != "wm" and rows[:, 1:].any():
                raise InputError(f"{paths[tissue]} has {rows.shape[1]} columns, not one. Check the files' names.")
            shells = np.where(np.isnan(shells), stated, shells)
        return cls(shells, wm, files["gm"][1][:, 0] if "gm" in files else None, files["csf"][1][:, 0])


def estimate_responses(scan: Scan, backend: Backend = "builtin", absolute: bool = False) -> Responses:
    """Responses from the scan alone. A single shell gives white matter and CSF, and no GM.

    `absolute` is that of `unsupervised.fit_responses`.
    """
    shells = scan.gradients.shells
    if len(shells) < 2 or not scan.gradients.b0.any():
        raise InputError("Responses need b=0 and at least one weighted shell. Give the scan with all its volumes.")
    if backend == "mrtrix":
        with tempfile.TemporaryDirectory(prefix="kqfold-") as folder:
            mrtrix.dwi2response(scan, [_file(Path(folder), tissue) for tissue in TISSUES])
            found = Responses.read(Path(folder)).for_shells(shells)
    else:
        found = Responses(shells, *fit_responses(scan, absolute))
    return Responses(shells, found.wm, found.gm if len(shells) > 2 else None, found.csf)


def mean_responses(cohort: Sequence[Responses]) -> Responses:
    """The mean over scans with the same shells, in which each counts alike whatever its gain.

    It is in the units of the cohort's geometric mean gain, and has GM only if every scan has.
    """
    first = cohort[0].shells
    for responses in cohort:
        if not _agree(responses.shells, first):
            raise InputError(
                f"Some scans have b={_listed(first)} and others b={_listed(responses.shells)}, so they can't share "
                "responses. Put each protocol in a cohort of its own."
            )
    log_gains = np.array([np.log(responses.wm[:, 0]).mean() for responses in cohort])
    weights = np.exp(log_gains.mean() - log_gains) / len(cohort)
    width = min(responses.wm.shape[1] for responses in cohort)
    gm = [responses.gm for responses in cohort if responses.gm is not None]
    return Responses(
        np.mean([responses.shells for responses in cohort], axis=0),
        np.tensordot(weights, [responses.wm[:, :width] for responses in cohort], 1),
        weights @ np.array(gm) if len(gm) == len(cohort) else None,
        weights @ np.array([responses.csf for responses in cohort]),
    )


def _file(folder: Path, tissue: str) -> Path:
    return Path(folder) / f"{tissue}_response.txt"


def _agree(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two files' rows are for the same shells, as far as both state their b-values."""
    return len(first) == len(second) and bool((same_shell(first, second) | np.isnan(first + second)).all())


def _listed(shells: np.ndarray) -> str:
    return ", ".join(f"{b:.0f}" for b in shells)


def _numbers(line: str) -> list[float]:
    return [float(word) for word in re.findall(r"[^\s,;]+", line)]


def _read_file(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """A response file's b-values (S,), NaN if it states none, and its rows (S, L)."""
    if not path.is_file():
        raise InputError(f"{path} is missing. Responses are a folder of wm_, csf_ and perhaps gm_response.txt.")
    text = read_text(path)
    comment = re.search(r"^\s*#\s*shells\s*:(.*)$", text, re.IGNORECASE | re.MULTILINE)
    try:
        rows = np.array([row for line in text.splitlines() if (row := _numbers(line.partition("#")[0]))], ndmin=2)
        shells = np.array(_numbers(comment[1])) if comment else np.full(len(rows), np.nan)
    except ValueError:
        rows = shells = np.empty((0, 0))
    if not rows.size or not np.isfinite(rows).all() or rows[0, 0] <= 0 or len(shells) != len(rows):
        raise InputError(
            f"{path} is not a response file. It needs one row of finite numbers for each shell, "
            "all of one length and starting with a positive one, as dwi2response writes."
        )
    return shells, rows
