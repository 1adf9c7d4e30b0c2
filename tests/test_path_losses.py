import torch
from test_crf import LABEL_COUNT, enumerate_segmentations, get_text_indices, mask_outside, score_path
from torch.nn.functional import kl_div

from lebert.layers_lebert import CRF
from lebert.training.path_losses import compute_expected_counts, compute_path_cross_entropy, compute_r_drop_loss


def score_all_paths(crf, emissions):
    return torch.stack([score_path(crf, emissions, path) for path in enumerate_segmentations(len(emissions))])


def test_the_loss_is_the_cross_entropy_over_all_paths():
    torch.manual_seed(0)
    student, teacher, text_indices = CRF(LABEL_COUNT), CRF(LABEL_COUNT), get_text_indices([4])
    emissions, teacher_emissions = mask_outside(torch.randn(2, 4, 4, LABEL_COUNT + 1))
    for crf in (student, teacher):
        crf.transitions.data.normal_()
    targets = compute_expected_counts(teacher, teacher_emissions, text_indices)
    expected = -score_all_paths(teacher, teacher_emissions).softmax(0) @ score_all_paths(
        student, emissions
    ).log_softmax(0)
    torch.testing.assert_close(compute_path_cross_entropy(student, emissions, text_indices, *targets), expected)


def test_r_drop_loss_has_the_gradient_of_both_divergences_for_each_text():
    torch.manual_seed(0)
    crf, lengths = CRF(LABEL_COUNT), [3, 2, 3, 2]
    crf.transitions.data.normal_()
    unmasked = torch.randn(10, 4, LABEL_COUNT + 1, requires_grad=True)
    emissions = mask_outside(unmasked)
    paths = [score_all_paths(crf, text).log_softmax(0) for text in emissions.split(lengths)]
    pairs = [(0, 2), (2, 0), (1, 3), (3, 1)]
    expected = sum(kl_div(paths[one], paths[other].detach(), reduction="sum", log_target=True) for one, other in pairs)
    losses = compute_r_drop_loss(crf, emissions, get_text_indices(lengths)), expected
    torch.testing.assert_close(
        *(torch.autograd.grad(x, [unmasked, crf.transitions], retain_graph=True) for x in losses)
    )
