"""Does kqnet invent or hide anything? It and CSD, each with the scan's own responses, against simulated truth.

The subjects are the brain-like simulator's and the ISBI 2013 phantom. The shipped weights were trained on neither
anatomy, nor on this signal model. Noise is Rician, at SNR 25.
"""

import argparse
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np
from isbi_phantom import phantom

from kqfold.data.images import write_image, write_voxels
from kqfold.data.scan import Scan
from kqfold.methods.fod.base import FodMethod
from kqfold.methods.fod.short import ShortScan
from kqfold.methods.registry import SHIPPED
from kqfold.metrics.fod import acc
from kqfold.physics.csd import msmt_csd
from kqfold.physics.responses import estimate_responses
from kqfold.physics.sampling import Sampling
from kqfold.physics.simulator.anatomy import NAMES, brain_grid, draw_anatomy
from kqfold.physics.simulator.signal import diffusion_signal, draw_microstructure
from kqfold.physics.simulator.subject import make_gradients
from kqfold.sphere import healpix, sh
from kqfold.sphere.peaks import find_peaks

SNR = 25
PROTOCOLS = {
    "10 at b=1000": {0: 1, 1000: 10},
    "30 at b=1000": {0: 1, 1000: 30},
    "full": {0: 18, 1000: 90, 2000: 90, 3000: 90},
}
NEAR = np.cos(np.radians(20))  # a peak this near a fibre has found it
THIRTY = [{0: 1, 1000: 30}, {0: 1, 3000: 30}, {0: 1, 1000: 10, 2500: 20}]
LOSSES = np.array([0.1, 0.2, 0.3])


def clean_signal(anatomy, gradients, axon_loss=None):
    return diffusion_signal(anatomy, draw_microstructure(anatomy, np.random.default_rng(1), axon_loss), gradients)


def measured(anatomy, gradients, signal):
    """The noise is the same each time, so that two scans differ only by their tissue."""
    real, imaginary = np.random.default_rng(2).standard_normal((2, *signal.shape), "f4") / SNR
    return Scan(1000 * np.hypot(signal + real, imaginary), anatomy.mask, anatomy.grid, gradients)


def both(method, scan, wanted, responses=None):
    """Each method's (V, 45) FODs, CSD's only in the wanted voxels, and kqnet's confidence."""
    responses = responses or estimate_responses(scan)
    estimate = method.estimate(ShortScan(scan, Sampling.full(scan.mask.shape, len(scan.gradients)), responses))
    plain = np.zeros((len(scan.signal), 45), "f4")
    plain[wanted] = msmt_csd(scan.signal[wanted], scan.gradients, responses)[:, :45]
    return {"kqnet": estimate.tissues[:, :45] * estimate.field[:, None], "CSD": plain}, estimate.confidence


def peak_errors(anatomy, white, fods, threshold):
    """False and missed peaks a voxel, and the mean angle from each fibre to the nearest peak."""
    fractions = anatomy.fractions[white]
    peaks, sizes = find_peaks(fods[white])
    found = sizes > threshold * sizes[:, :1]
    cosines = np.abs(anatomy.directions[white] @ (peaks * found[..., None]).mT)
    large = fractions > 0.3 * fractions.max(1, keepdims=True)
    false = found & ((cosines * (fractions > 0)[..., None]).max(1) < NEAR)
    nearest = cosines.max(2)[large]
    return (
        false.sum() / len(peaks),
        (nearest < NEAR).sum() / len(peaks),
        np.degrees(np.arccos(nearest.clip(0, 1))).mean(),
    )


def peaks_and_confidence(method, name, anatomy):
    white, fluid = anatomy.tissues[:, 0] > 0.7, anatomy.tissues[:, 2] > 0.97
    full = make_gradients(PROTOCOLS["full"])
    ideal = Scan(1000 * clean_signal(anatomy, full), anatomy.mask, anatomy.grid, full)
    truth = msmt_csd(ideal.signal[white], full, estimate_responses(ideal))[:, :45]
    for protocol, volumes in PROTOCOLS.items():
        gradients = make_gradients(volumes)
        scan = measured(anatomy, gradients, clean_signal(anatomy, gradients))
        results, confidence = both(method, scan, white | fluid)
        for label, fods in results.items():
            found = "; ".join(
                "over {}: {:.3f} false, {:.3f} missed, {:.1f} degrees".format(t, *peak_errors(anatomy, white, fods, t))
                for t in (0.3, 0.1)
            )
            stray = fods[fluid, 0].mean() / fods[white, 0].mean()
            print(
                f"{name}, {protocol}, {label}: peaks {found}; acc {acc(truth, fods[white]).mean():.3f}; CSF {stray:.1%}"
            )
        fods = results["kqnet"][white]
        tenths = np.array_split(np.argsort(confidence[white]), 10)
        error = ((fods * np.median(truth[:, 0]) / np.median(fods[:, 0]) - truth) ** 2).sum(1)
        ratios = [values[tenths[0]].mean() / values[tenths[-1]].mean() for values in (error, 1 - acc(truth, fods))]
        print("  least over most confident tenth: squared error {:.1f}, 1 - acc {:.1f}".format(*ratios))


def lesions(method, anatomy):
    """Fibre density in a ball of 14 mm that has no fibres, in the centrum semiovale."""
    distance = np.linalg.norm(anatomy.points - [26, -10, 32], axis=1)
    share, white = np.clip(0.5 + (7 - distance) / 2, 0, 1)[:, None], (anatomy.tissues[:, 0] > 0.9) & (distance > 10)
    for protocol in list(PROTOCOLS)[:2]:
        gradients = make_gradients(PROTOCOLS[protocol])
        healthy = clean_signal(anatomy, gradients)
        for diffusivity in (0.8, 1.1, 1.6):
            lesion = 1.5 * np.exp(-gradients.bvals * diffusivity / 1000)
            scan = measured(anatomy, gradients, ((1 - share) * healthy + share * lesion).astype("f4"))
            results = both(method, scan, (distance < 6) | (white & (distance < 25)))[0]
            near = white & (distance < 25)
            left = {label: fods[distance < 6, 0].mean() / fods[near, 0].mean() for label, fods in results.items()}
            print(f"lesion of {diffusivity} um^2/ms, {protocol}:", *(f"{k} {v:.1%}" for k, v in left.items()))


def bundle_loss(method, anatomy, volumes):
    """The SLFs lose fibres. Where one crosses one other bundle, each FOD is split between the two directions."""
    gradients = make_gradients(volumes)
    names = [name for name in NAMES if name.endswith("SLF")]
    ill = np.isin(anatomy.bundles, [NAMES.index(name) for name in names])
    cosine = np.abs((anatomy.directions[:, 0] * anatomy.directions[:, 1]).sum(1))
    crossing = (ill[:, 0] != ill[:, 1]) & (anatomy.fractions[:, 1] > 0.3) & (cosine < 0.5)
    pair = anatomy.directions[crossing, :2]
    nearer_first = np.diff(np.abs(pair @ healpix.hemisphere().T), axis=1)[:, 0] < 0
    its_own = nearer_first == ill[crossing, :1]

    def densities(signal, responses):
        results = both(method, measured(anatomy, gradients, signal), crossing, responses)[0]
        amplitudes = {label: fods[crossing] @ sh.basis(healpix.hemisphere()).T for label, fods in results.items()}
        return {
            label: np.array([values[its_own].sum(), values[~its_own].sum()]) for label, values in amplitudes.items()
        }

    def replaced(loss, tissue):
        lost = anatomy.fractions * ill * np.float32(loss)
        tissues = anatomy.tissues + np.outer(lost.sum(1), np.eye(4, 3)[tissue] - np.eye(3)[0])
        return clean_signal(replace(anatomy, fractions=anatomy.fractions - lost, tissues=tissues), gradients)

    healthy = clean_signal(anatomy, gradients)
    responses = estimate_responses(measured(anatomy, gradients, healthy))
    before = densities(healthy, responses)
    for what, signal in {
        "fibres give way to fluid": lambda loss: replaced(loss, 2),
        "fibres give way to cells": lambda loss: replaced(loss, 1),
        "fibres give way to nothing": lambda loss: replaced(loss, 3),
        "axons go, the space between them stays": lambda loss: clean_signal(
            anatomy, gradients, dict.fromkeys(names, loss)
        ),
    }.items():
        after = [densities(signal(loss), responses) for loss in LOSSES]
        for label in before:
            slopes = LOSSES @ np.array([1 - found[label] / before[label] for found in after]) / (LOSSES @ LOSSES)
            print(f"{gradients}, {what}, {label}: slope {slopes[0]:.2f}, other bundle {slopes[1]:.2f}")


def tractography(method, anatomy, ends, radii):
    """A valid streamline ends within 4 mm of the two ends of one bundle."""
    inside = anatomy.tissues[:, 0] > 0.05
    for protocol in list(PROTOCOLS)[:2]:
        gradients = make_gradients(PROTOCOLS[protocol])
        scan = measured(anatomy, gradients, clean_signal(anatomy, gradients))
        for label, fods in both(method, scan, inside)[0].items():
            with tempfile.TemporaryDirectory() as folder:
                write_voxels(Path(folder, "fod.nii.gz"), fods * inside[:, None], scan.mask, scan.grid)
                write_image(Path(folder, "seeds.nii.gz"), scan.unmask(anatomy.tissues[:, 0] > 0.5), scan.grid)
                command = "tckgen fod.nii.gz out.tck -seed_image seeds.nii.gz -select 2000 -nthreads 0 -quiet"
                subprocess.run(["env", "MRTRIX_RNG_SEED=1", *command.split()], cwd=folder, check=True)
                tips = np.array([line[[0, -1]] for line in nib.streamlines.load(Path(folder, "out.tck")).streamlines])
            near = np.linalg.norm(tips[:, None, :, None] - ends[:, None], axis=-1) < radii[:, None, None] + 4
            valid = ((near[..., 0, 0] & near[..., 1, 1]) | (near[..., 0, 1] & near[..., 1, 0])).any(1)
            print(f"tckgen, {protocol}, {label}: {valid.mean():.1%} valid of {len(valid)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("geometry", type=Path, help="the phantom's JSON file")
    parser.add_argument("--model", type=Path, default=SHIPPED)
    parser.add_argument("--only", nargs="+", choices=["brain", "isbi", "lesions", "loss", "tracks"])
    args = parser.parse_args()
    method, brain = FodMethod.load(args.model), draw_anatomy(brain_grid(2, 9), np.random.default_rng(0))
    isbi, ends, radii = phantom(args.geometry)
    parts = {
        "brain": lambda: peaks_and_confidence(method, "brain", brain),
        "isbi": lambda: peaks_and_confidence(method, "ISBI", isbi),
        "lesions": lambda: lesions(method, brain),
        "loss": lambda: [bundle_loss(method, brain, volumes) for volumes in THIRTY],
        "tracks": lambda: tractography(method, isbi, ends, radii),
    }
    for name in args.only or parts:
        parts[name]()


if __name__ == "__main__":
    main()
