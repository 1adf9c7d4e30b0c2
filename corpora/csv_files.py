"""CSV files: one sentence per row, as `run_ner.py` reads them, or one token per row."""

import ast
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice

from ..files_lebert import Header, InputError, iter_csv_rows, iter_header_candidates
from .context import TITLE_WARNING, ParseContext, RawExample, format_value
from .fields import (
    RAW_TEXT_FIELDS,
    SENTENCE_ID_FIELDS,
    TEXT_FIELDS,
    TOKEN_FIELDS,
    find_field,
    get_label_fields,
    is_header,
)
from .records import read_records
from .streaming import MAX_RECORD_LENGTH, build_length_error, iter_lines, sample_lines, take_batch, validate_token_count
from .tags import parse_tag
from .tokens import Sentence, build_sentence, convert_sentences

_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
# Python's and NumPy's list syntax. NumPy's has no commas, so `literal_eval` would concatenate its items.
_STRING_LIST = re.compile(rf"\[\s*+(?:(?:{_STRING})[\s,]*+)*+\]")
_TWO_LISTS = re.compile(r"""\]"?\s*[,;\t|]\s*"?\[""")
_DELIMITERS = "\t,;|"
Row = tuple[int, list[str]]  # a line number and the cells


def detect_dialect(lines: Sequence[str], context: ParseContext) -> tuple[str, Header | None] | None:
    """Return the delimiter and the header. None unless there is a header or most rows end in a delimiter and a tag."""
    for header in iter_header_candidates(lines, _DELIMITERS):
        if len(header.names) < 2:
            continue
        if {context.text_field, context.spans_field}.intersection(header.names):
            return header.delimiter, header
        first_row, header_text = next(iter(header.next_lines), ""), lines[header.line - 1]
        if is_header(header.names) or (_TWO_LISTS.search(first_row) and "[" not in header_text):
            is_column_file = header.delimiter == "\t" and not header_text.startswith('"')
            if not (is_column_file and _has_token_first(header.names, first_row)):
                return header.delimiter, header
    rows = list(islice((line for line in lines if line.strip(",; \t")), 30))
    for delimiter in ",;":
        last_cells = [row.rpartition(delimiter)[2].strip(' "') for row in rows if delimiter in row[1:]]
        if 2 * sum(parse_tag(cell) is not None for cell in last_cells) > len(rows):
            return delimiter, None
    return None


def _has_token_first(names: list[str], first_row: str) -> bool:
    """Return whether each row is one token, in the first column, so that the column reader applies."""
    is_first = find_field(names, TOKEN_FIELDS + TEXT_FIELDS) in names[: 1 + (names[0].lower() == "id")]
    has_sentences = re.search(r"\[.*[,\]]|\x02|\t *\S+[^\S\t]+\S", first_row) or find_field(names, SENTENCE_ID_FIELDS)
    return is_first and not has_sentences


def reject_unlabelled_table(lines: Sequence[str], context: ParseContext) -> None:
    """Raise `InputError` if a header names a text column. Call it after no reader of tables found labels."""
    for header in iter_header_candidates(lines, _DELIMITERS):
        if header.starts_block and (name := find_field(header.names, TEXT_FIELDS + TOKEN_FIELDS)) and name.isascii():
            if tag := find_field(header.names, get_label_fields(context)):
                raise _build_empty_column_error(header, tag, context)
            cause = f"the table has the text column {name!r}, but its tag column is missing"
            advice = "name that column ner_tags, or set --spans_field (unlabelled text is for `lebert tag`)"
            raise context.build_error(header.line, f"{cause}; {advice}")


def _build_empty_column_error(header: Header, name: str, context: ParseContext) -> InputError:
    return context.build_error(header.line, f"the column {name!r} is empty (unlabelled text is for `lebert tag`)")


def read_csv(text: str, context: ParseContext) -> Iterator[RawExample]:
    """Read a table with a header, or headerless rows of a token and a tag."""
    lines = sample_lines(text, context)
    if not (dialect := detect_dialect(lines, context)):
        reject_unlabelled_table(lines, context)
        raise context.build_error(1, "expected a header row that names the columns, such as tokens,ner_tags")
    delimiter, header = dialect
    if header is None:
        start = context.skip_title(lines, lambda *pair: all(delimiter not in line.rstrip(",; ") for line in pair))
        rows = iter_csv_rows(
            islice(iter_lines(text, context), start, None), context.name, start + 1, delimiter=delimiter
        )
        return convert_sentences(_iter_token_sentences(rows, 0, -1, None, context), context)
    if any(line.strip(",;| \t") for line in lines[: header.line - 1]):
        context.add_warning(1, TITLE_WARNING)
    return _read_table(header, partial(_iter_body_rows, text, header, lines[header.line - 1], context), context)


def _read_table(header: Header, get_rows: Callable[[], Iterator[Row]], context: ParseContext) -> Iterator[RawExample]:
    names = header.names
    token = find_field(names, [context.text_field] if context.text_field else TOKEN_FIELDS + TEXT_FIELDS)
    tag = find_field(names, get_label_fields(context))
    if tag and not any(_has_content(cells[names.index(tag) :][:1]) for _, cells in get_rows()):
        raise _build_empty_column_error(header, tag, context)
    if token and tag and _has_single_tags(take_batch(get_rows(), lambda row: sum(map(len, row[1]))), names.index(tag)):
        sentence_id = find_field([name for name in names if name != token], SENTENCE_ID_FIELDS)
        id_column = None if sentence_id is None else names.index(sentence_id)
        sentences = _iter_token_sentences(get_rows(), names.index(token), names.index(tag), id_column, context)
        return convert_sentences(sentences, context)

    def iter_records(context: ParseContext) -> Iterator[tuple[int, dict[str, object]]]:
        return ((line, _parse_record(line, names, cells, context)) for line, cells in get_rows() if _has_content(cells))

    return read_records(iter_records, context)


def _has_content(cells: Sequence[str]) -> bool:
    return any(cell.strip() for cell in cells)


def _has_single_tags(rows: Iterable[Row], column: int) -> bool:
    cells = [cells[column].strip() for _, cells in rows if _has_content(cells[column:][:1])]
    return 2 * sum(bool(re.fullmatch(r"[^\s\[{\x02]+", cell)) for cell in cells) > len(cells)


def _iter_body_rows(text: str, header: Header, header_text: str, context: ParseContext) -> Iterator[Row]:
    """Yield the rows below `header`, without repeated headers."""
    delimiter, names = header.delimiter, header.names
    # Tab-separated files are seldom quoted, and a sentence may start with a quotation mark.
    is_quoted = delimiter != "\t" or '\t"[' in text or header_text.startswith('"')
    lines = islice(iter_lines(text, context), header.line, None)
    dialect = {"quotechar": '"' if is_quoted else None, "skipinitialspace": f"{delimiter} " in header_text}
    for line, cells in iter_csv_rows(lines, context.name, header.line + 1, delimiter=delimiter, **dialect):
        if sum(map(len, cells)) > MAX_RECORD_LENGTH:
            raise build_length_error(line, context, "row")
        if len(cells) != len(names) and _has_content(cells) and _has_content(cells[len(names) :] + names[len(cells) :]):
            advice = f"quote cells that contain {delimiter!r}"
            raise context.build_error(line, f"expected {len(names)} cells, found {len(cells)}; {advice}")
        if [cell.strip() for cell in cells] != names:
            yield line, cells


def _parse_record(line: int, names: list[str], cells: list[str], context: ParseContext) -> dict[str, object]:
    record: dict[str, object] = dict(zip(names, cells, strict=False))
    text_field = context.text_field or find_field(names, RAW_TEXT_FIELDS)
    for name, cell in zip(names, cells, strict=False):
        if (name == text_field and not _STRING_LIST.fullmatch(cell)) or not cell.lstrip().startswith(("[", "{")):
            continue
        try:
            record[name] = _parse_cell(cell.strip())
        except SyntaxError, ValueError, TypeError, RecursionError:
            if name in (find_field(names, get_label_fields(context)), find_field(names, TEXT_FIELDS)):
                raise context.build_error(line, f"{format_value(cell)} is not a complete list") from None
    return record


def _parse_cell(cell: str) -> object:
    try:
        return json.loads(cell)
    except ValueError:
        if _STRING_LIST.fullmatch(cell):
            return [ast.literal_eval(item) for item in re.findall(_STRING, cell)]
        if re.fullmatch(r"\[[\d\s]+\]", cell):
            return [int(number) for number in cell[1:-1].split()]
        return ast.literal_eval(re.sub(r"\}\s+\{", "}, {", cell))


def _iter_token_sentences(
    rows: Iterable[Row], token_column: int, tag_column: int, id_column: int | None, context: ParseContext
) -> Iterator[Sentence]:
    """A new value in `id_column` starts a sentence. Without that column, an empty row ends one."""
    tokens: list[tuple[int, str, str]] = []
    current_id = None
    for line, cells in rows:
        has_content = _has_content(cells)
        sentence_id = cells[id_column].strip() if id_column is not None and has_content else ""
        if (not has_content and id_column is None) or (sentence_id and sentence_id != current_id):
            if tokens:
                yield build_sentence(tokens)
            tokens, current_id = [], sentence_id
        if has_content and len(cells) == 1:
            raise context.build_error(line, f"{format_value(cells[0])} has no tag; each token needs a tag")
        if has_content:
            tokens.append((line, cells[token_column].strip(" ") or " ", cells[tag_column].strip()))
            validate_token_count(tokens[0][0], len(tokens), context)
    if tokens:
        yield build_sentence(tokens)
