"""The network: an unrolled iteration whose stages each correct the tissues, given the data-consistency residual."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from kqfold.layers.consistency import resolve
from kqfold.layers.linear import Linear
from kqfold.methods.fod.kqnet.chunks import CHUNK
from kqfold.methods.fod.kqnet.inputs import BASIC_FEATURES, FEATURES, OFFSETS, TENSOR, TENSOR_SCALE, TYPICAL_SIZE
from kqfold.methods.fod.kqnet.loss import DEGREES, Loss, Prediction
from kqfold.methods.fod.kqnet.symmetries import symmetries
from kqfold.physics.csd import UNKNOWNS
from kqfold.sphere import sh
from kqfold.training.network import Batch, Network
from kqfold.training.precision import mixed_precision

# A stage's residual and correction are about this share of the tissues' typical size.
STEP_SIZE = 0.25
# An untrained network's log variance of an SH degree, and its logit of a fibre near a direction: about the usual ones.
START_LOG_VARIANCE, START_LOGIT = -2, -2.0


def data_residual(tissues: Tensor, batch: Batch) -> Tensor:
    """(V, 47) what the exact data-consistency step of `physics.consistency` would add to these tissues."""
    estimate, scale = batch["estimate"], batch["scale"]
    seen = resolve(tissues.view_as(estimate) * scale, batch["resolution"], batch.get("measured")) / scale
    return (estimate - seen).reshape(-1, UNKNOWNS)


def _zeroed(layer: Linear) -> Linear:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class Stage(nn.Module):
    """One unrolled iteration: message passing between neighbouring voxels, then a gated MLP on each voxel's state.

    Messages are narrower than the state, which makes this several times cheaper than a convolution of it.
    """

    def __init__(self, width: int, message: int, features: int) -> None:
        super().__init__()
        hidden = 3 * width // 2
        self.embed = Linear(UNKNOWNS + features, width, bias=features > 0)
        self.to_message = Linear(width, message, bias=False)
        self.aggregate = Linear(len(OFFSETS) * message, width, bias=False)
        self.gate, self.value = Linear(width, hidden), Linear(width, hidden)
        self.project = Linear(hidden, width, bias=False)
        self.norm = nn.LayerNorm(width, elementwise_affine=False)
        self.to_correction = _zeroed(Linear(width, UNKNOWNS))

    def forward(self, states: list[Tensor], inputs: Tensor, neighbours: Tensor) -> Tensor:
        """A (V, 47) correction of the tissues. The (CHUNK, width) `states` are replaced one by one, to save memory."""
        for index, part in enumerate(inputs.split(CHUNK)):
            states[index] = states[index] + self.embed(part)
        # Row 0 stands for a missing neighbour.
        messages = functional.pad(torch.cat([self.to_message(state) for state in states]), (0, 0, 1, 0))
        for index, rows in enumerate(neighbours.split(CHUNK)):
            received = messages.index_select(0, rows.flatten().long())  # with int32, the gradient is 3 times slower
            state = states[index] + self.aggregate(received.view(len(rows), -1))
            normal = self.norm(state)
            states[index] = state + self.project(functional.silu(self.gate(normal)) * self.value(normal))
        return torch.cat([self.to_correction(state) for state in states])


class Heads(nn.Module):
    """From a voxel's last state, its diffusion tensor and the probability of a fibre near each direction."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.hidden = Linear(width + 6, 4 * width // 3)
        self.to_outputs = _zeroed(Linear(4 * width // 3, sh.COEFFICIENTS + 6 + 1))

    def forward(self, state: Tensor, fitted: Tensor) -> Tensor:
        """(V, 45 + 6) SH series: the fibre logit's, then the tensor's in the units of the (V, 6) `fitted` one."""
        with mixed_precision():
            inputs = torch.cat([functional.layer_norm(state, state.shape[1:]), fitted.to(state.dtype)], 1)
            outputs = self.to_outputs(functional.silu(self.hidden(inputs)))
        logits, correction, log_anisotropy = outputs.float().split([sh.COEFFICIENTS, 6, 1], 1)
        # The tensor starts as the plain fit, whose anisotropy is scaled as a whole to take out what noise adds.
        kept = fitted * functional.pad(STEP_SIZE * log_anisotropy.expand(-1, 5), (1, 0)).exp()
        start = functional.pad(logits.new_full((1,), START_LOGIT), (0, sh.COEFFICIENTS - 1))
        return torch.cat([logits + start, kept + STEP_SIZE * correction], 1)


class KQNetwork(Network):
    """Batches hold what `inputs.prepare` gives, stacked, and perhaps a `guess` to start from in place of `estimate`.

    For training they add the targets that `loss.Loss` lists.
    """

    typical_size: Tensor
    tensor_scale: Tensor
    turns: Tensor
    feature_turns: Tensor
    orders: Tensor

    def __init__(self, stages: int, width: int, message: int, heads: bool = False) -> None:
        super().__init__()
        self.features = FEATURES if heads else BASIC_FEATURES
        self.stages = nn.ModuleList(Stage(width, message, 0 if index else self.features) for index in range(stages))
        self.log_variance = nn.Sequential(Linear(width, 64), nn.SiLU(), Linear(64, DEGREES))
        self.heads = Heads(width) if heads else None
        self.criterion = Loss()
        tables = dict(zip(("turns", "feature_turns", "orders"), symmetries(), strict=True))
        for name, table in (tables | {"typical_size": TYPICAL_SIZE, "tensor_scale": TENSOR_SCALE}).items():
            self.register_buffer(name, torch.tensor(table), persistent=False)

    def forward(self, batch: Batch) -> Prediction:
        table, features = batch["neighbours"], batch["features"]
        first_rows = torch.arange(len(table), device=table.device, dtype=table.dtype)[:, None, None] * table.shape[1]
        table, turn = table + first_rows * (table > 0), None
        if self.training:
            # Augmentation: the stages see each example mirrored or transposed. The data step stays in the scan's frame.
            way = torch.randint(len(self.orders), (len(table),), device=table.device)
            turn, features = self.turns[way], features @ self.feature_turns[way]
            table = table.gather(2, self.orders[way][:, None].expand_as(table))
        features = features.flatten(0, 1)

        def turned(series: Tensor, back: bool = False) -> Tensor:
            if turn is None:
                return series
            matrix = turn[:, : series.shape[1], : series.shape[1]]
            return (series.unflatten(0, (len(turn), -1)) @ (matrix.mT if back else matrix)).flatten(0, 1)

        tissues = batch.get("guess", batch["estimate"]).reshape(-1, UNKNOWNS)
        inputs = torch.cat([turned(tissues / self.typical_size), features[:, : self.features]], 1)
        states = [tissues.new_zeros(())] * len(tissues.split(CHUNK))
        iterates: list[Tensor] = []
        for stage in self.stages:
            if iterates:
                inputs = turned(data_residual(tissues, batch) / (STEP_SIZE * self.typical_size))
            with mixed_precision():
                correction = stage(states, inputs, table.flatten(0, 1))
            tissues = tissues + turned(correction * (STEP_SIZE * self.typical_size), back=True)
            iterates.append(tissues)
        # The error estimate is detached, so that learning it can't cost the tissues anything.
        log_variance = torch.cat([self.log_variance(0.5 * state.detach().float()) for state in states])
        prediction = Prediction(iterates, log_variance + START_LOG_VARIANCE)
        if self.heads is None:
            return prediction
        series = torch.cat(list(map(self.heads, states, features[:, TENSOR].split(CHUNK))))
        logits, tensors = (turned(part, back=True) for part in series.split(sh.COEFFICIENTS, 1))
        return prediction._replace(fibre_logits=logits, tensors=tensors / self.tensor_scale)

    def loss(self, batch: Batch) -> Tensor:
        return self.criterion(self(batch), batch)

    def muon_weights(self) -> list[Tensor]:
        """All matrices but those of the output layers."""
        named = self.named_parameters()
        outputs = (".to_correction.", ".to_outputs.", "log_variance.")
        return [weight for name, weight in named if weight.ndim == 2 and not any(part in name for part in outputs)]
