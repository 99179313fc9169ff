"""What is checked before any long job: every scan on disk, and every method's settings."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from kqfold.data.gradients import same_shell
from kqfold.errors import InputError
from kqfold.files import write_text
from kqfold.methods.base import Method
from kqfold.methods.registry import MethodSettings
from kqfold.physics.responses import Responses
from kqfold.preprocess.cohort_scan import QC_SIDECAR
from kqfold.provenance import read_json
from kqfold.training.model import read_weights


def check(
    qc_folders: Mapping[str, Path],
    alike: Mapping[str, Sequence[str]],
    methods: Sequence[tuple[str, str, MethodSettings]],
    models: Sequence[Path],
    device: str,
    out: Path,
    responses: Sequence[Path] = (),
    may_fail: Collection[str] = (),
) -> None:
    """Raise one error that lists every problem.

    `qc_folders` are by scan name. Problems of the scans in `may_fail` stop nothing: those are set aside. `alike`
    names the scans that must have the same shells under each config key, and `methods` are (study, task, settings).
    """
    found = {name: read_json(qc_folders[name] / QC_SIDECAR) for name in sorted(set(qc_folders) - set(may_fail))}
    problems = [f"{name}: {qc['Problem']}" for name, qc in found.items() if "Problem" in qc]
    for key, names in alike.items():
        shells = {name: np.array(found[name]["Shells"]) for name in names if "Shells" in found.get(name, {})}
        problems += [f"{key}: {problem}" for problem in _odd_shells(shells)]
    if device != "cpu":
        from kqfold.training.network import find_device

        try:
            find_device(device)
        except InputError as error:
            problems.append(f"device: {error}")
            device = "cpu"  # so that each method reports its own problems, and not this one again
    for study, task, settings in methods:
        try:
            _check_method(Method.for_task(task), settings, device)
        except InputError as error:
            problems.append(f"studies.{study}.methods: {error}")
    for read, folders in ((read_weights, models), (Responses.read, responses)):
        for folder in folders:
            try:
                read(folder)
            except InputError as error:
                problems.append(str(error))
    if problems:
        raise InputError("\n".join([f"The check found {len(problems)} problem(s):", *(f"- {p}" for p in problems)]))
    write_text(out, f"{len(found)} scans and {len(methods)} methods passed.\n")


def _check_method(base: type[Method], settings: MethodSettings, device: str) -> None:
    kind = base.find(settings.method)
    sizes = kind.recipes
    if sizes and settings.size not in sizes:
        raise InputError(f"Method {settings.name!r} has no size {settings.size}. Use {' or '.join(sizes)}.")
    kind.check_settings(settings, device)


def _odd_shells(shells: Mapping[str, np.ndarray]) -> list[str]:
    """Any two of the scans that pass have the same shells, so no later job refuses the pair."""
    if not shells:
        return []
    ordered = sorted(shells, key=lambda name: (len(shells[name]), shells[name].sum()))
    lowest = highest = usual = shells[ordered[len(ordered) // 2]]
    odd = []
    for name in sorted(ordered, key=lambda name: abs(shells[name].sum() - usual.sum())):
        own = shells[name]
        if len(own) == len(usual) and same_shell(own, [lowest, highest]).all():
            lowest, highest = np.minimum(lowest, own), np.maximum(highest, own)
        else:
            odd.append(name)
    return [
        f"{name} has shells b={shells[name].round().tolist()}, and the others b={usual.round().tolist()}. "
        "Scans that share responses or a model need the same shells: put it in a cohort of its own."
        for name in odd
    ]
