"""The network: stages that each correct the tissues, given what the data-consistency step would change in them."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from kqfold.layers.consistency import resolve
from kqfold.methods.fod.kqnet.inputs import FEATURES, GROUP, OFFSETS, SPREAD
from kqfold.physics.csd import GM, UNKNOWNS
from kqfold.training.muon import Muon
from kqfold.training.network import Batch, Network
from kqfold.training.recipe import Recipe

DEGREES = 5
CHUNK = 8192  # voxels at a time, which bounds memory and stays in cache


def _gather(values: Tensor, rows: Tensor) -> Tensor:
    """(V, 11 C) of (1 + all voxels, C) values, whose first row is zero."""
    return values.index_select(0, rows.flatten()).view(len(rows), -1)


def data_step(tissues: Tensor, batch: Batch) -> Tensor:
    """(V, 47) what the exact data-consistency step adds to these tissues."""
    estimate, scale = batch["estimate"], batch["scale"]
    seen = resolve(tissues.view_as(estimate) * scale, batch["resolution"], batch.get("measured")) / scale
    return (estimate - seen).reshape(-1, UNKNOWNS)


class Stage(nn.Module):
    """Each voxel keeps a wide state, hears a narrow message from each neighbour, and thinks it over alone."""

    def __init__(self, width: int, message: int, first: bool) -> None:
        super().__init__()
        self.read = nn.Linear(UNKNOWNS + (FEATURES if first else 0), width, bias=first)
        self.tell = nn.Linear(width, message, bias=False)
        self.hear = nn.Linear(len(OFFSETS) * message, width, bias=False)
        self.gate, self.value = nn.Linear(width, 3 * width // 2), nn.Linear(width, 3 * width // 2)
        self.close = nn.Linear(3 * width // 2, width, bias=False)
        self.norm = nn.LayerNorm(width, elementwise_affine=False)
        self.write = nn.Linear(width, UNKNOWNS)
        for parameter in self.write.parameters():
            nn.init.zeros_(parameter)

    def forward(self, state: Tensor | None, news: Tensor, neighbours: Tensor) -> tuple[Tensor, Tensor]:
        """The new (V, width) state, and a (V, 47) correction of the tissues."""
        state = self.read(news) if state is None else state + self.read(news)
        messages = functional.pad(self.tell(state), (0, 0, 1, 0))
        parts = []
        for part, rows in zip(state.split(CHUNK), neighbours.split(CHUNK), strict=True):
            part = part + self.hear(_gather(messages, rows))
            normal = self.norm(part)
            parts.append(part + self.close(functional.silu(self.gate(normal)) * self.value(normal)))
        state = torch.cat(parts)
        return state, self.write(state)


class KQNetwork(Network):
    """Batches hold what `inputs.prepare` gives, stacked, and perhaps a `guess` to start from in place of `estimate`.

    For the loss they add `target` and `mask`, of all the voxels or of the middle slice of three, and a (47, 47)
    `convert` and each voxel's `gain`, which take the target to the network's frame and units.
    """

    spread: Tensor
    degrees: Tensor

    def __init__(self, stages: int, width: int, message: int) -> None:
        super().__init__()
        self.stages = nn.ModuleList(Stage(width, message, first=index == 0) for index in range(stages))
        self.doubt = nn.Sequential(nn.Linear(width, 64), nn.SiLU(), nn.Linear(64, DEGREES))
        self.register_buffer("spread", torch.tensor(SPREAD), persistent=False)
        self.register_buffer("degrees", torch.eye(DEGREES)[GROUP[:GM]], persistent=False)

    def forward(self, batch: Batch) -> tuple[list[Tensor], Tensor]:
        """Each stage's (V, 47) tissues over the scale, and the (V, 5) log of the squared error in each degree."""
        estimate = batch["estimate"].reshape(-1, UNKNOWNS)
        table = batch["neighbours"].flatten(1, -2)
        first_rows = torch.arange(len(table), device=table.device, dtype=table.dtype)[:, None, None] * table.shape[1]
        neighbours = (table + first_rows * (table > 0)).flatten(0, 1).long()

        tissues = batch.get("guess", estimate).reshape(-1, UNKNOWNS)
        news = torch.cat([tissues / self.spread, batch["features"].reshape(-1, FEATURES)], 1)
        state: Tensor | None = None
        history: list[Tensor] = []
        for stage in self.stages:
            if history:
                news = 4 * data_step(tissues, batch) / self.spread
            with torch.autocast(estimate.device.type, torch.bfloat16, enabled=self.training):
                state, correction = stage(state, news, neighbours)
            tissues = tissues + correction * (0.25 * self.spread)
            history.append(tissues)
        assert state is not None
        return history, self.doubt(0.5 * state.detach().float()) - 2

    def loss(self, batch: Batch) -> Tensor:
        history, doubt = self(batch)
        goal = (batch["target"].flatten(1, -2) @ batch["convert"] * batch["gain"]).flatten(0, 1)
        weight = batch["mask"].flatten()
        if len(doubt) > len(goal):
            *history, doubt = (
                values.unflatten(0, (len(batch["mask"]), 3, -1))[:, 1].flatten(0, 1) for values in (*history, doubt)
            )
        error = (history[-1] - goal).square()
        by_degree = error[:, :GM] @ self.degrees
        # Roots make the answer a median more than a mean: sharper, and zero where there are probably no fibres.
        distance = (by_degree.sum(1) + 2e-4).sqrt() + 0.6 * (by_degree[:, 0] + 1e-4).sqrt()
        distance = distance + 0.2 * (error[:, GM:].sum(1) + 1e-3).sqrt()
        cosine = functional.cosine_similarity(history[-1][:, 1:GM], goal[:, 1:GM], eps=0.05)
        earlier = sum(((tissues - goal).square().sum(1) + 1e-3).sqrt() for tissues in history[:-1]) / len(history)
        surprise = (doubt + (by_degree.detach() + 1e-4) * (-doubt).exp()).mean(1) + 6
        total = distance + goal[:, 0].clamp(0, 0.7) * (1 - cosine) + 0.1 * earlier + 0.02 * surprise
        return (total * weight).sum() / weight.sum().clamp(min=1)

    def optimisers(self, recipe: Recipe) -> list[torch.optim.Optimizer]:
        hidden = {name for name, weight in self.stages.named_parameters("stages") if weight.ndim == 2}
        hidden -= {name for name in hidden if ".write." in name}
        matrices = [weight for name, weight in self.named_parameters() if name in hidden]
        others = [weight for name, weight in self.named_parameters() if name not in hidden]
        return [Muon(matrices, others, recipe.learning_rate, recipe.weight_decay)]
