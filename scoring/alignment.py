"""Aligns predicted examples with gold examples, sentence by sentence."""

import os
from collections.abc import Iterable
from itertools import accumulate, zip_longest
from typing import NamedTuple

from lebert.corpora.examples import Example
from lebert.files_lebert import InputError

from .counts import SpanCounts

EXCERPT_LENGTH = 20


class SpanKey(NamedTuple):
    """A hashable span. Two spans match if their keys are equal."""

    start: int
    end: int
    label: str


class AlignedSentence(NamedTuple):
    """A gold text with its gold and predicted spans. All offsets are indices into `text`."""

    text: str
    gold: set[SpanKey]
    predicted: set[SpanKey]
    scores: dict[SpanKey, float]  # of the predicted spans that have one

    @property
    def counts(self) -> SpanCounts:
        return SpanCounts(len(self.gold), len(self.predicted), len(self.gold & self.predicted))


def align_examples(
    gold: Iterable[Example], predicted: Iterable[Example], source_name: str = "predictions"
) -> list[AlignedSentence]:
    """Pair `gold` and `predicted` in order, and return one `AlignedSentence` for each pair.

    Raises:
        InputError: The example counts differ or are 0, or two texts differ in more than whitespace. The message
            starts with `source_name`.
    """
    sentences = []
    for number, (expected, actual) in enumerate(zip_longest(gold, predicted), 1):
        if mismatch := _describe_mismatch(expected, actual):
            raise InputError(f"{source_name}: sentence {number} {mismatch}; give the gold sentences, in the same order")
        spans = _get_span_keys(actual)
        if actual["text"] != expected["text"]:
            spans = _remap_offsets(spans, actual["text"], expected["text"])
        scores = {
            key: span["score"]
            for key, span in zip(spans, actual["spans"], strict=True)
            if span.get("score") is not None
        }
        sentences.append(AlignedSentence(expected["text"], set(_get_span_keys(expected)), set(spans), scores))
    if not sentences:
        raise InputError(f"{source_name}: there is no sentence to score")
    return sentences


def remove_whitespace(text: str) -> str:
    """Return `text` without whitespace, which formats with one word per field do not preserve."""
    return "".join(text.split())


def _get_span_keys(example: Example) -> list[SpanKey]:
    return [SpanKey(span["start"], span["end"], span["label"]) for span in example["spans"]]


def _describe_mismatch(gold: Example | None, predicted: Example | None) -> str | None:
    if gold is None or predicted is None:
        excerpt = _format_excerpt(next(filter(None, (gold, predicted)))["text"])
        return f"({excerpt}) is missing" if gold else f"({excerpt}) comes after the end of the gold data"
    expected, actual = remove_whitespace(gold["text"]), remove_whitespace(predicted["text"])
    if expected == actual:
        return None
    start = max(0, len(os.path.commonprefix([expected, actual])) - EXCERPT_LENGTH // 2)
    return f"has {_format_excerpt(actual, start)} where the gold has {_format_excerpt(expected, start)}"


def _remap_offsets(spans: list[SpanKey], source_text: str, target_text: str) -> list[SpanKey]:
    """Convert offsets in `source_text` to offsets in `target_text`, which differs only in whitespace."""
    prefix_counts = [0, *accumulate(not character.isspace() for character in source_text)]
    indices = [index for index, character in enumerate(target_text) if not character.isspace()] + [len(target_text)]
    remapped = []
    for start, end, label in spans:
        first, last = prefix_counts[start], prefix_counts[end] - 1
        # A whitespace-only span becomes empty, and still counts as a false positive.
        remapped.append(SpanKey(indices[first], indices[last] + 1 if last >= first else indices[first], label))
    return remapped


def _format_excerpt(text: str, start: int = 0) -> str:
    end = start + EXCERPT_LENGTH
    return repr(("…" if start else "") + text[start:end] + ("…" if end < len(text) else ""))
