"""The CRF against an enumeration of every path."""

import math
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
import torch

from lebert import crf_lebert
from lebert.crf_lebert import BEGIN, END, INSIDE, MASK_VALUE, SINGLE, Lattice
from lebert.inference_lebert import decode_probable_spans
from lebert.layers_lebert import CRF, compute_log_partition_in_parallel

LABEL_COUNT = 2
LENGTHS = [4, 1, 0, 5, 2]


def enumerate_segmentations(length, start=0):
    """Yield every way to cover the text with Os and labelled spans."""
    if start == length:
        yield []
    for end in range(start + 1, length + 1):
        for label in range(0 if end == start + 1 else 1, LABEL_COUNT + 1):
            for rest in enumerate_segmentations(length, end):
                yield [(start, end, label), *rest]


def get_states(segments):
    return [
        (position_tag, label)
        for start, end, label in segments
        for position_tag in ([SINGLE] if end - start == 1 else [BEGIN, *[INSIDE] * (end - start - 2), END])
    ]


def score_path(crf, emissions, segments):
    labels = [0, *(label for _, _, label in segments), 0]
    emitted = sum(emissions[index][state] for index, state in enumerate(get_states(segments)))
    return (emitted + sum(crf.transitions[pair] for pair in pairwise(labels))) * bool(segments)


def mask_outside(emissions):
    """O has only one position tag."""
    is_excluded = (torch.arange(4)[:, None] != SINGLE) & (torch.arange(LABEL_COUNT + 1) == 0)
    return emissions.masked_fill(is_excluded, MASK_VALUE)


def get_text_indices(lengths):
    return torch.arange(len(lengths)).repeat_interleave(torch.tensor(lengths))


@pytest.fixture(params=[(0, 1), (1, 3), (2, 40)], ids=["small", "medium", "huge"])
def case(request):
    seed, scale = request.param
    torch.manual_seed(seed)
    crf = CRF(LABEL_COUNT)
    crf.transitions.data.normal_(std=scale)
    emissions = (scale * torch.randn(sum(LENGTHS), 4, LABEL_COUNT + 1)).requires_grad_()
    paths = [
        [(segments, score_path(crf, text, segments)) for segments in enumerate_segmentations(len(text))]
        for text in emissions.split(LENGTHS)
    ]
    return crf, emissions, paths


def make_lattice(crf, emissions, repeats=1):
    rows = np.tile(mask_outside(emissions).detach().numpy(), (repeats, 1, 1))
    return Lattice(rows, np.tile(LENGTHS, repeats), crf.transitions.detach().numpy())


def sum_paths(paths):
    return torch.stack([score for _, score in paths]).logsumexp(0)


@pytest.mark.parametrize("repeats", [1, 40])
def test_log_partition(case, repeats):
    crf, emissions, paths = case
    expected = [sum_paths(text).item() for text in paths] * repeats
    assert make_lattice(crf, emissions, repeats).compute_log_partition().tolist() == pytest.approx(expected, rel=1e-5)


def test_loss_and_its_gradients(case):
    crf, emissions, paths = case
    allowed = torch.rand(emissions.shape) < 0.6
    allowed[:, SINGLE, 1] = True
    expected = 0
    for text, mask in zip(paths, allowed.split(LENGTHS), strict=True):
        agreeing = [path for path in text if all(mask[i][state] for i, state in enumerate(get_states(path[0])))]
        expected += sum_paths(text) - sum_paths(agreeing)
    (loss,) = crf(mask_outside(emissions)[None], get_text_indices(LENGTHS), allowed)
    torch.testing.assert_close(loss, expected, atol=1e-4, rtol=1e-5)
    gradients = (torch.autograd.grad(total, [emissions, crf.transitions]) for total in (loss, expected))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("max_broadcast_size", [1, crf_lebert.MAX_BROADCAST_SIZE])
def test_viterbi_spans_and_their_probabilities(case, monkeypatch, max_broadcast_size):
    monkeypatch.setattr(crf_lebert, "MAX_BROADCAST_SIZE", max_broadcast_size)
    crf, emissions, paths = case
    expected, offset = [], 0
    for text, length in zip(paths, LENGTHS, strict=True):
        for start, end, label in max(text, key=lambda path: path[1])[0]:
            log_ratio = sum_paths([path for path in text if (start, end, label) in path[0]]) - sum_paths(text)
            expected.append((offset + start, offset + end, label, pytest.approx(math.exp(log_ratio.item()), abs=1e-4)))
        offset += length
    spans = make_lattice(crf, emissions).decode_spans(include_outside=True)
    assert list(zip(*(values.tolist() for values in spans), strict=True)) == expected


@pytest.mark.parametrize("threshold", [1e-12, 0.003, 0.05, 0.3, 0.6, 0.99])
def test_spans_above_a_threshold(case, threshold):
    crf, emissions, paths = case
    expected, offset = [], 0
    for text, length in zip(paths, LENGTHS, strict=True):
        probabilities, covered = Counter(), set()
        for (segments, _), weight in zip(text, torch.stack([s for _, s in text]).double().softmax(0), strict=True):
            probabilities.update({span: weight.item() for span in segments if span[2]})
        for (start, end, label), probability in probabilities.most_common():
            if probability >= threshold and covered.isdisjoint(range(start, end)):
                covered.update(range(start, end))
                expected.append((offset + start, offset + end, label, pytest.approx(probability, rel=1e-3)))
        offset += length
    spans = decode_probable_spans(make_lattice(crf, emissions).compute_marginals(), threshold)
    assert list(zip(*(values.tolist() for values in spans), strict=True)) == sorted(expected)


def test_candidate_count_is_linear_for_a_tiny_threshold():
    emissions = mask_outside(torch.zeros(2000, 4, LABEL_COUNT + 1)).numpy()
    marginals = Lattice(emissions, np.array([2000]), np.zeros((3, 3))).compute_marginals()
    assert 0 < len(crf_lebert.find_probable_spans(marginals, 1e-300).starts) <= 2000 * LABEL_COUNT


def test_max_marginals(case):
    crf, emissions, paths = case
    marginals = torch.tensor(make_lattice(crf, emissions).compute_max_marginals()[0], dtype=torch.float32)
    for text, actual in zip(paths, marginals.split(LENGTHS), strict=True):
        expected = torch.full_like(actual, -1e6)
        for segments, score in text:
            for index, state in enumerate(get_states(segments)):
                expected[index][state] = max(expected[index][state].item(), score.item())
        torch.testing.assert_close(actual.clamp(min=-1e6), expected, atol=1e-3, rtol=1e-5)


def test_labels_that_allow_no_path_are_an_error():
    allowed = torch.zeros(2, 4, LABEL_COUNT + 1, dtype=torch.bool)
    allowed[0, SINGLE, 0] = allowed[1, END, 1] = True
    with pytest.raises(ValueError, match="row 1 allow no path"):
        CRF(LABEL_COUNT)(torch.zeros(1, *allowed.shape), get_text_indices([1, 1]), allowed)


def test_parallel_log_partition_and_its_gradients(case):
    crf, emissions, paths = case
    # With special tokens before, between and after the texts, and none between the first two.
    text_indices = torch.tensor([-1, 0, 0, 0, 0, 1, -1, -1, 3, 3, 3, 3, 3, -1, 4, 4, -1])
    rows = torch.randn(len(text_indices), 4, LABEL_COUNT + 1).index_put((text_indices >= 0,), mask_outside(emissions))
    (actual,) = compute_log_partition_in_parallel(rows[None], crf.transitions, text_indices).float()
    expected = sum(map(sum_paths, paths))
    torch.testing.assert_close(actual, expected)
    gradients = (torch.autograd.grad(total, [emissions, crf.transitions]) for total in (actual, expected))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)
