"""Losses between two distributions over a CRF's paths. The arguments have the shapes that `CRF` describes."""

import torch
from torch import Tensor

from lebert.layers_lebert import CRF


def compute_expected_counts(crf: CRF, emissions: Tensor, text_indices: Tensor) -> tuple[Tensor, ...]:
    """Return the marginal of each state, shaped like `emissions`, and the expected count of each transition."""
    with torch.enable_grad():
        inputs = emissions.detach().requires_grad_(), crf.transitions.requires_grad_()
        return torch.autograd.grad(crf.compute_log_partition(inputs[0][None], text_indices).sum(), inputs)


def compute_path_cross_entropy(
    crf: CRF, emissions: Tensor, text_indices: Tensor, marginals: Tensor, transition_counts: Tensor
) -> Tensor:
    """Return the cross-entropy over all paths, summed over the texts, from the target's `compute_expected_counts`.

    A path's score is linear in its counts of states and transitions, so their expectations suffice. The result is the
    mean over the views of `emissions`, which can also be a single view without that axis.
    """
    views = emissions.view(-1, *marginals.shape)
    expected_score = (marginals * views.mean(0)).sum() + (transition_counts * crf.transitions).sum()
    return (crf.compute_log_partition(views, text_indices).sum(1).mean() - expected_score).to(emissions.dtype)


def compute_r_drop_loss(crf: CRF, emissions: Tensor, text_indices: Tensor) -> Tensor:
    """Return R-Drop's loss for a batch that holds its texts twice: each copy is the other's target."""
    targets = compute_expected_counts(crf, emissions.roll(len(emissions) // 2, 0), text_indices)
    return compute_path_cross_entropy(crf, emissions, text_indices, *targets)
