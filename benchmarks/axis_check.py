"""Count how often the gradient-axis check refuses right tables, and names the mend for wrong ones, on real scans."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from kqfold.data.coherence import ORDERS, Coherence, measure_coherence
from kqfold.data.files import ScanFiles
from kqfold.data.gradients import Gradients, fsl_to_world
from kqfold.data.read import read_scan
from kqfold.data.scan import Scan
from kqfold.data.table import axis_matrix


def spoilt(scan: Scan, order: str) -> Coherence | None:
    """The evidence from a table that `order` would mend."""
    to_world = fsl_to_world(scan.grid.stored_affine)
    directions = scan.gradients.directions @ to_world @ axis_matrix(order) @ to_world.T
    return measure_coherence(replace(scan, gradients=Gradients.of(scan.gradients.bvals, directions)), to_world)


def random_part(scan: Scan, dense: np.ndarray, random: np.random.Generator) -> Scan:
    """A box, a slab or (seldom) the whole brain; half the time, with only 6 to 15 random directions."""
    box = [slice(None)] * 3
    point = random.choice(np.argwhere(scan.mask))
    kind = random.choice(["box", "slab", "whole"], p=[0.3, 0.6, 0.1])
    if kind == "box":
        box = [slice(max(0, p - k), p + k) for p, k in zip(point, random.integers(6, 20, 3), strict=True)]
    elif kind == "slab":
        axis = random.integers(3)
        box[axis] = slice(point[axis], point[axis] + random.choice([1, 2, 3, 5, 8]))
    mask = scan.mask[*box]
    part = Scan.of(dense[*box], mask, replace(scan.grid, shape=mask.shape), scan.gradients)
    if kind != "whole" and random.random() < 0.5:
        return part
    weighted = random.choice(np.flatnonzero(~scan.gradients.b0), random.choice([6, 7, 10, 15]), replace=False)
    return part.select([scan.gradients.b0.argmax(), *weighted])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scans", type=Path, nargs="+")
    parser.add_argument("--parts", type=int, default=300)
    args = parser.parse_args()
    random = np.random.default_rng(2)
    for path in args.scans:
        scan = read_scan(ScanFiles(dwi=path))
        dense = scan.unmask(scan.signal)
        parts = [spoilt(random_part(scan, dense, random), "x,y,z") for _ in range(args.parts)]
        refused = sum(part.is_against_table for part in parts if part)
        wrong = [spoilt(scan, order) for order in ORDERS[1:]]
        named = sum(c.is_against_table and c.scores[i] > c.scores.max() - 1e-4 for i, c in enumerate(wrong, 1) if c)
        print(f"{path.name}: {refused} of {args.parts} right parts refused; {named} of 23 wrong orders named")


if __name__ == "__main__":
    main()
