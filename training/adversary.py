"""Adversarial training with the fast gradient method (FGM)."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn


def run_fgm_step(run_step: Callable[[], Tensor], embeddings: nn.Module, shift: float) -> Tensor:
    """Run a step on the clean embeddings, then on embeddings perturbed along the loss's gradient.

    Args:
        run_step: One forward and backward pass; returns the loss. The gradients of both calls accumulate.
        embeddings: The module whose output (..., chars, hidden) is perturbed.
        shift: The root mean square, over characters, of the perturbation's L2 norm.

    Returns:
        The loss of the clean pass.
    """
    perturbations: dict[torch.device, Tensor] = {}  # DataParallel calls the hook once for each device

    def add_perturbation(module: nn.Module, inputs: object, output: Tensor) -> Tensor:
        return output + perturbations.setdefault(output.device, torch.zeros_like(output, requires_grad=True))

    with embeddings.register_forward_hook(add_perturbation):
        loss = run_step()
        for device, zeros in perturbations.items():
            assert zeros.grad is not None
            # The gradient is zero for an unlabelled batch, and can overflow under float16 loss scaling.
            direction = (zeros.grad / zeros.grad.norm()).nan_to_num(0, 0, 0)
            perturbations[device] = shift * math.sqrt(direction.shape[-2]) * direction
        run_step()
    return loss
