"""numba's `njit`, with a cache that is never stale and always has a folder. Every kernel is made here.

numba checks only a kernel's own file, though the machine code holds the kernels and constants that it imports. So each
cache file is named after a digest of all that source.
"""

import ast
import hashlib
import os
import stat
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba


def njit(*, cache: bool = True, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """A decorator that takes `numba.njit`'s options."""
    # A call that is not inlined goes to one copy of a kernel when fresh, and to another from the cache. With fastmath
    # those can round differently, and a first run would not give the bits of later ones.
    options = {"forceinline": bool(options.get("fastmath"))} | options

    def compile_(function: Callable[..., Any]) -> Any:
        function.__qualname__ += f"_{source_digest(function.__module__)}"
        with suppress(RuntimeError):  # numba can write neither beside the source nor in the home folder
            return numba.njit(cache=cache, **options)(function)
        with suppress(OSError, RuntimeError):
            numba.config.CACHE_DIR = str(_private_folder())  # type: ignore[attr-defined]
            return numba.njit(cache=cache, **options)(function)
        return numba.njit(**options)(function)

    return compile_


@cache
def source_digest(module: str) -> str:
    """Of a loaded module's source, and of all that it imports from its own package, directly or not."""
    package = module.partition(".")[0]
    root = Path(str(sys.modules[package].__file__)).parents[1]
    waiting, sources = [module], {}
    while waiting:
        name = waiting.pop()
        if name not in sources and name.partition(".")[0] == package:
            sources[name], imported = _read(root.joinpath(*name.split(".")).with_suffix(".py"))
            waiting += imported
    return hashlib.sha256(b"".join(sources[name] for name in sorted(sources))).hexdigest()[:12]


@cache
def _read(path: Path) -> tuple[bytes, list[str]]:
    """A file's source and the names that it imports as it loads. A name that is no module has no file."""
    source = path.read_bytes() if path.is_file() else b""
    imported = []
    for node in ast.parse(source).body:
        if isinstance(node, ast.Import):
            imported += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            imported += [str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names)]
    return source, imported


def _private_folder() -> Path:
    """Among the temporary files. numba unpickles its cache, so no one else may be able to write there."""
    folder = Path(tempfile.gettempdir(), f"kqfold-numba-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if found.st_uid != os.getuid() or found.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError(folder)
    return folder
