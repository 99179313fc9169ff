"""The state of an unfinished training, in one file that is never unpickled."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.torch import load_file, save
from torch import Tensor
from torch.optim import Optimizer

from kqfold.files import atomic_path
from kqfold.training.network import Network

Weights = dict[str, Tensor]


@dataclass(frozen=True)
class Checkpoint:
    """`key` stands for the data, settings and code. A file left by a training with another key is ignored."""

    path: Path
    key: str

    def save(self, network: Network, optimisers: list[Optimizer], best: Weights, history: list[Any]) -> None:
        """Write the network, the optimisers, the best weights and the history atomically."""
        groups = {"network": network.state_dict(), "best": best}
        for number, optimiser in enumerate(optimisers):
            groups |= {f"{number}/{index}": state for index, state in optimiser.state_dict()["state"].items()}
        tensors = {
            f"{group}/{name}": value.detach().cpu().contiguous().clone()
            for group, values in groups.items()
            for name, value in values.items()
        }
        with atomic_path(self.path) as scratch:  # save_file's error for a full disk is no OSError
            scratch.write_bytes(save(tensors, {"key": self.key, "history": json.dumps(history)}))

    def restore(self, network: Network, optimisers: list[Optimizer]) -> tuple[Weights, list[Any]]:
        """Load the network and optimisers, and return the best weights and the history so far."""
        if not self.path.exists():
            return {}, []
        with safe_open(self.path, "pt") as file:
            metadata = file.metadata()
        if metadata["key"] != self.key:
            return {}, []
        groups: dict[str, Weights] = {}
        for path, value in load_file(self.path).items():
            group, _, name = path.rpartition("/")
            groups.setdefault(group, {})[name] = value
        network.load_state_dict(groups["network"])
        for number, optimiser in enumerate(optimisers):
            prefix = f"{number}/"
            state = {int(name.removeprefix(prefix)): item for name, item in groups.items() if name.startswith(prefix)}
            optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
        return groups.get("best", {}), json.loads(metadata["history"])
