"""Mixed precision. A network marks the layers that can bear bfloat16, and the training loop decides if they get it.

Whatever is not marked stays float32: geometry, FFTs, data consistency, losses, and all of validation and prediction.
bfloat16 has float32's range, so no loss is scaled.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache

import torch

from kqfold.training.recipe import Precision

_mixed_on: ContextVar[str | None] = ContextVar("mixed_on", default=None)  # a type of device


@cache
def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16 itself. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    # The first asks the processor, and the second oneDNN, which may be held to older instructions.
    return (
        device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


@contextmanager
def training_precision(precision: Precision, device: torch.device) -> Iterator[None]:
    """Within this, `mixed_precision` takes effect if the recipe asks for it and the device has bfloat16."""
    token = _mixed_on.set(device.type if precision == "mixed" and has_bfloat16(device) else None)
    try:
        yield
    finally:
        _mixed_on.reset(token)


def reduced_type() -> torch.dtype:
    """The type of products within `mixed_precision`, for code that casts by hand."""
    return torch.bfloat16 if _mixed_on.get() else torch.float32


def mixed_precision() -> AbstractContextManager[object]:
    """Within this, a training step's matrix products and convolutions may be bfloat16. Call `.float()` on results."""
    return torch.autocast(kind, torch.bfloat16) if (kind := _mixed_on.get()) else nullcontext()
