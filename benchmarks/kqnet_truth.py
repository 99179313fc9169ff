"""Does kqnet invent or hide anything? It and CSD, each with the scan's own responses, against simulated truth.

The subjects are the brain-like simulator's and the ISBI 2013 phantom. The shipped weights were trained on neither
anatomy, nor on this signal model. Noise is Rician, at SNR 25.
"""

import argparse
import subprocess
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np
import torch
from isbi_phantom import phantom
from kqnet_real import cut, without
from kqnet_scores import by_csd, by_kqnet, calibration, fitted_fa, peak_outcomes, worth

from kqfold.data.images import write_image, write_voxels
from kqfold.data.scan import Scan
from kqfold.methods.fod.base import FodMethod
from kqfold.methods.fod.kqnet.examples import Examples
from kqfold.methods.fod.kqnet.fibres import with_fibre_peaks
from kqfold.methods.registry import SHIPPED
from kqfold.metrics.crossings import SAME_FIBRE
from kqfold.metrics.fod import acc
from kqfold.physics.responses import estimate_responses
from kqfold.physics.simulator.anatomy import NAMES, brain_grid, draw_anatomy
from kqfold.physics.simulator.signal import diffusion_signal, draw_microstructure
from kqfold.physics.simulator.subject import make_gradients
from kqfold.sphere import healpix, sh
from kqfold.sphere.peaks import FIBRE_SHARE, find_peaks
from kqfold.stages.tissue_blocks import tissue_blocks

SNR = 25
PROTOCOLS = {
    "10 at b=1000": {0: 1, 1000: 10},
    "30 at b=1000": {0: 1, 1000: 30},
    "full": {0: 18, 1000: 90, 2000: 90, 3000: 90},
}
THIRTY = [{0: 1, 1000: 30}, {0: 1, 3000: 30}, {0: 1, 1000: 10, 2500: 20}]
LOSSES = np.array([0.1, 0.2, 0.3])
LEAST_CHANGE = 0.02  # in FA or free water; a smaller true change gives no slope


def clean_signal(anatomy, gradients, axon_loss=None):
    return diffusion_signal(anatomy, draw_microstructure(anatomy, np.random.default_rng(1), axon_loss), gradients)


def measured(anatomy, gradients, signal):
    """The noise is the same each time, so that two scans differ only by their tissue."""
    real, imaginary = np.random.default_rng(2).standard_normal((2, *signal.shape), "f4") / SNR
    return Scan(1000 * np.hypot(signal + real, imaginary), anatomy.mask, anatomy.grid, gradients)


def both(method, scan, wanted, like=None):
    """Each method's maps, CSD's only in the wanted voxels. The responses are those of the scan `like`, or its own."""
    like = like or scan
    kqnet = by_kqnet(method, scan, method.own_responses(like))
    return {"kqnet": kqnet, "CSD": by_csd(scan, estimate_responses(like), wanted)}


def noise_free(anatomy, signal_of, wanted, responses=None):
    """The maps of a full scan without noise. `signal_of` gives a table's signal."""
    full = make_gradients(PROTOCOLS["full"])
    ideal = Scan(1000 * signal_of(full).astype("f4"), anatomy.mask, anatomy.grid, full)
    responses = responses or estimate_responses(ideal)
    return by_csd(ideal, responses, wanted) | {"responses": responses}


def peak_errors(anatomy, white, fods, threshold):
    """False and missed peaks a voxel, and the mean angle from each fibre to the nearest peak."""
    fractions = anatomy.fractions[white]
    peaks, sizes = find_peaks(fods[white])
    found = sizes > threshold * sizes[:, :1]
    cosines = np.abs(anatomy.directions[white] @ (peaks * found[..., None]).mT)
    large = fractions > 0.3 * fractions.max(1, keepdims=True)
    false = found & ((cosines * (fractions > 0)[..., None]).max(1) < SAME_FIBRE)
    nearest = cosines.max(2)[large]
    return (
        false.sum() / len(peaks),
        (nearest < SAME_FIBRE).sum() / len(peaks),
        np.degrees(np.arccos(nearest.clip(0, 1))).mean(),
    )


def peaks_and_confidence(method, name, anatomy):
    white, fluid = anatomy.tissues[:, 0] > 0.7, anatomy.tissues[:, 2] > 0.97
    truth = noise_free(anatomy, partial(clean_signal, anatomy), white)["fods"][white]
    fractions, outcomes = anatomy.fractions[white], []
    fibres = anatomy.directions[white] * (fractions > FIBRE_SHARE * fractions.max(1, keepdims=True))[..., None]
    for protocol, volumes in PROTOCOLS.items():
        gradients = make_gradients(volumes)
        scan = measured(anatomy, gradients, clean_signal(anatomy, gradients))
        results = both(method, scan, white | fluid)
        outcomes.append(peak_outcomes(results["kqnet"], white, fibres))
        for label, fods in ((label, result["fods"]) for label, result in results.items()):
            found = "; ".join(
                "over {}: {:.3f} false, {:.3f} missed, {:.1f} degrees".format(t, *peak_errors(anatomy, white, fods, t))
                for t in (0.3, 0.1)
            )
            stray = fods[fluid, 0].mean() / fods[white, 0].mean()
            print(
                f"{name}, {protocol}, {label}: peaks {found}; acc {acc(truth, fods[white]).mean():.3f}; CSF {stray:.1%}"
            )
        fods = results["kqnet"]["fods"][white]
        tenths = np.array_split(np.argsort(results["kqnet"]["confidence"][white]), 10)
        error = ((fods * np.median(truth[:, 0]) / np.median(fods[:, 0]) - truth) ** 2).sum(1)
        ratios = [values[tenths[0]].mean() / values[tenths[-1]].mean() for values in (error, 1 - acc(truth, fods))]
        print("  least over most confident tenth: squared error {:.1f}, 1 - acc {:.1f}".format(*ratios))
    print(f"{name}, probability -> true:", calibration(outcomes))


def training_tissue(method, blocks=24, steps=40):
    """The calibration of peaks on fresh blocks of the kind that the weights were trained on."""
    with tempfile.TemporaryDirectory() as folder, torch.inference_mode():
        tissue_blocks(blocks, [2**20], Path(folder, "blocks"))
        outcomes = []
        for batch in Examples([Path(folder, "blocks")]).batches(np.random.default_rng(0), steps, 8):
            found = method.network(method.network.place(batch))
            logits = np.sqrt(4 * np.pi) * found.fibre_logits.numpy()
            result = {"fods": with_fibre_peaks(found.iterates[-1][:, :45].numpy(), logits), "fibre_logits": logits}
            white = (batch["mask"].ravel() > 0) & (batch["target"][..., 0].ravel() > 0.5)
            outcomes.append(peak_outcomes(result, white, batch["fibres"].reshape(-1, 4, 3)[white]))
    print("training tissue, probability -> true:", calibration(outcomes))


def noisy_reference(method, anatomy):
    """FA's error from 20 directions, against the truth, and against a fit to 10 more, as real scans are scored."""
    white, gradients = anatomy.tissues[:, 0] > 0.7, make_gradients({0: 6, 1000: 30})
    scan = measured(anatomy, gradients, clean_signal(anatomy, gradients))
    part = scan.select(cut(scan, 20))
    found = {"kqnet": by_kqnet(method, part, method.own_responses(part))["fa"][white], "fit": fitted_fa(part, white)}
    references = {
        "the truth": noise_free(anatomy, partial(clean_signal, anatomy), white)["fa"][white],
        "the other 10": fitted_fa(without(scan, cut(scan, 20)), white),
    }
    for name, reference in references.items():
        errors = {label: fa - reference for label, fa in found.items()}
        print(
            f"against {name}:", *(f"{k} error {np.abs(e).mean():.3f} bias {e.mean():.3f};" for k, e in errors.items())
        )


def protocols(method, anatomy):
    """White matter's median density under several protocols, and what six directions are worth for FA."""
    white = anatomy.tissues[:, 0] > 0.7
    true_fa = noise_free(anatomy, partial(clean_signal, anatomy), white)["fa"][white]

    def scanned(volumes):
        gradients = make_gradients({0: 1} | volumes)
        return measured(anatomy, gradients, clean_signal(anatomy, gradients))

    plain = {n: np.abs(fitted_fa(scanned({1000: n}), white) - true_fa).mean() for n in (6, 10, 15, 20, 30, 45, 90)}
    for scan in map(scanned, ({1000: 6}, {1000: 10}, {1000: 30}, {1000: 10, 2500: 20})):
        responses = method.own_responses(scan)
        result = by_kqnet(method, scan, responses)
        density, error = np.median(result["fods"][white, 0]) * responses.wm[0, 0], result["fa"][white] - true_fa
        fa = f"FA error {np.abs(error).mean():.3f}, bias {error.mean():.3f}, worth {worth(np.abs(error).mean(), plain)}"
        print(f"{scan.gradients}: density in signal units {density:.0f}; {fa}")
    print("a tensor fit's FA error:", *(f"{count} directions {error:.3f};" for count, error in plain.items()))


def map_slopes(found, true):
    """The slopes of FA's and free water's changes against those without noise. Each is a list of changes in maps."""
    words = []
    for name in ("fa", "free_water"):
        ours, theirs = (np.array([change[name] for change in changes]) for changes in (found, true))
        slope = f"{ours @ theirs / (theirs @ theirs):.2f}" if abs(theirs[-1]) > LEAST_CHANGE else "none"
        words.append(f"{name} slope {slope} ({ours[-1]:+.3f} for {theirs[-1]:+.3f})")
    return ", ".join(words)


def change(after, before, voxels):
    return {name: (after[name] - before[name])[voxels].mean() for name in ("fa", "free_water")}


def lesions(method, anatomy):
    """Fibre density in a ball of 14 mm that has no fibres, in the centrum semiovale."""
    distance = np.linalg.norm(anatomy.points - [26, -10, 32], axis=1)
    share, white = np.clip(0.5 + (7 - distance) / 2, 0, 1)[:, None], (anatomy.tissues[:, 0] > 0.9) & (distance > 10)
    core, near = distance < 6, white & (distance < 25)

    def signal(diffusivity, gradients):
        lesion = 1.5 * np.exp(-gradients.bvals * diffusivity / 1000)
        return ((1 - share) * clean_signal(anatomy, gradients) + share * lesion).astype("f4")

    healthy = noise_free(anatomy, partial(clean_signal, anatomy), core)
    ill = {each: noise_free(anatomy, partial(signal, each), core, healthy["responses"]) for each in (0.8, 1.1, 1.6)}
    for protocol in list(PROTOCOLS)[:2]:
        gradients = make_gradients(PROTOCOLS[protocol])
        before = both(method, measured(anatomy, gradients, clean_signal(anatomy, gradients)), core)
        for diffusivity, truth in ill.items():
            results = both(method, measured(anatomy, gradients, signal(diffusivity, gradients)), core | near)
            for label, result in results.items():
                left = result["fods"][core, 0].mean() / result["fods"][near, 0].mean()
                maps = map_slopes([change(result, before[label], core)], [change(truth, healthy, core)])
                print(f"lesion of {diffusivity} um^2/ms, {protocol}, {label}: density {left:.1%}, {maps}")


def bundle_loss(method, anatomy):
    """The SLFs lose fibres. Where one crosses one other bundle, each FOD is split between the two directions."""
    names = [name for name in NAMES if name.endswith("SLF")]
    ill = np.isin(anatomy.bundles, [NAMES.index(name) for name in names])
    cosine = np.abs((anatomy.directions[:, 0] * anatomy.directions[:, 1]).sum(1))
    crossing = (ill[:, 0] != ill[:, 1]) & (anatomy.fractions[:, 1] > 0.3) & (cosine < 0.5)
    pair = anatomy.directions[crossing, :2]
    nearer_first = np.diff(np.abs(pair @ healpix.hemisphere().T), axis=1)[:, 0] < 0
    its_own = nearer_first == ill[crossing, :1]

    def densities(result):
        """The FOD's integral on each bundle's side, then its amplitude along each."""
        amplitudes = result["fods"][crossing] @ sh.basis(healpix.hemisphere()).T
        along = (sh.basis(pair) * result["fods"][crossing, None]).sum(2)
        is_ill = ill[crossing, :2]
        return np.array(
            [part.sum() for part in (amplitudes[its_own], amplitudes[~its_own], along[is_ill], along[~is_ill])]
        )

    def replaced(tissue, loss, gradients):
        lost = anatomy.fractions * ill * np.float32(loss)
        tissues = anatomy.tissues + np.outer(lost.sum(1), np.eye(4, 3)[tissue] - np.eye(3)[0])
        return clean_signal(replace(anatomy, fractions=anatomy.fractions - lost, tissues=tissues), gradients)

    kinds = {
        "fibres give way to fluid": partial(replaced, 2),
        "fibres give way to cells": partial(replaced, 1),
        "fibres give way to nothing": partial(replaced, 3),
        "axons go, the space between them stays": lambda loss, gradients: clean_signal(
            anatomy, gradients, dict.fromkeys(names, loss)
        ),
    }
    ideal = noise_free(anatomy, partial(clean_signal, anatomy), crossing)
    true = {
        what: [
            change(noise_free(anatomy, partial(signal, loss), crossing, ideal["responses"]), ideal, crossing)
            for loss in LOSSES
        ]
        for what, signal in kinds.items()
    }
    for gradients in map(make_gradients, THIRTY):
        healthy = measured(anatomy, gradients, clean_signal(anatomy, gradients))
        before = both(method, healthy, crossing)
        for what, signal in kinds.items():
            scans = (measured(anatomy, gradients, signal(loss, gradients)) for loss in LOSSES)
            after = [both(method, scan, crossing, healthy) for scan in scans]
            for label, first in before.items():
                falls = np.array([1 - densities(found[label]) / densities(first) for found in after])
                slopes = "density {:.2f}, {:.2f}; amplitude {:.2f}, {:.2f}".format(*LOSSES @ falls / (LOSSES @ LOSSES))
                maps = map_slopes([change(found[label], first, crossing) for found in after], true[what])
                print(f"{gradients}, {what}, {label}: own and other {slopes}; {maps}")


def tractography(method, anatomy, ends, radii):
    """A valid streamline ends within 4 mm of the two ends of one bundle."""
    inside = anatomy.tissues[:, 0] > 0.05
    for protocol in list(PROTOCOLS)[:2]:
        gradients = make_gradients(PROTOCOLS[protocol])
        scan = measured(anatomy, gradients, clean_signal(anatomy, gradients))
        for label, result in both(method, scan, inside).items():
            with tempfile.TemporaryDirectory() as folder:
                write_voxels(Path(folder, "fod.nii.gz"), result["fods"] * inside[:, None], scan.mask, scan.grid)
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
    names = ["brain", "isbi", "blocks", "fa", "protocols", "lesions", "loss", "tracks"]
    parser.add_argument("--only", nargs="+", choices=names)
    args = parser.parse_args()
    method, brain = FodMethod.load(args.model), draw_anatomy(brain_grid(2, 9), np.random.default_rng(0))
    isbi, ends, radii = phantom(args.geometry)
    parts = {
        "brain": lambda: peaks_and_confidence(method, "brain", brain),
        "isbi": lambda: peaks_and_confidence(method, "ISBI", isbi),
        "blocks": lambda: training_tissue(method),
        "fa": lambda: noisy_reference(method, brain),
        "protocols": lambda: protocols(method, brain),
        "lesions": lambda: lesions(method, brain),
        "loss": lambda: bundle_loss(method, brain),
        "tracks": lambda: tractography(method, isbi, ends, radii),
    }
    for name in args.only or parts:
        parts[name]()


if __name__ == "__main__":
    main()
