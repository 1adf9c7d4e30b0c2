"""Bounds the readers' memory: they detect conventions from a sample, and then process one record at a time."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby, islice

from ..files_lebert import InputError, split_lines
from .context import ParseContext, SourceLocation

MAX_CORPUS_BYTES = 256 * 2**20
# Characters in a line, a JSON record, a CSV row or a brat file; lines in a sentence.
MAX_RECORD_LENGTH = 3_000_000
# Characters in a sample, in a chunk of lines and in a batch of examples.
BATCH_LENGTH = 100_000
_MAX_SAMPLE_LINE_LENGTH = 10_000


def build_length_error(location: SourceLocation, context: ParseContext, record: str) -> InputError:
    """Return the error for a `record`, such as "line", of more than `MAX_RECORD_LENGTH` characters."""
    return context.build_error(
        location, f"the {record} exceeds the limit of {MAX_RECORD_LENGTH:,} characters; split it"
    )


def take_batch[Item](items: Iterator[Item], get_length: Callable[[Item], int]) -> list[Item]:
    """Consume and return the next `items`, until their total length reaches `BATCH_LENGTH`."""
    batch, length = [], 0
    for item in items:
        batch.append(item)
        if (length := length + get_length(item) + 1) >= BATCH_LENGTH:
            break
    return batch


def iter_lines(text: str, context: ParseContext) -> Iterator[str]:
    """Iterate lazily over the lines of `text`, whose line terminators are LF."""
    return chain.from_iterable(map(split_lines, _iter_chunks(text, context)))


def _iter_chunks(text: str, context: ParseContext) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = text.find("\n", start + BATCH_LENGTH) + 1 or len(text)
        last_line_start = text.rfind("\n", 0, end - 1) + 1
        if end - last_line_start - (text[end - 1] == "\n") > MAX_RECORD_LENGTH:
            raise build_length_error(text.count("\n", 0, last_line_start) + 1, context, "line")
        yield text[start:end]
        start = end


def sample_lines(text: str, context: ParseContext) -> list[str]:
    """Return the first lines of `text`, with long ones truncated."""
    return take_batch((line[:_MAX_SAMPLE_LINE_LENGTH] for line in iter_lines(text, context)), len)


def has_content(line: str) -> bool:
    """Return false for a line that separates sentences: an empty one, or CoNLL's document marker."""
    return bool(line.strip()) and not line.startswith("-DOCSTART-")


def iter_blocks(lines: Iterable[str], start: int, context: ParseContext) -> Iterator[tuple[int, list[str]]]:
    """Yield each sentence's first line number and its lines, from the line at index `start` on."""
    line_number = start + 1
    for is_sentence, group in groupby(islice(lines, start, None), has_content):
        if not is_sentence:
            line_number += sum(1 for _ in group)
            continue
        block = list(islice(group, MAX_RECORD_LENGTH + 1))
        validate_token_count(line_number, len(block), context)
        yield line_number, block
        line_number += len(block)


def validate_token_count(location: SourceLocation, token_count: int, context: ParseContext) -> None:
    """Raise `InputError` if the sentence at `location` has more than `MAX_RECORD_LENGTH` tokens."""
    if token_count > MAX_RECORD_LENGTH:
        cause = f"the sentence exceeds the limit of {MAX_RECORD_LENGTH:,} tokens"
        raise context.build_error(location, f"{cause}; put an empty line after each sentence")
