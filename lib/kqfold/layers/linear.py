"""A linear layer that predicts through oneDNN, which on AMD's processors is twice as fast as torch's own choice."""

import torch
from torch import Tensor, nn


class Linear(nn.Linear):
    """`nn.Linear`, with the same weights. In training, and on a GPU, it is nothing else."""

    def forward(self, input: Tensor) -> Tensor:
        is_plain = input.device.type == "cpu" and input.dtype == self.weight.dtype == torch.float32
        if is_plain and input.numel() and torch.is_inference_mode_enabled() and torch.backends.mkldnn.is_available():
            return torch.ops.mkldnn._linear_pointwise(input, self.weight, self.bias, "none", [], "")
        return super().forward(input)
