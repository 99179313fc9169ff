"""The FOD method that a command's `--model` names."""

from pathlib import Path

from kqfold.methods.fod.base import FodMethod
from kqfold.methods.registry import MethodSettings, fod_model_folder


def named_method(model: Path | str, device: str) -> tuple[FodMethod, Path | None]:
    """The method of a model folder, or of a name that needs none, and the folder of its responses if it has any."""
    if not (folder := fod_model_folder(model)):
        return FodMethod.build(MethodSettings.model_validate(model), device), None
    return FodMethod.load(folder, device), own_responses(model)


def own_responses(model: Path | str) -> Path | None:
    """The folder of the responses that a model was trained with, if it has any."""
    folder = fod_model_folder(model)
    return folder if folder and (folder / "wm_response.txt").exists() else None
