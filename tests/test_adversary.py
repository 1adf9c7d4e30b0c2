import pytest
import torch
from torch import nn

from lebert.training.adversary import run_fgm_step

IDS = torch.tensor([[0, 1, 2, 3]])


@pytest.mark.parametrize("frozen", [False, True])
def test_fgm_perturbs_along_gradient_and_accumulates_both_passes(frozen):
    torch.manual_seed(0)
    embeddings, slope = nn.Embedding(4, 3).requires_grad_(not frozen), torch.randn(1, 4, 3, requires_grad=True)

    def run_step():
        loss = (embeddings(IDS) * slope).sum()
        loss.backward()
        return loss.detach()

    clean = embeddings(IDS).detach()
    assert run_fgm_step(run_step, embeddings, 0.5) == (clean * slope).sum()
    # An RMS norm of 0.5 over four characters is a total norm of 1.
    torch.testing.assert_close(slope.grad, 2 * clean + slope / slope.norm())
    assert embeddings(IDS).equal(clean)


@pytest.mark.parametrize("scale", [0, float("inf")])
def test_zero_or_infinite_gradient_gives_no_perturbation(scale):
    embeddings, outputs = nn.Embedding(4, 3), []

    def run_step():
        outputs.append(embeddings(IDS))
        (outputs[-1].sum() * scale).backward()

    run_fgm_step(run_step, embeddings, 0.5)
    assert outputs[0].equal(outputs[1])
