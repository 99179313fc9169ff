"""Time the built-in CSD and peak search against MRtrix3 on the same threads, and compare their results.

Without --dwi the scan is simulated, with HCP's 288 volumes. MRtrix3's times include its start and its
uncompressed files; ours leave out numba's one-off compilation.
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import nibabel as nib
import numpy as np

from kqfold import threads
from kqfold.data.files import ScanFiles
from kqfold.data.read import read_scan
from kqfold.physics import mrtrix
from kqfold.physics.csd import msmt_csd
from kqfold.physics.responses import estimate_responses
from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.subject import make_gradients, simulate
from kqfold.sources.simulated import PROTOCOLS
from kqfold.sphere.peaks import find_peaks
from kqfold.sphere.spread import spread_subset


def clocks():
    """Seconds elapsed, and seconds of CPU, which other work on the machine barely affects."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return np.array([time.perf_counter(), time.process_time() + children.ru_utime + children.ru_stime])


def timed(function, *arguments):
    start = clocks()
    return function(*arguments), clocks() - start


def report(name, voxels, ours, theirs, agreement, target=None):
    print(f"{name}: {theirs[0] / ours[0]:.1f} times" + (f" (target {target})" if target else ""))
    print(f"  {agreement}")
    for clock, a, b in zip(("elapsed", "CPU"), ours * 1e6 / voxels, theirs * 1e6 / voxels, strict=True):
        print(f"  {clock}: {a:.1f} us a voxel, MRtrix3 {b:.0f}, {b / a:.1f} times")


def compare_csd(signal, gradients, responses, target=None):
    msmt_csd(signal[:1], gradients, responses)
    ours, our_time = timed(msmt_csd, signal, gradients, responses)
    theirs, their_time = timed(msmt_csd, signal, gradients, responses, "mrtrix")
    difference = np.linalg.norm(ours - theirs, axis=1) / np.linalg.norm(theirs, axis=1)
    agreement = (
        f"relative difference: median {np.median(difference):.0e}, largest {difference.max():.1e}, "
        f"under 1e-3 in {np.mean(difference < 1e-3):.2%}"
    )
    report(
        f"MSMT-CSD of {len(gradients)} volumes against dwi2fod", len(signal), our_time, their_time, agreement, target
    )
    return theirs


def compare_peaks(fods):
    find_peaks(fods[:1])
    (directions, _), our_time = timed(find_peaks, fods)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        nib.save(nib.Nifti1Image(fods.reshape(-1, 10, 1, 45), np.eye(4)), folder / "fod.nii")
        _, their_time = timed(mrtrix.run, ["sh2peaks", "fod.nii", "peaks.nii", "-num", "4"], folder)
        theirs = np.nan_to_num(nib.load(folder / "peaks.nii").get_fdata()).reshape(-1, 4, 3)
    size = np.linalg.norm(theirs, axis=-1)
    matched = np.abs(theirs @ directions.mT).max(axis=-1) > size * np.cos(np.radians(0.5))
    agreement = f"{matched[size > 0.05].mean():.2%} of its peaks over 0.05 found within 0.5 degrees"
    report("Peaks against sh2peaks", len(fods), our_time, their_time, agreement, 10)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dwi", type=Path)
    parser.add_argument("--mask", type=Path)
    parser.add_argument("--voxels", type=int, default=10_000, help="at most this many, drawn at random")
    parser.add_argument("--threads", type=int)
    args = parser.parse_args()
    threads.limit(args.threads)
    if args.dwi:
        scan = read_scan(ScanFiles(dwi=args.dwi, mask=args.mask))
    else:
        scan = simulate(brain_grid(3), make_gradients(PROTOCOLS["hcp"]), 0).scan
    gradients, signal = scan.gradients, np.random.default_rng(0).permutation(scan.signal)[: args.voxels]
    print(f"{gradients}; {len(signal)} of {len(scan.signal)} voxels; {threads.available()} threads")

    own, our_time = timed(estimate_responses, scan)
    responses, their_time = timed(estimate_responses, scan, "mrtrix")
    theirs = compare_csd(signal, gradients, responses, 50)
    white = theirs[:, 0] > 0.2
    a, b = msmt_csd(signal[white], gradients, own)[:, 1:45], theirs[white, 1:45]
    acc = np.median((a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1))
    report("Responses", len(scan.signal), our_time, their_time, f"median white-matter ACC {acc:.4f}")

    shell = np.flatnonzero(gradients.shell == 1)
    short = [np.argmax(gradients.b0), *shell[spread_subset(gradients.directions[shell], 6)]]
    compare_csd(signal[:, short], gradients.select(short), responses)
    compare_peaks(theirs[: len(theirs) // 10 * 10, :45])


if __name__ == "__main__":
    main()
