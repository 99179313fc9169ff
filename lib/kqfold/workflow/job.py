"""What every script does around its stage: limit threads, keep a log, and show a user's error without a traceback."""

import hashlib
import sys
import traceback
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, TextIO

from kqfold import threads
from kqfold.errors import InputError

FAILED = "kqfold error: "


class _Tee:
    """Progress bars and errors reach both the terminal and the log."""

    def __init__(self, *streams: TextIO) -> None:
        self.streams = streams

    def write(self, text: str) -> int:
        for stream in self.streams:
            stream.write(text)
        return len(text)

    def flush(self) -> None:
        for stream in self.streams:
            stream.flush()


def run(job: Any, stage: Callable[..., object], **more: object) -> None:
    """Call a stage with the rule's `args` parameter, its named outputs as paths, and `more`.

    An output whose name ends in `_too` is one that the stage writes beside the others without being told where.
    """
    threads.limit(job.threads)
    sys.path.append(str(Path.cwd()))  # where users' own methods lie
    outputs = {name: Path(path) for name, path in job.output.items() if not name.endswith("_too")}
    with Path(job.log[0]).open("w", encoding="utf-8") as log:
        try:
            with redirect_stdout(log), redirect_stderr(_Tee(log, sys.stderr)):
                stage(**job.params.args, **outputs, **more)
        except InputError as error:
            print(f"{FAILED}{error}", file=_Tee(log, sys.stderr))
            sys.exit(1)
        except Exception:
            traceback.print_exc(file=log)
            raise


def device(job: Any) -> str:
    """It is no parameter of any rule, so that moving between CPU and GPU reruns nothing."""
    return str(job.config.get("device", "cpu"))


def checkpoint(job: Any) -> tuple[Path, str]:
    """A training's checkpoint file, and a key that changes with its settings, code and inputs."""
    stamps = [(path, Path(path).stat().st_mtime_ns) for path in job.input]
    out = Path(job.output.out)
    key = hashlib.sha256(repr((job.params.args, job.params.code, stamps)).encode()).hexdigest()
    return out.with_name(f"{out.name}.checkpoint"), key
