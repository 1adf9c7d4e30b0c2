"""Records with named fields, from JSON, CSV or a dataset: tokens with tags, or a text with offsets."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from ..files_lebert import InputError
from .context import ParseContext, RawExample, SourceLocation, format_value
from .fields import RAW_TEXT_FIELDS, find_field, get_label_fields, get_text_fields
from .label_studio import parse_task, reject_linked_text
from .layouts import (
    LABEL_STUDIO,
    UNKNOWN_LAYOUT,
    UTF16_MARKER,
    Layout,
    Record,
    Signature,
    SpanFields,
    find_signatures,
    iter_span_fields,
    iter_span_objects,
    match_layout,
)
from .offsets import OffsetConverter, OffsetRecord
from .tokens import Sentence, convert_sentences, join_tokens

# Starts a pass over the records. Extra passes get their own context, so that no warning is counted twice.
RecordSource = Callable[[ParseContext], Iterable[tuple[SourceLocation, Any]]]
_SAMPLE_RECORD_COUNT = 1000


class Selection(NamedTuple):
    """The fields of a record's text and labels, None if absent, and its layout."""

    text_field: str | None
    label_field: str | None
    layout: Layout


def sample_signatures(records: Iterable[Any]) -> set[Signature]:
    """Return the signatures of the first `records`. A record without spans does not show its layout."""
    return {signature for record in islice(records, _SAMPLE_RECORD_COUNT) for signature in find_signatures(record)}


def select_fields(record: Record, context: ParseContext, signatures: Iterable[Signature] = ()) -> Selection:
    """Select the fields by the options, the layout, their names or, like `run_ner.py`, as the first two lists."""
    text, labels = find_field(record, get_text_fields(context)), find_field(record, get_label_fields(context))
    layout = match_layout(record, {*signatures, *find_signatures(record)}, labels, context.spans_field is not None)
    if layout.text_field in record and not context.text_field:
        text = layout.text_field
    labels = layout.spans_field or labels
    lists = [name for name, value in record.items() if _is_string_list(value) and value and name != labels]
    if not context.text_field:
        text = text or next(iter(lists), None)
    if text in lists and not context.spans_field:
        labels = labels or next(
            (name for name in lists if name != text and len(record[name]) == len(record[text])), None
        )
    return Selection(text, labels, layout)


def read_records(source: RecordSource, context: ParseContext) -> Iterator[RawExample]:
    """Read the records of `source`."""

    def iter_offset_records() -> Iterator[OffsetRecord]:
        return (item for item in _parse_records(source, replace(context)) if isinstance(item, OffsetRecord))

    converter = OffsetConverter(iter_offset_records, context)
    return convert_sentences(_convert_records(_parse_records(source, context), converter, context), context)


def _convert_records(
    items: Iterable[OffsetRecord | Sentence], converter: OffsetConverter, context: ParseContext
) -> Iterator[RawExample | Sentence]:
    merged: dict[str, RawExample] = {}
    for item in items:
        if isinstance(item, Sentence):
            yield item
        elif item.layout.label_field:
            example = converter.convert_record(item)
            merged.setdefault(example.text, example._replace(spans=[])).spans.extend(example.spans)
        else:
            yield converter.convert_record(item)
    yield from (_drop_relation_spans(example, context) for example in merged.values())


def _drop_relation_spans(example: RawExample, context: ParseContext) -> RawExample:
    """UIE writes a relation as the prompt `subject的predicate`, where the subject is an entity of the same text."""
    prefixes = tuple({f"{example.text[span.start : span.end]}的" for span in example.spans})
    spans = [span for span in example.spans if "的" not in span.label or not span.label.startswith(prefixes)]
    for _ in range(len(example.spans) - len(spans)):
        context.add_warning(example.location, "span{s} of relation prompts dropped")
    return example._replace(spans=spans)


def _parse_records(source: RecordSource, context: ParseContext) -> Iterator[OffsetRecord | Sentence]:
    signatures = sample_signatures(record for _, record in source(replace(context)))
    selections: dict[tuple[str, ...], Selection] = {}
    for location, record in source(context):
        try:
            if not isinstance(record, Mapping):
                raise InputError(f"expected a JSON object, found {format_value(record)}")
            if isinstance(record.get("data"), Mapping) and not context.spans_field:
                if task := parse_task(record, context):
                    (name, spans), data = task, record["data"]
                    reject_linked_text(data[name], spans)
                    # The imported data's own id has priority over the task's.
                    fields = _get_other_fields({"id": record["id"], **data} if "id" in record else data, [name])
                    yield OffsetRecord(location, data[name], spans, LABEL_STUDIO, fields=fields)
                else:
                    context.add_warning(location, "skipped or unlabelled task{s} omitted")
                continue
            selection = selections.get(names := tuple(record)) or select_fields(record, context, signatures)
            item = _parse_record(location, record, selection, context)
            if context.keeps_metadata:
                consumed = [*selection[:2], selection.layout.label_field, UTF16_MARKER]
                item = item._replace(fields=_get_other_fields(record, consumed))
            yield item
            if selection.layout is not UNKNOWN_LAYOUT or record[selection.label_field]:
                selections[names] = selection
        except InputError as error:
            raise context.build_error(location, str(error)) from None


def _get_other_fields(record: Record, consumed: list[str | None]) -> Record:
    return {name: value for name, value in record.items() if name not in consumed}


def _is_string_list(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _parse_record(
    location: SourceLocation, record: Record, selection: Selection, context: ParseContext
) -> OffsetRecord | Sentence:
    text_field, label_field, layout = selection
    if text_field is None:
        raise InputError(f"no text among the fields {format_value(', '.join(record))}; set --text_field to one of them")
    if label_field is None:
        advice = "set --spans_field to one of them (unlabelled text is for `lebert tag`)"
        raise InputError(f"no labels among the fields {format_value(', '.join(record))}; {advice}")
    text, labels = record[text_field], record[label_field]
    if isinstance(labels, str):
        # PaddleNLP's corpora separate tokens with \x02.
        labels = labels.replace("\x02", " ").split()
    if isinstance(labels, list) and labels and all(isinstance(label, int) for label in labels):
        raise InputError("the tags are numbers; write their names, or use a ClassLabel column")
    texts = {name: value for name, value in record.items() if isinstance(value, str) and name != text_field}
    original_text = texts.get(find_field(texts, RAW_TEXT_FIELDS) or "") if isinstance(text, list) else None
    has_tags = layout is UNKNOWN_LAYOUT and labels and _is_string_list(labels)
    if (context.offset_unit or layout.offset_unit) == "token" and not has_tags:
        tokens = _parse_tokens(text.split() if isinstance(text, str) else text)
        spans = _parse_spans(location, record, labels, layout, context)
        return OffsetRecord(
            location, join_tokens(tokens, _get_spacing(original_text, tokens))[0], spans, layout, tokens
        )
    if not has_tags and isinstance(whole_text := text if original_text is None else original_text, str):
        spans = _parse_spans(location, record, labels, layout, context)
        if layout is LABEL_STUDIO:
            reject_linked_text(whole_text, spans)
        return OffsetRecord(location, whole_text, spans, layout)
    if not _is_string_list(labels):
        actual = f"{format_value(text)} with {format_value(labels)}"
        raise InputError(f"expected a text with spans or tokens with tags, found {actual}; see --offset_unit token")
    if isinstance(text, str):
        text = text.split("\x02") if "\x02" in text else list(text) if len(text) == len(labels) else text.split()
    if len(tokens := _parse_tokens(text)) != len(labels):
        raise InputError(f"tokens and tags differ in number ({len(tokens)}, {len(labels)})")
    return Sentence([location], tokens, list(map(str.strip, labels)), _get_spacing(original_text, tokens))


def _parse_tokens(tokens: Any) -> list[str]:
    if not _is_string_list(tokens):
        raise InputError(f"expected a text or a list of tokens, found {format_value(tokens)}")
    return [token or " " for token in tokens]


def _get_spacing(text: str | None, tokens: list[str]) -> str | None:
    """Return `text`, unless it is only the tokens joined by spaces, which says nothing about the original."""
    return None if text is None or text.split() == tokens else text


def _parse_spans(
    location: SourceLocation, record: Record, spans: Any, layout: Layout, context: ParseContext
) -> list[SpanFields]:
    fields: list[SpanFields] = []
    for span in iter_span_objects(spans):
        if span.get("is_continuation"):
            context.add_warning(location, "later fragment{s} of discontinuous spans read as separate spans")
        fields += iter_span_fields(span, record[layout.label_field] if layout.label_field else None)
    return fields
