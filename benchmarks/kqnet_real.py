"""kqnet on real scans, beside CSD and CSD smoothed within slices.

short DWI MASK    a multi-shell scan cut to five short protocols, each against MSMT-CSD of the volumes left out
tensors DWI MASK  FA from its low shell: what six directions are worth, and the fit to `kqfold upsample`'s output
halves DWI        ten directions of a single-shell scan, against CSD of the others
agree DWI DWI     two scans of one head in one place, at different slice angles, against each other

`short` needs MRtrix3, for the whole scan's responses.
"""

import argparse
from pathlib import Path

import numpy as np
from kqnet_scores import by_csd, by_kqnet, calibration, fitted_fa, peak_outcomes, worth
from scipy import ndimage

from kqfold.data.files import ScanFiles
from kqfold.data.read import read_scan
from kqfold.methods.fod.base import FodMethod
from kqfold.methods.registry import SHIPPED, MethodSettings
from kqfold.methods.upsample.base import Upsampler
from kqfold.metrics.crossings import ReferencePeaks, peaks_over
from kqfold.metrics.fod import acc, white_matter
from kqfold.physics.responses import estimate_responses
from kqfold.physics.tensors import fit_tensors, fractional_anisotropy
from kqfold.sphere.peaks import FIBRE_SHARE, find_peaks
from kqfold.sphere.spread import spread_subset
from kqfold.studies.upsample.targets import fill_shells, joined

PROTOCOLS = {"6": (6, 0), "10": (10, 0), "20": (20, 0), "20 high": (0, 20), "10+20": (10, 20)}  # low and high shell


def reconstructions(method, scan, responses=None):
    """Each method's maps, and the `unit` of its FODs. CSD gets `responses`; kqnet always finds its own."""
    own, responses = method.own_responses(scan), responses or estimate_responses(scan)
    plain = by_csd(scan, responses, slice(None)) | {"unit": responses.wm[0, 0]}
    smoothed = ndimage.gaussian_filter(scan.unmask(plain["fods"]), 0.6, axes=(0, 1))[scan.mask]
    kqnet = by_kqnet(method, scan, own) | {"unit": own.wm[0, 0]}
    return {"kqnet": kqnet, "CSD": plain, "smoothed": {"fods": smoothed, "unit": plain["unit"]}}


def shell_near(scan, b):
    return np.flatnonzero(scan.gradients.shell == np.abs(scan.gradients.shells - b).argmin())


def cut(scan, low, high=0):
    """The volumes of a short scan: the first b=0, and well-spread ones of the shells nearest b=1000 and 3000."""
    chosen = (
        members[spread_subset(scan.gradients.directions[members], count)]
        for members, count in ((shell_near(scan, 1000), low), (shell_near(scan, 3000), high))
    )
    return np.r_[scan.gradients.b0.argmax(), *chosen]


def without(scan, volumes):
    return scan.select(np.setdiff1d(np.arange(len(scan.gradients)), volumes))


def scores(reference, peaks, fods):
    gain, crossings = np.median(reference[:, 0]) / np.median(fods[:, 0]), peaks.scores(fods)
    return {
        "acc": acc(reference, fods).mean(),
        "resolved": crossings["resolved"].mean(),
        "false": crossings["false_peaks"].mean(),
        "density": np.abs(gain * fods[:, 0] - reference[:, 0]).mean() / reference[:, 0].mean(),
        "scale": 1 / gain,
    }


def compare(title, results, others, responses, white):
    """Print each method's scores against CSD of the `others`, and return kqnet's peak outcomes."""
    reference = by_csd(others, responses, white)
    fods = reference["fods"][white]
    weighted = np.flatnonzero(~others.gradients.b0)
    by_shell = weighted[np.argsort(others.gradients.shell[weighted], kind="stable")]
    halves = (by_csd(without(others, by_shell[half::2]), responses, white)["fods"][white] for half in (0, 1))
    peaks = ReferencePeaks.of(fods, halves)
    for label, result in results.items():
        found = scores(fods, peaks, result["fods"][white] * result["unit"] / responses.wm[0, 0])
        print(f"{title}, {label}:", *(f"{name} {value:.3f}" for name, value in found.items()))
    kqnet = results["kqnet"]
    low, *_, high = np.array_split(1 - acc(fods, kqnet["fods"][white])[np.argsort(kqnet["confidence"][white])], 10)
    print(f"  1 - acc of the least over the most confident tenth: {low.mean() / high.mean():.1f}")
    return peak_outcomes(kqnet, white, peaks_over(fods, FIBRE_SHARE))


def short(method, dwi, mask):
    scan = read_scan(ScanFiles(dwi=dwi, mask=mask))
    responses, outcomes = estimate_responses(scan, "mrtrix"), []
    for name, counts in PROTOCOLS.items():
        kept = cut(scan, *counts)
        results, others = reconstructions(method, scan.select(kept), responses), without(scan, kept)
        white = white_matter(by_csd(others, responses, slice(None))["tissues"])
        outcomes.append(compare(name, results, others, responses, white))
    print("probability -> true:", calibration(outcomes))
    whole = reconstructions(method, scan)
    kqnet, plain = (np.median(whole[label]["fods"][white, 0]) * whole[label]["unit"] for label in ("kqnet", "CSD"))
    print(f"whole scan: median density over that of kqfold fod {kqnet / plain:.3f}")


def tensors(method, dwi, mask):
    """The reference is a fit to the other b=0 volumes and the low shell's other directions."""
    scan = read_scan(ScanFiles(dwi=dwi, mask=mask))
    white = white_matter(by_csd(scan, estimate_responses(scan), slice(None))["tissues"])
    scan = scan.select(np.r_[np.flatnonzero(scan.gradients.b0), shell_near(scan, 1000)])
    upsampler = Upsampler.build(MethodSettings(method="kqnet"))
    upsampler.kqnet = method

    def fa_by_kqnet(part):
        return by_kqnet(method, part, method.own_responses(part))["fa"][white]

    for count in (6, 10, 20):
        part, reference = scan.select(cut(scan, count)), fitted_fa(without(scan, cut(scan, count)), white)
        added = fill_shells(part.gradients, 90)
        longer = np.c_[part.signal, upsampler.predict(part, added)][white]
        upsampled = fractional_anisotropy(fit_tensors(longer, joined(part.gradients, added)))
        found = {"kqnet": fa_by_kqnet(part), "fit": fitted_fa(part, white), "upsampled": upsampled}
        errors = {label: fa - reference for label, fa in found.items()}
        print(f"{count}:", *(f"{k} error {np.abs(e).mean():.4f} bias {e.mean():.3f};" for k, e in errors.items()))
    most = len(shell_near(scan, 1000)) // 2
    reference = fitted_fa(without(scan, cut(scan, most)), white)
    plain = {n: np.abs(fitted_fa(scan.select(cut(scan, n)), white) - reference).mean() for n in (6, 8, 10, most)}
    print("six directions are worth", worth(np.abs(fa_by_kqnet(scan.select(cut(scan, 6))) - reference).mean(), plain))


def anisotropic(scan):
    return fitted_fa(scan, slice(None)) > 0.3


def halves(method, dwi):
    """Two tissues can't tell white matter from grey, so voxels are chosen by the whole scan's FA."""
    scan = read_scan(ScanFiles(dwi=dwi))
    responses, kept = estimate_responses(scan), cut(scan, 10)
    white = anisotropic(scan) & ndimage.binary_erosion(scan.mask, iterations=2)[scan.mask]
    others = without(scan, kept[1:])
    results = reconstructions(method, scan.select(kept), responses)
    compare(f"10 against {others.gradients}", results, others, responses, white)


def agree(method, first, second):
    """The second scan's FODs are interpolated to the first's voxels, where FA is over 0.3 and both have data."""
    one, two = (read_scan(ScanFiles(dwi=dwi)) for dwi in (first, second))
    to_second = np.linalg.solve(two.grid.affine, one.grid.affine)
    places = (np.argwhere(one.mask) @ to_second[:3, :3].T + to_second[:3, 3]).T

    def moved(values):
        return ndimage.map_coordinates(two.unmask(values), places, order=1)

    white = anisotropic(one) & (moved(np.ones(len(two.signal))) > 0.99)
    here, there = (reconstructions(method, scan) for scan in (one, two))
    for label in here:
        pair = here[label]["fods"][white], np.stack([moved(column) for column in there[label]["fods"].T], 1)[white]
        cosine = np.abs(np.prod([find_peaks(fods, 1)[0][:, 0] for fods in pair], 0).sum(1)).clip(0, 1)
        angle = np.median(np.degrees(np.arccos(cosine)))
        print(f"{label}: acc {acc(*pair).mean():.3f}, largest peaks a median {angle:.1f} degrees apart")


def main():
    tests = {"short": short, "tensors": tensors, "halves": halves, "agree": agree}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=list(tests))
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--model", type=Path, default=SHIPPED)
    args = parser.parse_args()
    tests[args.what](FodMethod.load(args.model), *args.files)


if __name__ == "__main__":
    main()
