"""`kqfold check-device`."""

from typing import Annotated, Literal

import typer

from kqfold import threads as thread_limits
from kqfold.cli.options import Threads


def check_device(
    device: Annotated[str, typer.Argument(metavar="DEVICE", help="cuda, cuda:N or cpu.")] = "cuda",
    size: Annotated[Literal["small", "paper"], typer.Option(help="Of the networks.")] = "small",
    method: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Check only this network. May be repeated.")
    ] = None,
    patches: Annotated[
        int | None,
        typer.Option(min=0, help="In the timed epoch of the paper's MVVS + SphereConv. Default: 392, or 4 on a CPU."),
    ] = None,
    threads: Threads = None,
) -> None:
    """Check every network's loss, gradients and predictions on a device against the CPU's, and time its training."""
    thread_limits.limit(threads)
    from kqfold.stages.check_device import check_device

    for line in check_device(device, size, method or (), patches):
        typer.echo(line)
