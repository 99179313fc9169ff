"""Streamlines as files, in world mm."""

from pathlib import Path

import numpy as np

from kqfold.bundles.tracking import Tracks

_TCK_HEADER_BYTES = 128  # room for any count


def write_tck(path: Path, tracks: Tracks, step_mm: float) -> None:
    """MRtrix3's format: NaN ends a streamline, and infinity the file. nibabel's writer takes longer than tracking."""
    header = f"mrtrix tracks\ncount: {len(tracks)}\nstep_size: {step_mm:g}\ndatatype: Float32LE\n"
    header += f"file: . {_TCK_HEADER_BYTES}\nEND\n"
    points = np.vstack([np.insert(tracks.points[:, :3], tracks.stops, np.nan, axis=0), np.full(3, np.inf)])
    path.write_bytes(header.encode().ljust(_TCK_HEADER_BYTES, b"\0") + points.astype("<f4").tobytes())


def write_vtk(path: Path, tracks: Tracks) -> None:
    """Legacy VTK polylines. 3D Slicer takes their axes from the title's SPACE tag, and without one may assume LPS."""
    lines = np.insert(np.arange(len(tracks.points)), tracks.starts, tracks.stops - tracks.starts)
    header = "# vtk DataFile Version 3.0\nkqfold streamlines. SPACE=RAS\nBINARY\nDATASET POLYDATA\n"
    parts = [
        f"{header}POINTS {len(tracks.points)} float\n".encode(),
        tracks.points[:, :3].astype(">f4").tobytes(),
        f"\nLINES {len(tracks)} {len(lines)}\n".encode(),
        lines.astype(">i4").tobytes(),
        b"\n",
    ]
    path.write_bytes(b"".join(parts))
