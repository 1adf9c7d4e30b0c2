"""Detects a file's format from its content."""

import re
from collections.abc import Callable, Iterator
from functools import partial

from .columns import ColumnStatistics, read_columns
from .context import ParseContext, RawExample
from .csv_files import detect_dialect, read_csv, reject_unlabelled_table
from .inline import MARKERS, detect_markup, read_markup
from .json_files import is_json, read_json
from .lines import detect_tag_separator, read_bakeoff, read_tagged, sample_words
from .streaming import sample_lines
from .treebank import is_treebank_row, read_treebank

TEXT_READERS: dict[str, Callable[[str, ParseContext], Iterator[RawExample]]] = {
    "columns": read_columns,
    "conllu": read_treebank,
    "bakeoff": read_bakeoff,
    "tagged": read_tagged,
    "csv": read_csv,
    "json": read_json,
    **{markup: partial(read_markup, markup=markup) for markup in MARKERS},
}
FORMATS = (*TEXT_READERS, "brat")
# Segmented Chinese has about 1.7 characters per word; unsegmented text has clauses between its spaces.
_MAX_MEAN_WORD_LENGTH = 5


def detect_format(text: str, context: ParseContext) -> str:
    """Return the key in `TEXT_READERS` for `text`, or raise `InputError` if the format is ambiguous."""
    if is_json(text):
        return "json"
    lines = sample_lines(text, context)
    start = next((index for index, line in enumerate(lines) if line.strip()), 0)
    rows = [line for line in lines if line.strip() and not line.startswith("#")]
    if 2 * sum(map(is_treebank_row, rows)) >= len(rows) > 0:
        return "conllu"
    if detect_dialect(lines, context):
        return "csv"
    statistics = ColumnStatistics(lines)
    regular_count = statistics.columns[0].total()
    kinds = set(statistics.tag_columns.values()) if 2 * regular_count >= statistics.row_count else set()
    if kinds - {"pos"} and (statistics.width == 2 or "labelled" in kinds or regular_count > 1):
        return "columns"
    words = sample_words(lines)
    if detect_tag_separator(words)[1] >= 0.5:
        return "tagged"
    if markup := detect_markup(lines):
        return markup
    # Short sentences that end in a Latin word resemble tagged words, so more rows must have the same width.
    if kinds and (statistics.width == 2 or regular_count >= 5) and 3 * regular_count >= 2 * statistics.row_count:
        return "columns"
    reject_unlabelled_table(lines, context)
    if cause := _find_bakeoff_error(statistics, words):
        raise context.build_error(start + 1, f"cannot detect the format: {cause}; check the file, or set --format")
    return "bakeoff"


def _find_bakeoff_error(statistics: ColumnStatistics, words: list[str]) -> str | None:
    """Any text parses as whitespace-separated words, so return the reason why this one is unlikely to be such."""
    lengths = [len(word) for word in words if re.search("[\u3400-\u9fff]", word)]
    if not lengths:
        return "it has no tags and no Chinese words"
    if sum(lengths) > _MAX_MEAN_WORD_LENGTH * len(lengths) or all(len(line.split()) < 2 for line in statistics.lines):
        return "it has no tags, and no spaces between words (unlabelled text is for `lebert tag`)"
    is_rectangular = 10 * statistics.columns[0].total() >= 9 * statistics.row_count
    has_numeric_column = all(map(str.isdigit, statistics.columns[-1]))
    if is_rectangular and (statistics.tag_columns or statistics.row_count >= 10 or has_numeric_column):
        return f"its lines have {statistics.width} fields each, which could be columns or words"
    return None
