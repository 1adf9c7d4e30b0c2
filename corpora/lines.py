"""One sentence per line: whitespace-separated words (the bakeoff format), or words with tags, as in 北京/ns."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice

from .context import ParseContext, RawExample, format_value
from .examples import WORD_LABEL
from .streaming import iter_blocks, iter_lines, sample_lines, take_batch, validate_token_count
from .tags import parse_tag
from .tokens import Sentence, build_sentence, convert_sentences, convert_words

# A tag is a name, or punctuation such as , and / in the Penn tag set.
_PUNCTUATION_TAG = r"-[A-Z]+-|[!-/:-@\[-`{-~]{1,3}"
_TAGGED_WORD = {
    "/": re.compile(rf"(.+?)/([A-Za-z][A-Za-z0-9_.$+\-]*|{_PUNCTUATION_TAG})"),
    "_": re.compile(rf"(.+?)_([BIESMLU][-_][A-Za-z.]+|[A-Za-z][A-Za-z0-9.$+\-]*|{_PUNCTUATION_TAG})"),
}
# The People's Daily corpus starts each line with its ID, and brackets compounds: [中央/n 电视台/n]nt.
_LINE_ID = re.compile(r"^\s*\d{8}-\d\d-\d{3}-\d{3}/m")
_COMPOUND = re.compile(r"(?<!\S)\[(?!/)([^\[\]]+/[A-Za-z]+)\]/?[A-Za-z]+(?!\S)")


def sample_words(lines: Sequence[str]) -> list[str]:
    """Return the first whitespace-separated words of `lines`, for format detection."""
    return " ".join(lines).split()[:5000]


def detect_tag_separator(words: Sequence[str]) -> tuple[str, float]:
    """Return the most frequent separator between a word and its tag, and the ratio of `words` that have it."""
    counts = {key: sum(bool(pattern.fullmatch(word)) for word in words) for key, pattern in _TAGGED_WORD.items()}
    separator = max(counts, key=counts.__getitem__)
    return separator, counts[separator] / max(len(words), 1)


def read_bakeoff(text: str, context: ParseContext) -> Iterator[RawExample]:
    """Read each whitespace-separated word as a span."""
    context.source_task = "cws"
    for line_number, line in enumerate(iter_lines(text, context), 1):
        if words := line.split():
            yield convert_words(Sentence([line_number], words, [WORD_LABEL] * len(words)))


def read_tagged(text: str, context: ParseContext) -> Iterator[RawExample]:
    """Read `word/TAG` or `word_TAG` items."""
    sentences: Iterator[Sentence] = _iter_tagged_sentences(text, context)
    sample = take_batch(sentences, lambda sentence: len(sentence.tokens))
    sentences = chain(sample, sentences)
    return convert_sentences(map(_add_chunk_prefixes, sentences) if _has_chunks(sample) else sentences, context)


def _has_chunks(sample: list[Sentence]) -> bool:
    """Return whether each item is an entity or, with the tag `o`, other text, as in MSRA's `昨天抵达/o 北京/ns`.

    As a POS tag, `o` is Peking University's onomatopoeia, which contains no punctuation.
    """
    items = {item for sentence in sample for item in zip(sentence.tokens, sentence.tags, strict=True)}
    tags = {tag for _, tag in items}
    if any(parse_tag(tag) for tag in tags - {"o", "O"}):
        return False
    # With a tag for each character, an entity would be split into single characters.
    if all(len(token) == 1 for token, _ in items):
        return False
    has_outside_punctuation = any(tag in ("o", "O") and token[-1] in "，。！？；" for token, tag in items)
    return has_outside_punctuation or ("o" in tags and tags <= {"o", "nr", "ns", "nt"})


def _add_chunk_prefixes(sentence: Sentence) -> Sentence:
    return sentence._replace(tags=["O" if tag in ("o", "O") else f"B-{tag}" for tag in sentence.tags])


def _iter_tagged_sentences(text: str, context: ParseContext) -> Iterator[Sentence]:
    sample, lines = sample_lines(text, context), iter_lines(text, context)
    separator, _ = detect_tag_separator(sample_words(sample))
    pattern = _TAGGED_WORD[separator]
    start = context.skip_title(sample, lambda line, _: not any(map(pattern.fullmatch, line.split())))
    # With one word per line, empty lines end the sentences.
    if all(len(line.split()) < 2 for line in sample[start:]):
        blocks = iter_blocks(lines, start, context)
    else:
        blocks = ((line_number, [line]) for line_number, line in islice(enumerate(lines, 1), start, None))
    for first_line, block in blocks:
        rows = []
        for line_number, line in enumerate(block, first_line):
            for word in _COMPOUND.sub(r"\1", _LINE_ID.sub("", line)).split():
                if not (match := pattern.fullmatch(word)):
                    raise context.build_error(line_number, f"{format_value(word)} has no {separator}TAG")
                rows.append((line_number, match[1], match[2]))
            validate_token_count(first_line, len(rows), context)
        if rows:
            yield build_sentence(rows)
