"""Span metrics, overall and by label, sentence length and error kind. Every ratio is from 0 to 1."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from lebert.corpora.examples import Example

from . import resampling
from .alignment import AlignedSentence, align_examples, remove_whitespace
from .counts import SpanCounts, compute_error_reduction, compute_ratio
from .errors import ERROR_KIND_NAMES, count_label_pairs, find_errors

# A JSON object; docs/scoring.md lists its keys.
type Metrics = dict[str, Any]
type Sentences = Sequence[AlignedSentence]
# The inclusive upper bound of each length bucket, in characters; one more bucket is unbounded.
LENGTH_BOUNDS = (20, 40, 60, 80, 100)
CURVE_THRESHOLDS = (0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 0.999)


def score(gold: Iterable[Example], predicted: Iterable[Example]) -> dict[str, float]:
    """Return the micro-averaged `precision`, `recall` and `f1` of `predicted` against `gold`.

    Both arguments hold the same texts in the same order. A span is correct if its start, end and label match.
    """
    return _sum_counts(align_examples(gold, predicted)).compute_metrics()


def paired_test(
    gold: Iterable[Example],
    predicted: Iterable[Example],
    baseline: Iterable[Example],
    *,
    resamples: int = resampling.DEFAULT_RESAMPLES,
    seed: int = 0,
) -> Metrics:
    """Compare `predicted` with `baseline` on `gold`, with `resamples` resamples drawn from `seed`.

    Returns:
        `f1_difference` (system minus baseline), `difference_interval`, `p_value` and `error_reduction`.
    """
    resampling.validate_resampling(resamples, seed)
    gold = list(gold)
    sentences = align_examples(gold, predicted)
    return _compare_systems(sentences, align_examples(gold, baseline, "baseline"), resamples, seed)


def analyse(
    gold: Iterable[Example],
    predicted: Iterable[Example],
    *,
    baseline: Iterable[Example] | None = None,
    train: Iterable[Example] | None = None,
    resamples: int = resampling.DEFAULT_RESAMPLES,
    seed: int = 0,
) -> Metrics:
    """Return the metrics that `lebert score --json` prints for `predicted` against `gold`.

    Args:
        baseline: A second system's output; adds the keys `baseline` and `comparison`.
        train: The training examples; adds the keys `seen` and `unseen`.
        resamples, seed: The sample count and random seed of the intervals and the paired test.
    """
    resampling.validate_resampling(resamples, seed)
    gold = list(gold)
    baseline_sentences = None if baseline is None else align_examples(gold, baseline, "baseline")
    train_vocabulary = None if train is None else collect_span_texts(train)
    return analyse_sentences(align_examples(gold, predicted), baseline_sentences, train_vocabulary, resamples, seed)


def analyse_sentences(
    sentences: Sentences, baseline: Sentences | None, train_vocabulary: set[str] | None, resamples: int, seed: int
) -> Metrics:
    """As `analyse`, for aligned sentences and the `collect_span_texts` of the training examples."""
    total = _sum_counts(sentences)
    errors = list(find_errors(sentences))
    kind_counts = Counter(error.kind for error in errors)
    pair_counts = count_label_pairs(sentences, errors)
    boundary_match_count = sum(count for pair, count in pair_counts.items() if None not in pair)
    metrics: Metrics = {
        **total.to_dict(),
        "sentences": len(sentences),
        "f1_interval": resampling.compute_f1_interval(_stack_counts(sentences), resamples, seed),
        "span_f1": total._replace(correct=boundary_match_count).compute_metrics()["f1"],
        "type_accuracy": compute_ratio(total.correct, boundary_match_count),
        "labels": _compute_label_metrics(sentences),
        "lengths": _compute_length_metrics(sentences),
        "errors": {kind: kind_counts[kind] for kind in ERROR_KIND_NAMES},
        "confusion": [
            {"gold": gold, "predicted": predicted, "count": count}
            for (gold, predicted), count in sorted(pair_counts.items(), key=lambda item: (-item[1], repr(item[0])))
        ],
    }
    if train_vocabulary is not None:
        metrics |= _compute_oov_recall(sentences, train_vocabulary)
    if baseline is not None:
        metrics["baseline"] = analyse_sentences(baseline, None, train_vocabulary, resamples, seed)
        metrics["comparison"] = _compare_systems(sentences, baseline, resamples, seed)
    return metrics


def collect_span_texts(examples: Iterable[Example]) -> set[str]:
    """Return the text of every span in `examples`, without whitespace."""
    return {remove_whitespace(row["text"][span["start"] : span["end"]]) for row in examples for span in row["spans"]}


def compute_precision_recall_curve(sentences: Sentences) -> dict[float, Metrics]:
    """Return the metrics of the predicted spans whose score reaches each of `CURVE_THRESHOLDS`, if any span does.

    The result is empty unless every predicted span has a score from 0 to 1.
    """
    pairs = [(scores.get(span, -1), span in gold) for _, gold, predicted, scores in sentences for span in predicted]
    if not pairs or not all(0 <= value <= 1 for value, _ in pairs):
        return {}
    values, is_correct = map(np.array, zip(*pairs, strict=True))
    gold_count = sum(len(sentence.gold) for sentence in sentences)
    return {
        threshold: SpanCounts(gold_count, int(is_kept.sum()), int(is_correct[is_kept].sum())).to_dict()
        for threshold in CURVE_THRESHOLDS
        if (is_kept := values >= threshold).any()
    }


def _stack_counts(sentences: Sentences) -> np.ndarray:
    return np.array([sentence.counts for sentence in sentences])


def _sum_counts(sentences: Sentences) -> SpanCounts:
    return SpanCounts(*_stack_counts(sentences).sum(axis=0).tolist())


def _compute_label_metrics(sentences: Sentences) -> dict[str, Metrics]:
    gold = Counter(span.label for sentence in sentences for span in sentence.gold)
    predicted = Counter(span.label for sentence in sentences for span in sentence.predicted)
    correct = Counter(span.label for sentence in sentences for span in sentence.gold & sentence.predicted)
    labels = sorted(gold | predicted)
    return {label: SpanCounts(gold[label], predicted[label], correct[label]).to_dict() for label in labels}


def _compute_length_metrics(sentences: Sentences) -> dict[str, Metrics]:
    names = [f"{lower + 1}-{upper}" for lower, upper in zip((0, *LENGTH_BOUNDS), LENGTH_BOUNDS, strict=False)]
    names.append(f"{LENGTH_BOUNDS[-1] + 1}+")
    buckets = defaultdict(list)
    for sentence in sentences:
        buckets[bisect_left(LENGTH_BOUNDS, len(sentence.text))].append(sentence)
    return {names[i]: _sum_counts(buckets[i]).to_dict() | {"sentences": len(buckets[i])} for i in sorted(buckets)}


def _compute_oov_recall(sentences: Sentences, train_vocabulary: set[str]) -> dict[str, Metrics]:
    hits_by_group: dict[str, list[bool]] = {"seen": [], "unseen": []}
    for text, gold, predicted, _ in sentences:
        for span in gold:
            is_seen = remove_whitespace(text[span.start : span.end]) in train_vocabulary
            hits_by_group["seen" if is_seen else "unseen"].append(span in predicted)
    return {
        name: {"recall": sum(hits) / len(hits) if hits else None, "gold": len(hits), "correct": sum(hits)}
        for name, hits in hits_by_group.items()
    }


def _compare_systems(sentences: Sentences, baseline: Sentences, resamples: int, seed: int) -> Metrics:
    system_f1, baseline_f1 = (_sum_counts(system).compute_metrics()["f1"] for system in (sentences, baseline))
    counts = _stack_counts(sentences), _stack_counts(baseline)
    return {
        "f1_difference": system_f1 - baseline_f1,
        "difference_interval": resampling.compute_difference_interval(*counts, resamples, seed),
        "p_value": resampling.compute_p_value(*counts, resamples, seed),
        "error_reduction": compute_error_reduction(system_f1, baseline_f1),
    }
