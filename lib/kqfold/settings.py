"""The base of everything that a user sets in a config."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError

from kqfold.errors import InputError

# Names of cohorts, studies and methods become folders and Snakemake wildcards.
NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_+-]*"
Name = Annotated[str, StringConstraints(pattern=f"^{NAME_PATTERN}$", max_length=64)]


class Settings(BaseModel):
    """Immutable and validated. An unknown key is an error."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True, coerce_numbers_to_str=True
    )

    def __setstate__(self, state: dict[Any, Any]) -> None:
        # Jobs get their settings pickled. Before pydantic 2.14, a deferred model that arrives so can't be serialised.
        type(self).model_rebuild()
        super().__setstate__(state)


AnySettings = TypeVar("AnySettings", bound=Settings)


def checked(kind: type[AnySettings], values: Mapping[str, Any], named: Callable[[str], str] = str) -> AnySettings:
    """Settings from a command's or a function's arguments. The error gives the first wrong one, as `named`."""
    try:
        return kind(**values)
    except ValidationError as error:
        first = error.errors()[0]
        name = "".join(f"{named(str(key))}: " for key in first["loc"][:1])
        raise InputError(f"{name}{first['msg'].removeprefix('Value error, ')}.") from None


def all_defaults(given: Any) -> Any:
    """`true` stands for settings that are all left at their defaults, and `false` for none."""
    return ({} if given else None) if isinstance(given, bool) else given
