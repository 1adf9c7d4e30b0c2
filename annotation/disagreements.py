"""Finds the labels that a model confidently disagrees with."""

import logging
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import tee
from operator import itemgetter

import numpy as np

from lebert.corpora.examples import Example, drop_overlaps, to_span_record
from lebert.crf_lebert import SINGLE, build_span_constraints
from lebert.inference_lebert import InferenceState, Tagger
from lebert.scoring.alignment import SpanKey, align_examples
from lebert.scoring.errors import find_errors

from .findings import Finding

logger = logging.getLogger(__name__)

# A disagreement is confident if the model finds its own spans this many times as probable as the annotation.
MIN_ODDS = 20
# Divides the odds against an annotated span that the model lacks: false negatives outnumber spurious annotations.
UNPREDICTED_SPAN_DISCOUNT = 100


def find_disagreements(tagger: Tagger, examples: Sequence[Example]) -> list[Finding]:
    """Return the ranges of `examples` where `tagger` confidently predicts other spans, the likeliest error first.

    Confidence is the ratio of the predicted spans' probability to the annotation's, which is bounded by the marginal
    probability of its least probable tag. Spans with labels that the model lacks are not compared.
    """
    labels = tagger.config.span_labels
    if unknown := {span["label"] for example in examples for span in example["spans"]} - set(labels):
        logger.warning("the model lacks the labels %s; their spans are not compared with it", sorted(unknown))
    scorers, inputs = tee(_AnnotationScorer(example, labels) for example in examples)
    states = tagger.predict_states(InferenceState(each.example["text"], on_marginals=each) for each in inputs)
    ranked = [
        pair
        for index, (state, scorer) in enumerate(zip(states, scorers, strict=True))
        for pair in scorer.compare_spans(index, state)
    ]
    return [finding for _, finding in sorted(ranked, key=itemgetter(0))]


class _AnnotationScorer:
    """Records the probability that the model gives to each character's annotated tag."""

    def __init__(self, example: Example, labels: list[str]) -> None:
        self.example, self.labels, self.probabilities = example, labels, np.ones(len(example["text"]))
        spans = drop_overlaps(span for span in example["spans"] if span["label"] in labels)
        self.spans = [(span["start"], span["end"], [span["label"]]) for span in spans]

    def __call__(self, start: int, marginals: np.ndarray) -> None:
        end = start + len(marginals)
        first, last = (
            bisect_right(self.spans, start, key=itemgetter(1)),
            bisect_left(self.spans, end, key=itemgetter(0)),
        )
        is_annotated = build_span_constraints(self.spans[first:last], start, end, self.labels)
        is_outside = is_annotated[:, SINGLE, 0]
        self.probabilities[start:end] = np.where(
            is_outside, marginals[:, SINGLE, 0], marginals.sum((1, 2), where=is_annotated)
        )

    def compare_spans(self, example_index: int, state: InferenceState) -> Iterator[tuple[float, Finding]]:
        """Yield each confident disagreement with the spans of `state`, after its sort key."""
        text, predicted = state.text, list(map(to_span_record, state.spans))
        scores = {span["start"]: span["score"] for span in state.spans}
        # One path cannot hold overlapping spans, so only those that training would keep are compared.
        comparable = {SpanKey(start, end, label) for start, end, (label,) in self.spans}
        for _, annotated, spans in find_errors(align_examples([self.example], [Example(text=text, spans=predicted)])):
            if annotated and comparable.isdisjoint(annotated):
                continue
            start, end = min(span.start for span in annotated + spans), max(span.end for span in annotated + spans)
            probability = float(self.probabilities[start:end].min())
            predicted_probability = min((scores[span.start] for span in spans), default=1 - probability)
            if probability * MIN_ODDS < predicted_probability:
                message = (
                    f"annotated {_format_spans(text, annotated)} (probability {probability:.1g}), "
                    f"predicted {_format_spans(text, spans)} ({predicted_probability:.2f})"
                )
                sort_key = probability / predicted_probability * (1 if spans else UNPREDICTED_SPAN_DISCOUNT)
                yield sort_key, Finding("disagreement", example_index, start, end, message)


def _format_spans(text: str, spans: list[SpanKey]) -> str:
    return " + ".join(f"{text[start:end]!r} {label}" for start, end, label in spans) or "nothing"
