"""Time denoising and Gibbs removal beside `dwidenoise` and `mrdegibbs`, and compare each side's error.

The scan is simulated, at HCP's size, and rings because its k-space is cut from that of a finer image. Only the middle
`--slices` are made, and times are extrapolated to all the slices that hold brain: by the number of patches for our
denoising, and of slices for Gibbs removal. `dwidenoise` would take hours, so its mask is a strip of the middle slice.
Its time is extrapolated by the number of voxels, after taking off that of a run with an empty mask.

MRtrix3's files are uncompressed, and in memory where the system allows. Our times leave out numba's compilation.
Errors are root mean squares over all volumes, within the brain in the middle slice, as a share of the noise's SD.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
from csd import timed

from kqfold import threads
from kqfold.data.grid import Grid
from kqfold.physics import mrtrix
from kqfold.physics.simulator.anatomy import CENTRE, draw_anatomy
from kqfold.physics.simulator.subject import WHITE_MATTER_B0, make_gradients, simulate
from kqfold.preprocess.denoise import denoise, patches
from kqfold.preprocess.gibbs import remove_gibbs
from kqfold.sources.simulated import PROTOCOLS

SHAPE, MM, SEED, SNR = (145, 174, 145), 1.25, 2, 30  # those of `make bench`'s scan `hcp`
SIGMA = WHITE_MATTER_B0 / SNR
FINE = 2  # samples along each side of a voxel, in the slice plane
MARGIN = 4  # slices on either face that only denoising's patches need, and mrdegibbs is spared
TARGET = 5
MEMORY = Path("/dev/shm")


def grid_of(slices, middle=0.0, fine=1):
    """So many slices around one that is `middle` slices above the centre, with voxels `fine` times narrower."""
    shape = np.array([fine * SHAPE[0], fine * SHAPE[1], slices])
    affine = np.diag([MM / fine, MM / fine, MM, 1])
    affine[:3, 3] = CENTRE + affine[:3, :3] @ ([0, 0, middle] - (shape - 1) / 2)
    return Grid.of(tuple(shape), affine)


def sampling(size):
    """(2, size, FINE size): from fine samples to each voxel's mean, and to what the middle of k-space alone gives."""
    offsets = (np.arange(FINE * size) + 0.5) / FINE - 0.5 - np.arange(size)[:, None]
    dirichlet = sum(np.cos(2 * np.pi * frequency * offsets) for frequency in np.fft.fftfreq(size)) / size
    return np.array([np.abs(offsets) < 0.5, dirichlet], "f4") / FINE


def simulated(gradients, slices):
    """The noisy (X, Y, Z, N) scan, and its middle slice (X, Y, N) without noise or ringing, and with ringing alone."""
    noisy, random = np.empty((*SHAPE[:2], slices, len(gradients)), "f4"), np.random.default_rng(0)
    down, across = map(sampling, SHAPE[:2])
    for z in range(slices):
        fine = simulate(grid_of(1, z - (slices - 1) / 2, FINE), gradients, SEED, snr=None).dense[:, :, 0]
        ringing = across[1] @ np.tensordot(down[1], fine, 1)
        real, imaginary = random.standard_normal((2, *ringing.shape), "f4") * np.float32(SIGMA)
        noisy[:, :, z] = np.sqrt((ringing + real) ** 2 + imaginary**2)
        if z == slices // 2:
            middle = across[0] @ np.tensordot(down[0], fine, 1), np.abs(ringing)
    return noisy, *middle


class Peer:
    """MRtrix3, on files in one folder."""

    def __init__(self, folder):
        self.folder = folder

    def write(self, name, array):
        nib.save(nib.Nifti1Image(array, np.diag([MM, MM, MM, 1])), self.folder / name)

    def run(self, command, *options):
        """The middle slice of what a command makes of `dwi.nii`, and its time."""
        _, seconds = timed(mrtrix.run, [command, "dwi.nii", "out.nii", *options], self.folder)
        made = nib.load(self.folder / "out.nii", mmap=False)
        middle = np.array(made.dataobj[:, :, made.shape[2] // 2])
        (self.folder / "out.nii").unlink()
        return middle, seconds

    def denoise(self, mask):
        self.write("mask.nii", mask.astype("u1"))
        return self.run("dwidenoise", "-mask", "mask.nii")

    def unring(self, image):
        self.write("dwi.nii", image[:, :, None])
        return self.run("mrdegibbs")[0]


def unring(image):
    dense = image[:, :, None].copy()
    remove_gibbs(dense, np.ones(dense.shape[:3], bool), grid_of(1))
    return dense[:, :, 0]


def report(name, ours, theirs):
    print(f"{name}: {theirs[0] / ours[0]:.1f} times (target {TARGET})")
    for clock, a, b in zip(("elapsed", "CPU"), ours, theirs, strict=True):
        print(f"  {clock}: {a:.1f} s for the whole brain, MRtrix3 {b:.0f} s, {b / a:.1f} times")


def compare(name, truth, where, *images):
    """Print the errors of the input, our result and MRtrix3's, and say whether ours is no further from the truth."""
    before, ours, theirs = (np.sqrt(np.mean((image - truth)[where] ** 2, dtype=float)) / SIGMA for image in images)
    print(f"  error {name}: {ours:.4f}, MRtrix3 {theirs:.4f}, untreated {before:.4f}")
    return ours <= theirs


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--slices", type=int, default=11, help=f"all {SHAPE[2]} take 13 GB with the peer's files")
    parser.add_argument("--voxels", type=int, default=1000, help="about this many in dwidenoise's strip")
    parser.add_argument("--short", action="store_true", help="1 + 30 volumes at b=1000, in place of HCP's 288")
    parser.add_argument("--threads", type=int)
    args = parser.parse_args()
    threads.limit(args.threads)
    gradients = make_gradients({0: 1, 1000: 30} if args.short else PROTOCOLS["hcp"])
    grid, whole_grid, middle = grid_of(args.slices), grid_of(SHAPE[2]), args.slices // 2
    mask, whole = (draw_anatomy(each, np.random.default_rng(SEED)).mask for each in (grid, whole_grid))
    dense, truth, ringing = simulated(gradients, args.slices)
    noisy, brain, strip = dense[:, :, middle].copy(), mask[:, :, middle], np.zeros_like(mask)
    rows = max(1, round(args.voxels / brain[:, SHAPE[1] // 2].sum()))  # from ear to ear, through every tissue
    strip[:, :, middle] = brain & (np.abs(np.arange(SHAPE[1]) - SHAPE[1] // 2 - 0.25) < rows / 2)
    print(f"{gradients}; {grid}; {mask.sum():,} of {whole.sum():,} voxels, {strip.sum():,} for dwidenoise")
    print(f"{threads.available()} threads")

    with tempfile.TemporaryDirectory(dir=MEMORY if MEMORY.is_dir() else None) as name:
        peer = Peer(Path(name))
        peer.write("dwi.nii", dense)
        _, idle = peer.denoise(np.zeros_like(strip))
        their_denoised, busy = peer.denoise(strip)
        inner = dense[:, :, min(MARGIN, middle) : max(args.slices - MARGIN, middle + 1)]
        peer.write("dwi.nii", inner)
        their_unrung, their_gibbs = peer.run("mrdegibbs")

        denoise(dense[:9, :9].copy(), np.ones((9, 9, args.slices), bool), Grid.of((9, 9, args.slices), grid.affine))
        unrung = unring(noisy)
        _, our_denoising = timed(denoise, dense, mask, grid)
        denoised = dense[:, :, middle].copy()
        _, our_gibbs = timed(remove_gibbs, dense, mask, grid)

        slices = whole.any(axis=(0, 1)).sum()
        their_denoising = (busy - idle) * whole.sum() / strip.sum()
        our_denoising *= len(patches(whole, whole_grid, len(gradients))) / len(patches(mask, grid, len(gradients)))
        their_gibbs *= slices / inner.shape[2]
        our_gibbs *= slices / mask.any(axis=(0, 1)).sum()
        inside = strip[:, :, middle]
        report("Denoising against dwidenoise", our_denoising, their_denoising)
        near = [compare("in the strip", ringing, inside, noisy, denoised, their_denoised)]
        report("Gibbs removal against mrdegibbs", our_gibbs, their_gibbs)
        near.append(compare("without noise", truth, brain, ringing, unring(ringing), peer.unring(ringing)))
        near.append(compare("with noise", truth, brain, noisy, unrung, their_unrung))
        report("Denoising and Gibbs removal against both", our_denoising + our_gibbs, their_denoising + their_gibbs)
        theirs = peer.unring(np.where(inside[..., None], their_denoised, denoised))  # beyond the strip, ours stands in
        near.append(compare("in the strip", truth, inside, noisy, dense[:, :, middle], theirs))
    if not all(near):
        sys.exit("MRtrix3 is nearer to the truth.")


if __name__ == "__main__":
    main()
