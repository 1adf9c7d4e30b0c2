"""Parses the word list that was typed into the page, and describes how each line was parsed."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from lebert.features_lebert import build_label_resolver
from lebert.inference_lebert import Tagger
from lebert.lexicon_lebert import TextBatch, UserDictionary, UserEntry, find_user_words, iterate_spans
from lebert.wordlists_lebert import ListedWord, parse_word_list

LIST_NAME = "Your words"
HAN = r"[\u3400-\u9fff\U00020000-\U0003ffff]"
WORD_AND_SUFFIX = re.compile(r"(.*[^\s:：])[\s:：]+([^\s:：]+)")
# Chinese words contain no separator, so the suffix is a label in `货拉拉 公司` or `货拉拉：SHOP`, but not `小米 SU7`.
HAN_WORD_AND_LABEL = re.compile(rf".*{HAN}(\s+{HAN}+|[\s:：]+[A-Z_.]+)")


class ParsedLine(NamedTuple):
    """One row of the page's table of words. `label` is None if the word can have any label."""

    line: int
    word: str
    label: str | None
    occurs: bool


def parse_entries(word_list: str, labels: Sequence[str], notices: list[str]) -> list[ListedWord]:
    """Parse `word_list` for a model with `labels`, and append the parser's warnings to `notices`.

    Warnings about ambiguous lines are omitted, because the page shows how every line was parsed.
    """
    if not word_list.strip():
        return []
    entries = parse_word_list(word_list, LIST_NAME, lambda _, notice: notices.append(notice))
    notices[:] = [notice for notice in notices if not re.search(r"\d ambiguous line", notice)]
    bare_lines, lowercase_labels = set(map(str.strip, word_list.splitlines())), set(map(str.lower, labels))
    for index, entry in enumerate(entries):
        # The parser does not know the model's labels. A quoted word or a table cell is never split.
        match = WORD_AND_SUFFIX.fullmatch(entry.word) if entry.word in bare_lines else None
        if match and (match[2].lower() in lowercase_labels or HAN_WORD_AND_LABEL.fullmatch(entry.word)):
            entries[index] = entry._replace(word=match[1], label=match[2])
        elif entry.label and entry.word.endswith((":", "：")):
            entries[index] = entry._replace(word=entry.word[:-1])
    return entries


def describe_entries(tagger: Tagger, text: str, entries: Sequence[ListedWord], label: str | None) -> list[ParsedLine]:
    """Return each entry with the label that the tagger uses for it, and whether it matches anywhere in `text`."""
    normalize = tagger.tokenizer.lexicon.normalize_for_matching
    dictionary = UserDictionary().with_entries((normalize(e.word), UserEntry(LIST_NAME, None, False)) for e in entries)
    batch = TextBatch([text], tagger.tokenizer.lexicon)
    spans = iterate_spans(find_user_words(batch, [dictionary], rules_only=False))
    matched_words = {batch.normalized[start:end] for start, end in spans}
    resolve_label = build_label_resolver(tagger.tokenizer.labels)
    return [
        ParsedLine(e.line, e.word, resolve_label(label or e.label), normalize(e.word) in matched_words) for e in entries
    ]
