"""Formats tagged records as JSON lines, CSV or plain text."""

import csv
import io
import json
import re
from collections.abc import Mapping
from typing import Any

from lebert.corpora.examples import to_span_record
from lebert.corpora.writing import format_json_line
from lebert.files_lebert import InputError

from .formats import Record

DEFAULT_OUTPUT_FIELD = "spans"
SPAN_COLUMNS = ("start", "end", "label", "word", "score")
# A spreadsheet evaluates a cell that starts with one of these characters, unless the cell is a plain number.
FORMULA = re.compile(r"(?![-+]\d+(\.\d+)?\Z)(\s*[-+=@－＋＝＠]|[\t\r\n])")

# `spans` and, from `explain`, `removed`, as the tagger returns them.
type TaggerResult = Mapping[str, list[dict[str, Any]]]


class JsonLinesFormatter:
    """Appends the spans to each record, as the field `output_field`."""

    def __init__(self, output_field: str) -> None:
        removed_field = "removed" if output_field == DEFAULT_OUTPUT_FIELD else f"{output_field}_removed"
        self.field_names = {"spans": output_field, "removed": removed_field}

    def format_record(self, record: Record, result: TaggerResult) -> str:
        """Return one line."""
        added = {
            name: list(map(to_span_record, result[key])) for key, name in self.field_names.items() if key in result
        }
        _check_name_conflicts(record, added)
        if record.json_source is None:
            return format_json_line(record.fields | added)
        # Serializing the parsed fields again would change numbers such as 1.10 and 1e400.
        return f"{record.json_source[:-1]}, {format_json_line(added)[1:]}"


class CsvFormatter:
    """Writes one row per span: the record's number, its fields except the text, and the span."""

    def __init__(self, output_field: str) -> None:
        prefix = "" if output_field == DEFAULT_OUTPUT_FIELD else f"{output_field}_"
        self.added_columns = dict.fromkeys(prefix + name for name in ("record", *SPAN_COLUMNS))
        self.field_names: list[str] = []
        self.record_count = 0

    def format_record(self, record: Record, result: TaggerResult) -> str:
        """Return the rows of one record, after the header if it is the first record."""
        _check_name_conflicts(record, self.added_columns)
        fields = {name: value for name, value in record.fields.items() if name != record.text_field}
        output = io.StringIO()
        writer = csv.writer(output)
        if not self.record_count:
            self.field_names = list(fields)
            number_column, *span_columns = self.added_columns
            output.write("\ufeff")  # Excel reads a file without a byte-order mark in the system's legacy encoding
            writer.writerow(map(_format_cell, [number_column, *self.field_names, *span_columns]))
        if new_names := fields.keys() - self.field_names:
            problem = f"the field {min(new_names)!r} has no CSV column, because the first record lacks it"
            raise InputError(f"{record.location}: {problem}; use --to jsonl")
        self.record_count += 1
        record_cells = [self.record_count, *(_format_cell(fields.get(name)) for name in self.field_names)]
        for span in map(dict, map(to_span_record, result["spans"])):
            writer.writerow([*record_cells, *(_format_cell(span[name]) for name in SPAN_COLUMNS)])
        return output.getvalue()


class TextFormatter:
    """Writes one line per record: its spans between spaces, each as `word`, or as `word/LABEL` if `with_labels`."""

    def __init__(self, with_labels: bool) -> None:
        self.template = "{word}/{entity_group}" if with_labels else "{word}"

    def format_record(self, record: Record, result: TaggerResult) -> str:
        """Return one line. Whitespace within a span becomes `_`, so that each span is one token."""
        return " ".join("_".join(self.template.format_map(span).split()) for span in result["spans"]) + "\n"


def _check_name_conflicts(record: Record, added: Mapping[str, object]) -> None:
    if conflicts := added.keys() & record.fields.keys():
        problem = f"the input already has a field named {min(conflicts)!r}"
        raise InputError(f"{record.location}: {problem}; choose another name for the output with --output_field")


def _format_cell(value: object) -> object:
    if isinstance(value, dict | list | bool):
        return json.dumps(value, ensure_ascii=False, default=float)
    return f"'{value}" if isinstance(value, str) and FORMULA.match(value) else value
