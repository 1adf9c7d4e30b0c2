"""Converts sentences of tagged tokens to texts with spans."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, chain, pairwise
from typing import Literal, NamedTuple, cast

from .context import ParseContext, RawExample, RawSpan, SourceLocation, format_value
from .examples import WORD_LABEL
from .streaming import take_batch
from .tags import Scheme, decode_tags, detect_scheme, parse_tag

# B-PER and O; B, M, E and S without a label; or a POS tag for each word.
TagKind = Literal["labelled", "bare", "pos"]
UNTYPED_LABEL = "ENTITY"
# Above this mean length, the tokens are the texts of a classification corpus.
_MAX_MEAN_TOKEN_LENGTH = 8
_LATIN = "0-9A-Za-zÀ-ÖØ-öø-ɏͰ-ӿ"
_LATIN_START = re.compile(f"[{_LATIN}]")
_LATIN_END = re.compile(f"[{_LATIN}][.,]?$")
_CHARACTER_AND_POSITION = re.compile(r"(\D+|\d)(\d{1,3})")


class Sentence(NamedTuple):
    """`locations` has one item per token, or one for the sentence. `text`, if known, gives the whitespace."""

    locations: Sequence[SourceLocation]
    tokens: Sequence[str]
    tags: Sequence[str]
    text: str | None = None
    fields: Mapping[str, object] = {}

    def get_location(self, token_index: int) -> SourceLocation:
        return self.locations[min(token_index, len(self.locations) - 1)]


def build_sentence(rows: Sequence[tuple[int, str, str]]) -> Sentence:
    """Build a sentence from each token's line number, text and tag."""
    locations, tokens, tags = zip(*rows, strict=True)
    return Sentence(locations, tokens, tags)


def detect_tag_kind(counts: Counter[str]) -> TagKind:
    """Classify a column by the majority of its values, so that a few invalid tags can be reported as errors."""
    parsed = {tag: position_and_label for tag in counts if (position_and_label := parse_tag(tag))}
    labelled = sum(counts[tag] for tag, (_, label) in parsed.items() if label)
    bare = sum(counts[tag] for tag, (position_tag, label) in parsed.items() if not label and position_tag != "O")
    outside = counts["O"] + counts["o"] * (labelled > 0)
    if labelled + outside and 2 * (labelled + outside) >= counts.total() and (labelled or not bare):
        return "labelled"
    # Peking University's POS tags include b, m, e and s, so lowercase counts only if there are no other tags.
    uppercase = sum(counts[tag] for tag in parsed if tag.isupper())
    return "bare" if 3 * uppercase >= 2 * counts.total() or len(parsed) == len(counts) else "pos"


def is_valid_tag(tag: str, kind: TagKind) -> bool:
    """Return whether `tag` may occur in a column of this `kind`."""
    if kind == "pos":
        return bool(tag.strip())
    parsed = parse_tag(tag)
    return parsed is not None and (parsed[0] == "O" or bool(parsed[1]) == (kind == "labelled"))


def describe_invalid_tag(tag: str, kind: TagKind) -> str:
    """Return the error message for a `tag` that `is_valid_tag` rejects."""
    expected = {"labelled": "O or a tag such as B-PER", "bare": "B, M, E or S", "pos": "a POS tag"}[kind]
    return f"{format_value(tag)} is not a tag of this file's scheme; expected {expected}"


def align_tokens(text: str, tokens: Sequence[str]) -> list[int] | None:
    """Return each token's start in `text`, or None if anything but whitespace lies between the tokens."""
    starts, position = [], 0
    for token in tokens:
        start = text.find(token, position)
        if start < 0 or text[position:start].strip():
            return None
        starts.append(start)
        position = start + len(token)
    return None if text[position:].strip() else starts


def join_tokens(tokens: Sequence[str], text: str | None = None) -> tuple[str, Sequence[int]]:
    """Return the text and each token's start. Unless `text` gives the whitespace, only Latin words get spaces."""
    if text and (starts := align_tokens(text, tokens)):
        return text, starts
    if len(text := "".join(tokens)) == len(tokens):
        return text, range(len(text))
    parts = [
        f"{left} " if len(left) + len(right) > 2 and _LATIN_START.match(right) and _LATIN_END.search(left) else left
        for left, right in pairwise(tokens)
    ]
    return "".join(parts) + tokens[-1], list(accumulate(map(len, parts), initial=0))


def convert_words(sentence: Sentence) -> RawExample:
    """Return an example with one span per token, labelled with the token's tag."""
    locations, tokens, tags, text, fields = sentence
    text, starts = join_tokens(tokens, text)
    spans = [RawSpan(start, start + len(word), tag) for word, start, tag in zip(tokens, starts, tags, strict=True)]
    return RawExample(locations[0], text, spans, fields)


def convert_sentences(
    items: Iterable[Sentence | RawExample],
    context: ParseContext,
    kind: TagKind | None = None,
    default_scheme: Scheme | None = None,
) -> Iterator[RawExample]:
    """Convert each sentence of `items`, and pass the other items through. The first batch sets the conventions."""
    iterator, decoder = iter(items), None
    while batch := take_batch(iterator, _get_length):
        if decoder is None and (sample := [item for item in batch if isinstance(item, Sentence)]):
            decoder = _SentenceDecoder(sample, context, kind, default_scheme)
        for item in batch:
            yield item if isinstance(item, RawExample) else cast(_SentenceDecoder, decoder).decode_sentence(item)


def _get_length(item: Sentence | RawExample) -> int:
    return len(item.tokens) if isinstance(item, Sentence) else len(item.text) + len(item.spans)


class _SentenceDecoder:
    """Detects a file's conventions from the sentences in `sample`, and applies them."""

    def __init__(
        self, sample: list[Sentence], context: ParseContext, kind: TagKind | None, default_scheme: Scheme | None
    ) -> None:
        tokens = [token for sentence in sample for token in sentence.tokens]
        tags = list(chain.from_iterable(sentence.tags for sentence in sample))
        self.context, self.kind = context, kind or detect_tag_kind(Counter(tags))
        if self.kind == "pos" and sum(map(len, tokens)) > _MAX_MEAN_TOKEN_LENGTH * len(tokens):
            raise context.build_error(sample[0].locations[0], "texts with one label each; expected a tag for each word")
        if self.kind == "pos":
            context.source_task = "pos"
        self.scheme = None if self.kind == "pos" else detect_scheme([item.tags for item in sample], default_scheme)
        has_outside_text = any(tag in "Oo" and token.strip() for token, tag in zip(tokens, tags, strict=True))
        self.bare_label = UNTYPED_LABEL if has_outside_text else WORD_LABEL
        # The Weibo corpus appends each character's position in its word: 口0, 腔1.
        has_word_start = any(token[1:] == "0" and not token.isascii() for token in tokens)
        self.has_positions = has_word_start and all(map(_CHARACTER_AND_POSITION.fullmatch, tokens))

    def validate_tags(self, sentence: Sentence) -> None:
        if invalid_tags := {tag for tag in set(sentence.tags) if not is_valid_tag(tag, self.kind)}:
            index, tag = next((index, tag) for index, tag in enumerate(sentence.tags) if tag in invalid_tags)
            raise self.context.build_error(sentence.get_location(index), describe_invalid_tag(tag, self.kind))

    def decode_sentence(self, sentence: Sentence) -> RawExample:
        self.validate_tags(sentence)
        tokens = sentence.tokens
        if self.has_positions:
            tokens = [match[1] if (match := _CHARACTER_AND_POSITION.fullmatch(token)) else token for token in tokens]
        if self.scheme is None:
            return convert_words(sentence._replace(tokens=tokens))
        text, starts = join_tokens(tokens, sentence.text)
        spans = []
        for first, end, label, is_legal in decode_tags(sentence.tags, self.scheme):
            if not is_legal:
                action = "dropped" if self.context.strict else "read as in seqeval's default mode"
                self.context.add_warning(sentence.get_location(first), f"illegal tag sequence{{s}}, {action}")
            end_offset = starts[end - 1] + len(tokens[end - 1])
            spans.append(RawSpan(starts[first], end_offset, label or self.bare_label, is_legal))
        return RawExample(sentence.locations[0], text, spans, sentence.fields)
