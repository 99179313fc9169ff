"""The scans that weights trained on random simulated protocols can serve."""

import numpy as np

from kqfold.data.table import fixes_a_tensor
from kqfold.errors import InputError
from kqfold.methods.fod.kqnet.inputs import FURTHEST_SLICE
from kqfold.methods.fod.short import ShortScan
from kqfold.sphere import healpix

# What is measured, its units, the trained range, and the range beyond which a scan is refused.
RANGES = {
    "directions": ("", (6, 300), (6, np.inf)),
    "highest b-value": (" s/mm^2", (700, 3000), (400, 10_000)),
    "voxel width": (" mm", (1.25, 3.0), (0.5, 6.0)),
    "white-matter diffusivity": (" um^2/ms", (0.45, 1.05), (0.1, 2.5)),
}
SLACK = 1.06  # scanners round, and training went a little past each end
WIDEST_GAP = np.radians(55)  # from any direction to the nearest measured one; six even ones leave 37 degrees


def check(short: ShortScan, axis: int) -> list[str]:
    """Refuse a scan that the weights can't serve, and return a warning for each way in which it is unusual."""
    gradients, size = short.scan.gradients, short.scan.grid.voxel_size
    if not fixes_a_tensor(gradients):
        raise InputError(
            f"The scan has {gradients}. kqnet needs b=0 and 6 different directions, not all on one plane or cone."
        )
    if short.images is not None:
        raise InputError("These weights were trained with all of k-space. Train or fine-tune kqnet in a study.")
    # Diffusivity is read nearest to b=1000, and brought to that b-value as white matter's roughly falls with b.
    shell = 1 + int(np.abs(np.log(gradients.shells[1:] / 1000)).argmin())
    b, means = gradients.shells[shell] / 1000, short.responses.for_shells(gradients.shells).wm[:, 0]
    found = {
        "directions": int((~gradients.b0).sum()),
        "highest b-value": gradients.shells[-1],
        "voxel width": np.sqrt(size.prod() / size[axis]),
        "white-matter diffusivity": np.log(means[0] / max(means[shell], 1e-9 * means[0])) / b * (0.78 + 0.22 * b),
    }
    warnings = []
    for what, (units, (low, high), (least, most)) in RANGES.items():
        value = f"{found[what]:.4g}" if found[what] > 10 else f"{found[what]:.2g}"
        stated = f"{what}: the scan has {value}{units}, and kqnet was trained on {low:g} to {high:g}."
        if not least <= found[what] <= most:
            raise InputError(f"Too far outside the trained range in {stated} Use kqfold fod, or train in a study.")
        if not low / SLACK <= found[what] <= high * SLACK:
            warnings.append(f"Warning: outside the trained range in {stated}")
    if size[axis] > FURTHEST_SLICE:
        warnings.append(f"The slices lie {size[axis]:.3g} mm apart, so each was reconstructed without its neighbours.")
    gap = np.arccos(np.abs(healpix.hemisphere() @ gradients.directions.T).max(1).min())
    if gap > WIDEST_GAP:
        warnings.append(
            f"Warning: some orientations lie {np.degrees(gap):.0f} degrees from every measured direction. "
            "kqnet was trained on directions that cover the sphere."
        )
    return warnings
