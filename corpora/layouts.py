"""The layouts of records whose spans are given by offsets. To support another layout, add a row to `LAYOUTS`."""

import re
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any, NamedTuple

from ..files_lebert import InputError
from .context import OffsetUnit, format_value

Record = Mapping[str, Any]
SpanKey = str | int
# A record's field and a key that one of its spans has.
Signature = tuple[str, SpanKey]


class Layout(NamedTuple):
    """One row of `LAYOUTS`.

    Attributes:
        name: The tool or the corpus.
        spans_field: The record's field with the spans.
        offset_keys: A span's start and end key after `iter_span_objects`; None accepts any known keys.
        marker_fields: Fields that identify the layout. With them, `spans_field` outranks other fields of labels.
        text_field: The record's field with the text; by default selected by name.
        end_inclusive: Whether the end offset is inclusive. None: only if the span's quoted text says so.
        offset_unit: What the offsets count. None: code points or UTF-16 code units, determined for each file.
        label_field: The record's field with the label of all its spans. Records with equal texts are then merged.
    """

    name: str
    spans_field: str
    offset_keys: tuple[SpanKey, SpanKey] | None
    marker_fields: tuple[str, ...] = ()
    text_field: str | None = None
    end_inclusive: bool | None = False
    offset_unit: OffsetUnit | None = "codepoint"
    label_field: str | None = None


# doccano's export returns the fields of its import file, so this one resolves the offset unit.
UTF16_MARKER = "utf16_offsets"
LABEL_STUDIO = Layout("Label Studio", "label", ("start", "end"), ("annotation_id",), offset_unit=None)
# The first matching row applies.
LAYOUTS = (
    Layout("doccano, from lebert's import file", "label", None, (UTF16_MARKER,), "text", offset_unit="utf16"),
    Layout("doccano with relations", "entities", ("start_offset", "end_offset"), ("relations",), offset_unit=None),
    Layout("doccano", "label", None, ("Comments",), offset_unit=None),
    Layout("doccano", "label", (0, 1), ("id",), offset_unit=None),
    Layout("doccano", "label", (0, 1), offset_unit=None),
    Layout("doccano", "labels", (0, 1), offset_unit=None),
    Layout("doccano", "entities", ("start_offset", "end_offset"), offset_unit=None),
    LABEL_STUDIO,
    Layout("UIE", "result_list", None, ("prompt",), "content", label_field="prompt"),
    Layout("MRC", "span_position", None, ("entity_label",), "context", True, "token", label_field="entity_label"),
    Layout("W2NER", "ner", ("first", "last"), text_field="sentence", end_inclusive=True, offset_unit="token"),
    Layout("CLUENER", "label", ("first", "last"), end_inclusive=True),
    Layout("CMeEE", "entities", ("start_idx", "end_idx"), end_inclusive=None),
    Layout("CCKS 2019", "entities", ("start_pos", "end_pos"), text_field="originalText"),
    Layout("lebert", "spans", ("start", "end")),
)
UNKNOWN_LAYOUT = Layout("unknown", "", None, end_inclusive=None)

_OFFSET_KEYS: list[tuple[SpanKey, SpanKey]] = [
    *[("start_char", "end_char"), ("start", "end")],  # where a span has both, start and end count tokens
    *dict.fromkeys(layout.offset_keys for layout in LAYOUTS if layout.offset_keys),
    *[("begin", "end"), ("from", "to"), ("start_index", "end_index")],
    *[("startOffset", "endOffset"), ("begin_offset", "end_offset"), ("start_position", "end_position")],
]
_OFFSET_PAIR_KEYS = ("span", "offset", "offsets", "position", "pos", "char_span")
_LABEL_KEYS = ("label", "labels", "entity_group", "type", "label_type", "entity_type", "tag", "category")
_WORD_KEYS = ("word", "text", "entity", "mention")


class SpanFields(NamedTuple):
    """A span as the record states it. `word` is its quoted text, if any."""

    start: int
    end: int
    label: Any
    word: str | None
    score: float | None = None


def find_signatures(record: Any) -> set[Signature]:
    """Return the keys of the first span in each field of `record` that a layout names."""
    signatures: set[Signature] = set()
    for field in {layout.spans_field for layout in LAYOUTS}.intersection(record if isinstance(record, Mapping) else ()):
        try:
            signatures.update((field, key) for key in next(iter_span_objects(record[field]), ()))
        except InputError:
            continue  # the field contains something else, such as tags
    return signatures


def match_layout(record: Record, signatures: set[Signature], label_field: str | None, is_explicit: bool) -> Layout:
    """Return the first layout that matches `record`, or `UNKNOWN_LAYOUT`.

    Args:
        record: A record.
        signatures: The result of `find_signatures` for this record and others of its file.
        label_field: The field of labels that was selected by name.
        is_explicit: Whether the user named `label_field`, so that no layout may replace it.
    """
    for layout in LAYOUTS:
        may_apply = layout.spans_field == label_field or (layout.marker_fields and not is_explicit)
        has_fields = all(field in record for field in (layout.spans_field, *layout.marker_fields))
        if (
            may_apply
            and has_fields
            and all((layout.spans_field, key) in signatures for key in layout.offset_keys or ())
        ):
            return layout
    return UNKNOWN_LAYOUT


def iter_span_objects(spans: Any) -> Iterator[Mapping[Any, Any]]:
    """Yield each span of any supported container as a mapping. Positional offsets get the keys 0 and 1."""
    if isinstance(spans, Mapping) and spans and all(isinstance(values, list) for values in spans.values()):
        # Datasets may store a list of records as a record of lists.
        if len(set(map(len, spans.values()))) > 1:
            raise InputError(f"expected lists of equal length, found {format_value(spans)}")
        spans = [dict(zip(spans, values, strict=True)) for values in zip(*spans.values(), strict=True)]
    if isinstance(spans, Mapping):
        yield from _iter_nested_spans(spans)
    elif isinstance(spans, list):
        for span in spans:
            yield from _normalize_span(span)
    else:
        raise InputError(f"expected a list of spans, found {format_value(spans)}")


def _iter_nested_spans(spans: Mapping) -> Iterator[Mapping]:
    try:
        for label, words in spans.items():
            for word, pairs in words.items():
                for first, last in pairs:
                    yield {"first": first, "last": last, "label": label, "word": word}
    except AttributeError, TypeError, ValueError:
        raise InputError(f"expected {{label: {{word: [[first, last]]}}}}, found {format_value(spans)}") from None


def _normalize_span(span: Any) -> Iterator[Mapping]:
    match span:
        case {"index": [*indices]} if indices:
            groups = groupby(enumerate(map(parse_offset, indices)), lambda item: item[1] - item[0])
            for number, (_, group) in enumerate(groups):
                fragment = [index for _, index in group]
                yield {**span, "first": fragment[0], "last": fragment[-1], "is_continuation": number > 0}
        case {}:
            pairs = (span[key] for key in _OFFSET_PAIR_KEYS if isinstance(span.get(key), list) and len(span[key]) == 2)
            yield {**span, **dict(enumerate(pair))} if (pair := next(pairs, None)) else span
        case [str(label), int(start), int(end)]:
            yield {0: start, 1: end, "label": label}
        case [start, end, label, *word] if len(word) < 2:
            yield {0: start, 1: end, "label": label, "word": next(iter(word), None)}
        case str() if span.count(";") == 1:
            yield dict(enumerate(span.split(";")))
        case _:
            raise InputError(f"expected a span's start, end and label, found {format_value(span)}")


def iter_span_fields(span: Mapping[Any, Any], default_label: Any = None) -> Iterator[SpanFields]:
    """Yield the fields of `span`, an item of `iter_span_objects`, once for each of its labels."""
    if not (keys := next((keys for keys in _OFFSET_KEYS if keys[0] in span and keys[1] in span), None)):
        raise InputError(f"expected a span with the keys start and end, found {format_value(span)}")
    start, end = (parse_offset(span[key]) for key in keys)
    labels = next((span[key] for key in _LABEL_KEYS if key in span), default_label)
    word = next((span[key] for key in _WORD_KEYS if key in span), None)
    score = span["score"] if type(span.get("score")) in (int, float) else None
    for label in labels if isinstance(labels, list) and labels else [labels]:
        yield SpanFields(start, end, label, word if isinstance(word, str) else None, score)


def parse_offset(offset: object) -> int:
    """Accept 3, and also 3.0 and "3", which spreadsheets and data frames write."""
    if match := re.fullmatch(r"(-?[0-9]{1,18})(\.0+)?", str(offset)):
        return int(match[1])
    raise InputError(f"a span's offsets must be integers, not {format_value(offset)}")
