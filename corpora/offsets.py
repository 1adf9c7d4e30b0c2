"""Converts spans with offsets of any unit and end convention to validated spans in code points."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import product
from typing import NamedTuple

from ..files_lebert import InputError
from .context import OffsetUnit, ParseContext, RawExample, RawSpan, SourceLocation, format_value
from .layouts import Layout, SpanFields
from .tokens import join_tokens

_SUPPLEMENTARY_CHARACTER = re.compile("[\U00010000-\U0010ffff]")
_CHARACTER_UNITS: tuple[OffsetUnit, ...] = ("codepoint", "utf16")


class OffsetRecord(NamedTuple):
    """A record before its offsets are interpreted. `tokens` is set if the offsets count tokens."""

    location: SourceLocation
    text: str
    spans: list[SpanFields]
    layout: Layout
    tokens: Sequence[str] | None = None
    fields: Mapping[str, object] = {}


def build_span(text: str, start: int, end: int, label: object, word: str | None = None) -> RawSpan:
    """Build a span that lies within `text`, and covers `word` if the source quotes one. Raise `InputError` if not."""
    if not isinstance(label, str) or not label.strip():
        raise InputError(f"the span {start}-{end} needs a name as its label, not {format_value(label)}")
    if start == end:
        raise InputError(f"the span {start}-{end} is empty; if end offsets are inclusive, set --end_inclusive")
    if not 0 <= start < end <= len(text):
        raise InputError(f"the span {start}-{end} is out of range for a text of {len(text)} characters")
    # Tools quote a span's line breaks and surrounding whitespace inconsistently.
    if word is not None and text[start:end].split() not in (word.split(), word.replace("\\n", " ").split()):
        covered = format_value(text[start:end])
        raise InputError(f"the span {start}-{end} covers {covered}, not {format_value(word)}; correct its offsets")
    return RawSpan(start, end, label.strip())


class OffsetConverter:
    """Converts the records of one source. `get_records` starts another pass, to determine the offset unit."""

    def __init__(self, get_records: Callable[[], Iterable[OffsetRecord]], context: ParseContext) -> None:
        self.get_records, self.context = get_records, context

    def convert_record(self, record: OffsetRecord) -> RawExample:
        """Apply the options and the layout. If every span quotes its text, the quotes can select another convention."""
        is_quoted = all(span.word for span in record.spans)
        unit = self.context.offset_unit or record.layout.offset_unit
        units = [unit or "codepoint"]
        if unit != "token" and _SUPPLEMENTARY_CHARACTER.search(record.text):
            units = [*units, *_CHARACTER_UNITS] if is_quoted else [unit or self.file_unit]
        end_conventions = [self._is_end_inclusive(record)]
        if is_quoted:
            end_conventions += [False, True] if record.layout.end_inclusive is None else [record.layout.end_inclusive]
        errors = []
        for unit, end_inclusive in product(units, end_conventions):
            try:
                spans = _convert_spans(record, unit, end_inclusive)
            except InputError as error:
                errors.append(error)
                continue
            pairs = zip(spans, record.spans, strict=True) if self.context.keeps_metadata else ()
            scores = {span: stated.score for span, stated in pairs if stated.score is not None}
            return RawExample(record.location, record.text, spans, record.fields, scores)
        raise self.context.build_error(record.location, str(errors[0]))

    def _is_end_inclusive(self, record: OffsetRecord) -> bool:
        return self.context.end_inclusive or bool(record.layout.end_inclusive)

    @cached_property
    def file_unit(self) -> OffsetUnit:
        """The unit of the first record that is valid in only one. Without such a record, the units must agree."""
        ambiguity = None
        for record in self.get_records():
            if record.layout.offset_unit or not _SUPPLEMENTARY_CHARACTER.search(record.text):
                continue
            readings = {}
            for unit in _CHARACTER_UNITS:
                with suppress(InputError):
                    readings[unit] = _convert_spans(record, unit, self._is_end_inclusive(record))
            if len(readings) == 1:
                return next(iter(readings))
            if readings and not ambiguity and readings["codepoint"] != readings["utf16"]:
                ambiguity = self._build_ambiguity_error(record, readings["codepoint"], readings["utf16"])
        if ambiguity:
            raise ambiguity
        return "codepoint"

    def _build_ambiguity_error(self, record: OffsetRecord, first: list[RawSpan], second: list[RawSpan]) -> InputError:
        spans = next(pair for pair in zip(first, second, strict=True) if pair[0] != pair[1])
        codepoint, utf16 = (format_value(record.text[span.start : span.end]) for span in spans)
        cause = (
            f"the span {spans[0].start}-{spans[0].end} is {codepoint} in code points and {utf16} in UTF-16 code units"
        )
        return self.context.build_error(record.location, f"{cause}; set --offset_unit to codepoint or utf16")


def _convert_spans(record: OffsetRecord, unit: OffsetUnit, end_inclusive: bool) -> list[RawSpan]:
    text = record.text
    if unit == "codepoint":
        return [
            build_span(text, start, end + end_inclusive, label, word) for start, end, label, word, _ in record.spans
        ]
    # The code point offsets at which each unit starts and ends; -1 inside a surrogate pair.
    if record.tokens is not None:
        starts = list(join_tokens(record.tokens, text)[1])
        ends = [start + len(token) for start, token in zip(starts, record.tokens, strict=False)]
    else:
        starts = [offset for index, char in enumerate(text) for offset in (index, -1)[: 1 + (char > "\uffff")]]
        ends = [offset for index, char in enumerate(text) for offset in (-1, index + 1)[char <= "\uffff" :]]
    spans = []
    for start, end, label, word, _ in record.spans:
        last = end + end_inclusive - 1
        if not 0 <= start <= last < len(ends) or min(starts[start], ends[last]) < 0:
            raise InputError(f"the span {start}-{end} is invalid for a text of {len(ends)} {unit} units")
        spans.append(build_span(text, starts[start], ends[last], label, word))
    return spans
