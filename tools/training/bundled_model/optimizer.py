# mypy: allow-subclassing-any
"""The Muon optimizer for convolution kernels. `torch.optim.Muon` takes only matrices, and computes in bfloat16."""

from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.93
UPDATE_RMS = 0.2  # that of AdamW, so that both take the same learning rate and weight decay
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)  # Jordan et al., 2024
NEWTON_SCHULZ_STEP_COUNT = 5


class MuonAdamW(torch.optim.AdamW):
    """Muon for the kernels of `network` that a batch norm follows, and AdamW for the rest of `groups`.

    Muon is Nesterov momentum whose update is orthogonalised, with each kernel as one row per output channel.
    """

    def __init__(self, network: Any, groups: list[dict[str, Any]], **options: Any) -> None:
        super().__init__(groups, **options)
        self._kernels = {layer.conv.weight for layer in network.modules() if hasattr(layer, "bn")}

    def step(self) -> None:
        for group in self.param_groups:
            for kernel in filter(self._kernels.__contains__, group["params"]):
                self._update_kernel(kernel, group["lr"], group["weight_decay"])
                kernel.grad = None  # AdamW skips it
        super().step()

    def _update_kernel(self, kernel: Tensor, learning_rate: float, weight_decay: float) -> None:
        state = self.state[kernel]
        if not state:  # AdamW's keys, so that either optimizer's checkpoint loads
            state.update(step=torch.zeros(()), exp_avg=torch.zeros_like(kernel), exp_avg_sq=torch.zeros_like(kernel))
        momentum = state["exp_avg"].lerp_(kernel.grad, 1 - MOMENTUM)
        update = orthogonalise_matrix(kernel.grad.lerp(momentum, MOMENTUM).flatten(1))
        kernel.data.mul_(1 - learning_rate * weight_decay)
        kernel.data.sub_(update.view(kernel.shape), alpha=learning_rate * UPDATE_RMS * max(update.shape) ** 0.5)


def orthogonalise_matrix(matrix: Tensor) -> Tensor:
    """Return a matrix with the singular vectors of `matrix` and singular values near 1."""
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(NEWTON_SCHULZ_STEP_COUNT):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix
