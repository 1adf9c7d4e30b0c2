"""The record of every task: a text and its spans."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NotRequired, TypedDict, cast

from ..lexicon_lebert import select_longest_spans

Task = Literal["ner", "cws", "pos"]
WORD_LABEL = "WORD"


class Span(TypedDict):
    """`start` and `end` (exclusive) count Python characters of the text as given."""

    start: int
    end: int
    label: str
    score: NotRequired[float]


class Example(TypedDict):
    text: str
    spans: list[Span]


def to_span_record(pipeline_span: Mapping[str, Any]) -> Span:
    """Convert a tagger's span to a `Span`: `entity_group` becomes `label`, and other keys, such as `score`, follow."""
    record = {"start": pipeline_span["start"], "end": pipeline_span["end"], "label": pipeline_span["entity_group"]}
    return cast(Span, record | {key: value for key, value in pipeline_span.items() if key != "entity_group"})


def drop_overlaps(spans: Iterable[Span]) -> list[Span]:
    """Return non-overlapping spans, sorted by start. The longest has priority, then the earliest, then the first."""
    by_offsets = {(span["start"], span["end"]): span for span in reversed(list(spans))}
    return [by_offsets[offsets] for offsets in select_longest_spans(by_offsets)]
