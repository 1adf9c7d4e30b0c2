"""Column files: a token and its tag on each line, and an empty line after each sentence."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice

from ..files_lebert import iter_header_candidates
from .context import TITLE_WARNING, ParseContext, RawExample, format_value
from .fields import is_header
from .streaming import has_content, iter_blocks, iter_lines, sample_lines
from .tags import detect_scheme
from .tokens import Sentence, TagKind, convert_sentences, describe_invalid_tag, detect_tag_kind, is_valid_tag

_POS_TAG = re.compile(r"(?!\d+$)[!-~]{1,24}")
_COMMENT = re.compile(r"#\s*([\w.]+( id)?\s*[=:]\s*\S|new(doc|par)\s*$)")
_CLAUSE = re.compile("[\\u3400-\\u9fff]{9}|[\\u3400-\\u9fff][，。！？；、]|[，。！？；、][\\u3400-\\u9fff]")
_TAG_KIND_PRIORITIES: dict[str | None, list[TagKind]] = {
    "cws": ["bare", "pos", "labelled"],
    "pos": ["pos", "labelled", "bare"],
}


class ColumnStatistics:
    """The delimiter, width and column contents of `lines`.

    Attributes:
        start: The index of the line after the header, or 0.
        row_count: The number of non-empty lines from `start` on, comments excluded.
        columns: Each column's value counts, over the rows of the most frequent width.
        tag_columns: The index and kind of each column that may contain tags.
    """

    def __init__(self, lines: Sequence[str]) -> None:
        self.lines = lines
        self.start = _find_header_end(lines)
        counts = Counter(islice(lines, self.start, None))
        counts = Counter({line: n for line, n in counts.items() if has_content(line) and not _COMMENT.match(line)})
        self.row_count = counts.total()
        self.is_tab_separated = 2 * sum(n for line, n in counts.items() if "\t" in line.rstrip()) > self.row_count
        widths: Counter[int] = Counter()
        for line, count in counts.items():
            widths[len(_split_cells(line, self.is_tab_separated))] += count
        del widths[1]
        self.width = max(widths, key=lambda width: (widths[width], -width), default=2)
        self.columns: list[Counter[str]] = [Counter() for _ in range(self.width)]
        for line, count in counts.items():
            if len(cells := self.split_row(line)) == self.width:
                for column, cell in zip(self.columns, cells, strict=True):
                    column[cell] += count
        self.token_column = int(self.width > 2 and all(cell.isascii() and cell.isdigit() for cell in self.columns[0]))
        candidates = islice(enumerate(self.columns), self.token_column + 1, None)
        kinds = {index: detect_tag_kind(column) for index, column in candidates if column}
        self.tag_columns = {i: kind for i, kind in kinds.items() if kind != "pos" or _is_pos_column(self.columns[i])}

    def split_row(self, line: str) -> list[str]:
        """Return the cells of `line`. Leading whitespace in place of the token is a space token."""
        cells = _split_cells(line, self.is_tab_separated)
        return [" ", *cells] if len(cells) == self.width - 1 and line[0] in " \t" else cells


def _find_header_end(lines: Sequence[str]) -> int:
    candidates = list(iter_header_candidates(lines, "\t "))
    if header := next((header for header in candidates if is_header(header.names)), None):
        return header.line
    # A two-word title has the shape of a row, but its last word is spelt like English and is no other row's tag.
    if len(candidates) > 1 and candidates[1].starts_block:
        word = candidates[0].names[-1]
        if re.fullmatch("[A-Za-z][a-z]{3,}", word) and sum(line.rstrip().endswith(word) for line in lines) == 1:
            return candidates[0].line
    return 0


def _split_cells(line: str, is_tab_separated: bool) -> list[str]:
    if is_tab_separated and "\t" in line.rstrip():
        return [stripped for cell in line.split("\t") if (stripped := cell.strip(" "))]
    cells = re.findall(r"[^ \t]+", line.rstrip())
    return cells if len(cells) > 1 else line.split()


def _is_pos_column(column: Counter[str]) -> bool:
    tags = {tag: count for tag, count in column.items() if _POS_TAG.fullmatch(tag)}
    return 4 * sum(tags.values()) >= 3 * column.total() and any(tag[0].isalpha() for tag in tags)


def find_text_comment(lines: Iterable[str]) -> str | None:
    """Return the value of the `# text =` comment among `lines`, if any."""
    return next((match[1] for line in lines if (match := re.match(r"#\s*text\s*=\s*(.*\S)", line))), None)


def read_columns(text: str, context: ParseContext) -> Iterator[RawExample]:
    """Read the tag column that suits the task."""
    statistics = ColumnStatistics(sample_lines(text, context))
    column = _select_tag_column(statistics, context)
    kind = detect_tag_kind(statistics.columns[column])
    sentences = _iter_sentences(iter_lines(text, context), statistics, column, kind, context)
    if statistics.width == 4 and set(statistics.columns[1]) == {"-X-"}:
        sentences = (_reject_unsegmented(sentence, context) for sentence in sentences)
    return convert_sentences(sentences, context, kind)


def _reject_unsegmented(sentence: Sentence, context: ParseContext) -> Sentence:
    """Label Studio's CoNLL export splits text at spaces only, and tags a whole Chinese clause as one token."""
    for index, token in enumerate(sentence.tokens):
        if _CLAUSE.search(token) or (len(sentence.tokens) == 1 and re.search("[\u3400-\u9fff]{2}", token)):
            cause = f"Label Studio's CoNLL export made {format_value(token)} one token, and lost the spans' offsets"
            raise context.build_error(sentence.get_location(index), f"{cause}; use its JSON export")
    return sentence


def read_paired_column(text: str, context: ParseContext, is_prediction: bool) -> Iterator[RawExample]:
    """Read the gold or the predicted column. The gold one sets the scheme, which a poor system's tags may not show."""
    statistics = ColumnStatistics(sample_lines(text, context))
    gold_column = statistics.width - 2
    if not (kind := statistics.tag_columns.get(gold_column)):
        line, _ = next(iter_blocks(statistics.lines, statistics.start, context), (1, None))
        raise context.build_error(line, "expected a token, a gold tag and a predicted tag per line; or pass two files")
    scheme = None
    if is_prediction and kind != "pos":
        gold = _iter_sentences(statistics.lines, statistics, gold_column, kind, ParseContext(context.name))
        scheme = detect_scheme([sentence.tags for sentence in gold])
    sentences = _iter_sentences(iter_lines(text, context), statistics, gold_column + is_prediction, kind, context)
    return convert_sentences(sentences, context, kind, scheme)


def _select_tag_column(statistics: ColumnStatistics, context: ParseContext) -> int:
    for kind in _TAG_KIND_PRIORITIES.get(context.task, ["labelled", "pos", "bare"]):
        columns = [column for column, column_kind in statistics.tag_columns.items() if column_kind == kind]
        if len(columns) > 1 and kind == "pos" and context.task != "cws":
            numbers = " and ".join(str(column + 1) for column in columns)
            raise context.build_error(statistics.start + 1, f"columns {numbers} could each be the POS tags; keep one")
        if columns:
            return columns[-1]
    return statistics.width - 1


def _iter_sentences(
    lines: Iterable[str], statistics: ColumnStatistics, column: int, kind: TagKind, context: ParseContext
) -> Iterator[Sentence]:
    # Millions of lines are usually a few thousand distinct ones.
    @lru_cache(maxsize=1 << 16)
    def parse_row(line: str) -> tuple[str, str] | None:
        cells = statistics.split_row(line) if line else []
        is_row = len(cells) == statistics.width and is_valid_tag(cells[column], kind) and not _COMMENT.match(line)
        return (cells[statistics.token_column], cells[column]) if is_row else None

    def is_comment(line: str) -> bool:
        return bool(_COMMENT.match(line)) or (line[0] == "#" and len(statistics.split_row(line)) > statistics.width)

    def is_title(line: str, next_line: str) -> bool:
        if parse_row(line) or is_comment(line) or not has_content(line):
            return False
        length = len(statistics.split_row(line)[0])
        is_too_long = length > max(map(len, statistics.columns[statistics.token_column]), default=length)
        return is_too_long or (length > 1 and not parse_row(next_line)) or line.startswith("# ")

    if statistics.start:
        context.add_warning(statistics.start, TITLE_WARNING)
    start = statistics.start or context.skip_title(statistics.lines, is_title)
    for first_line, block in iter_blocks(lines, start, context):
        comment_count = next((index for index, line in enumerate(block) if not is_comment(line)), len(block))
        rows = list(filter(None, map(parse_row, block[comment_count:])))
        if comment_count + len(rows) < len(block):
            index = next(index for index in range(comment_count, len(block)) if not parse_row(block[index]))
            raise context.build_error(first_line + index, _describe_invalid_row(block[index], statistics, column, kind))
        if rows:
            tokens, tags = [row[0] for row in rows], [row[1] for row in rows]
            locations = range(first_line + comment_count, first_line + len(block))
            yield Sentence(locations, tokens, tags, find_text_comment(block[:comment_count]))


def _describe_invalid_row(line: str, statistics: ColumnStatistics, column: int, kind: TagKind) -> str:
    if len(cells := statistics.split_row(line)) == statistics.width:
        return describe_invalid_tag(cells[column], kind)
    return f"expected {statistics.width} columns, found {len(cells)} in {format_value(line)}; each token needs a tag"
