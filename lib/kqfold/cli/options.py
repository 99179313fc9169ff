"""The arguments and options that every command on a diffusion scan shares.

    @scan_command
    def example(files: ScanFiles, reading: Reading, out: Out, device: Device = "cpu") -> None: ...

gives `example DWI OUT [--device ...]` with the table, mask, reading and thread options.
"""

import functools
import inspect
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from kqfold import threads as thread_limits
from kqfold.data.files import Reading, ScanFiles
from kqfold.settings import AnySettings, checked

Out = Annotated[Path, typer.Argument(metavar="OUT", help="Folder for the results. Only kqfold's own are replaced.")]
Threads = Annotated[int | None, typer.Option(min=1, help="Threads to use. Default: all that are available.")]
Device = Annotated[str, typer.Option(help="Where the network runs: cpu, cuda or cuda:N.")]
Trusted = Annotated[
    list[str] | None,
    typer.Option("--trust", metavar="MODULE:CLASS", help="Your own method's code, which the model may then import."),
]

_DEFAULT = Reading()


def _scan(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Reading the scan")


def _shared(
    dwi: Annotated[Path, typer.Argument(metavar="DWI", help="A 4-D diffusion scan: NIfTI, or .mif.")],
    *,
    threads: Threads = None,
    bval: Annotated[Path | None, _scan("FSL b-values. Default: the file beside DWI.")] = None,
    bvec: Annotated[Path | None, _scan("FSL vectors. Default: the file beside DWI.")] = None,
    grad: Annotated[Path | None, _scan("An MRtrix3 table, in place of --bval and --bvec.")] = None,
    mask: Annotated[Path | None, _scan("A brain mask on the scan's grid. Default: one is made.")] = None,
    b0_threshold: Annotated[float, _scan("Volumes with b at or below this count as b=0.")] = _DEFAULT.b0_threshold,
    b_units: Annotated[Literal["s/mm2", "ms/um2", "s/m2"], _scan("The units of the b-values.")] = _DEFAULT.b_units,
    vector_lengths: Annotated[
        Literal["check", "normalise", "scale-b"],
        _scan("Refuse vectors far from unit length, normalise them, or scale b by their length squared."),
    ] = _DEFAULT.vector_lengths,
    gradient_axes: Annotated[
        str, _scan("Check for flipped or swapped axes, or take them in an order such as y,-x,z (x,y,z: as written).")
    ] = _DEFAULT.gradient_axes,
    check_axes: Annotated[bool, _scan("Refuse a scan that contradicts the order given, too.")] = _DEFAULT.check_axes,
    correct: Annotated[
        bool, _scan("Mend motion, eddy currents, outliers, gains and the like, or only report them.")
    ] = _DEFAULT.correct,
    realign: Annotated[
        bool, _scan("--no-realign is for a scan whose motion and eddy currents were corrected before.")
    ] = _DEFAULT.realign,
) -> None:
    """Only the signature is used."""


def scan_command(function: Callable[..., None]) -> Callable[..., None]:
    """Give a command the shared options in place of its `files` and `reading` parameters, and limit its threads."""

    @functools.wraps(function)
    def command(threads: int | None, **values: Any) -> None:
        files = ScanFiles(**{name: values.pop(name) for name in ScanFiles.model_fields})
        reading = from_options(Reading, **{name: values.pop(name) for name in Reading.model_fields})
        thread_limits.limit(threads)
        if values.get("device", "cpu") != "cpu":  # before any file is read, and even for a method with no network
            from kqfold.training.network import find_device

            find_device(values["device"])
        function(files=files, reading=reading, **values)

    dwi, *options = inspect.signature(_shared).parameters.values()
    own = [
        p for p in inspect.signature(function, eval_str=True).parameters.values() if p.name not in ("files", "reading")
    ]
    parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (dwi, *own, *options)]
    vars(command)["__signature__"] = inspect.Signature(parameters)
    command.__annotations__ = {p.name: p.annotation for p in parameters}
    return command


def from_options(kind: type[AnySettings], **values: Any) -> AnySettings:
    """Settings from a command's options, with a wrong one named as it was typed."""
    return checked(kind, values, lambda name: "--" + name.replace("_", "-"))


def say(notes: Iterable[str]) -> None:
    """Tell the user what was dropped or assumed, as plain text on standard error."""
    for note in notes:
        typer.echo(note, err=True)
