"""The error that users see."""


class InputError(Exception):
    """A file or setting that kqfold can't use. The message names it, the cause and the remedy."""
