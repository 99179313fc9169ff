"""The network: stages that each correct the tissues, given what the data-consistency step would change in them."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from kqfold.layers.consistency import resolve
from kqfold.methods.fod.kqnet.inputs import CHUNK, FEATURES, GROUP, OFFSETS, SPREAD
from kqfold.methods.fod.kqnet.symmetries import symmetries
from kqfold.physics.csd import GM, UNKNOWNS
from kqfold.training.network import Batch, Network
from kqfold.training.precision import mixed_precision

DEGREES = 5
SLOPE, SCATTER = (1.0, 0.5, 0.15, 0, 0), 0.03  # weights in the loss on twins; the first are by degree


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

    def forward(self, states: list[Tensor], news: Tensor, neighbours: Tensor) -> Tensor:
        """A (V, 47) correction of the tissues. The (CHUNK, width) `states` are replaced one by one, to save memory."""
        for index, part in enumerate(news.split(CHUNK)):
            states[index] = states[index] + self.read(part)
        messages = functional.pad(torch.cat([self.tell(state) for state in states]), (0, 0, 1, 0))
        for index, rows in enumerate(neighbours.split(CHUNK)):
            state = states[index] + self.hear(_gather(messages, rows))
            normal = self.norm(state)
            states[index] = state + self.close(functional.silu(self.gate(normal)) * self.value(normal))
        return torch.cat([self.write(state) for state in states])


class KQNetwork(Network):
    """Batches hold what `inputs.prepare` gives, stacked, and perhaps a `guess` to start from in place of `estimate`.

    For the loss they add `target` and `mask`, of all the voxels or of the middle slice of three, and a (47, 47)
    `convert` and each voxel's `gain`, which take the target to the network's frame and units.
    """

    spread: Tensor
    degrees: Tensor
    slope: Tensor
    turns: Tensor
    feature_turns: Tensor
    orders: Tensor

    def __init__(self, stages: int, width: int, message: int) -> None:
        super().__init__()
        self.stages = nn.ModuleList(Stage(width, message, first=index == 0) for index in range(stages))
        self.doubt = nn.Sequential(nn.Linear(width, 64), nn.SiLU(), nn.Linear(64, DEGREES))
        self.register_buffer("spread", torch.tensor(SPREAD), persistent=False)
        self.register_buffer("degrees", torch.eye(DEGREES)[GROUP[:GM]], persistent=False)
        self.register_buffer("slope", torch.tensor(SLOPE), persistent=False)
        for name, table in zip(("turns", "feature_turns", "orders"), symmetries(), strict=True):
            self.register_buffer(name, torch.tensor(table), persistent=False)

    def forward(self, batch: Batch) -> tuple[list[Tensor], Tensor]:
        """Each stage's (V, 47) tissues over the scale, and the (V, 5) log of the squared error in each degree."""
        table, features = batch["neighbours"], batch["features"]
        first_rows = torch.arange(len(table), device=table.device, dtype=table.dtype)[:, None, None] * table.shape[1]
        table, turn = table + first_rows * (table > 0), None
        if self.training:
            # The stages see each example turned. The data step stays in the frame of the measurements.
            way = torch.randint(len(self.orders), (len(table),), device=table.device)
            turn, features = self.turns[way], features @ self.feature_turns[way]
            table = table.gather(2, self.orders[way][:, None].expand_as(table))

        def turned(values: Tensor, back: bool = False) -> Tensor:
            if turn is None:
                return values
            return (values.view(len(turn), -1, UNKNOWNS) @ (turn.mT if back else turn)).view_as(values)

        tissues = batch.get("guess", batch["estimate"]).reshape(-1, UNKNOWNS)
        news = torch.cat([turned(tissues / self.spread), features.flatten(0, 1)], 1)
        states = [tissues.new_zeros(())] * len(tissues.split(CHUNK))
        history: list[Tensor] = []
        for stage in self.stages:
            if history:
                news = turned(4 * data_step(tissues, batch) / self.spread)
            with mixed_precision():
                correction = stage(states, news, table.flatten(0, 1))
            tissues = tissues + turned(correction * (0.25 * self.spread), back=True)
            history.append(tissues)
        return history, torch.cat([self.doubt(0.5 * state.detach().float()) for state in states]) - 2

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
        mean = (total * weight).sum() / weight.sum().clamp(min=1)
        return mean + self._twin_loss(history[-1], goal, batch) if "bundle" in batch else mean

    def _twin_loss(self, tissues: Tensor, goal: Tensor, batch: Batch) -> Tensor:
        """How far the answers for twins differ by other than their goals do.

        The best guess for one scan shrinks whatever is uncertain towards the usual, and so would hide part of a loss
        in one bundle, or share it with the others. This holds the slope at 1, in each degree, over a crop.
        """
        bundle, count = batch["bundle"], len(batch["bundle"])
        found, true = (values.view(*batch["mask"].shape, -1)[..., :GM] / batch["gain"] for values in (tissues, goal))
        change = true[-count:] - true[:count]
        error = found[-count:] - found[:count] - change
        crossing = torch.minimum(bundle, (true[:count, :, 0] - bundle).clamp(0) + 0.1)
        weight = (batch["mask"][:count] * crossing)[..., None]
        power = (weight * change.square()).sum(1) @ self.degrees + 1e-3
        slopes = (weight * error * change).sum(1) @ self.degrees / power
        scatter = (weight * error.square()).sum((1, 2)) / power.sum(1)
        return (slopes.square() @ self.slope + SCATTER * (scatter + 1e-2).sqrt()).mean()

    def muon_weights(self) -> list[Tensor]:
        return [weight for name, weight in self.stages.named_parameters() if weight.ndim == 2 and ".write." not in name]
