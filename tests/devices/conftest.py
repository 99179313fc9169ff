"""A stand-in for a GPU. Its tensors say that they are on `meta`, and hold real values in a CPU tensor.

So code takes its path for other devices, `.numpy()` fails, mixing with the host's tensors is an error, and everything
that would make a host wait for a card is counted.
"""

import sys
import traceback

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from kqfold.devices.trials import Trials
from kqfold.training import network

aten = torch.ops.aten
CARD, HOST = torch.device("meta"), torch.device("cpu")
# Each reads a value, or has a shape that depends on values, or checks an error code.
WAITING = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
CHECKED = {aten._linalg_check_errors, aten._linalg_eigh, aten._linalg_svd, aten.linalg_pinv, aten.linalg_eig}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


class OnCard(torch.Tensor):
    @staticmethod
    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset(), "dtype": values.dtype}
        with torch.inference_mode(values.is_inference()):
            tensor = torch.Tensor._make_wrapper_subclass(cls, values.shape, device=CARD, **layout)
        tensor.values_on_host = values
        return tensor

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return NotImplemented


def _values(item):
    if isinstance(item, OnCard):
        return item.values_on_host
    return HOST if isinstance(item, torch.device) else item


class Card(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.waits = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.overloadpacket
        tensors = [item for item in tree_leaves((*args, *kwargs.values())) if isinstance(item, torch.Tensor)]
        there = [tensor for tensor in tensors if tensor.is_meta]
        if not there and kwargs.get("device") != CARD:
            return function(*args, **kwargs)
        if not all(isinstance(tensor, OnCard) for tensor in there):
            raise RuntimeError(f"{function} got a tensor made from Python's numbers, which a card waits to be sent")
        leaving = kwargs.get("device") == HOST
        if name in (aten._to_copy, aten.copy_):
            crosses = leaving or len(there) < len(tensors)
            waits = crosses and not (kwargs.get("non_blocking") or args[2:] == (True,))
        elif any(tensor.ndim for tensor in tensors if not tensor.is_meta) and "device" not in kwargs:
            raise RuntimeError(f"{function} got tensors of both devices")
        elif name in INDEXING:
            waits = any(index is not None and index.dtype == torch.bool for index in args[1])
        else:
            waits = name in CHECKED or not WAITING.isdisjoint(function.tags)
        if waits:
            ours = [frame for frame in traceback.extract_stack() if "/kqfold/" in frame.filename]
            self.waits.append((str(function), *(frame.name for frame in ours[-1:])))
        result = function(*tree_map(_values, args), **tree_map(_values, kwargs))
        if name.__name__.endswith("_") and isinstance(result, torch.Tensor):
            return args[0]
        return result if leaving else tree_map(lambda x: OnCard(x) if isinstance(x, torch.Tensor) else x, result)


@pytest.fixture
def card(monkeypatch):
    """Within `with card:`, the device "meta" is the stand-in."""
    monkeypatch.setattr(network, "find_device", torch.device)
    monkeypatch.setattr(sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", lambda *_: None)
    return Card()


@pytest.fixture(scope="session")
def trials(tmp_path_factory):
    return Trials(tmp_path_factory.mktemp("trials"), 2)
