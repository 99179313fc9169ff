"""Fibre anatomy from short diffusion MRI scans, and classification from tracts.

The main functions are loaded when first used, so that `kqfold --help` and the Snakefile start quickly.
"""

from importlib import import_module

_MODULES = {"InputError": "errors", **dict.fromkeys(("correct", "fod", "reconstruct", "track", "upsample"), "api")}
__all__ = list(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'kqfold' has no attribute {name!r}")
    return getattr(import_module(f"kqfold.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULES})
