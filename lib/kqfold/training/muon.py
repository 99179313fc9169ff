"""Muon (Jordan et al., 2024) for hidden weight matrices and Adam for the rest, as one optimiser.

`torch.optim.Muon` refuses convolution kernels, always works in bfloat16, which most CPUs emulate, and is newer than the
oldest torch that kqfold supports. A test holds this to it.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from kqfold.training.precision import reduced_type

MOMENTUM, SECOND_MOMENTUM = 0.92, 0.99  # the first is Muon's momentum too; both are Adam's betas
NEWTON_SCHULZ, ITERATIONS = (3.4445, -4.7750, 2.0315), 5  # Jordan's quintic, which is steepest at zero
ADAM_RMS = 0.2  # the usual root mean square of Adam's update, which torch's `match_rms_adamw` also takes


def orthogonalised(matrix: Tensor) -> Tensor:
    """A matrix with the same singular vectors, and singular values near 1."""
    tall = matrix.shape[0] > matrix.shape[1]
    x = (matrix.mT if tall else matrix) / (matrix.norm() + 1e-12)
    x = x.to(reduced_type()).contiguous()
    linear, cubic, quintic = NEWTON_SCHULZ
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x.mT if tall else x


class Muon(torch.optim.Optimizer):
    """Muon's step is scaled to the usual size of Adam's, so that one learning rate serves both.

    Each group has `params` and an `lr`. Only the `matrices` among them decay. A kernel counts as a row for each output.
    """

    def __init__(self, groups: Iterable[dict[str, Any]], matrices: Iterable[Tensor], weight_decay: float) -> None:
        chosen = set(matrices)
        parted = [
            group | {"params": [weight for weight in group["params"] if (weight in chosen) == muon], "muon": muon}
            for group in groups
            for muon in (True, False)
        ]
        super().__init__(parted, {"weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Update every weight that has a gradient."""
        for group in self.param_groups:
            for weight in group["params"]:
                if (gradient := weight.grad) is None:
                    continue
                state = self.state[weight]
                if not state:
                    state["mean"] = torch.zeros_like(weight)
                    if not group["muon"]:
                        state |= {"square": torch.zeros_like(weight), "step": torch.zeros(())}
                mean = state["mean"].lerp_(gradient, 1 - MOMENTUM)
                if group["muon"]:
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    update = orthogonalised(gradient.lerp(mean, MOMENTUM).flatten(1))
                    weight.add_(update.view_as(weight), alpha=-ADAM_RMS * max(update.shape) ** 0.5 * group["lr"])
                else:
                    count = state["step"].add_(1).item()
                    square = state["square"].lerp_(gradient.square(), 1 - SECOND_MOMENTUM)
                    size = (square / (1 - SECOND_MOMENTUM**count)).sqrt_().add_(1e-10)
                    weight.addcdiv_(mean, size, value=-group["lr"] / (1 - MOMENTUM**count))
