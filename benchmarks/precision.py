"""Train the FOD networks in mixed precision and in float32, from the same seeds, and score both on a new subject.

    python benchmarks/precision.py [--device cuda] [--steps N]

The subjects are simulated: five slices of 3 mm voxels each, at 11% of k-q space. The networks are the small ones.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from kqfold import threads
from kqfold.methods.fod.base import FodMethod
from kqfold.methods.fod.short import ShortScan, normalised_csd
from kqfold.methods.registry import MethodSettings
from kqfold.metrics.fod import fod_totals, white_matter
from kqfold.physics.responses import estimate_responses
from kqfold.physics.scheme import Scheme
from kqfold.physics.simulator.anatomy import brain_grid
from kqfold.physics.simulator.subject import make_gradients, simulate
from kqfold.studies.fod.batches import Batches
from kqfold.studies.fod.dataset import Slab, Target
from kqfold.studies.fod.prepare import undersample
from kqfold.training.loop import fit

SUBJECTS, SLICES, SEEDS = 4, 5, 2
# Each network's share of the steps: one of kqnet's is a whole slice.
NETWORKS = {"mvvs": 1, "s2-unet": 1, "cnn-3d": 1, "fod-net": 1, "kqnet": 0.25}


def write_examples(folder):
    gradients, responses = make_gradients({0: 4, 1000: 30, 2000: 30, 3000: 30}), None
    for seed in range(SUBJECTS):
        subject = simulate(brain_grid(3, SLICES), gradients, seed)
        scan, paths = subject.scan, (folder / f"short{seed}", folder / f"target{seed}")
        responses = responses or estimate_responses(scan)
        slab = Slab(subject.dense, scan.mask, True, scan.grid, gradients, 2, range(SLICES), (0, 0, 0))
        undersample(slab, Scheme(rate=0.11), responses).write(paths[0])
        tissues = scan.unmask(normalised_csd(scan, responses)[0])
        Target(tissues, white_matter(tissues).astype("f4"), scan.mask, np.zeros(3, int)).write(paths[1])
        yield paths


def trial(settings, device, steps, training, test):
    """ACC, bNMSE and the crossing error in the test subject's white matter, and the seconds of a step."""
    short, target = ShortScan.read(test[0]), Target.read(test[1])
    method = FodMethod.build(settings, device, **FodMethod.find(settings.method).shape_for(short))
    method.calibrate(Batches(method, training, 4, False)(np.random.default_rng(0)))
    batches = Batches(method, training, max(round(steps / len(training)), 1), False)
    (epoch,) = fit(method.network, method.recipe, batches, batches.steps)
    white = target.scored & white_matter(target.tissues)
    found, aliased, truth = (
        tissues[white][:, :45] for tissues in (short.scan.unmask(method.predict(short)), short.aliased, target.tissues)
    )
    totals = fod_totals(truth, found, aliased)
    seconds = epoch["processor_seconds" if device == "cpu" and threads.available() == 1 else "seconds"]
    return *(np.divide(*totals[score]) for score in ("acc", "bnmse", "crossing")), seconds / batches.steps


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--steps", type=int, default=240)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    threads.limit(options.threads)
    with tempfile.TemporaryDirectory() as folder:
        *training, test = write_examples(Path(folder))
        for name, share in NETWORKS.items():
            for precision in ("float32", "mixed"):
                each = [
                    MethodSettings(method=name, name=name, epochs=1, batch=1, seed=seed, precision=precision)
                    for seed in range(SEEDS)
                ]
                accs, errors, angles, seconds = np.transpose(
                    [trial(settings, options.device, share * options.steps, training, test) for settings in each]
                )
                print(
                    f"{name}, {precision}: ACC {accs.round(4)}, bNMSE {errors.round(4)}, crossing {angles.round(2)}, "
                    f"{1e3 * seconds.min():.0f} ms a step",
                    flush=True,
                )


if __name__ == "__main__":
    main()
