"""JSON files: one record per line, concatenated indented records, or an array of records."""

import json
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from .context import TITLE_WARNING, ParseContext, RawExample, SourceLocation
from .fields import TEXT_FIELDS, find_field
from .records import read_records
from .streaming import MAX_RECORD_LENGTH, build_length_error

# Up to three title lines, then an object's first key. A bracket alone is not enough: it may be a column file's token.
_JSON_START = re.compile(r'\s*+(?P<title>(?:[^\n{}\[\]"]++\n\s*+){0,3})(?:\[\s*+)?\{\s*+"[^"\n]*+"\s*+:')
_WRAPPER_START = re.compile(r'"data"\s*:\s*\[(?=\s*\{)')
_VALUE_START = re.compile(r"[^\s,]")


def is_json(text: str) -> bool:
    """Return whether `text` starts with a JSON object, or with an array of objects."""
    return bool(_JSON_START.match(text) or re.fullmatch(r"\s*+(\[\]|\{\})\s*+", text))


def read_json(text: str, context: ParseContext) -> Iterator[RawExample]:
    """Read the records of `text`, whose line terminators are LF."""
    start = 0
    if (match := _JSON_START.match(text)) and match["title"]:
        context.add_warning(1, TITLE_WARNING)
        start = match.end("title")
    return read_records(partial(_iter_records, text, start), context)


def _iter_records(text: str, start: int, context: ParseContext) -> Iterator[tuple[SourceLocation, object]]:
    """Yield the top-level values, with `{"data": [...]}` replaced by its items."""
    for line, value in _iter_values(text, start, context):
        items = value.get("data") if isinstance(value, dict) else None
        is_wrapper = isinstance(items, list) and all(isinstance(item, dict) for item in items)
        if items and is_wrapper and find_field(value, TEXT_FIELDS) == "data":
            yield from ((f":{line}, record {number}", record) for number, record in enumerate(items, 1))
        else:
            yield line, value


def _iter_values(text: str, position: int, context: ParseContext) -> Iterator[tuple[int, Any]]:
    """Yield each top-level value or array item with its line number, which `json.loads` does not provide.

    A `{"data": [...]}` wrapper that is too long to decode at once is read like a top-level array.
    """
    decoder = _WindowDecoder(text, context)
    line, start, is_in_array, is_in_wrapper = 1, 0, False, False
    while match := _VALUE_START.search(text, position):
        line, start = line + text.count("\n", start, match.start()), match.start()
        if match[0] == "]" and is_in_wrapper and text.find("[", start) < 0:
            return
        if match[0] == "[]"[is_in_array]:
            position, is_in_array = start + 1, not is_in_array
        elif result := decoder.decode_value(start, line):
            value, position = result
            yield line, value
        elif not is_in_array and (wrapper := _WRAPPER_START.search(text, start, start + 1000)):
            position, is_in_array, is_in_wrapper = wrapper.end(), True, True
        else:
            raise build_length_error(line, context, "JSON record")
    if is_in_array:
        raise context.build_error(line, "the file ends inside its JSON array; it may be truncated")


class _WindowDecoder:
    """Decodes from a sliding window of the text, so that a value of any size allocates bounded memory."""

    def __init__(self, text: str, context: ParseContext) -> None:
        self.text, self.context, self.decoder = text, context, json.JSONDecoder(strict=False)
        self.window_start, self.window = 0, text[: 2 * MAX_RECORD_LENGTH]

    def decode_value(self, start: int, line: int) -> tuple[Any, int] | None:
        """Return the value at offset `start` and its end, or None if it exceeds `MAX_RECORD_LENGTH`."""
        if start - self.window_start >= MAX_RECORD_LENGTH:
            self.window_start, self.window = start, self.text[start : start + 2 * MAX_RECORD_LENGTH]
        offset = start - self.window_start
        try:
            value, end = self.decoder.raw_decode(self.window, offset)
        except json.JSONDecodeError as error:
            end = len(self.window) if error.msg.startswith("Unterminated string") else error.pos
            if end - offset > MAX_RECORD_LENGTH:
                return None
            # A truncated record fails on the line after it.
            line_count = self.window.count("\n", offset, error.pos)
            location = line + line_count * (line_count > 1)
            raise self.context.build_error(location, f"invalid JSON ({error.msg}); correct the record") from None
        except (RecursionError, ValueError) as error:
            raise self.context.build_error(line, f"invalid JSON ({error}); correct the record") from None
        return None if end - offset > MAX_RECORD_LENGTH else (value, self.window_start + end)
