"""Tag schemes: conversion between per-token tags and spans."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Literal

from .context import RawSpan
from .examples import Span

# BMES and BILOU are BIOES with other prefixes.
Scheme = Literal["bio", "iob1", "bioes"]
# The prefixes of a span's first, middle, last and only token.
SCHEME_PREFIXES = {"bio": "BIIB", "bioes": "BIES", "bmes": "BMES", "bilou": "BILU"}
_POSITION_TAGS = dict(zip("BIESMLUO", "BIESIESO", strict=True))
_PREFIXED_TAG = re.compile(r"(?P<letter>[BIESMLUbiesmlu])[-_](?P<label>.+)")
_SUFFIXED_TAG = re.compile(r"(?P<label>.+)-(?P<letter>[BIESM])")


@lru_cache(maxsize=4096)
def parse_tag(tag: str) -> tuple[str, str] | None:
    """Return the position tag (B, I, E, S or O) and the label, which may be empty; None if `tag` is in no scheme."""
    if match := _PREFIXED_TAG.fullmatch(tag) or _SUFFIXED_TAG.fullmatch(tag):
        return _POSITION_TAGS[match["letter"].upper()], match["label"]
    return (_POSITION_TAGS[tag.upper()], "") if tag.upper() in _POSITION_TAGS else None


def decode_tags(tags: Sequence[str], scheme: Scheme) -> list[RawSpan]:
    """Return the spans that seqeval's default mode finds, in token indices, each with its legality in `scheme`.

    The caller validates `tags` first, so that an error has a line number.
    """
    chunks: list[list] = []  # start, end, label, first position tag, last position tag
    for index, tag in enumerate(tags):
        if tag == "O":
            continue
        position_tag, label = parse_tag(tag) or ("O", "")
        if position_tag in "IE" and chunks and chunks[-1][1:3] == [index, label] and chunks[-1][4] in "BI":
            chunks[-1][1], chunks[-1][4] = index + 1, position_tag
        elif position_tag != "O":
            chunks.append([index, index + 1, label, position_tag, position_tag])
    spans: list[RawSpan] = []
    for start, end, label, first, last in chunks:
        if scheme == "bioes":
            is_legal = first + last in ("BE", "SS")
        elif scheme == "bio":
            is_legal = first == "B"
        else:
            is_legal = first == "I" or (bool(spans) and (spans[-1].end, spans[-1].label) == (start, label))
        spans.append(RawSpan(start, end, label, is_legal))
    return spans


def detect_scheme(sequences: Sequence[Sequence[str]], default: Scheme | None = None) -> Scheme:
    """Return BIOES if a tag marks an end, otherwise `default`, BIO or IOB1 (B only separates adjacent spans)."""
    if any(position_tag in "ES" for position_tag, _ in filter(None, map(parse_tag, set().union(*sequences)))):
        return "bioes"
    spans = (span for tags in sequences for span in decode_tags(tags, "iob1"))
    return default or ("iob1" if all(span.is_legal for span in spans) else "bio")


def spans_to_tags(spans: Iterable[Span], length: int, prefixes: str = SCHEME_PREFIXES["bio"]) -> list[str]:
    """Return `length` tags for non-overlapping `spans`. An empty label gives the prefix alone."""
    tags = ["O"] * length
    for span in spans:
        first, middle, last, only = (f"{prefix}-{span['label']}" if span["label"] else prefix for prefix in prefixes)
        size = span["end"] - span["start"]
        tags[span["start"] : span["end"]] = [only] if size == 1 else [first, *[middle] * (size - 2), last]
    return tags
