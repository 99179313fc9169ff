"""Measure `kqfold bundles`.

python benchmarks/bundles.py repeats --atlas DIR DWI...   repeated scans of one head
python benchmarks/bundles.py shorten --atlas DIR DWI      ten of a real scan's directions, against all
python benchmarks/bundles.py follows | simulated | patients
python benchmarks/bundles.py phantom GEOMETRY.json        the tracker alone, against tckgen
"""

import argparse
import itertools
import resource
import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np
from isbi_phantom import phantom as isbi
from lesions import middle, scanned, with_lesion, with_loss, with_mass
from quality import rigid_pose
from sklearn.metrics import roc_auc_score

import kqfold
from kqfold.bundles.load import load_bundle_atlas
from kqfold.bundles.measure import track_density
from kqfold.bundles.segment import segment
from kqfold.bundles.settings import Tracking
from kqfold.bundles.tracking import PADDED, Field, Rules, track
from kqfold.data.arrays import scan_of
from kqfold.data.files import Reading
from kqfold.data.gradients import fsl_vectors
from kqfold.data.images import write_image, write_voxels
from kqfold.physics.simulator.anatomy import brain_grid, draw_anatomy
from kqfold.physics.simulator.subject import make_gradients, simulate
from kqfold.sphere.spread import spread_subset
from kqfold.stages.reconstruct import reconstruct_scan
from kqfold.tracts.volumes import move

PUSHED = {"Right-cingulum": (0, 0, 1), "Left-M1": (1, 0, 0), "Right-ILF": (1, 0, 0)}  # and which way
SEVERED = {"Right-cingulum": (7, 0.5), "Left-M1": (10, 0.5), "Right-ILF": (10, 0.5), "Left-arcuate": (8, 0.75)}
MASS_MM, MASS_DISTANCE_MM = 13.8, 9.0  # a mass of this radius pushes what lay this far from its centre by 6 mm
NEAR_MM = 18.0
MEASURES = ("fa", "md", "fibre_density")


def bundles_of(scan, atlas, model="kqnet", **reading):
    """The segmentation and its grid, as the command makes them."""
    fods = reconstruct_scan(scan, None, Reading(**reading), model, "typical", "cpu", True)
    mask, grid = fods.checked.scan.mask, fods.checked.scan.grid
    return segment(fods.tissues[:, :45], fods.maps, mask, grid, atlas), grid


def in_memory(dense, gradients, grid, mask):
    bvecs = fsl_vectors(gradients, grid.affine)
    return scan_of(dense, bvals=gradients.bvals, bvecs=bvecs, affine=grid.affine, mask=mask)


def stand_in(*names):
    return load_bundle_atlas(Tracking(stand_in=True, only=names or None))


def densities(found, grid, pose=None):
    """Each bundle's streamlines in the voxels of a grid, after a rigid move."""
    pose = np.eye(4) if pose is None else pose
    return {
        bundle.name: track_density(replace(bundle.tracks, points=move(pose, bundle.tracks.points[:, :3])), grid, 1)
        for bundle in found.bundles
        if bundle.tracks
    }


def weighted_dice(one, other):
    """Of two density maps: the share of both that lies where they meet (Cousineau et al., 2017)."""
    return (one + other)[(one > 0) & (other > 0)].sum() / (one.sum() + other.sum())


def overlap(one, other):
    """A stricter score: the share of two density maps, each of unit sum, that they have in common."""
    return np.minimum(one / one.sum(), other / other.sum()).sum()


def dice(one, other):
    return 2 * (one & other).sum() / (one.sum() + other.sum())


def mean_of(found, name, measure):
    return found.measured[name].profiles[measure].mean() if name in found.measured else np.nan


def repeats(args):
    atlas = load_bundle_atlas(Tracking(atlas=args.atlas))
    maps, means = [], []
    for dwi in args.files:
        found, grid = bundles_of(dwi, atlas)
        if not maps:
            first, first_grid = found.fa, grid
        maps.append(densities(found, first_grid, np.linalg.inv(rigid_pose(first, found.fa))))
        means.append([[mean_of(found, name, measure) for measure in MEASURES] for name in atlas.guides])
        print(dwi.name, {each.name: each.status for each in found.bundles if not each.tracks}, flush=True)
        if len(maps) in (4, len(args.files)):
            for score in (weighted_dice, overlap):
                pairs = list(itertools.combinations(maps, 2))
                by_bundle = [
                    np.mean(scores)
                    for name in atlas.guides
                    if (scores := [score(a[name], b[name]) for a, b in pairs if name in a and name in b])
                ]
                print(
                    len(maps), f"scans, {score.__name__}: median {np.median(by_bundle):.3f}, least {min(by_bundle):.3f}"
                )
            variation = np.nanmedian(np.nanstd(means, axis=0, ddof=1) / np.nanmean(means, axis=0), axis=0)
            print(
                "median coefficient of variation:", *(f"{a} {b:.1%}" for a, b in zip(MEASURES, variation, strict=True))
            )


def compare(label, short, long, grid):
    """How far a short scan's bundles lie from a long one's."""
    ours, theirs = densities(short, grid), densities(long, grid)
    both = [name for name in theirs if name in ours]
    errors = {
        measure: np.median(
            [np.abs(short.measured[n].profiles[measure] / long.measured[n].profiles[measure] - 1).mean() for n in both]
        )
        for measure in MEASURES
    }
    shared = np.median([overlap(ours[name], theirs[name]) for name in both])
    print(
        f"{label}: {len(both)} of {len(theirs)} found; overlap {shared:.3f};",
        "error along them:",
        *(f"{name} {error:.1%}" for name, error in errors.items()),
        flush=True,
    )


def shorten(args):
    """The reference is CSD and a tensor fit of the whole scan, which favours them over kqnet."""
    atlas, whole = load_bundle_atlas(Tracking(atlas=args.atlas)), kqfold.correct(args.files[0])
    weighted = np.flatnonzero(whole.bvals)
    few = np.r_[np.flatnonzero(whole.bvals == 0), weighted[np.sort(spread_subset(whole.bvecs[weighted], 10))]]

    def of(volumes, model):
        given = {"bvals": whole.bvals[volumes], "bvecs": whole.bvecs[volumes], "mask": whole.mask}
        return bundles_of(scan_of(whole.data[..., volumes], affine=whole.affine, **given), atlas, model, realign=False)

    long, grid = of(np.s_[:], "csd")
    for model in ("kqnet", "csd"):
        compare(f"10 directions, {model}", of(few, model)[0], long, grid)


def simulated(args):
    atlas, grid = stand_in(), brain_grid(2.5)

    def of(volumes, model):
        subject = simulate(grid, make_gradients(volumes), 11)
        return bundles_of(in_memory(subject.dense, subject.gradients, grid, subject.anatomy.mask), atlas, model)[0]

    long = of({0: 18, 1000: 90, 2000: 90, 3000: 90}, "csd")
    for model in ("kqnet", "csd"):
        compare(f"10 directions, {model}", of({0: 1, 1000: 10}, model), long, grid)


def patients(args):
    """The AUC of one bundle's mean against its twin's on the other side, in which the patients lost no axons."""
    atlas, grid = stand_in("Left-M1", "Right-M1"), brain_grid(4)
    labels = np.arange(args.subjects) % 2
    for directions in (6, 10, 20):
        gradients, scores = make_gradients({0: 1, 1000: directions}), {"kqnet": [], "csd": []}
        for seed, is_patient in enumerate(labels):
            subject = simulate(grid, gradients, seed, axon_loss={"Left-M1": 0.3 * is_patient})
            scan = in_memory(subject.dense, gradients, grid, subject.anatomy.mask)
            for model, rows in scores.items():
                found = bundles_of(scan, atlas, model, realign=False)[0]
                rows.append([mean_of(found, "Right-M1", each) - mean_of(found, "Left-M1", each) for each in MEASURES])
        for model, rows in scores.items():
            areas = [roc_auc_score(labels, np.nan_to_num(column)) for column in np.array(rows).T * [[1], [-1], [1]]]
            print(f"{directions} directions, {model}:", *(f"{a} {b:.2f}" for a, b in zip(MEASURES, areas, strict=True)))


def follows(args):
    sound, gradients = draw_anatomy(brain_grid(2.5), np.random.default_rng(args.seed)), make_gradients({0: 2, 1000: 30})
    atlas, grid = stand_in(*{*PUSHED, *SEVERED, "Left-SLF"}), sound.grid

    def of(anatomy):
        return bundles_of(in_memory(scanned(anatomy, gradients), gradients, grid, anatomy.mask), atlas)[0]

    pushed = severed = sound
    for name, away in PUSHED.items():
        centre, along = middle(sound, name)
        across = np.array(away) - along * (along @ away)
        pushed = with_mass(pushed, centre - MASS_DISTANCE_MM * across / np.linalg.norm(across), MASS_MM)
    found = of(pushed)
    for name in PUSHED:
        truth, own, warped = np.zeros((3, *grid.shape), bool)
        truth[pushed.mask] = pushed.bundle_fraction(name) > 0.15
        own.flat[found.measured[name].voxels] = True
        warped[tuple(np.rint(found.fa.indices(found.registration.to_scan(atlas.guides[name]))).astype(int).T)] = True
        near = np.linalg.norm(found.fa.lattice() - middle(sound, name)[0], axis=-1) < NEAR_MM
        print(
            f"{name} pushed: Dice {dice(own, truth):.2f}, the atlas's {dice(warped, truth):.2f}; within {NEAR_MM:g} mm "
            f"{dice(own & near, truth & near):.2f} and {dice(warped & near, truth & near):.2f}"
        )
    for name, (radius, share) in SEVERED.items():
        severed = with_lesion(severed, middle(sound, name, share)[0], radius)
    print("severed:", {each.name: each.status for each in of(severed).bundles if each.name in SEVERED})

    before, after = of(sound), of(with_loss(sound, "Left-SLF", 0.2))
    shared = np.minimum(sound.bundle_fraction("Left-SLF"), sound.bundle_fraction("Left-M1"))
    crossing = np.average(move(grid.affine, np.argwhere(sound.mask)), axis=0, weights=shared)
    for bundle in (each for each in before.bundles if each.name in ("Left-SLF", "Left-M1")):
        nodes = np.linalg.norm(bundle.tracks.at(np.linspace(0.125, 0.875, 100))[0].mean(axis=0) - crossing, axis=1) < 8
        old, new = (each.measured[bundle.name].profiles["fibre_density"] for each in (before, after))
        print(f"20% of Left-SLF lost: {bundle.name} {new.mean() / old.mean() - 1:+.1%}, and where they cross", end=" ")
        print(f"{new[nodes].mean() / old[nodes].mean() - 1:+.1%}")


def phantom(args):
    """With no guidance, on one thread. A valid streamline ends within 4 mm of the two ends of one bundle."""
    anatomy, ends, radii = isbi(args.files[0])
    gradients, grid, random = make_gradients({0: 1, 1000: 30}), anatomy.grid, np.random.default_rng(0)
    scan = in_memory(scanned(anatomy, gradients), gradients, grid, anatomy.mask)
    result = reconstruct_scan(
        scan, None, Reading(correct=False, gradient_axes="x,y,z"), "kqnet", "typical", "cpu", True
    )
    mask, white = result.checked.scan.mask, np.zeros(grid.shape, np.float32)
    white[anatomy.mask] = anatomy.tissues[:, 0]
    fods = result.tissues[:, :45] * (white[mask] > 0.05)[:, None]

    def report(label, lines, seconds):
        tips = np.array([line[[0, -1]] for line in lines])
        near = np.linalg.norm(tips[:, None, :, None] - ends[:, None], axis=-1) < radii[:, None, None] + 4
        valid = ((near[..., 0, 0] & near[..., 1, 1]) | (near[..., 0, 1] & near[..., 1, 0])).any(1)
        metres = sum(np.linalg.norm(np.diff(line, axis=0), axis=1).sum() for line in lines) / 1000
        print(f"{label}: {valid.mean():.1%} valid of {len(lines)}; {metres / seconds:.0f} m a processor second")

    with tempfile.TemporaryDirectory() as folder:
        write_voxels(Path(folder, "fod.nii"), fods, mask, grid)
        write_image(Path(folder, "seeds.nii"), white > 0.5, grid)
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        command = "tckgen fod.nii out.tck -seed_image seeds.nii -select 5000 -minlength 10 -nthreads 0 -quiet"
        subprocess.run(command.split(), cwd=folder, check=True)
        seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        report("iFOD2", list(nib.streamlines.load(Path(folder, "out.tck")).streamlines), seconds)

    field, rules = Field.of(fods, mask, grid, PADDED), Rules(guidance=0.0, reach_mm=1e6, overshoot_mm=1e6)
    for _ in range(2):  # the first loads the kernel
        start = time.process_time()
        seeds = move(
            grid.affine, random.choice(np.argwhere(white > 0.5), 10_000) + random.uniform(-0.5, 0.5, (10_000, 3))
        )
        headings = seeds[:, None] + random.normal(size=(len(seeds), 1, 3)) * [[0], [1]]  # only to start along
        tracks = track(field, headings, np.c_[np.arange(len(seeds)), np.zeros(len(seeds), int)], seeds, rules, random)
        tracks = tracks.select(tracks.stops - tracks.starts > 10)
    report("kqfold", tracks.streamlines(), time.process_time() - start)


def main():
    parts = {part.__name__: part for part in (repeats, shorten, follows, simulated, patients, phantom)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--atlas", type=Path, help="HCP1065's folder. Default: it is downloaded")
    parser.add_argument("--subjects", type=int, default=24, help="simulated patients and controls")
    parser.add_argument("--seed", type=int, default=2, help="of the subject with lesions")
    args = parser.parse_intermixed_args()
    parts[args.part](args)


if __name__ == "__main__":
    main()
