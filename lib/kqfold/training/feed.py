"""Prefetching: batches for a GPU are drawn ahead of the step that needs them, and copied without blocking."""

from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from kqfold import threads
from kqfold.training.network import Arrays

AHEAD = 3  # batches


def prefetch(batches: Iterable[Arrays]) -> Generator[Arrays, None, None]:
    """The same batches, drawn by one other thread, so in the same order. An error is raised where it would be."""
    source = iter(batches)
    with threadpool_limits(max(threads.available() - 1, 1), "blas"), ThreadPoolExecutor(1) as pool:
        waiting = deque(pool.submit(next, source, None) for _ in range(AHEAD))
        while (batch := waiting.popleft().result()) is not None:
            waiting.append(pool.submit(next, source, None))
            yield batch


def _pinned(array: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """A copy in page-locked memory, the only kind that a card can read while the host goes on."""
    if isinstance(array, Tensor):
        return array
    with torch.cuda.device(device):  # or this thread would take memory on the first card
        pinned = torch.empty(array.shape, dtype=torch.from_numpy(np.empty(0, array.dtype)).dtype, pin_memory=True)
    pinned.numpy()[...] = array  # torch's own copy would start a team of threads
    return pinned


def feed(batches: Iterable[Arrays], device: torch.device) -> closing[Generator[Arrays, None, None]]:
    """A context that gives the batches, ready for `Network.place`.

    On a CPU they are drawn between steps, since the steps have use for every core. So they are with only one thread.
    """
    ready = (
        {key: _pinned(array, device) for key, array in arrays.items()} if device.type == "cuda" else arrays
        for arrays in batches
    )
    return closing(prefetch(ready) if device.type != "cpu" and threads.available() > 1 else ready)
