"""What is checked before any long job: every scan on disk, and every method's settings."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from kqfold.errors import InputError
from kqfold.files import write_text
from kqfold.methods.base import Method
from kqfold.methods.registry import MethodSettings
from kqfold.physics.responses import Responses
from kqfold.provenance import read_json
from kqfold.stages.surveyed import SURVEY
from kqfold.training.model import read_weights


def check(
    surveys: Mapping[str, Path],
    alike: Mapping[str, Sequence[str]],
    methods: Sequence[tuple[str, str, MethodSettings]],
    models: Sequence[Path],
    device: str,
    out: Path,
    responses: Sequence[Path] = (),
) -> None:
    """Raise one error that lists every problem.

    `surveys` are by scan name, `alike` names the scans that must have the same shells under each config key, and
    `methods` are (study, task, settings).
    """
    found = {name: read_json(folder / SURVEY) for name, folder in surveys.items()}
    problems = [f"{name}: {survey['Problem']}" for name, survey in found.items() if "Problem" in survey]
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
    write_text(out, f"{len(surveys)} scans and {len(methods)} methods passed.\n")


def _check_method(base: type[Method], settings: MethodSettings, device: str) -> None:
    kind = base.find(settings.method)
    sizes = kind.recipes
    if sizes and settings.size not in sizes:
        raise InputError(f"Method {settings.name!r} has no size {settings.size}. Use {' or '.join(sizes)}.")
    kind.check_settings(settings, device)


def _odd_shells(shells: Mapping[str, np.ndarray]) -> list[str]:
    if not shells:
        return []
    ordered = sorted(shells, key=lambda name: (len(shells[name]), shells[name].sum()))
    usual = shells[ordered[len(ordered) // 2]]
    return [
        f"{name} has shells b={own.round().tolist()}, and the others b={usual.round().tolist()}. "
        "Scans that share responses or a model need the same shells: put it in a cohort of its own."
        for name, own in shells.items()
        if len(own) != len(usual) or not np.allclose(own, usual, rtol=0.05, atol=50)
    ]
