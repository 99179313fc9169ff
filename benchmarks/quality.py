"""Measure the quality step: its false alarms, the motion that it leaves, and its effect on real scans.

python benchmarks/quality.py alarms | planted
python benchmarks/quality.py subsets | repeats DWI...
python benchmarks/quality.py callosum DWI --slice 43
"""

import argparse
import itertools
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial.transform import Rotation

from kqfold.data.files import Reading, ScanFiles
from kqfold.data.gradients import Gradients
from kqfold.data.images import read_image
from kqfold.data.read import ScanReader, read_dense, read_header, read_scan
from kqfold.data.table import fixes_a_tensor
from kqfold.data.write import write_scan
from kqfold.errors import InputError
from kqfold.metrics.fod import acc
from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.subject import make_gradients, simulate
from kqfold.physics.tensors import fit_tensors, fractional_anisotropy, principal_directions
from kqfold.preprocess.inspection import inspect
from kqfold.preprocess.pipeline import load_scan
from kqfold.sphere import sh
from kqfold.sphere.peaks import find_peaks
from kqfold.stages.reconstruct import reconstruct
from kqfold.tracts.volumes import Volume

PROTOCOLS = (
    {0: 1, 1000: 6},
    {0: 1, 1000: 12},
    {0: 2, 1500: 12},
    {0: 1, 2000: 20},
    {0: 3, 1000: 30},
    {0: 2, 1000: 10, 2500: 20},
    {0: 4, 700: 6, 1000: 10, 3000: 15},
)


def alarms(folder: Path, count: int) -> None:
    """Still scans from SNR 8 to 60. Every second one has up to three lesions, 10 to 50 mm across."""
    verdicts, unchanged = Counter[str](), 0
    for seed in range(count):
        random = np.random.default_rng(seed)
        snr, voxel = 8 * 7.5 ** random.random(), random.choice([2.5, 3.0, 3.0])
        grid = brain_grid(voxel, random.choice([None, None, None, 1, 12]))
        gradients = make_gradients(PROTOCOLS[seed % len(PROTOCOLS)], seed)
        subject = simulate(grid, gradients, seed, None)
        signal, points = subject.scan.signal, subject.anatomy.points
        white = np.median(signal[subject.anatomy.tissues[:, 0] > 0.8, 0])
        for _ in range(seed % 2 * random.integers(1, 4)):
            distance = np.linalg.norm(points - random.choice(points), axis=1)
            share = np.clip(0.5 + (random.uniform(5, 25) - distance) / 2, 0, 1)[:, None]
            lesion = random.uniform(0.3, 2.5) * white * np.exp(-gradients.bvals * random.uniform(0.3, 3) / 1000)
            signal += share * (lesion - signal)
        real, imaginary = random.normal(0, white / snr, (2, *subject.dense.shape))
        files = write_scan(folder / "scan", np.hypot(subject.scan.unmask(signal) + real, imaginary), grid, gradients)
        try:
            checked, plain = load_scan(files), read_scan(files)
        except InputError as error:
            verdicts["refused"] += 1
            print(f"seed {seed}, SNR {snr:.0f}, {grid}, {gradients}: {error}")
            continue
        verdicts[checked.quality.verdict] += 1
        unchanged += np.array_equal(checked.scan.signal, plain.signal)
        if checked.quality.findings:
            print(f"seed {seed}, SNR {snr:.0f}, {grid}, {gradients}:", *checked.quality.lines)
    print(f"{dict(verdicts)}; {unchanged} of {count} are the same, bit for bit, as without the step")


def planted(folder: Path, count: int) -> None:
    """Each weighted volume has its own pose, within 5 mm and 5 degrees, and eddy currents of up to 4% and 2 mm."""
    for directions, snr in itertools.product((12, 30), (15, 40)):
        left, turned = [], []
        for seed in range(count):
            random, grid = np.random.default_rng(seed), brain_grid((2.0, 3.0)[seed % 2])
            table = make_gradients({0: 1, 1000: directions}, seed)
            subject = simulate(grid, table, seed, None)
            voxels = np.c_[np.argwhere(subject.anatomy.mask), np.ones(len(subject.anatomy.points))]
            to_mm = np.diag([*grid.voxel_size, 1])
            to_mm[:3, 3] = -voxels[:, :3].mean(axis=0) * grid.voxel_size
            eddy = random.uniform(-1, 1, (3, 4)) * [0.04, 0.04, 0.04, 2] / np.sqrt(3)
            dense, truth, scanner = subject.dense.copy(), [np.eye(4)], table.directions.copy()
            for volume in range(1, len(table)):
                turn, shift = (5 * random.random() * each / np.linalg.norm(each) for each in random.normal(size=(2, 3)))
                pose, distortion = np.eye(4), np.eye(4)
                pose[:3] = np.c_[Rotation.from_rotvec(turn, degrees=True).as_matrix(), shift]
                scanner[volume] = pose[:3, :3] @ table.directions[volume]
                distortion[1] += scanner[volume] @ eddy
                truth.append(np.linalg.inv(to_mm) @ distortion @ pose @ to_mm)
                dense[..., volume] = ndimage.affine_transform(subject.dense[..., volume], np.linalg.inv(truth[-1]))
            sigma = np.median(subject.scan.signal[subject.anatomy.tissues[:, 0] > 0.8, 0]) / snr
            real, imaginary = random.normal(0, sigma, (2, *dense.shape))
            files = write_scan(
                folder / "scan", np.hypot(dense + real, imaginary), grid, Gradients.of(table.bvals, scanner)
            )
            found = inspect(ScanReader(files), realign=True)
            assert found.motion
            left.append(np.linalg.norm((found.motion.transforms - truth) @ voxels[::50].T, axis=1).mean())
            cosines = (found.motion.turned(found.table.gradients).directions * table.directions).sum(axis=1)
            turned.append(np.degrees(np.arccos(cosines[1:].clip(max=1))).mean())
        print(
            f"{directions} directions, SNR {snr}: {np.mean(left):.3f} voxels left (worst scan {max(left):.3f}), "
            f"gradients {np.mean(turned):.2f} degrees out"
        )


def subsets(folder: Path, scans: list[Path], count: int) -> None:
    """Random 6 to 15 directions of real scans."""
    for dwi in scans:
        mask = dwi.with_name(dwi.name.replace("_dwi", "_mask"))
        grid, gradients = read_header(ScanFiles(dwi=dwi))
        dense, random, verdicts = read_dense(ScanFiles(dwi=dwi)), np.random.default_rng(0), Counter[str]()
        while verdicts.total() < count:
            shell = np.flatnonzero(gradients.shell == random.integers(1, len(gradients.shells)))
            size = min(random.choice([6, 7, 8, 10, 12, 15]), len(shell))
            chosen = np.sort([gradients.b0.argmax(), *random.choice(shell, size, replace=False)])
            if not fixes_a_tensor(gradients.select(chosen)):
                continue
            files = write_scan(folder / "scan", dense[..., chosen], grid, gradients.select(chosen))
            try:
                quality = load_scan(files.model_copy(update={"mask": mask if mask.exists() else None})).quality
            except InputError as error:
                verdicts["refused"] += 1
                print(f"  {chosen}: {error}")
                continue
            verdicts[quality.verdict] += 1
            if quality.verdict == "doubtful":
                print(f"  {chosen}:", *(finding for finding in quality.findings if not finding.is_mended))
        print(dwi.name, dict(verdicts))


def repeats(folder: Path, scans: list[Path]) -> None:
    """Agreement between every pair of scans of one head, after one rigid registration of their b=0 images."""
    grids = [read_header(ScanFiles(dwi=dwi))[0] for dwi in scans]
    b0s = [Volume(read_dense(ScanFiles(dwi=dwi))[..., 0], grid.affine) for dwi, grid in zip(scans, grids, strict=True)]
    poses = [rigid_pose(b0s[0], b0) for b0 in b0s]
    maps = {}
    for correct in (False, True):
        for index, (dwi, grid, pose) in enumerate(zip(scans, grids, poses, strict=True)):
            reading, out = Reading(correct=correct), folder / f"{index}{correct}"
            reconstruct(dwi, out, reading)
            scan = load_scan(ScanFiles(dwi=dwi), reading).scan
            fa = scan.unmask(fractional_anisotropy(fit_tensors(scan.signal, scan.gradients)))
            images = [fa, scan.mask.astype(float), *np.moveaxis(read_image(out / "wm_fod.nii.gz")[0], 3, 0)]
            to_voxels = np.linalg.inv(grid.affine) @ pose @ grids[0].affine
            moved = np.stack(
                [ndimage.affine_transform(each, to_voxels, 0, grids[0].shape, order=1) for each in images], -1
            )
            maps[correct, index] = moved[..., 0], moved[..., 1] > 0.99, moved[..., 2:] @ sh.rotation(pose[:3, :3].T).T
    inside = np.all([each[1] for each in maps.values()], axis=0)
    white = inside & (np.mean([each[0] for each in maps.values()], axis=0) > 0.3)
    scores = np.array(
        [
            [
                [acc(one[2][white], two[2][white]).mean(), np.corrcoef(one[0][inside], two[0][inside])[0, 1]]
                for one, two in itertools.combinations([maps[correct, index] for index in range(len(scans))], 2)
            ]
            for correct in (False, True)
        ]
    )
    for name, (before, after) in zip(
        ("FODs' angular correlation", "FA's correlation"), scores.transpose(2, 0, 1), strict=True
    ):
        higher = f"higher in {(after > before).sum()} of {len(after)} pairs"
        print(f"{name}: {before.mean():.3f} uncorrected, {after.mean():.3f} corrected; {higher}")


def callosum(folder: Path, dwi: Path, index: int) -> None:
    """Second peaks in the callosal body: within 8 mm of the midline, where the corrected tensors run across it."""
    scan = load_scan(ScanFiles(dwi=dwi)).scan
    tensors, voxels = fit_tensors(scan.signal, scan.gradients), np.argwhere(scan.mask)
    across = (fractional_anisotropy(tensors) > 0.5) & (np.abs(principal_directions(tensors)[:, 0]) > 0.85)
    near = np.abs(voxels[:, 0] - np.median(voxels[:, 0])) * scan.grid.voxel_size[0] < 8
    body = scan.unmask(across & near & (voxels[:, 2] == index))
    for correct in (False, True):
        reconstruct(dwi, folder / str(correct), Reading(correct=correct))
        amplitudes = find_peaks(read_image(folder / str(correct) / "wm_fod.nii.gz")[0][body])[1]
        share = (amplitudes[:, 1] > 0.3 * amplitudes[:, 0]).mean()
        print(f"{'corrected' if correct else 'uncorrected'}: {share:.1%} of {body.sum()} voxels have a second peak")


def rigid_pose(first: Volume, other: Volume) -> np.ndarray:
    """From the first's world to the other's. By SimpleITK, so that the judge shares nothing with what it judges."""
    fixed, moving = first.itk(), other.itk()
    transform = sitk.Euler3DTransform(sitk.CenteredTransformInitializer(fixed, moving, sitk.Euler3DTransform()))
    method = sitk.ImageRegistrationMethod()
    method.SetMetricAsCorrelation()
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(2.0, 0.01, 200, gradientMagnitudeTolerance=1e-12)
    method.SetOptimizerScalesFromPhysicalShift()
    method.SetShrinkFactorsPerLevel([4, 2, 1])
    method.SetSmoothingSigmasPerLevel([6, 3, 0])
    method.SetInitialTransform(transform, inPlace=True)
    method.Execute(fixed, moving)
    pose = np.eye(4)
    pose[:3] = np.c_[np.reshape(transform.GetMatrix(), (3, 3)), transform.TransformPoint((0.0, 0.0, 0.0))]
    return pose


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["alarms", "planted", "subsets", "repeats", "callosum"])
    parser.add_argument("scans", type=Path, nargs="*")
    parser.add_argument("--count", type=int, help="of scans, seeds or subsets: by default 200, 4 and 10")
    parser.add_argument("--slice", type=int, default=43, help="counted upwards")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        {
            "alarms": lambda: alarms(folder, args.count or 200),
            "planted": lambda: planted(folder, args.count or 4),
            "subsets": lambda: subsets(folder, args.scans, args.count or 10),
            "repeats": lambda: repeats(folder, args.scans),
            "callosum": lambda: callosum(folder, args.scans[0], args.slice),
        }[args.part]()


if __name__ == "__main__":
    main()
