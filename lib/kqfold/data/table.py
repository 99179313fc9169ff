"""Gradient tables as people have them, turned into `Gradients` or refused."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kqfold.data.files import SCANNER, Reading, ScanFiles, is_from_qsiprep, setting
from kqfold.data.gradients import SHELL_GAP, Gradients, fsl_to_world
from kqfold.data.mif import converted
from kqfold.data.table_text import read_bvals, read_columns
from kqfold.data.tensors import design_matrix
from kqfold.errors import InputError

MIN_SHELL_VOLUMES = 3  # MRtrix3 leaves smaller shells out too
MIN_DIRECTIONS = 6  # the unknowns of a tensor
LOW_B = 600  # s/mm^2. A few volumes below it measure perfusion, or are part of a ramp, and show no fibres

_TO_S_MM2 = {"s/mm2": 1.0, "ms/um2": 1e3, "s/m2": 1e-6}
_HIGHEST_B = 100_000  # s/mm^2, above any scan of a brain
_ZERO_LENGTH = 1e-3
_B0_JITTER = 15  # s/mm^2 between the b=0 volumes of one scan
_SAME_COSINE = np.cos(np.radians(5))  # vectors written to one decimal are this far out


@dataclass(frozen=True, eq=False)
class Table:
    """What the usable volumes of an image measured."""

    gradients: Gradients  # of the volumes that are kept
    keep: np.ndarray  # (N,) which of the file's those are
    notes: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Listing:
    """What the files say of every volume of an image."""

    bvals: np.ndarray  # (N,) s/mm^2
    directions: np.ndarray  # (N, 3) in world axes; zero for b=0 and where the file gives none
    b0_threshold: float
    to_world: np.ndarray  # (3, 3) from the axes of the file's convention
    applied: np.ndarray  # (3, 3) the same with any stated order, as it was used
    b_path: Path
    vector_path: Path
    notes: tuple[str, ...]

    @property
    def b0(self) -> np.ndarray:
        return np.asarray(self.bvals <= self.b0_threshold)

    def table(self, b0: np.ndarray | None = None, usable: np.ndarray | None = None) -> Table:
        """Drop what can't be used. Flags from the volumes' content may say which are `b0`, and which `usable`."""
        b0 = self.b0 if b0 is None else b0
        keep = np.ones(len(b0), bool) if usable is None else usable.copy()
        if not (b0 & keep).any():
            raise InputError(
                f"{self.b_path} has no b=0 volume: its lowest b-value is {self.bvals.min():g}, and the b=0 "
                f"threshold is {self.b0_threshold:g}. If that is this scanner's b=0, raise "
                f"{setting('b0_threshold')}; otherwise add the scan's b=0 volumes."
            )
        bvals, notes = np.where(b0, 0, self.bvals), list(self.notes)

        def drop(flags: np.ndarray, why: str) -> None:
            if (flags & keep).any():
                notes.append(f"Dropped {name_volumes(flags & keep)}: {why}.")
                keep[flags] = False

        drop(~b0 & ~self.directions.any(axis=1), "a high b with a zero vector is a derived image, such as the trace")
        drop(self._ramp(b0, keep), "their b-values are a ramp or a few low ones, and no shell that shows fibres")
        grouped = Gradients.of(bvals[keep], self.directions[keep])
        for shell in np.flatnonzero(grouped.counts[1:] < MIN_SHELL_VOLUMES) + 1:
            why = f"the shell at b={grouped.shells[shell]:.0f} has fewer than {MIN_SHELL_VOLUMES} volumes"
            drop(np.isin(bvals, grouped.bvals[grouped.shell == shell]), why)
        gradients = Gradients.of(bvals[keep], self.directions[keep])
        if not fixes_a_tensor(gradients):
            raise InputError(
                f"{self.vector_path} has too few directions: of its {len(keep)} volumes, {gradients} can be "
                "used. A scan needs 6 different directions that are not in one plane, in shells of "
                f"{MIN_SHELL_VOLUMES} volumes or more. Give the main diffusion scan and its own table."
            )
        return Table(gradients, keep, tuple(notes))

    def _ramp(self, b0: np.ndarray, keep: np.ndarray) -> np.ndarray:
        """(N,) the volumes whose b-values are spread out, as for IVIM. Refused if they leave no shell."""
        weighted = np.flatnonzero(keep & ~b0)
        grouped, ramp = Gradients.of(self.bvals[weighted], self.directions[weighted]), np.zeros(len(b0), bool)
        for shell, mean in enumerate(grouped.shells[1:], 1):
            members = weighted[grouped.shell == shell]
            bvals = self.bvals[members]
            if np.ptp(bvals) > (0.3 * mean + _B0_JITTER if mean < LOW_B else max(2 * SHELL_GAP, 0.2 * mean)):
                # A ramp may run into a shell, which then holds most of the volumes near its b-value.
                near = np.abs(bvals[:, None] - bvals) < np.maximum(0.025 * bvals[:, None], _B0_JITTER)
                core = near[near.sum(axis=1).argmax()]
                is_shell = core.sum() >= max(MIN_DIRECTIONS, 3 * np.median(np.unique(bvals, return_counts=True)[1]))
                ramp[members] = ~(core & is_shell)
                if not is_shell and bvals.max() >= grouped.shells[-1]:
                    raise InputError(
                        f"{self.b_path}: b-values from {bvals.min():g} to {bvals.max():g} follow each other too "
                        "closely to be grouped into shells. Give a scan that was acquired on shells."
                    )
            elif mean < LOW_B <= grouped.shells[-1] and len(members) < MIN_DIRECTIONS:
                ramp[members] = True
        if ramp.any():  # its first steps lie under the b=0 threshold
            ramp |= b0 & self.b0 & (self.bvals > self.bvals.min() + _B0_JITTER) & (self.b0 & keep)[self.bvals.argmin()]
        return ramp


def fixes_a_tensor(gradients: Gradients) -> bool:
    """Whether there are b=0 and six different directions, not all on one plane or cone."""
    return bool(np.linalg.matrix_rank(design_matrix(gradients), rtol=1e-4) == 7)


def read_listing(files: ScanFiles, reading: Reading, affine: np.ndarray, volumes: int) -> Listing:
    """The table of an image that has this many volumes and is stored with this affine."""
    files = files.found()

    def counted(path: Path, values: np.ndarray, what: str) -> np.ndarray:
        if len(values) != volumes:
            raise InputError(
                f"{path} has {len(values)} {what}, but {files.dwi.name} has {volumes} volumes. "
                "Give the table that was converted with this image."
            )
        return values

    if not (files.grad or files.bval):
        if not (embedded := converted(files.dwi).table).exists():
            raise InputError(f"{files.dwi} holds no gradient table. Give one with --grad, or with --bval and --bvec.")
        world = counted(files.dwi, read_columns(embedded, 4), "rows in its table")
        return listing_of(world[:, 3], world[:, :3], np.eye(3), reading, files.dwi, files.dwi)
    rows = counted(files.grad, read_columns(files.grad, 4), "rows") if files.grad else None
    if files.bval and files.bvec:
        bvals = counted(files.bval, read_bvals(files.bval), "b-values")
        vectors = counted(files.bvec, read_columns(files.bvec, 3), "vectors")
        fsl = np.c_[vectors, _in_s_mm2(bvals, reading, files.bval)]
        to_world, notes = _convention(files, reading, affine, fsl, rows)
        return listing_of(bvals, vectors, to_world, reading, files.bval, files.bvec, notes)
    assert files.grad
    assert rows is not None
    return listing_of(rows[:, 3], rows[:, :3], np.eye(3), reading, files.grad, files.grad)


def listing_of(
    bvals: np.ndarray,
    vectors: np.ndarray,
    to_world: np.ndarray,
    reading: Reading,
    b_path: Path,
    vector_path: Path,
    notes: Sequence[str] = (),
) -> Listing:
    """From (N,) b-values and (N, 3) vectors as written, and the (3, 3) matrix of their convention."""
    bvals, vectors, scaled = _with_unit_vectors(_in_s_mm2(bvals, reading, b_path), vectors, reading, vector_path)
    applied = ordered(to_world, reading.gradient_axes)
    return Listing(
        bvals, vectors @ applied.T, reading.b0_threshold, to_world, applied, b_path, vector_path, (*notes, *scaled)
    )


def _convention(
    files: ScanFiles, reading: Reading, affine: np.ndarray, fsl: np.ndarray, mrtrix: np.ndarray | None
) -> tuple[np.ndarray, list[str]]:
    """What takes a .bvec to world axes, and a note. `fsl` and `mrtrix` are the (N, 4) rows of either form of table.

    QSIPrep's .bvec lies along the voxel axes, without FSL's reversal of the first in a right-handed image.
    """
    assert files.bvec
    usual, along_voxels = fsl_to_world(affine), affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    qsiprep = along_voxels, [f"{files.bvec.name} is read along the voxel axes, as QSIPrep writes it."]
    if mrtrix is None:
        if files.bvec.name.endswith("eddy_rotated_bvecs"):
            return usual, [f"The vectors are those that eddy rotated, in {files.bvec.name}."]
        return qsiprep if is_from_qsiprep(files.bvec) and np.linalg.det(along_voxels) > 0 else (usual, [])
    assert files.grad
    # MRtrix3 may have scaled b by a vector's length, so only what is weighted in both is compared.
    theirs = _in_s_mm2(mrtrix[:, 3], reading, files.grad)
    weighted = (theirs > reading.b0_threshold) & (np.linalg.norm(fsl[:, :3], axis=1) > _ZERO_LENGTH)
    ours, world = (rows[weighted, :3] for rows in (fsl, mrtrix))
    lengths = np.linalg.norm(ours, axis=1)
    as_b = [np.abs(theirs[weighted] - fsl[weighted, 3] * scale) < SHELL_GAP for scale in (1, lengths**2)]
    for to_world, notes in ((usual, []), qsiprep):
        products = np.abs((ours @ to_world.T * world).sum(axis=1))
        if (products >= _SAME_COSINE * lengths * np.linalg.norm(world, axis=1)).all() and np.any(as_b, axis=0).all():
            return to_world, notes
    raise InputError(
        f"{files.dwi} has two gradient tables that disagree: {files.bvec.name} with its b-values, and "
        f"{files.grad.name}. Remove the wrong one, or name the right one alone, with --grad or with --bval and --bvec."
    )


def read_scheme(bval: Path, bvec: Path, reading: Reading, affine: np.ndarray) -> Gradients:
    """An FSL table that has no image yet, for one stored with this affine. It may be of any length, and lack b=0."""
    bvals, vectors = read_bvals(bval), read_columns(bvec, 3)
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
    return Gradients.of(bvals * weighted, vectors @ ordered(fsl_to_world(affine), reading.gradient_axes).T)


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


def ordered(to_world: np.ndarray, order: str) -> np.ndarray:
    """(3, 3) from a file's vectors to world axes, under a value of `Reading.gradient_axes`."""
    if order == "check":
        return to_world
    return axis_matrix(order.removeprefix(SCANNER)) if order.startswith(SCANNER) else to_world @ axis_matrix(order)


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
