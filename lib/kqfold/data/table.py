"""Gradient tables as people have them, turned into `Gradients` or refused."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kqfold.data.files import Reading, ScanFiles, setting
from kqfold.data.gradients import SHELL_GAP, Gradients, fsl_to_world
from kqfold.data.tensors import design_matrix
from kqfold.errors import InputError
from kqfold.tables import read_text

MAX_TABLE_BYTES = 2_000_000
MIN_SHELL_VOLUMES = 3  # MRtrix3 leaves smaller shells out too

_TO_S_MM2 = {"s/mm2": 1.0, "ms/um2": 1e3, "s/m2": 1e-6}
_HIGHEST_B = 100_000  # s/mm^2, above any scan of a brain
_ZERO_LENGTH = 1e-3


@dataclass(frozen=True, eq=False)
class Table:
    """A table that has been read."""

    gradients: Gradients  # of the volumes that are kept
    keep: np.ndarray  # (rows,) which those are
    to_world: np.ndarray  # (3, 3) from the axes that the file is written in
    path: Path  # the file that holds the directions
    notes: tuple[str, ...]


def read_table(files: ScanFiles, reading: Reading, affine: np.ndarray, volumes: int) -> Table:
    """The table of an image that has this many volumes and is stored with this affine."""
    files = files.found()
    if files.bval and files.bvec:
        b_path, vector_path, to_world = files.bval, files.bvec, fsl_to_world(affine)
        bvals, vectors = _read_bvals(b_path), _read_columns(vector_path, 3)
    else:
        assert files.grad
        b_path, vector_path, to_world = files.grad, files.grad, np.eye(3)
        rows = _read_columns(files.grad, 4)
        bvals, vectors = rows[:, 3], rows[:, :3]
    for path, count, what in ((b_path, len(bvals), "b-values"), (vector_path, len(vectors), "vectors")):
        if count != volumes:
            raise InputError(
                f"{path} has {count} {what}, but {files.dwi.name} has {volumes} volumes. "
                "Give the table that was converted with this image."
            )

    bvals = _in_s_mm2(bvals, reading, b_path)
    bvals, vectors, notes = _with_unit_vectors(bvals, vectors, reading, vector_path)
    if bvals.min() > reading.b0_threshold:
        raise InputError(
            f"{b_path} has no b=0 volume: its lowest b-value is {bvals.min():g}, and the b=0 "
            f"threshold is {reading.b0_threshold:g}. If that is this scanner's b=0, raise "
            f"{setting('b0_threshold')}; otherwise add the scan's b=0 volumes."
        )
    bvals = np.where(bvals > reading.b0_threshold, bvals, 0)

    keep = (bvals == 0) | vectors.any(axis=1)
    if not keep.all():
        notes.append(
            f"Dropped {name_volumes(~keep)}: a high b with a zero vector is a derived image, such as the trace."
        )
    directions = _in_order(vectors, reading) @ to_world.T
    grouped = Gradients.of(bvals[keep], directions[keep])
    _check_shells(grouped, b_path)
    for shell in np.flatnonzero(grouped.counts[1:] < MIN_SHELL_VOLUMES) + 1:
        sparse = keep & np.isin(bvals, grouped.bvals[grouped.shell == shell])
        keep &= ~sparse
        notes.append(
            f"Dropped {name_volumes(sparse)}: the shell at b={grouped.shells[shell]:.0f} "
            f"has fewer than {MIN_SHELL_VOLUMES} volumes."
        )
    gradients = Gradients.of(bvals[keep], directions[keep])
    if np.linalg.matrix_rank(design_matrix(gradients), rtol=1e-4) < 7:
        raise InputError(
            f"{vector_path} has too few directions: of its {volumes} volumes, {gradients} can be "
            "used. A scan needs 6 different directions that are not in one plane, in shells of "
            f"{MIN_SHELL_VOLUMES} volumes or more. Give the main diffusion scan and its own table."
        )
    return Table(gradients, keep, to_world, vector_path, tuple(notes))


def read_scheme(bval: Path, bvec: Path, reading: Reading, affine: np.ndarray) -> Gradients:
    """An FSL table that has no image yet, for one stored with this affine. It may be of any length, and lack b=0."""
    bvals, vectors = _read_bvals(bval), _read_columns(bvec, 3)
    if len(bvals) != len(vectors):
        raise InputError(
            f"{bval} has {len(bvals)} b-values, but {bvec} has {len(vectors)} vectors. Give a matching pair."
        )
    bvals, vectors, _ = _with_unit_vectors(_in_s_mm2(bvals, reading, bval), vectors, reading, bvec)
    weighted = bvals > reading.b0_threshold
    if (aimless := weighted & ~vectors.any(axis=1)).any():
        raise InputError(
            f"{bvec}: the vector of {name_volumes(aimless)} is zero, but its b is not. Give it a direction."
        )
    return Gradients.of(bvals * weighted, _in_order(vectors, reading) @ fsl_to_world(affine).T)


def axis_matrix(order: str) -> np.ndarray:
    """(3, 3) matrix that rewrites a vector in an order such as `y,-x,z`."""
    words = order.split(",")
    return np.array([np.eye(3)["xyz".index(w[-1])] * (-1 if w[0] == "-" else 1) for w in words])


def name_volumes(flags: np.ndarray) -> str:
    """The first few flagged volumes, for a message."""
    indices = np.flatnonzero(flags)
    listed = ", ".join(map(str, indices[:6]))
    more = f" and {len(indices) - 6} more" if len(indices) > 6 else ""
    return f"volume{'s' * (len(indices) > 1)} {listed}{more} (counting from 0)"


def _in_order(vectors: np.ndarray, reading: Reading) -> np.ndarray:
    return vectors if reading.gradient_axes == "check" else vectors @ axis_matrix(reading.gradient_axes).T


def _read_rows(path: Path) -> list[list[float]]:
    if path.is_file() and path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(
            f"{path} is over {MAX_TABLE_BYTES:,} bytes, the limit for a gradient table. "
            "Check that it is the right file."
        )
    text = read_text(path).replace("\N{MINUS SIGN}", "-")
    rows = []
    for number, line in enumerate(text.splitlines(), 1):
        line = line.partition("#")[0]
        # Spreadsheets separate with semicolons or tabs where the comma is the decimal mark.
        if re.search(r"\d,\d", line) and re.search(r"[;\t]\S", line):
            line = line.replace(",", ".")
        words = re.findall(r"""[^\s,;"']+""", line)
        rows.append([_number(word, path, number) for word in words])
    if not any(rows):
        raise InputError(f"{path} is empty. Give the table that was converted with the image.")
    return [row for row in rows if row]


def _number(word: str, path: Path, line: int) -> float:
    try:
        return float(word)
    except ValueError:
        raise InputError(
            f"{path}, line {line}: {word[:20]!r} is not a number. A gradient table is plain text "
            "with numbers only; start any other line with #."
        ) from None


def _read_bvals(path: Path) -> np.ndarray:
    return np.concatenate(_read_rows(path))


def _read_columns(path: Path, width: int) -> np.ndarray:
    """(N, width), whether the file has a row or a column for each volume."""
    rows = _read_rows(path)
    lengths = sorted({len(row) for row in rows})
    # A square table is read as its own tool writes it: FSL's in columns, MRtrix3's in rows.
    if len(lengths) == 1 and len(rows) == width and (width == 3 or lengths != [width]):
        return np.array(rows).T
    if lengths == [width]:
        return np.array(rows)
    raise InputError(
        f"{path} has {len(rows)} rows of {' or '.join(map(str, lengths[:4]))} numbers. It needs "
        f"{'x y z' if width == 3 else 'x y z b'} for each volume, as {width} rows or {width} "
        "columns. FSL's vectors go to --bvec and MRtrix3's table to --grad."
    )


def _in_s_mm2(written: np.ndarray, reading: Reading, path: Path) -> np.ndarray:
    if (bad := ~np.isfinite(written) | (written < 0)).any():
        raise InputError(
            f"{path}: the b-value of {name_volumes(bad)} is {written[bad][0]:g}. b-values must be "
            "finite and not negative. Convert the scan again, or mend the table."
        )
    highest = written.max()
    if reading.b0_threshold < highest * _TO_S_MM2[reading.b_units] <= _HIGHEST_B:
        return written * _TO_S_MM2[reading.b_units]
    found = f"{path}: b-values run from {written.min():g} to {highest:g}"
    for units, factor in _TO_S_MM2.items():
        if units != reading.b_units and 300 <= highest * factor <= 20_000:
            raise InputError(
                f"{found}, which is not plausible in {reading.b_units}. If their units are "
                f"{units}, say so with {setting('b_units', units)}."
            )
    raise InputError(
        f"{found} {reading.b_units}, but a diffusion-weighted scan's highest lies between the b=0 "
        f"threshold, {reading.b0_threshold:g}, and {_HIGHEST_B} s/mm2. Give the main diffusion "
        f"scan, with b in s/mm2 or in the units of {setting('b_units')}."
    )


def _with_unit_vectors(
    bvals: np.ndarray, vectors: np.ndarray, reading: Reading, path: Path
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The b-values, and vectors that are exactly zero for b=0 and for derived volumes."""
    weighted = bvals > reading.b0_threshold
    vectors = np.where(weighted[:, None], vectors, 0)
    if (bad := ~np.isfinite(vectors).all(axis=1)).any():
        raise InputError(
            f"{path}: the vector of {name_volumes(bad)} is NaN or infinite, at b={bvals[bad][0]:g}. "
            "Only b=0 volumes may lack a direction. Convert the scan again, or remove those volumes."
        )
    lengths = np.hypot.reduce(vectors, axis=1)
    pointing = lengths > _ZERO_LENGTH
    vectors[~pointing] = 0
    # Rounding to one decimal changes a length by up to 0.087.
    tolerance = 0.09 if np.allclose(vectors, vectors.round(1)) else 0.05
    off = pointing & (np.abs(lengths - 1) > tolerance)
    if reading.vector_lengths == "scale-b":
        scaled = np.where(weighted, bvals * lengths**2, bvals)
        return scaled, vectors, ["b-values were scaled by the squared lengths of their vectors."]
    if off.any() and reading.vector_lengths == "check":
        raise InputError(
            f"{path}: {off.sum()} of {pointing.sum()} vectors are far from unit length (norms from "
            f"{lengths[off].min():.3g} to {lengths[off].max():.3g}). If the lengths encode lower "
            f"b-values, use {setting('vector_lengths', 'scale-b')}; if they mean nothing, "
            "use normalise in its place."
        )
    return bvals, vectors, [f"{off.sum()} vectors were scaled to unit length."] * bool(off.any())


def _check_shells(gradients: Gradients, path: Path) -> None:
    """Refuse b-values that are spread out, as on a ramp or a q-space grid."""
    for shell, mean in enumerate(gradients.shells[1:], 1):
        bvals = gradients.bvals[gradients.shell == shell]
        if np.ptp(bvals) > max(2 * SHELL_GAP, 0.2 * mean):
            raise InputError(
                f"{path}: b-values from {bvals.min():g} to {bvals.max():g} follow each other too "
                "closely to be grouped into shells. Give a scan that was acquired on shells."
            )
