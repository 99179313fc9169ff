"""The error that users see."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(Exception):
    """A file or setting that kqfold can't use. The message names it, the cause and the remedy."""


@contextmanager
def about(what: object) -> Iterator[None]:
    """Name a file in an InputError from code that sees only its arrays."""
    try:
        yield
    except InputError as error:
        raise InputError(str(error) if str(error).startswith(str(what)) else f"{what}: {error}") from None
