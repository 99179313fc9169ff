"""kqnet on real scans, beside CSD and CSD smoothed within slices.

short DWI MASK   a multi-shell scan cut to 6, 10, 20 and 30 directions near b=1000, against MSMT-CSD of all of it
halves DWI       ten directions of a single-shell scan, against CSD of the others
agree DWI DWI    two scans of one head in one place, at different slice angles, against each other
"""

import argparse
from pathlib import Path

import numpy as np
from scipy import ndimage

from kqfold.data.files import ScanFiles
from kqfold.data.read import read_scan
from kqfold.methods.fod.base import FodMethod
from kqfold.methods.fod.short import ShortScan
from kqfold.methods.registry import SHIPPED
from kqfold.metrics.fod import acc, peak_scores, squared_error, white_matter
from kqfold.physics.csd import msmt_csd
from kqfold.physics.responses import estimate_responses
from kqfold.physics.sampling import Sampling
from kqfold.physics.tensors import fit_tensors, fractional_anisotropy
from kqfold.sphere.peaks import find_peaks
from kqfold.sphere.spread import spread_subset


def reconstructions(method, scan, responses=None):
    """(V, 45) FODs by each method, and kqnet's confidence. CSD gets `responses`; kqnet always finds its own."""
    own = estimate_responses(scan)
    estimate = method.estimate(ShortScan(scan, Sampling.full(scan.mask.shape, len(scan.gradients)), own))
    plain = msmt_csd(scan.signal, scan.gradients, responses or own)[:, :45]
    smoothed = ndimage.gaussian_filter(scan.unmask(plain), 0.6, axes=(0, 1))[scan.mask]
    kqnet = estimate.tissues[:, :45] * estimate.field[:, None]
    return {"kqnet": kqnet, "CSD": plain, "smoothed": smoothed}, estimate.confidence


def cut(scan, count):
    """The first b=0, and well-spread volumes of the shell nearest b=1000."""
    gradients = scan.gradients
    members = np.flatnonzero(gradients.shell == np.abs(gradients.shells - 1000).argmin())
    return np.r_[gradients.b0.argmax(), members[spread_subset(gradients.directions[members], count)]]


def score(title, reference, white, results, confidence):
    truth = reference[white, :45]
    for label, fods in results.items():
        fods = fods[white] * np.median(truth[:, 0]) / np.median(fods[white, 0])
        errors = squared_error(truth, fods)
        scores = {"acc": acc(truth, fods), "nmse": errors, **peak_scores(truth, fods)}
        print(f"{title}, {label}:", *(f"{name} {values.mean():.3f}" for name, values in scores.items()))
        if label == "kqnet":
            low, *_, high = np.array_split(np.argsort(confidence[white]), 10)
            ratios = [values[low].mean() / values[high].mean() for values in (errors, 1 - scores["acc"])]
            print("  least over most confident tenth: squared error {:.1f}, 1 - acc {:.1f}".format(*ratios))


def anisotropic(scan):
    return fractional_anisotropy(fit_tensors(scan.signal, scan.gradients)) > 0.3


def short(method, dwi, mask):
    scan = read_scan(ScanFiles(dwi=dwi, mask=mask))
    responses = estimate_responses(scan)
    reference = msmt_csd(scan.signal, scan.gradients, responses)
    for count in (6, 10, 20, 30):
        found = reconstructions(method, scan.select(cut(scan, count)), responses)
        score(f"{count} directions", reference, white_matter(reference), *found)


def halves(method, dwi):
    """Two tissues can't tell white matter from grey, so voxels are chosen by the whole scan's FA."""
    scan = read_scan(ScanFiles(dwi=dwi))
    responses, kept = estimate_responses(scan), cut(scan, 10)
    white = anisotropic(scan) & ndimage.binary_erosion(scan.mask, iterations=2)[scan.mask]
    others = scan.select(np.setdiff1d(np.arange(len(scan.gradients)), kept[1:]))
    reference = msmt_csd(others.signal * white[:, None], others.gradients, responses)
    score(f"10 against {others.gradients}", reference, white, *reconstructions(method, scan.select(kept), responses))


def agree(method, first, second):
    """The second scan's FODs are interpolated to the first's voxels, where FA is over 0.3 and both have data."""
    one, two = (read_scan(ScanFiles(dwi=dwi)) for dwi in (first, second))
    to_second = np.linalg.solve(two.grid.affine, one.grid.affine)
    places = (np.argwhere(one.mask) @ to_second[:3, :3].T + to_second[:3, 3]).T

    def moved(values):
        return ndimage.map_coordinates(two.unmask(values), places, order=1)

    white = anisotropic(one) & (moved(np.ones(len(two.signal))) > 0.99)
    here, there = (reconstructions(method, scan)[0] for scan in (one, two))
    for label in here:
        pair = here[label][white], np.stack([moved(column) for column in there[label].T], 1)[white]
        cosine = np.abs(np.prod([find_peaks(fods, 1)[0][:, 0] for fods in pair], 0).sum(1)).clip(0, 1)
        angle = np.median(np.degrees(np.arccos(cosine)))
        print(f"{label}: acc {acc(*pair).mean():.3f}, largest peaks a median {angle:.1f} degrees apart")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["short", "halves", "agree"])
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--model", type=Path, default=SHIPPED)
    args = parser.parse_args()
    {"short": short, "halves": halves, "agree": agree}[args.what](FodMethod.load(args.model), *args.files)


if __name__ == "__main__":
    main()
