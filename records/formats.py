"""One parser for each input format. Each yields records: a text with other fields."""

import csv
import io
import json
import logging
from base64 import b64encode
from collections.abc import Callable, Iterator
from datetime import date, time
from decimal import Decimal
from functools import partial
from itertools import islice, tee
from math import isfinite
from typing import NamedTuple, cast

from lebert.files_lebert import MAX_BYTES, InputError, iter_csv_rows, iter_header_candidates

from .lines import LineReader

logger = logging.getLogger(__name__)

PARQUET_BATCH_ROWS = 1024


class Record(NamedTuple):
    """One input text with its fields.

    Attributes:
        fields: All fields, including the one named `text_field`.
        location: The file and line, for error messages.
        json_source: The record's line in a JSON lines file, which is copied to the output verbatim.
        ends_batch: Whether to tag this record before the next one is read.
    """

    fields: dict[str, object]
    text_field: str
    location: str
    json_source: str | None = None
    ends_batch: bool = False

    @property
    def text(self) -> str:
        return cast(str | None, self.fields[self.text_field]) or ""


def validate_text_field(record: Record) -> None:
    """Raise `InputError` unless the text field of `record` exists, and is a string or null."""
    if record.text_field not in record.fields:
        raise _build_missing_field_error(record.location, record.text_field, list(record.fields))
    if not isinstance(record.fields[record.text_field], str | None):
        problem = f"the field {record.text_field!r} must be a string or null"
        raise InputError(f"{record.location}: {problem}, not {record.fields[record.text_field]!r:.40}")


def _build_missing_field_error(location: str, text_field: str, names: list[str]) -> InputError:
    return InputError(f"{location}: no field {text_field!r} among {names!r:.200}; name one with --text_field")


def _read_text_lines(lines: LineReader, text_field: str) -> Iterator[Record]:
    for number, line in enumerate(lines, 1):
        if number == 1 and line.startswith('{"') and line.rstrip().endswith("}"):
            logger.warning("%s is tagged as plain text; for JSON lines, set --input_format jsonl", lines.name)
        yield Record({"text": line.rstrip("\r\n")}, "text", f"{lines.name}:{number}", None, lines.may_block)


def _read_document(lines: LineReader, text_field: str) -> Iterator[Record]:
    text = io.StringIO(newline="")
    for line in lines:
        if text.tell() + text.write(line) > MAX_BYTES:
            raise InputError(f"{lines.name}: the document exceeds {MAX_BYTES:,} characters; split it")
    yield Record({"file": lines.name, "text": text.getvalue()}, "text", lines.name)


def _read_json_lines(lines: LineReader, text_field: str) -> Iterator[Record]:
    decoder = json.JSONDecoder(parse_float=Decimal)
    for number, line in enumerate(lines, 1):
        if source := line.strip():
            location = f"{lines.name}:{number}"
            try:
                fields, cause = decoder.decode(source), "not an object"
            except (ArithmeticError, RecursionError, ValueError) as error:
                fields, cause = None, getattr(error, "msg", type(error).__name__)
            if not isinstance(fields, dict):
                advice = "convert a JSON array with `jq -c '.[]'`"
                raise InputError(f"{location}: expected one JSON object per line ({cause}); {advice}")
            yield Record(fields, text_field, location, source, lines.may_block)


def _read_table(lines: LineReader, text_field: str, delimiters: str, **dialect: int) -> Iterator[Record]:
    """The header is the first line that has a column named `text_field`, in any letter case."""
    preview, all_lines = tee(lines)
    candidates = list(iter_header_candidates((line.rstrip("\r\n") for line in preview), delimiters))
    del preview  # `tee` buffers every line that one of its iterators has not consumed
    if not candidates:
        return
    header = next((row for row in candidates if text_field.lower() in map(str.lower, row.names)), None)
    if header is None:
        first_row = next((row for row in candidates if sum(map(bool, row.names)) > 1), candidates[0])
        raise _build_missing_field_error(f"{lines.name}:{first_row.line}", text_field, first_row.names)
    table_lines = islice(all_lines, header.line - 1, None)
    rows = iter_csv_rows(table_lines, lines.name, header.line, delimiter=header.delimiter, **dialect)
    header_cells = [cell.strip() for cell in next(rows)[1]]
    names = [name or f"column_{number}" for number, name in enumerate(header_cells, 1)]
    if len(set(names)) < len(names):
        raise InputError(f"{lines.name}:{header.line}: two columns are named {max(names, key=names.count)!r}")
    if text_field not in names:
        text_field = next((name for name in names if name.lower() == text_field.lower()), text_field)
    for number, cells in rows:
        location = f"{lines.name}:{number}"
        if any(cells[len(names) :]):
            problem = f"{len(cells)} cells, but the header has {len(names)}"
            raise InputError(f"{location}: {problem}; quote each cell that contains {header.delimiter!r}")
        if any(map(str.strip, cells)):
            if text_field in names[len(cells) :]:
                raise InputError(f"{location}: the row has {len(cells)} cell(s), and ends before column {text_field!r}")
            columns = zip(names, header_cells, cells + [""] * (len(names) - len(cells)), strict=False)
            fields: dict[str, object] = {name: cell for name, is_named, cell in columns if is_named or cell}
            yield Record(fields, text_field, location, None, lines.may_block)


def _read_parquet(source: LineReader, text_field: str) -> Iterator[Record]:
    import pyarrow
    import pyarrow.parquet

    if not source.file.seekable():
        raise InputError(f"{source.name}: Parquet cannot be read from a pipe; give a file")
    row_number = 0
    try:
        # Without these options, a complete row group is held in memory.
        file = pyarrow.parquet.ParquetFile(source.file, buffer_size=1 << 20, pre_buffer=False)
        for batch in file.iter_batches(PARQUET_BATCH_ROWS, use_threads=False):
            for index, row in enumerate(batch.to_pylist(), 1):
                row_number += 1
                fields = {name: _to_json_value(value) for name, value in row.items()}
                if isinstance(row.get(text_field), bytes):
                    fields[text_field] = row[text_field]  # rejected later; its base64 form must not be tagged
                yield Record(fields, text_field, f"{source.name}: row {row_number}", None, index == len(batch))
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{source.name}: invalid Parquet file ({error})") from None


def _to_json_value(value: object) -> object:
    match value:
        case str() | int() | None:
            return value
        case float():
            return value if isfinite(value) else None
        case dict():
            return {key: _to_json_value(item) for key, item in value.items()}
        case list() | tuple():
            return list(map(_to_json_value, value))
        case bytes():
            return b64encode(value).decode()
    return value.isoformat() if isinstance(value, date | time) else str(value)


READERS: dict[str, Callable[[LineReader, str], Iterator[Record]]] = {
    "text": _read_text_lines,
    "document": _read_document,
    "jsonl": _read_json_lines,
    "csv": partial(_read_table, delimiters=",;\t|"),
    "tsv": partial(_read_table, delimiters="\t,;"),
    "unquoted_tsv": partial(_read_table, delimiters="\t", quoting=csv.QUOTE_NONE),
    "parquet": _read_parquet,
}
