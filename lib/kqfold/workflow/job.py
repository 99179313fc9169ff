"""What every job does around its stage: limit threads, keep a log and a record, and show a user's error plainly."""

import hashlib
import inspect
import json
import pkgutil
import resource
import sys
import traceback
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, TextIO

from kqfold import threads
from kqfold.clock import Stopwatch
from kqfold.errors import InputError
from kqfold.files import explain_full_disk
from kqfold.methods.trust import trust
from kqfold.workflow import records
from kqfold.workflow.contents import digest_of, is_compared_by_content

FAILED, TOOK = "kqfold error: ", "kqfold took: "  # how the last line of a log begins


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


def run_stage(job: Any) -> None:
    """Run the function that a rule's `stage(...)` names. It gets `device` and `checkpoint` if it has those parameters.

    The device is no parameter of the rule, so that moving between CPU and GPU reruns nothing.
    """
    stage = pkgutil.resolve_name(job.params.function)
    wanted = inspect.signature(stage).parameters.keys() - job.params.args.keys()
    device = {"device": job.config["device"]} if "device" in wanted else {}
    run(job, stage, **device, **({"checkpoint": _checkpoint(job)} if "checkpoint" in wanted else {}))


def run(job: Any, stage: Callable[..., object], **more: object) -> None:
    """Call a stage with the rule's `args` parameter, its named outputs as paths, and `more`.

    The output named `side_outputs` lists files that the stage writes beside the others without being told where.
    A stage that writes files which its rule can't declare returns a list of them.
    """
    watch = Stopwatch()
    threads.limit(job.threads)
    trust(job.config["trust"], Path.cwd())
    outputs = {
        name: list(map(Path, paths)) if isinstance(paths, list) else Path(paths)
        for name, paths in job.output.items()
        if name != "side_outputs"
    }
    with Path(job.log[0]).open("w", encoding="utf-8") as log:
        try:
            with explain_full_disk(), redirect_stdout(log), redirect_stderr(_Tee(log, sys.stderr)):
                _recorded(job, lambda: stage(**job.params.args, **outputs, **more))
        except InputError as error:
            print(f"{FAILED}{error}", file=_Tee(log, sys.stderr))
            sys.exit(1)
        except Exception as error:
            traceback.print_exc(file=log)
            print(f"{FAILED}The {job.rule} job stopped unexpectedly, with {error!r}.", file=log)
            raise
        print(f"{TOOK}{json.dumps({'rule': job.rule, **_usage(watch), 'mem_mb': job.resources.mem_mb})}", file=log)


def _usage(watch: Stopwatch) -> dict[str, float]:
    """The job's elapsed and processor time, and its peak memory, with those of the programs that it ran."""
    own, children = (resource.getrusage(whose) for whose in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    peak = max(own.ru_maxrss, children.ru_maxrss) * (1 if sys.platform == "darwin" else 1024)
    seconds, processor = watch.read()
    processor += children.ru_utime + children.ru_stime
    return {"seconds": round(seconds, 2), "processor_seconds": round(processor, 2), "peak_mb": round(peak / 1e6)}


def _recorded(job: Any, call: Callable[[], object]) -> None:
    if not hasattr(job.params, "code"):  # a download, which is made once and kept
        call()
        return
    config, inputs, outputs = job.config["file"], _inputs(job), list(map(str, job.output))
    records.forget(outputs[0], config)
    contents = digest_of(inputs)  # first, so that a file replaced while the job runs is seen to have changed
    returned = call()
    files = [*map(Path, outputs), *(file for output in outputs for file in sorted(Path(output).rglob("*")))]
    files += returned if isinstance(returned, list) else []
    written = [str(file) for file in dict.fromkeys(files) if file.is_file()]
    settings = records.settings_digest(job.params.args, job.params.code)
    records.Record(config, settings, contents, inputs, outputs, written, str(job.log[0])).write()


def _inputs(job: Any) -> list[str]:
    return [str(path) for path in job.input if path != records.OUT_OF_DATE]


def _checkpoint(job: Any) -> tuple[Path, str]:
    """A training's checkpoint file, and a key that changes with its settings, code and inputs."""
    inputs = _inputs(job)
    stamps = [(path, Path(path).stat().st_mtime_ns) for path in inputs if not is_compared_by_content(path)]
    out = Path(job.output.out)
    key = hashlib.sha256(repr((job.params.args, job.params.code, stamps, digest_of(inputs))).encode()).hexdigest()
    return out.with_name(f"{out.name}.checkpoint"), key
