"""What a model folder says of its method. Nothing here imports a method."""

from pathlib import Path

from kqfold.errors import InputError
from kqfold.methods.registry import MethodSettings, locate
from kqfold.training.model import read_description, read_part


def read_architecture(model: Path) -> tuple[str, MethodSettings]:
    """Its task, and the settings that it was built with, starting from its own weights."""
    description = read_description(model)
    task = str(description["task"])
    settings = read_part(model, "architecture", MethodSettings, description["architecture"] | {"start": model})
    try:
        locate(task, settings.method)
    except (KeyError, ValueError):
        raise InputError(f"{model} is a model of a task or method that is unknown here. Upgrade kqfold.") from None
    return task, settings.model_copy(update={"start": Path(model)})
