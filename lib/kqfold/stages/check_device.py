"""Check every network on a device against the CPU, and time its training there."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from kqfold import threads
from kqfold.devices.measure import TOLERANCES, differences, epoch_seconds, waits
from kqfold.devices.trials import Trials, networks
from kqfold.errors import InputError
from kqfold.methods.registry import MethodSettings, Size
from kqfold.training.network import find_device
from kqfold.training.precision import has_bfloat16

SLICES = 8
BATCH = 4  # on a CPU, where the papers' batches would not fit in memory
STEPS = {"cpu": 1, "cuda": 10}
PAPER_PATCHES = 392  # one for each training subject


def check_device(
    device: str = "cuda", size: Size = "small", methods: Sequence[str] = (), patches: int | None = None
) -> Iterator[str]:
    """Yield the lines of a report, and then raise InputError if any network's answers differ from the CPU's.

    `methods` are names such as `mvvs` or `upsample/fod-net`; by default, all. `patches` are those of the timed epoch
    of the paper's MVVS + SphereConv: by default the paper's number, or on a CPU one batch.
    """
    found, known = find_device(device), networks()
    if unknown := set(methods) - {form for task, name in known for form in (name, f"{task}/{name}")}:
        names = ", ".join(f"{task}/{name}" for task, name in known)
        raise InputError(f"{', '.join(map(repr, sorted(unknown)))}: no such network. Use {names}.")
    chosen = [(task, name) for task, name in known if not methods or {name, f"{task}/{name}"} & set(methods)]
    card, failed = found.type == "cuda", []
    yield (
        f"{torch.cuda.get_device_name(found) if card else 'CPU'}, torch {torch.__version__}, "
        f"{threads.available()} thread(s), {'with' if has_bfloat16(found) else 'no'} bfloat16. "
        f"Size {size}, simulated data."
    )
    yield "Relative differences from the CPU's own kernels, and training time for one example:"
    yield _row("network", *TOLERANCES, "cpu, ms", *([f"{device}, ms", "waits"] if card else []))
    with tempfile.TemporaryDirectory() as folder:
        trials = Trials(Path(folder), SLICES)
        for task, name in chosen:
            own = MethodSettings(method=name, name=name, size=size)
            host, other = (trials.make(task, own.model_copy(update={"batch": BATCH}), on) for on in ("cpu", device))
            measured = differences(host, other)
            cells = [f"{value:.0e}" for value in measured.values()]
            timed = [host, trials.make(task, own, device)] if card else [host]
            for trial in timed:
                steps = STEPS[trial.network.device.type]
                cells.append(f"{1e3 * epoch_seconds(trial, steps) / (steps * trial.method.recipe.batch):.1f}")
            cells += [str(waits(timed[-1]))] if card else []
            if wrong := [key for key, value in measured.items() if not value <= TOLERANCES[key]]:
                failed.append(f"{task}/{name} ({', '.join(f'{key} by over {TOLERANCES[key]}' for key in wrong)})")
            yield _row(f"{task}/{name}", *cells, *["DIFFERS"] * bool(wrong))
        if patches != 0:
            yield _paper_epoch(trials, device, patches or (PAPER_PATCHES if card else BATCH))
    if failed:
        raise InputError(f"On {device}, these differ from the CPU: {'; '.join(failed)}. Don't run them there.")
    yield f"All {len(chosen)} agree."


def _row(name: str, *cells: str) -> str:
    return f"{name:<26}" + "".join(f"{cell:>12}" for cell in cells)


def _paper_epoch(trials: Trials, device: str, patches: int) -> str:
    settings = MethodSettings(method="mvvs", name="mvvs", size="paper", batch=min(patches, BATCH))
    trial = trials.make("fod", settings, device)
    steps = math.ceil(patches / trial.method.recipe.batch)
    seconds, patches = epoch_seconds(trial, steps), steps * trial.method.recipe.batch
    scaled = "" if patches == PAPER_PATCHES else f", which would make {seconds * PAPER_PATCHES / patches:.0f} s for 392"
    return f"MVVS + SphereConv at the paper's size: an epoch of {patches} patches took {seconds:.1f} s{scaled}."
