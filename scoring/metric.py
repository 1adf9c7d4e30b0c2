"""Span metrics of BIO tags as an `evaluate.Metric` that needs no network. Importing it imports torch."""

from typing import Any

import datasets
import evaluate
from seqeval.metrics.sequence_labeling import get_entities

from lebert.files_lebert import InputError

from .counts import SpanCounts

INPUTS_DESCRIPTION = """
Args:
    predictions: one list of BIO tags for each sentence.
    references: the gold tags, in the same shape.
    strict: exclude spans that start with `I-`. By default they count, as in conlleval.
Returns:
    precision, recall and f1, from 0 to 1.
"""


class SpanMetric(evaluate.Metric):
    """`SpanMetric().compute(predictions=..., references=..., strict=False)` returns precision, recall and f1."""

    def __init__(self, **options: Any) -> None:
        # evaluate gives its cache file the same name in every process, so unrelated runs would collide on disk.
        options.setdefault("keep_in_memory", options.get("num_process", 1) == 1)
        super().__init__(**options)

    def _info(self) -> evaluate.MetricInfo:
        tags = datasets.List(datasets.Value("string"))
        return evaluate.MetricInfo(
            description="Micro-averaged precision, recall and F1 of labelled spans.",
            citation="",
            inputs_description=INPUTS_DESCRIPTION,
            features=datasets.Features({"predictions": tags, "references": tags}),
        )

    def _compute(
        self, *, predictions: list[list[str]], references: list[list[str]], strict: bool = False
    ) -> dict[str, float]:
        rows = [(0, 0, 0)]
        for number, (actual, expected) in enumerate(zip(predictions, references, strict=True), 1):
            if len(actual) != len(expected):
                raise InputError(f"sentence {number} has {len(actual)} predicted tags and {len(expected)} gold tags")
            actual_spans, expected_spans = (_decode_spans(tags, strict, number) for tags in (actual, expected))
            rows.append((len(expected_spans), len(actual_spans), len(actual_spans & expected_spans)))
        return SpanCounts(*map(sum, zip(*rows, strict=True))).compute_metrics()


def _decode_spans(tags: list[str], strict: bool, sentence_number: int) -> set[tuple[str, int, int]]:
    for tag in tags:
        if tag != "O" and not tag.startswith(("B-", "I-")):
            raise InputError(f"sentence {sentence_number} has the tag {tag!r}; expected O, B-LABEL or I-LABEL")
    # seqeval's own strict mode strips hyphens from labels, and is quadratic in the length of a sentence.
    return {(label, first, last) for label, first, last in get_entities(tags) if not strict or tags[first][0] == "B"}
