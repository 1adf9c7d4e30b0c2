"""Reads word lists: one word per line, tables, and the dictionaries of jieba, HanLP, LAC and Sogou."""

import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import chain, islice
from operator import attrgetter
from typing import NamedTuple

from .files_lebert import (
    ZIP_SIGNATURE,
    Header,
    InputError,
    convert_workbook,
    decode_text,
    iter_csv_rows,
    iter_header_candidates,
    read_bytes,
    split_lines,
)

logger = logging.getLogger(__name__)

MAX_WORD_LENGTH = 64
# About five million words. Parsing takes up to 42 bytes of memory for each byte.
MAX_WORD_LIST_BYTES = 64 * 2**20
SAMPLE_LINE_COUNT = 2000
FORMATS = ("lines", "csv", "tsv", "xlsx", "jieba", "hanlp", "lac", "sogou")
# The delimiters of the formats that may have a header. None is detection.
FORMAT_DELIMITERS = {None: "\t,;|，； ", "csv": ",;", "tsv": "\t"}

TOTAL_ROW_NAMES = {"total", "sum", "合计", "总计", "合計", "總計"}
# Where two columns match one role, the name that comes first here has priority.
COLUMN_NAMES = {
    "word": "word term token phrase keyword entry entity entityname entitytext name text "
    "词 词语 词汇 词条 单词 词组 关键词 术语 实体 实体名 实体名称 名称 文本 "
    "詞 詞語 詞彙 詞條 單詞 關鍵詞 術語 詞組 實體 實體名 實體名稱 名稱",
    "label": "label tag entitytype entitylabel entitygroup type category categorie class classe pos postag upos xpos "
    "标签 实体类型 实体类别 类型 类别 分类 词性 标注 標籤 實體類型 類型 類別 分類 詞性 實體類別 標註",
    "count": "count freq frequency frequencie df weight 词频 频率 频次 频数 次数 数量 权重 "
    "詞頻 頻率 頻次 次數 頻數 數量 權重",
    "other": "id no index note comment remark source description date pinyin 序号 编号 备注 来源 说明 日期 拼音 備註",
}
COLUMN_ROLES = {name: role for role, names in COLUMN_NAMES.items() for name in names.split()}
COLUMN_RANKS = {name: rank for rank, name in enumerate(COLUMN_ROLES)}
HEADER_ADVICE = "add a header such as word,label,count"

HAN = re.compile(r"[\u3400-\u9fff\U00020000-\U0003ffff]")
NUMBER_START = re.compile(r"[-+]?\d")
# Excludes 1.000, which is one or a thousand depending on the locale.
SPREADSHEET_COUNT = re.compile(r"\d{1,3}([,' \u202f]\d{3}){1,4}|\d{1,15}(?:\.00?)?|\d(\.\d+)?[eE]\+?(0?\d|1[0-4])")
INVALID_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\ufffd]")
QUOTED_WORD = re.compile(r'"((?:[^"]|"")*)"(?:\s+(.*))?')
PREAMBLE_LINE = re.compile(r"[ \t]*|sep=.|# +(?!\d+(?:\s|$)|[!-~]{1,5}$)\S.*")
JIEBA_LINE = re.compile(r"(.+?)(?: (\d+))?(?: ([a-z]+|[A-Z][A-Z_.]+))?")
HANLP_FIELDS = re.compile(
    r"(?<![ \t,])(?:[ \t,]+[A-Za-z][A-Za-z0-9_.]{0,20}[ \t,]+\d{1,18}){2,20}[ \t,]*$", re.MULTILINE
)
SYLLABLE = r"(?:[zcs]h|[bpmfdtnlgkhjqxrzcsyw])?[aeiouvü]{1,3}(?:ng?|r)?[1-5]?"
PINYIN = r"(?P<pinyin>'?[a-zü][a-zü1-5]*(?:[ '][a-zü][a-zü1-5]*)*)"
PINYIN_FIRST = re.compile(rf"{PINYIN}\s+(?P<word>\S+)(?P<suffix>.*)", re.IGNORECASE)
PINYIN_LAST = re.compile(rf"(?P<word>\S+)(?P<count>\s+\d+)?\s+{PINYIN}(?P<suffix>(?:\s.*)?)", re.IGNORECASE)
COMMA_AND_LABEL = re.compile(r"[^\0-\x7f][,;][A-Z][A-Z_.]+(?:[,;]|$)")
SUFFIX_LABEL = re.compile(r"[A-Za-z][A-Za-z_.-]*|[\u3400-\u9fff]{1,8}")
STANDARD_LABEL = re.compile(r"(PER|PERSON|LOC|ORG|GPE|TIME)(\.[A-Z]+)?|n[rstwz]?|vn?")
# LAC reads whitespace as a word boundary. Between Latin words it is kept, as in `New York/LOC`.
LAC_GAP = re.compile(r"(?<=[^\0-\x7f])\s+|\s+(?=[^\0-\x7f])")

Row = tuple[str, ...]
Fields = tuple[str, str | None, int | None]  # word, label, count
Notify = Callable[[int, str], None]  # takes a logging level and a message


class ListedWord(NamedTuple):
    """One entry of a word list. `line` is its line number, counted from 1."""

    word: str
    label: str | None
    count: int | None  # type: ignore[assignment]  # shadows tuple.count
    line: int


class ColumnIndices(NamedTuple):
    word: int
    label: int | None
    frequency: int | None


# Bypasses the Python-level constructor, which dominates the time per row.
_make_entry = partial(tuple.__new__, ListedWord)


def read_word_list(
    path: str | os.PathLike[str], encoding: str | None = None, *, format: str | None = None
) -> list[ListedWord]:
    """Read a word list.

    Args:
        path: A text file, which may be gzipped, or an .xlsx workbook.
        encoding: A codec name; by default detected.
        format: One of `FORMATS`; by default detected from the content.

    Returns:
        The entries in file order, duplicates included.
    """
    data = read_bytes(path, MAX_WORD_LIST_BYTES)
    if format == "xlsx" or (format is None and data.startswith(ZIP_SIGNATURE)):
        return parse_word_list(convert_workbook(data, str(path)), str(path), format="tsv")
    return parse_word_list(decode_text(data, str(path), encoding), str(path), format=format)


def parse_word_list(
    text: str, name: str = "<string>", notify: Notify = logger.log, *, format: str | None = None
) -> list[ListedWord]:
    """Parse `text` as `read_word_list` parses a file.

    Errors and warnings start with `name:line:`. `notify` receives each warning's logging level and message.
    """
    if format not in (None, *FORMATS) or format == "xlsx":
        raise InputError(f"{name}: format must be one of {', '.join(FORMATS)} (xlsx only for a file), not {format!r}")
    parser = _WordListParser(name, notify, format)
    entries = parser.parse_lines(parser.split_text(text))
    if not entries:
        raise parser.build_error(1, "the word list has no words; write one word per line")
    last = entries[-1]
    if last.word.lower() in TOTAL_ROW_NAMES and last.count == sum(entry.count or 0 for entry in entries[:-1]) > 0:
        entries.pop()
    for word, _, _, line in entries:
        if not word:
            raise parser.build_error(line, "the word is empty; add it or delete the row")
        if len(word) > MAX_WORD_LENGTH:
            cause = f"{word[:12]!r}… has {len(word)} characters, and the limit is {MAX_WORD_LENGTH}"
            raise parser.build_error(line, f"{cause}; write one word per line")
    parser.log_summary(parser.malformed_counts, "malformed count(s)", "the words are kept without a count")
    parser.log_summary(parser.ambiguous_lines, "ambiguous line(s)", "to be exact, use tabs and a header")
    return entries


class _WordListParser:
    """Parses one word list, and collects the lines to warn about."""

    def __init__(self, name: str, notify: Notify, format: str | None) -> None:
        self.name, self.notify, self.format = name, notify, format
        self.malformed_counts: list[tuple[int, str]] = []
        self.ambiguous_lines: list[tuple[int, str]] = []

    def build_error(self, line: int, message: str) -> InputError:
        return InputError(f"{self.name}:{line}: {message}")

    def log_message(self, line: int, message: str, level: int = logging.WARNING) -> None:
        self.notify(level, f"{self.name}:{line}: {message}")

    def log_summary(self, details: list[tuple[int, str]], description: str, advice: str) -> None:
        if details:
            examples = ", ".join(f"line {line}: {detail}" for line, detail in sorted(details)[:3])
            self.log_message(min(details)[0], f"{len(details)} {description} ({examples}); {advice}")

    def split_text(self, text: str) -> list[str]:
        """Return the lines of `text`, with code fences and leading comments replaced by empty lines."""
        # Concatenated files and web pages contain these invisible characters, and a word with one never matches.
        text = text.rstrip("\x1a").replace("\ufeff", "").replace("\u200b", "").replace("\u00a0", " ")
        if invalid := INVALID_CHARACTER.search(text):
            cause = f"invalid character U+{ord(invalid[0]):04X}; delete it, or check the encoding"
            raise self.build_error(len(split_lines(text[: invalid.end()])), cause)
        if re.match(r'\s*(\[\s*)?[\[{]\s*"[^"\n]+"\s*[:,\]]', text):
            raise self.build_error(1, "this is JSON, not a word list; write one word per line, or CSV")
        lines = split_lines(re.sub(r"(?<![^\r\n])```\w*(?![^\r\n])", "", text) if "```" in text else text)
        start = next((index for index, line in enumerate(lines) if not PREAMBLE_LINE.fullmatch(line)), len(lines))
        return [""] * start + lines[start:]

    def parse_lines(self, lines: list[str]) -> list[ListedWord]:
        if self.format == "lines":
            return [ListedWord(text.strip(), None, None, line) for line, text in enumerate(lines, 1) if text.strip()]
        delimiters = FORMAT_DELIMITERS.get(self.format, "")
        if delimiters and (header := next(filter(_is_header, iter_header_candidates(lines, delimiters)), None)):
            return self.parse_table(lines, header)
        tool_entries = self.extract_tool_entries(lines)
        if delimiter := _detect_delimiter(lines, self.format):
            entries = self.parse_headerless_table(lines, delimiter)
        else:
            entries = self.parse_spaced_lines(lines, tool_entries)
        if tool_entries:
            entries = sorted(entries + tool_entries, key=attrgetter("line"))
        if self.format not in ("jieba", "hanlp", "lac", "sogou"):
            self.check_column_order(entries[:SAMPLE_LINE_COUNT])
        self.check_title(entries[:SAMPLE_LINE_COUNT], {entry.line for entry in tool_entries[:SAMPLE_LINE_COUNT]})
        return entries

    def extract_tool_entries(self, lines: list[str]) -> list[ListedWord]:
        """Parse the lines in HanLP's, LAC's and Sogou's syntax, and replace them in `lines` with empty ones."""
        entries: list[ListedWord] = []
        text = "\n".join(lines)
        if self.format in (None, "hanlp") and HANLP_FIELDS.search(text):
            entries += _extract_entries(lines, _parse_hanlp_line)
        if self.format == "sogou" or (self.format is None and _has_pinyin(lines)):
            entries += _extract_entries(lines, _parse_sogou_line)
        for separator in ["/"] if self.format == "lac" else [] if self.format else filter(text.__contains__, "/：:"):
            if self.format or self.has_suffix_labels(lines, separator):
                entries += _extract_entries(lines, partial(_parse_suffix_line, separator=separator))
        if self.format == "lac":
            entries += _extract_entries(
                lines, lambda text: [(word, None, None) for word in LAC_GAP.split(text) if word]
            )
        return entries

    def has_suffix_labels(self, lines: list[str], separator: str) -> bool:
        """Distinguish `北京/LOC` and `北京：LOC` from words such as `TCP/IP`, `千米/h` and `哈利波特：魔法石`."""
        parsed = {line: _parse_suffix_line(text, separator) for line, text in enumerate(lines, 1) if separator in text}
        fields = [(line, word, label) for line, items in parsed.items() for word, label, _ in items if label]
        label_counts = Counter(label for _, word, label in fields if HAN.search(word))
        if any(STANDARD_LABEL.fullmatch(label) and (label.isupper() or HAN.search(word)) for _, word, label in fields):
            return True
        if any(count > 1 and re.fullmatch("[A-Z_.]{3,}", label) for label, count in label_counts.items()):
            return True
        is_every_line = len({line for line, _, _ in fields}) == sum(map(bool, map(str.strip, lines)))
        if is_every_line and len(fields) > 1 and any(n > 1 or label.isascii() for label, n in label_counts.items()):
            return True
        for line, word, label in fields:
            if HAN.search(word) and (is_every_line or (label.isascii() and label.isupper())):
                self.ambiguous_lines.append((line, f"{label!r} is read as part of the word, not as its label"))
        return False

    def parse_table(self, lines: list[str], header: Header) -> list[ListedWord]:
        names, delimiter = header.names, header.delimiter
        columns = _find_named_columns(names)
        is_single_column = not any(names[1:])
        if is_single_column or any(lines[: header.line - 1]):
            self.log_message(header.line, "this line is read as the header; the words start below it", logging.INFO)
        unused = [name for index, name in enumerate(names) if name and index != columns.word and not _get_role(name)]
        if unused and columns.label is None:
            self.log_message(header.line, f"column {unused[0]!r} is unused; name it label if it holds the labels")
        repeated_header = None if is_single_column else lines[header.line - 1]
        body = [""] * header.line + ["" if text == repeated_header else text for text in lines[header.line :]]
        if delimiter == " ":
            return self.parse_rows([_split_at_whitespace(text, len(names), columns.word) for text in body], columns)
        rows = self.split_rows(body, delimiter)
        for line, row in enumerate(rows, 1):
            if len(row) > len(names) and "".join(row[len(names) :]).strip():
                cause = f"more cells than the header's {len(names)}; quote a cell that contains {delimiter!r}"
                raise self.build_error(line, cause)
        return self.parse_rows(rows, columns)

    def parse_headerless_table(self, lines: list[str], delimiter: str) -> list[ListedWord]:
        """Parse the lines that contain `delimiter` as table rows, and the others as space-separated fields."""
        rows = self.split_rows(lines, delimiter)
        if self.format in ("csv", "tsv"):
            return self.parse_rows(rows, self.infer_columns(rows))
        entries = self.parse_rows([row if len(row) > 1 else () for row in rows], self.infer_columns(rows))
        if 1 not in map(len, rows):
            return entries
        spaced_lines = [text if len(row) == 1 else "" for text, row in zip(lines, rows, strict=False)]
        for line, text in enumerate(spaced_lines, 1):
            if text and COMMA_AND_LABEL.search(text):
                raise self.build_error(line, f"other lines are delimited by {delimiter!r}; use one delimiter")
        return sorted(entries + self.parse_spaced_lines(spaced_lines, entries), key=attrgetter("line"))

    def split_rows(self, lines: list[str], delimiter: str) -> list[Row]:
        """Return each row at the index of its first line. The other lines of a multiline cell are empty rows."""
        rows: list[Row] = []
        lines = [_normalize_quotes(text, delimiter) if '"' in text else text for text in lines]
        for line, cells in iter_csv_rows(lines, self.name, delimiter=delimiter, skipinitialspace=True):
            if line > len(rows) + 1:
                rows += [()] * (line - len(rows) - 1)
            rows.append(tuple(cells))
        return rows

    def infer_columns(self, rows: list[Row]) -> ColumnIndices:
        samples = {}
        for index in range(max(map(len, rows), default=0)):
            cells = (row[index].strip() for row in rows if len(row) > max(index, 1))
            if sample := list(islice(filter(None, cells), SAMPLE_LINE_COUNT)):
                samples[index] = sample
        if len(samples) > 1 and _is_row_index(samples[min(samples)]):
            del samples[min(samples)]
        word_index, *others = samples or [0]
        numeric = [index for index in others if _is_numeric_column(samples[index])]
        textual = [index for index in others if index not in numeric]
        labels = textual if len(textual) < 2 else [index for index in textual if all(map(_is_tag, samples[index]))]
        if len(textual) > 1 and len(labels) != 1:
            line = next(line for line, row in enumerate(rows, 1) if "".join(row[textual[1] :]).strip())
            raise self.build_error(line, f"cannot determine the label column; {HEADER_ADVICE}")
        return ColumnIndices(word_index, next(iter(labels), None), next(iter(numeric), None))

    def parse_rows(self, rows: list[Row], columns: ColumnIndices) -> list[ListedWord]:
        word_index, label_index, count_index = columns
        width = max(index or 0 for index in columns) + 1
        entries = []
        for line, row in enumerate(rows, 1):
            if len(row) < width:
                row = _pad_row(row, width, columns)
            word = row[word_index].strip()
            if not word and not "".join(row).strip():
                continue
            label = None if label_index is None else row[label_index].strip() or None
            if "\n" in word or (label and "\n" in label):
                raise self.build_error(line, "a word or label contains a line break; check the quotation marks")
            count = None if count_index is None else self.parse_count_cell(row[count_index], line)
            entries.append(_make_entry((word, label, count, line)))
        return entries

    def parse_count_cell(self, cell: str, line: int) -> int | None:
        count = _parse_count(cell)
        if count is None and cell.strip():
            self.malformed_counts.append((line, repr(cell.strip()[:20])))
        return count

    def parse_spaced_lines(self, lines: list[str], table_entries: Sequence[ListedWord] = ()) -> list[ListedWord]:
        """Parse `word [count] [label]` lines. The unambiguous ones and `table_entries` disambiguate the others."""
        entries, deferred_lines = [], []
        for line, text in enumerate(lines, 1):
            parts = text.split(None, 1)
            if not parts:
                continue
            word = parts[0]
            if word[0] != '"' and len(parts) == 1:
                entries.append(_make_entry((word, None, None, line)))
            elif word[0] != '"' and not word.isascii() and (fields := _parse_label_and_count(parts[1])):
                entries.append(_make_entry((word, *fields, line)))
            else:
                deferred_lines.append(line)
        statistics = _ColumnStatistics([lines[line - 1] for line in deferred_lines], entries, table_entries)
        if self.format == "jieba":
            # jieba reads trailing digits as the count and trailing letters as the tag, whatever the word.
            matches = {line: JIEBA_LINE.fullmatch(lines[line - 1].strip()) for line in deferred_lines}
            entries += [ListedWord(m[1], m[3], _parse_count(m[2] or ""), line) for line, m in matches.items() if m]
            return sorted(entries, key=attrgetter("line"))
        if not statistics.has_columns:
            for word, label, count, line in entries:
                if (label is None) != (count is None) and statistics.label_counts[label] < 2:
                    self.ambiguous_lines.append((line, f"the word is read as {word!r}"))
        if deferred_lines:
            entries += [self.parse_ambiguous_line(lines[line - 1].strip(), line, statistics) for line in deferred_lines]
            entries.sort(key=attrgetter("line"))
        return entries

    def parse_ambiguous_line(self, text: str, line: int, statistics: "_ColumnStatistics") -> ListedWord:
        """Split a label and a count off the end of `text`, if the other lines have such fields."""
        quoted = QUOTED_WORD.fullmatch(text)
        label = count = None
        is_ambiguous = False
        while len(parts := text.rsplit(None, 1)) == 2 and not (quoted and len(text) == quoted.end(1) + 1):
            head, tail = parts
            is_number = NUMBER_START.match(tail)
            if count is None and is_number:
                is_field, is_uncertain = (True, False) if quoted else statistics.classify_count(tail, label)
                count = tail if is_field else None
            elif label is None and not is_number and (count is None or tail in statistics.label_counts or quoted):
                is_field, is_uncertain = (True, False) if quoted else statistics.classify_label(head, tail)
                label = tail if is_field else None
            else:
                break
            is_ambiguous |= is_uncertain
            if not is_field:
                break
            text = head
        if quoted and len(text) != quoted.end(1) + 1:
            raise self.build_error(line, f"more than a label and a count follow the word; {HEADER_ADVICE}")
        word = quoted[1].replace('""', '"').strip() if quoted else text
        if is_ambiguous:
            self.ambiguous_lines.append((line, f"the word is read as {word!r}"))
        return ListedWord(word, label, self.parse_count_cell(count or "", line), line)

    def check_title(self, sample: list[ListedWord], tool_lines: set[int]) -> None:
        """Report a probable title. Without a header it is indistinguishable from an unlabelled word, so it is kept."""
        plain = [entry for entry in sample if entry[1:3] == (None, None) and entry.line not in tool_lines]
        is_prefix = plain and len(plain) < len(sample) and plain == sample[: len(plain)]
        if is_prefix and sample[len(plain)].line > plain[-1].line + 1:
            self.ambiguous_lines.append((plain[0].line, f"{plain[0].word!r} is read as a word, not a title"))

    def check_column_order(self, sample: list[ListedWord]) -> None:
        words, labels = {entry.word for entry in sample}, {entry.label or "" for entry in sample}
        is_swapped = all(map(str.isdecimal, words)) or len(words) < len(labels)
        if words and is_swapped and all(map(str.isascii, words)) and any(map(HAN.search, labels)):
            raise self.build_error(sample[0].line, f"the first column does not seem to be the word; {HEADER_ADVICE}")


class _ColumnStatistics:
    """Statistics of line-final fields. They distinguish `New York` from `Apple ORG`, `iPhone 15` from `hadoop 15`."""

    def __init__(self, ambiguous_lines: list[str], entries: list[ListedWord], table_entries: Sequence[ListedWord]):
        suffixes = [text.rsplit(None, 2) for text in ambiguous_lines]
        self.tail_counts = Counter(fields[-1] for fields in suffixes if len(fields) > 1)
        self.label_counts = Counter(map(attrgetter("label"), chain(entries, table_entries)))
        self.label_counts.pop(None, None)
        self.label_counts.update(f[2] for f in suffixes if len(f) == 3 and f[1].isdecimal() and f[2].islower())
        self.label_cases = set(map(_classify_case, self.label_counts))
        self.has_counts = any(entry.count is not None for entry in chain(entries, table_entries))
        self.row_count = len(entries) + len(ambiguous_lines) + len(table_entries)
        self.numeric_tail_count = sum(count for tail, count in self.tail_counts.items() if NUMBER_START.match(tail))
        plain_count = sum(entry.label is None and entry.count is None for entry in entries)
        self.has_columns = 2 * (len(entries) - plain_count + self.tail_counts.total()) > self.row_count
        self.is_all_spaced = self.has_columns and not plain_count and not table_entries

    def classify_count(self, tail: str, label: str | None) -> tuple[bool, bool]:
        """Return whether `tail` is a count, and whether that is uncertain."""
        if label is not None:
            return (self.has_counts or label.islower()) and _parse_count(tail) is not None, False
        if self.has_columns and (self.has_counts or 2 * self.numeric_tail_count > self.row_count):
            return True, False
        return False, _parse_count(tail) is not None

    def classify_label(self, head: str, tail: str) -> tuple[bool, bool]:
        """Return whether `tail`, which follows `head`, is a label, and whether that is uncertain."""
        if tail in self.label_counts:
            return True, False
        case, is_repeated = _classify_case(tail), self.tail_counts[tail] > 1
        if not self.has_columns:
            return False, case in self.label_cases or (case != "mixed" and is_repeated and " " not in head)
        follows_count = self.has_counts and head.split()[-1].isdecimal()
        if case == "han" or (case == "mixed" and (HAN.match(head[-1]) or follows_count)):
            is_likely = self.is_all_spaced and not self.label_cases
            is_certain = is_repeated or follows_count or (is_likely and case == "han")
            return is_certain or is_likely, not is_certain
        if case in self.label_cases:
            return self.is_all_spaced or follows_count, not (follows_count or (self.is_all_spaced and is_repeated))
        if case == "upper" and not self.label_cases:
            return self.is_all_spaced, not self.is_all_spaced
        return False, is_repeated and case == "lower"


def _extract_entries(lines: list[str], parse_line: Callable[[str], list[Fields]]) -> list[ListedWord]:
    """Return the entries that `parse_line` finds, and replace their lines in `lines` with empty ones."""
    entries = []
    for index, text in enumerate(lines):
        if text and (items := parse_line(text.strip())):
            entries += [_make_entry((*fields, index + 1)) for fields in items]
            lines[index] = ""
    return entries


def _parse_hanlp_line(text: str) -> list[Fields]:
    """Parse a word with two or more pairs of a tag and a count: `封装 v 12 vn 5`."""
    if not (match := HANLP_FIELDS.search(text)):
        return []
    tokens = match[0].replace(",", " ").split()
    return [(text[: match.start()], tag, int(count)) for tag, count in zip(tokens[::2], tokens[1::2], strict=True)]


def _match_pinyin(text: str) -> tuple[str, list[str], str] | None:
    """Split a line with a Chinese word and its pinyin into the word, the syllables and the other fields."""
    text = re.sub('[",;|]', "\t", text).strip()
    match = PINYIN_LAST.fullmatch(text) if HAN.search(text.split(None, 1)[0] if text else "") else None
    if not (match := match or PINYIN_FIRST.fullmatch(text)) or not HAN.search(match["word"]):
        return None
    word, syllables = match["word"], match["pinyin"].replace("'", " ").split()
    fields = [match.groupdict().get("count") or "", match["suffix"]]
    if all(map(HAN.match, word)):
        # A tag after the pinyin is matched as one more syllable.
        syllables, fields = syllables[: len(word)], fields + syllables[len(word) :]
    return None if any(map(STANDARD_LABEL.fullmatch, syllables)) else (word, syllables, " ".join(fields))


def _has_pinyin(lines: list[str]) -> bool:
    """Return whether an early line has a word of several characters, and one valid syllable for each."""
    matches = filter(None, map(_match_pinyin, islice(filter(str.strip, lines), SAMPLE_LINE_COUNT)))
    return any(
        1 < len(word) == len(syllables) and all(re.fullmatch(SYLLABLE, syllable.lower()) for syllable in syllables)
        for word, syllables, _ in matches
    )


def _parse_sogou_line(text: str) -> list[Fields]:
    """Parse `'yan'bo'du 烟波渡` or `烟波渡 yan bo du`, with an optional count and label."""
    if not (match := _match_pinyin(text)):
        return []
    word, syllables, suffix = match
    # Pinyin may be unseparated, as in `shanghai`. That of a word with Latin letters follows no rule.
    is_pinyin = all(re.fullmatch(f"(?:{SYLLABLE}){{1,8}}|ng|hm", syllable.lower()) for syllable in syllables)
    fields = _parse_label_and_count(suffix) if is_pinyin or not all(map(HAN.match, word)) else None
    return [(word, *fields)] if fields else []


def _parse_suffix_line(text: str, separator: str) -> list[Fields]:
    """Parse `北京/LOC`, `北京：LOC` or LAC's `花/n 开/v`. Return nothing unless a word has such a label."""
    # In a table row such as `封装,v/vn`, the separator is inside the label.
    if re.search(r"[\t,;|]|[^\0-\x7f] +(\d+ +)?([a-z]+|[A-Z]+)[/:]", text):
        return []
    items = re.split(r"(?<=[A-Za-z])\s+(?=[^\0-\x7f])", text) if separator == "/" else [text]
    fields: list[Fields] = []
    for item in items if len(items) > 1 and separator in items[0] else [text]:
        word, _, label = map(str.strip, item.rpartition(separator))
        fields.append((word, label, None) if word and SUFFIX_LABEL.fullmatch(label) else (item.strip(), None, None))
    return fields if any(label for _, label, _ in fields) else []


def _classify_case(token: str) -> str:
    if HAN.search(token):
        return "han"
    return "mixed" if not _is_tag(token) else "lower" if token.islower() else "upper"


def _is_tag(token: str) -> bool:
    """True for nz, PER.NAM and a comma; false for York and K70."""
    return bool(re.fullmatch(r"[!-/:-~]+", token)) and token in (token.lower(), token.upper())


def _parse_count(cell: str) -> int | None:
    if cell.isdecimal() and len(cell) < 19:
        return int(cell)
    if not (match := SPREADSHEET_COUNT.fullmatch(cell.strip())):
        return None
    return int(re.sub(r"\D", "", cell)) if match[1] else round(float(cell))


@lru_cache(maxsize=1 << 16)
def _parse_label_and_count(suffix: str) -> tuple[str | None, int | None] | None:
    """Return the label and the count in the text after a word, or None if `suffix` contains anything else."""
    tokens = suffix.split()
    counts = [count for count in map(_parse_count, tokens) if count is not None]
    labels = list(filter(_is_tag, tokens))
    if len(counts) > 1 or len(labels) > 1 or len(counts) + len(labels) < len(tokens):
        return None
    return next(iter(labels), None), next(iter(counts), None)


def _is_numeric_column(cells: list[str]) -> bool:
    return 2 * sum(bool(NUMBER_START.match(cell)) for cell in cells) >= len(cells)


def _is_row_index(cells: list[str]) -> bool:
    return len(cells) > 1 and any(cells == list(map(str, range(start, start + len(cells)))) for start in (0, 1))


def _pad_row(row: Row, width: int, columns: ColumnIndices) -> Row:
    """Pad `row` to `width` cells. As in jieba's format, the label moves left where the count is omitted."""
    if row and len(row) - 1 == columns.frequency and len(row) == columns.label and row[-1].strip()[:1].isalpha():
        row = (*row[:-1], "", row[-1])
    return row + ("",) * (width - len(row))


def _split_at_whitespace(text: str, width: int, word_index: int) -> Row:
    """Split `text` into `width` cells. Extra tokens are joined to the cell at `word_index`."""
    tokens = text.split()
    end = word_index + 1 + max(len(tokens) - width, 0)
    return (*tokens[:word_index], " ".join(tokens[word_index:end]), *tokens[end:])


def _normalize_quotes(text: str, delimiter: str) -> str:
    if delimiter == "\t":
        # A cell that is only a quotation mark is a word or a POS tag.
        text = re.sub(r'(?<![^\t])"(?![^\t])', '""""', text)
    return re.sub(f'" +(?={re.escape(delimiter)}|$)', '"', text)


def _detect_delimiter(lines: list[str], format: str | None) -> str | None:
    """Return the delimiter of `format`, a tab, or a mark that most lines contain or only counts and tags follow."""
    text = "\n".join(lines)
    if format == "csv":
        return ";" if all(";" in line for line in lines if line.strip()) else ","
    if format in ("tsv", "jieba"):
        return "\t" if format == "tsv" or "\t" in text else None
    if "\t" in text and re.search(r"\S *\t+ *\S", text):
        return "\t"
    sample = list(islice(filter(str.strip, lines), SAMPLE_LINE_COUNT))
    for delimiter in filter(text.__contains__, ";,|，；"):
        # Excludes the comma in 1,000 and 1,2-二氯乙烷, and a mark that is itself a word or a tag.
        pattern = re.compile(rf"[^\s\d{delimiter}](?:[{delimiter}]| [{delimiter}] ?\S)|\d[{delimiter}]\D")
        if delimiter.isascii() and 2 * sum(1 for line in sample if pattern.search(line)) > len(sample):
            return delimiter
        delimited = islice(filter(pattern.search, (line for line in lines if delimiter in line)), SAMPLE_LINE_COUNT)
        cells = [cell for line in delimited for cell in line.split(delimiter)[1:] if cell.strip()]
        if cells and all(map(_parse_label_and_count, cells)):
            return delimiter
    return None


def _normalize_column_name(name: str) -> str:
    return re.sub(r"[\s_-]|[(（].*", "", name.lower()).removesuffix("s")


def _get_role(name: str) -> str | None:
    return COLUMN_ROLES.get(name.lower()) or COLUMN_ROLES.get(_normalize_column_name(name))


def _find_named_columns(names: list[str]) -> ColumnIndices:
    """Map header names to columns. The word column is -1 if there is none."""
    ranks = [COLUMN_RANKS.get(_normalize_column_name(name), len(COLUMN_RANKS)) for name in names]
    ranked_indices = sorted(range(len(names)), key=ranks.__getitem__)
    indices = {_get_role(names[index]): index for index in reversed(ranked_indices) if names[index]}
    return ColumnIndices(indices.get("word", indices.get(None, -1)), indices.get("label"), indices.get("count"))


def _is_header(header: Header) -> bool:
    """Distinguish column names from a row whose word is also a column name, such as `名称 300 n`."""
    names = list(filter(None, header.names))
    roles = set(map(_get_role, names)) - {None}
    if not roles - {"other"} or _find_named_columns(names).word < 0 or any(map(NUMBER_START.match, names)):
        return False
    if len(roles) > 1 and "word" in roles:
        return True
    next_cells = {cell.strip() for text in header.next_lines for cell in text.split(header.delimiter)}
    if not header.starts_block or (header.delimiter == " " and len(names) > 1) or next_cells.intersection(names):
        return False
    has_tag = any(_is_tag(name) and (name.isupper() or len(name) < 4) for name in names if not _get_role(name))
    return not has_tag and ("word" in roles or _get_role(names[0]) in (None, "other"))
