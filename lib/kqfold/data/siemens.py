"""A gradient table as a Siemens diffusion vector set (.dvs)."""

from pathlib import Path

import numpy as np

from kqfold.data.gradients import Gradients
from kqfold.files import atomic_path

# Seen from the foot of the table, the magnet's x points right, y up and z at the viewer. For someone who lies head
# first and supine, those are left, anterior and inferior.
RAS_TO_MAGNET = np.array([-1, 1, -1])


def write_dvs(gradients: Gradients, path: Path) -> None:
    """Write a vector for each volume, in the magnet's axes.

    The scanner takes one b-value, and scales it by each vector's squared length. So the highest shell has length 1.
    """
    highest = gradients.shells[-1]
    lengths = np.sqrt(gradients.shells[gradients.shell] / highest)
    vectors = np.trunc(1e6 * gradients.directions * RAS_TO_MAGNET * lengths[:, None]) / 1e6 + 0.0  # none longer than 1
    lines = [
        f"# {gradients}. Set the b-value to {highest:.0f}. For a patient head first and supine.",
        f"[directions={len(gradients)}]",
        "CoordinateSystem = xyz",
        "Normalisation = none",
        *(f"Vector[{index}] = ( {x:.6f}, {y:.6f}, {z:.6f} )" for index, (x, y, z) in enumerate(vectors)),
    ]
    with atomic_path(path) as temporary:
        temporary.write_text("\n".join([*lines, ""]), encoding="ascii", newline="\r\n")  # the console runs Windows
