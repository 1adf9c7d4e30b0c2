"""Merges the default dictionary, the user's word lists and word vectors into one lexicon."""

import string
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from lebert.features_lebert import NamedWordList, build_label_resolver
from lebert.files_lebert import InputError
from lebert.inference_lebert import MAX_GROUP_TOKENS, split_batches
from lebert.lexicon_lebert import Lexicon, TextBatch, UserDictionary, UserEntry
from lebert.lexicons.vectors import WordVectors
from lebert.tokenization_lebert import JIEBA_SOURCE, LexiconEntry, build_lexicon, read_jieba_entries
from lebert.wordlists_lebert import read_word_list

LISTED_CLASS = "listed"
FULL_WIDTH_OFFSET = 0xFEE0


@dataclass
class Assembly:
    lexicon: Lexicon
    user_dictionary: UserDictionary
    vector_rows: list[int]  # for each word that has a vector, its row in the file


def read_word_lists(paths: Sequence[str], default_label: str | None) -> list[NamedWordList]:
    """Read the lists of `--lexicon`, named without their directories. An entry with no label gets `default_label`."""
    word_lists = [NamedWordList(Path(path).name, read_word_list(path)) for path in paths]
    if default_label is None:
        return word_lists
    if all(row.label for _, rows in word_lists for row in rows):
        count = sum(len(rows) for _, rows in word_lists)
        raise InputError(f"--lexicon_label is for entries with no label, and all {count:,} in --lexicon have one")
    return [
        NamedWordList(name, [row._replace(label=row.label or default_label.strip()) for row in rows])
        for name, rows in word_lists
    ]


def assemble_lexicon(
    vocabulary: Container[str],
    labels: Sequence[str],
    word_lists: Sequence[NamedWordList],
    vectors: WordVectors | None,
    vectors_name: str | None,
    with_dictionary: bool,
) -> Assembly:
    """A listed word with one of `labels` becomes a hint. Any other joins the lexicon, with its label as its class."""
    entries: list[LexiconEntry] = read_jieba_entries() if with_dictionary else []
    resolve_label, hints = build_label_resolver(labels), []
    list_sizes: Counter[str] = Counter()
    for name, listed_words in word_lists:
        for word, label, count, _ in listed_words:
            if resolved := resolve_label(label):
                hints.append((word, UserEntry(name, resolved, False)))
            else:
                entries.append((word, label or LISTED_CLASS, count))
                list_sizes[name] += 1
    sources = [JIEBA_SOURCE] * with_dictionary + [f"the word vectors {vectors_name}"] * (vectors is not None)
    lexicon, rows = build_lexicon(vocabulary, entries, sources, vectors.words if vectors else ())
    lexicon.user_list_sizes = dict(list_sizes)
    dictionary = UserDictionary().with_entries((lexicon.normalize_for_matching(word), entry) for word, entry in hints)
    return Assembly(lexicon, dictionary, rows)


def find_punctuation_aliases(texts: Iterable[str], vocabulary: Container[str]) -> dict[str, str]:
    """Map each full-width punctuation mark that `texts` lack to its ASCII form, if they have that one.

    A model that has seen only `,` in training would otherwise mislabel `，`, which most Chinese text uses.
    """
    seen = set(chain.from_iterable(texts))
    pairs = ((chr(ord(char) + FULL_WIDTH_OFFSET), char) for char in string.punctuation)
    return {alias: char for alias, char in pairs if alias not in seen and char in seen and char in vocabulary}


def find_frequent_vector_words(lexicon: Lexicon, texts: Iterable[str], min_count: int) -> np.ndarray:
    """Return the ascending ids of the words with a vector that `texts` hold at least `min_count` times."""
    return np.flatnonzero(count_lexicon_matches(lexicon, texts)[: lexicon.num_vectors] >= min_count) + 1


def count_lexicon_matches(lexicon: Lexicon, texts: Iterable[str]) -> np.ndarray:
    """Return the number of occurrences in `texts` of each word of `lexicon`: (words,)."""
    counts = np.zeros(len(lexicon.words), int)
    for batch in split_batches(texts, len, MAX_GROUP_TOKENS):
        for _, _, word_indices in lexicon.matcher.find_matches(TextBatch(batch, lexicon)):
            np.add.at(counts, word_indices, 1)
    return counts
