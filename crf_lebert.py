"""A linear-chain CRF over BIOES states, in NumPy: its states, its constraint masks and its recurrence.

A state is a position tag and a label. Label 0 is O, whose only position tag is SINGLE. Emissions and constraint masks
have the shape (chars, position tags, labels), with the texts of a batch packed one after another.

A path's score is the sum of its emissions and of a transition score for each pair of adjacent spans. Each O counts as
a span, and a text lies between two Os. Illegal moves do not exist, so a step costs labels², not (4 × labels)².
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property, reduce
from typing import NamedTuple

import numpy as np

from .files_lebert import InputError

# A position tag is two bits: the span continues after this character (1), and it began before it (2).
SINGLE, BEGIN, END, INSIDE = range(4)
NUM_POSITION_TAGS = 4

# The bits of `char_types`. Special tokens and padding have none. CONTINUES_WORD marks the later characters of a
# pre-split word, and the JOINS bits mark the inside of a grapheme cluster.
IS_CHAR, IS_WHITESPACE, CONTINUES_WORD, IS_LINE_BREAK, JOINS_PREVIOUS, JOINS_NEXT = (1 << bit for bit in range(6))

IGNORE_INDEX = -100
# Finite, so that masked states give zero gradients and not NaN.
MASK_VALUE = -1e9
MAX_BROADCAST_SIZE = 1 << 22
# The recurrence exponentiates transitions, and larger ones need float64's range.
MAX_FLOAT32_TRANSITION = 30


def build_bio_tags(labels: Iterable[str]) -> list[str]:
    """Return O, and B- and I- for each of `labels`."""
    return ["O", *(f"{prefix}-{label}" for label in labels for prefix in "BI")]


def parse_span_labels(id2label: Mapping[int, str]) -> list[str]:
    """Return the labels of a BIO tag set, in the order in which the CRF numbers them from 1."""
    tags = [id2label[index] for index in sorted(id2label)]
    labels = [tag[2:] for tag in tags if tag.startswith("B-")]
    if not labels or sorted(tags) != sorted(build_bio_tags(labels)):
        raise InputError(f"id2label must hold O, and B- and I- for each label, such as B-PER and I-PER; got {tags}")
    return labels


@cache
def build_char_constraints(label_count: int, cover_text: bool, allow_line_breaks: bool) -> np.ndarray:
    """Return the allowed states of each value of `char_types`: (char types, position tags, labels).

    No span starts or ends on whitespace or inside a grapheme cluster, or contains a line break unless
    `allow_line_breaks` is set. With `cover_text`, as in segmentation, only whitespace can be O.
    """
    char_types = np.arange(2 * JOINS_NEXT)
    allowed = np.zeros((len(char_types), NUM_POSITION_TAGS, label_count + 1), bool)
    for position_tag, excluded_bits in {
        SINGLE: IS_WHITESPACE | JOINS_PREVIOUS | JOINS_NEXT,
        BEGIN: IS_WHITESPACE | JOINS_PREVIOUS,
        END: IS_WHITESPACE | JOINS_NEXT,
        INSIDE: 0 if allow_line_breaks else IS_LINE_BREAK,
    }.items():
        allowed[char_types & excluded_bits == 0, position_tag, 1:] = True
    allowed[:, SINGLE, 0] = char_types & IS_WHITESPACE if cover_text else True
    return allowed


def build_span_constraints(
    spans: Iterable[tuple[int, int, Sequence[str]]], start: int, end: int, labels: Sequence[str]
) -> np.ndarray:
    """Return the allowed states of characters `start` to `end` that force each (start, end, labels) of `spans`.

    A span with an empty list of labels can take any of the model's `labels`.
    """
    allowed = np.ones((end - start, NUM_POSITION_TAGS, len(labels) + 1), bool)
    for span_start, span_end, names in spans:
        label_ids = [labels.index(name) + 1 for name in names] or slice(1, None)
        for index in range(max(span_start, start), min(span_end, end)):
            allowed[index - start] = False
            allowed[index - start, 2 * (index > span_start) + (index < span_end - 1), label_ids] = True
    return allowed


def mask_emissions(emissions: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Return `emissions` with MASK_VALUE for the states that are not `allowed`."""
    return np.where(allowed, emissions, MASK_VALUE)


class DecodedSpans(NamedTuple):
    """Spans with their marginal probabilities. `starts` and `ends` index the packed characters."""

    starts: np.ndarray
    ends: np.ndarray
    labels: np.ndarray
    probabilities: np.ndarray


class Lattice:
    """All paths through a batch of texts.

    Inside, characters are in time-major order, longest text first, as in PyTorch's `PackedSequence`. Each step of the
    recurrence is then one contiguous slice of columns, with no padding.

    Args:
        emissions: (chars, position tags, labels), with constraints applied. The texts have at least one character.
        lengths: (batch,), the number of characters in each text.
        transitions: (labels, labels), from one span's label to the next one's.
    """

    def __init__(self, emissions: np.ndarray, lengths: np.ndarray, transitions: np.ndarray) -> None:
        dtype = emissions.dtype if np.abs(transitions).max() < MAX_FLOAT32_TRANSITION else np.dtype(np.float64)
        self.transitions, self.text_count = transitions.astype(dtype), len(lengths)
        self.batch_sizes = len(lengths) - np.bincount(lengths).cumsum()[:-1]
        offsets = self.batch_sizes.cumsum() - self.batch_sizes
        self.steps = list(zip(offsets.tolist(), self.batch_sizes.tolist(), strict=True))
        positions = np.repeat(np.arange(len(offsets)), self.batch_sizes)
        ranks = np.arange(len(emissions)) - offsets[positions]
        self.text_indices = np.argsort(-lengths, kind="stable")[ranks]
        self.rows = (lengths.cumsum() - lengths)[self.text_indices] + positions
        self.columns = np.empty_like(self.rows)
        self.columns[self.rows] = np.arange(len(emissions))
        self.mirrored_columns = offsets[lengths[self.text_indices] - 1 - positions] + ranks
        # (began before, continues after, labels, chars)
        self.emissions = np.ascontiguousarray(emissions[self.rows].transpose(1, 2, 0), dtype).reshape(
            2, 2, -1, len(ranks)
        )

    def _compute_alphas(self, maximize: bool, directions: int) -> np.ndarray:
        """Sum, or maximize over, the paths that lead up to each character: (directions, began before, labels, chars).

        Reversed, a text is the same chain with transposed transitions, so a second direction gives the betas.
        """
        emissions, transitions = self.emissions[None], np.stack([self.transitions, self.transitions.T][:directions])
        if directions == 2:
            emissions = np.stack([self.emissions, self.emissions.take(self.mirrored_columns, 3).swapaxes(0, 1)])
        add: Callable[[np.ndarray, np.ndarray], np.ndarray] = np.maximum if maximize else _add_logs
        apply_transitions = (_build_max_product if maximize else _build_log_product)(transitions)
        alphas = np.empty_like(emissions[:, 0])
        alphas[:, 0, :, : self.batch_sizes[0]] = transitions[:, 0, :, None]
        alphas[:, 1, :, : self.batch_sizes[0]] = MASK_VALUE
        for (previous, _), (current, count) in zip(self.steps, self.steps[1:], strict=False):
            scores = alphas[:, :, None, :, previous : previous + count] + emissions[..., previous : previous + count]
            totals = add(scores[:, 0], scores[:, 1])
            alphas[:, 0, :, current : current + count] = apply_transitions(totals[:, 0])
            alphas[:, 1, :, current : current + count] = totals[:, 1]
        return alphas

    @cached_property
    def _log_alphas(self) -> np.ndarray:
        return self._compute_alphas(maximize=False, directions=2)

    def _score_states(self, alphas: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Combine the paths through each state of `columns`: (position tags, labels, columns)."""
        alpha, beta = alphas[0].take(columns, 2), alphas[1].take(self.mirrored_columns[columns], 2)
        return (alpha[:, None] + self.emissions.take(columns, 3) + beta).reshape(NUM_POSITION_TAGS, -1, len(columns))

    def compute_log_partition(self) -> np.ndarray:
        """Return log Z of each text: (batch,). An empty text has 0."""
        first_columns, log_partition = np.arange(self.batch_sizes[0]), np.zeros(self.text_count, self.emissions.dtype)
        log_partition[self.text_indices[first_columns]] = _sum_states(
            self._score_states(self._log_alphas, first_columns)
        )
        return log_partition

    def compute_marginals(self) -> np.ndarray:
        """Return the probability of each state: (chars, position tags, labels), in float64."""
        scores = self._score_states(self._log_alphas, self.columns).astype(np.float64)
        return np.exp(scores - _sum_states(scores)).transpose(2, 0, 1)

    def compute_expected_counts(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient of `weights @ log Z`, with `weights` of shape (batch,).

        These are the weighted marginals (chars, position tags, labels) and transition counts (labels, labels).
        """
        alpha, first_count, columns = self._log_alphas[0], self.batch_sizes[0], np.arange(len(self.rows))
        scores = self._score_states(self._log_alphas, columns)
        # Normalized for each character, since the rounding error of a long sum is common to all of its states.
        marginals = np.exp(scores - _sum_states(scores)) * weights[self.text_indices].astype(scores.dtype)
        starting, ending = marginals[SINGLE] + marginals[BEGIN], marginals[SINGLE] + marginals[END]
        previous = self.columns[self.rows[first_count:] - 1]
        ended = _add_logs(*(alpha + self.emissions[:, 0])).take(previous, 1)
        sources, factors = np.exp(ended - ended.max(0)), np.exp(self.transitions)
        counts = factors * (sources @ (starting[:, first_count:] / (factors.T @ sources)).T)
        counts[0] += starting[:, :first_count].sum(1)
        counts[:, 0] += ending[:, self.mirrored_columns[:first_count]].sum(1)
        return marginals.transpose(2, 0, 1)[self.columns], counts

    def compute_max_marginals(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the best path score through each state (chars, position tags, labels), and the Viterbi path."""
        alphas = self._compute_alphas(maximize=True, directions=2)
        return self._score_states(alphas, self.columns).transpose(2, 0, 1), *self._backtrack(alphas[0])

    def _backtrack(self, alpha: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the Viterbi path's position tags and labels, each (chars,)."""
        after_start, after_inside = alpha[:, None] + self.emissions
        began_before = (after_inside > after_start).astype(int)
        ended = np.maximum(after_start[0], after_inside[0]).T
        path, columns = np.empty((2, len(self.rows)), int), np.arange(len(self.rows))
        continues, labels = np.zeros((2, self.batch_sizes[0]), int)
        for offset, count in reversed(self.steps):
            step, label, continuing = slice(offset, offset + count), labels[:count], continues[:count]
            label[:] = np.where(continuing, label, (ended[step] + self.transitions.T[label]).argmax(1))
            path[:, step] = continuing, label
            continuing[:] = began_before[continuing, label, columns[step]]
        return (2 * began_before[path[0], path[1], columns] + path[0])[self.columns], path[1, self.columns]

    def decode_spans(self, include_outside: bool = False) -> DecodedSpans:
        """Return the Viterbi paths' spans, each with its marginal probability. `include_outside` adds each O."""
        position_tags, labels = self._backtrack(self._compute_alphas(maximize=True, directions=1)[0])
        starts, ends = np.flatnonzero(position_tags < END), np.flatnonzero(position_tags % 2 == 0) + 1
        path_scores = np.add.reduceat(
            self.emissions[position_tags // 2, position_tags % 2, labels, self.columns], starts
        )
        kept = (labels[starts] != 0) | include_outside
        starts, ends, labels = starts[kept], ends[kept], labels[starts[kept]]
        if not len(starts):
            return DecodedSpans(starts, ends, labels, path_scores[kept])
        first, last = self.columns[starts], self.mirrored_columns[self.columns[ends - 1]]
        scores = self._log_alphas[0, 0, labels, first] + path_scores[kept] + self._log_alphas[1, 0, labels, last]
        log_probabilities = scores - _sum_states(self._score_states(self._log_alphas, first))
        return DecodedSpans(starts, ends, labels, np.exp(np.minimum(log_probabilities, 0)))


def find_probable_spans(marginals: np.ndarray, threshold: float) -> DecodedSpans:
    """Return the entity spans whose probability is at least `threshold`, which is positive. They can overlap.

    `marginals` is the result of `Lattice.compute_marginals`. The posterior is a Markov chain, so an open span ends at a
    character with probability END / (END + INSIDE), wherever it began. Each step extends all open spans by a character.

    A span is omitted if a more probable one has the same start and is no longer, since a disjoint selection would
    never take it. That bounds the number of results for any `threshold`.
    """
    singles = marginals[:, SINGLE, 1:]
    cutoffs = np.maximum(singles.max(1), threshold)
    starts, labels = np.nonzero(singles >= cutoffs[:, None])
    found = [(starts, starts + 1, labels + 1, singles[starts, labels])]
    starts, labels = np.nonzero(marginals[:-1, BEGIN] >= cutoffs[:-1, None])
    open_probabilities, length = marginals[starts, BEGIN, labels], 1
    while len(starts):
        ending, continuing = marginals[starts + length, END, labels], marginals[starts + length, INSIDE, labels]
        totals = np.maximum(ending + continuing, np.finfo(marginals.dtype).tiny)
        probabilities = open_probabilities * (ending / totals)
        open_probabilities, length = open_probabilities * (continuing / totals), length + 1
        np.maximum.at(cutoffs, starts, probabilities)
        is_found = probabilities >= cutoffs[starts]
        found.append((starts[is_found], starts[is_found] + length, labels[is_found], probabilities[is_found]))
        is_open = (open_probabilities >= cutoffs[starts]) & (starts + length < len(marginals))
        starts, labels, open_probabilities = starts[is_open], labels[is_open], open_probabilities[is_open]
    return DecodedSpans(*map(np.concatenate, zip(*found, strict=True)))


def _add_logs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    if first.size < 512:
        return np.logaddexp(first, second)
    # NumPy vectorizes exp and log, and not logaddexp.
    larger = np.maximum(first, second)
    return larger + np.log(1 + np.exp(np.minimum(first, second) - larger))


def _sum_states(scores: np.ndarray) -> np.ndarray:
    peak = scores.max((0, 1))
    return peak + np.log(np.exp(scores - peak).sum((0, 1)))


def _build_log_product(transitions: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    factors = np.exp(transitions).swapaxes(1, 2)

    def multiply(ended: np.ndarray) -> np.ndarray:
        peak = ended.max(1, keepdims=True)
        return np.log(factors @ np.exp(ended - peak)) + peak

    return multiply


def _build_max_product(transitions: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    def multiply(ended: np.ndarray) -> np.ndarray:
        if ended.size * ended.shape[1] <= MAX_BROADCAST_SIZE:
            return (ended[:, :, None] + transitions[..., None]).max(1)
        return reduce(np.maximum, (ended[:, i, None] + transitions[:, i, :, None] for i in range(ended.shape[1])))

    return multiply
