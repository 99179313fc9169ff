"""What all methods share: being built from settings, saved and loaded. Each task adds what its methods must do."""

import inspect
import pkgutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from kqfold.errors import InputError
from kqfold.methods.registry import BASES, MethodSettings, Size, locate
from kqfold.methods.stored import read_architecture
from kqfold.methods.trust import check_trusted
from kqfold.training.model import read_description, read_weights, write_model
from kqfold.training.recipe import Recipe

if TYPE_CHECKING:
    from kqfold.training.network import Network


class Method:
    """A trained method sets `network` and `recipes`. A classical one sets neither, and never imports torch.

    The constructor gets the size, then as keywords the config's `options` and any `shape` that the task read off the
    data, such as the number of tracts.
    """

    task: ClassVar[str]
    label: ClassVar[str]
    recipes: ClassVar[Mapping[Size, Recipe]] = {}
    network: "Network | None" = None
    settings: MethodSettings
    shape: dict[str, Any]
    facts: dict[str, Any]  # what the task stored in model.json: normalisation, training data, history

    def __init__(self, size: Size) -> None:
        self.size = size

    @staticmethod
    def for_task(task: str) -> "type[Method]":
        """The base class of a task's methods."""
        return pkgutil.resolve_name(f"kqfold.methods.{task}.base:{BASES[task]}")

    @classmethod
    def check_settings(cls, settings: MethodSettings, device: str) -> None:
        """Raise what `build` would, before any data are read. A task whose methods need a `shape` supplies one."""
        cls.build(settings, device)

    @classmethod
    def find(cls, name: str) -> type[Self]:
        """The class of a method of this task, by its short name or as `module:Class`."""
        try:
            found = pkgutil.resolve_name(locate(cls.task, name))
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(
                f"Method {name!r} can't be loaded: {error}. Your own module must lie on PYTHONPATH, "
                "or for the workflow in the folder of the run."
            ) from error
        if not (isinstance(found, type) and issubclass(found, cls)):
            raise InputError(f"Method {name!r} must be a subclass of {cls.__module__}.{cls.__name__}.")
        return found

    @classmethod
    def build(cls, settings: MethodSettings, device: str = "cpu", **shape: Any) -> Self:
        """A fresh method, its weights seeded, or taken with their size and options from `settings.start`."""
        kind = cls.find(settings.method)
        if settings.start:
            settings = kind._inherit(settings, read_architecture(settings.start)[1])
        if torch := sys.modules.get("torch"):
            torch.manual_seed(settings.seed)
        try:
            method = kind(settings.size, **shape, **settings.options)
        except (TypeError, ValueError) as error:
            origin = f", with those of {settings.start}" if settings.start else ""
            raise InputError(
                f"Method {settings.name!r} can't take the options {settings.options}{origin}: {error}"
            ) from error
        method.settings, method.shape, method.facts = settings, shape, {}
        if settings.start:
            method.take_weights(settings.start)
        method.move(device)
        return method

    @classmethod
    def _inherit(cls, settings: MethodSettings, start: MethodSettings) -> MethodSettings:
        """`settings`, with what it leaves unsaid as in `start`. From another method only options that fit are taken."""
        taken = start.options if start.method == settings.method else inspect.signature(cls).parameters
        options = {key: value for key, value in start.options.items() if key in taken} | settings.options
        size = start.size if "size" not in settings.model_fields_set and start.size in cls.recipes else settings.size
        return settings.model_copy(update={"options": options, "size": size})

    def move(self, device: str) -> None:
        """A method with no network stays on the CPU, so its jobs need no card."""
        if self.network is not None:
            from kqfold.training.network import find_device

            self.network.to(find_device(device)).eval()

    @classmethod
    def load(cls, folder: Path, device: str = "cpu") -> Self:
        """The model in a folder. The class of a user's own method must be imported already, or trusted."""
        description = read_description(folder)
        if description["task"] != cls.task:
            raise InputError(f"{folder} is a model for the {description['task']} task, not for {cls.task}.")
        _, settings = read_architecture(folder)
        check_trusted(folder, cls.task, settings.method)
        method = cls.build(settings, device, **description["shape"])
        method.facts = description["facts"]
        return method

    def save(self, folder: Path, **facts: Any) -> None:
        """Write the model folder, with these further facts in its model.json."""
        self.facts |= facts
        weights = self.state()
        description = {"task": self.task, "label": self.label, "weights": self.weight_count}
        write_model(
            folder, description | {"architecture": self.settings, "shape": self.shape, "facts": self.facts}, weights
        )

    @property
    def recipe(self) -> Recipe:
        """The class's recipe for this size, with whatever the config replaces."""
        given = self.settings.model_dump(include=set(Recipe.model_fields), exclude_none=True)
        return self.recipes[self.settings.size].model_copy(update=given)

    @property
    def weight_count(self) -> int:
        """The number of trained parameters."""
        return 0 if self.network is None else sum(parameter.numel() for parameter in self.network.parameters())

    def state(self) -> dict[str, np.ndarray]:
        """What is saved. A method that fits something other than a network overrides this and `load_state`."""
        if self.network is None:
            return {}
        return {name: value.cpu().numpy() for name, value in self.network.state_dict().items()}

    def load_state(self, state: Mapping[str, np.ndarray]) -> None:
        """Take the arrays that `state` gave."""
        if self.network is not None:
            self.network.load_state_dict(self.network.place(state))

    def take_weights(self, folder: Path) -> None:
        """Load a model folder's weights. If they don't fit, raises InputError."""
        try:
            self.load_state(read_weights(folder))
        except (RuntimeError, KeyError) as error:
            raise InputError(
                f"The weights in {folder} don't fit {self.label} at size {self.settings.size}. "
                "Use the method, size and options in its model.json."
            ) from error


def check_widths(widths: Sequence[int], counts: range) -> None:
    """Refuse layer widths that are not positive integers, or whose number is not among `counts`."""
    if len(widths) not in counts or not all(type(width) is int and width > 0 for width in widths):
        wanted = counts[0] if len(counts) == 1 else f"{counts[0]} to {counts[-1]}"
        raise ValueError(f"give {wanted} positive whole numbers, not {list(widths)}")
