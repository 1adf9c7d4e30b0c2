"""Word matching: the matcher, the general lexicon and the user dictionary."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import regex

from .crf_lebert import IS_CHAR, IS_LINE_BREAK, IS_WHITESPACE, JOINS_NEXT, JOINS_PREVIOUS
from .files_lebert import InputError
from .wordlists_lebert import MAX_WORD_LENGTH

MAX_WORD_CLASSES = 256
COUNT_BUCKETS = 16
LINE_BREAK = re.compile("[\t-\r\x1c-\x1e\x85\u2028\u2029]")
# Text without these characters has no grapheme cluster of several, and skips the slower search for them.
_MAY_FORM_CLUSTER = re.compile("[^\0-\u02ff\u2010-\u2027\u3000-\u3029\u4e00-\u9fff\uff01-\uff5e]")
# Flags come first, since \X alone takes quadratic time on a run of them.
_CLUSTER = regex.compile(r"\p{GCB=RI}{2}(?![\p{GCB=Extend}\p{GCB=ZWJ}\p{GCB=SpacingMark}])|\X")
_CODE_POINT_BITS = 21
_TIER_GROWTH = 8

Rule = tuple[int, int, list[str]]  # start, end, and the allowed labels; an empty list allows all


class UserEntry(NamedTuple):
    """One label of one word in the user dictionary. A rule is a hard constraint, and a hint is a soft one."""

    source: str
    label: str | None
    is_rule: bool


def select_longest_spans(spans: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """Return the (start, end) pairs that remain, sorted, when the longer and then the earlier wins each overlap."""
    return select_disjoint_spans(sorted(spans, key=lambda span: (span[0] - span[1], span[0])))


def select_disjoint_spans(by_priority: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """Return the (start, end) pairs that overlap no earlier selected one, sorted. Only those are held in memory."""
    covered: set[int] = set()
    selected = []
    for start, end in by_priority:
        if start not in covered and end - 1 not in covered and covered.isdisjoint(range(start, end)):
            covered.update(range(start, end))
            selected.append((start, end))
    return sorted(selected)


def trim_span(text: str, start: int, end: int) -> tuple[int, int]:
    """Return `start` and `end` without the whitespace at the span's edges. They are equal if nothing else is left."""
    word = text[start:end].lstrip()
    start = end - len(word)
    return start, start + len(word.rstrip())


def to_code_points(text: str) -> np.ndarray:
    """Return the characters of `text` as integers: (chars,)."""
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32).astype(np.int64)


class TextBatch:
    """Texts packed one after another. All arrays and indices count the characters of the concatenation."""

    def __init__(self, texts: Sequence[str], lexicon: "Lexicon") -> None:
        self.texts, self.original = texts, "".join(texts)
        self.normalized = lexicon.normalize_for_matching(self.original)
        self.code_points = to_code_points(self.normalized)
        lengths = np.fromiter(map(len, texts), np.int64, len(texts))
        self.text_starts = lengths.cumsum() - lengths
        self.text_ends = np.repeat(lengths.cumsum(), lengths)  # for each character

    @cached_property
    def char_types(self) -> np.ndarray:
        """The bits that `crf_lebert` defines: (chars,)."""
        char_types = np.full(len(self.original), IS_CHAR)
        char_types[[match.start() for match in re.finditer(r"\s", self.original)]] |= IS_WHITESPACE
        char_types[[match.start() for match in LINE_BREAK.finditer(self.original)]] |= IS_LINE_BREAK
        for text, offset in zip(self.texts, self.text_starts.tolist(), strict=True):
            for cluster in _CLUSTER.finditer(text) if _MAY_FORM_CLUSTER.search(text) else ():
                # A mark after whitespace stands alone, as no span can start on that whitespace.
                if len(cluster[0]) > 1 and len(chars := cluster[0].strip()) > 1:
                    start = offset + cluster.start() + cluster[0].index(chars)
                    char_types[start : start + len(chars) - 1] |= JOINS_NEXT
                    char_types[start + 1 : start + len(chars)] |= JOINS_PREVIOUS
        return char_types

    @cached_property
    def _user_word_limits(self) -> tuple[np.ndarray, np.ndarray]:
        """Whether a user word can start or end at each index (chars + 1,), and the line breaks before it."""
        points = self.code_points
        kinds = ((points | 32) >= ord("a")) & ((points | 32) <= ord("z"))
        kinds = kinds + 2 * ((points >= ord("0")) & (points <= ord("9")))
        is_boundary = np.append(self.char_types & JOINS_PREVIOUS == 0, True)
        is_boundary[1:-1] &= (kinds[1:] != kinds[:-1]) | (kinds[1:] == 0)
        is_boundary[self.text_starts] = True
        return is_boundary, np.append(0, (self.char_types & IS_LINE_BREAK != 0).cumsum())

    def allows_user_word(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Whether each span stays within a line, and cuts no Latin word, number or cluster: IT is not in "with"."""
        is_boundary, line_numbers = self._user_word_limits
        return is_boundary[starts] & is_boundary[ends] & (line_numbers[starts] == line_numbers[ends])


class WordMatcher:
    """An immutable trie. Each level is a sorted array of (parent node, character) keys."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words = words
        lengths, code_points = np.fromiter(map(len, words), np.int64, len(words)), to_code_points("".join(words))
        offsets, indices = lengths.cumsum() - lengths, np.flatnonzero(lengths)
        self._levels: list[tuple[np.ndarray, np.ndarray]] = []
        nodes = np.zeros_like(indices)
        while len(indices):
            depth = len(self._levels)
            keys, nodes = np.unique(
                nodes << _CODE_POINT_BITS | code_points[offsets[indices] + depth], return_inverse=True
            )
            is_last = lengths[indices] == depth + 1
            word_indices = np.full(len(keys), -1, np.int32)
            word_indices[nodes[is_last]] = indices[is_last]
            self._levels.append((keys, word_indices))
            indices, nodes = indices[~is_last], nodes[~is_last]

    def find_matches(self, batch: TextBatch) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yield, for each word length from 1 up: the length, the matches' starts, and their indices in `words`."""
        starts = np.arange(len(batch.code_points))
        nodes = np.zeros_like(starts)
        for length, (keys, word_indices) in enumerate(self._levels, 1):
            queries = nodes << _CODE_POINT_BITS | batch.code_points[starts + (length - 1)]
            nodes = np.minimum(keys.searchsorted(queries), len(keys) - 1)
            is_prefix = keys[nodes] == queries
            is_word = is_prefix & (word_indices[nodes] >= 0)
            yield length, starts[is_word], word_indices[nodes[is_word]]
            is_prefix &= starts + length < batch.text_ends[starts]
            starts, nodes = starts[is_prefix], nodes[is_prefix]
            if not len(starts):
                return


@dataclass
class Lexicon:
    """Normalized words with ids from 1, those that have a vector first, and the tables that normalize text."""

    words: list[str]
    class_ids: list[int]  # 0 for none, otherwise counted from 1 in `classes`
    counts: list[int]
    classes: list[str]
    num_vectors: int
    sources: list[str]
    vocabulary_map: dict[str, str]  # a character to its nearest form in the vocabulary
    matching_map: dict[str, str]  # a character to the form in which words are matched
    user_list_sizes: dict[str, int] = field(default_factory=dict)  # the number of words from each --lexicon file

    # Each field's key in lexicon.json.
    FILE_KEYS = {
        **{name: name for name in ("words", "class_ids", "counts", "classes", "num_vectors", "sources")},
        **{"vocabulary_map": "char_folds", "matching_map": "word_folds", "user_list_sizes": "listed"},
    }

    @cached_property
    def matcher(self) -> WordMatcher:
        return WordMatcher(self.words)

    @cached_property
    def word_features(self) -> np.ndarray:
        """WORD_CLASS and COUNT of each word id: (words + 2, 2). The last id is that of a word outside the lexicon."""
        count_buckets = np.minimum(np.frexp(np.array(self.counts, float))[1], COUNT_BUCKETS - 1)
        return np.pad(np.array([self.class_ids, count_buckets], np.uint8).T, [(1, 1), (0, 0)])

    @cached_property
    def _translation_tables(self) -> tuple[dict[int, str], dict[int, str]]:
        return str.maketrans(self.vocabulary_map), str.maketrans(self.matching_map)

    def normalize_for_vocabulary(self, text: str) -> str:
        """Replace each character by its nearest form in the vocabulary. The length stays the same."""
        return text.translate(self._translation_tables[0])

    def normalize_for_matching(self, text: str) -> str:
        """Normalize case, width, quotation marks and script. The length stays the same."""
        return text.translate(self._translation_tables[1])

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Lexicon":
        """Read a lexicon.json."""
        try:
            saved = json.loads(Path(path).read_bytes())
            return cls(**{name: saved[key] for name, key in cls.FILE_KEYS.items()})
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path}: the lexicon is corrupt ({error}); copy the model again") from error

    def save(self, path: Path) -> None:
        """Write a lexicon.json."""
        _write_json(path, {key: getattr(self, name) for name, key in self.FILE_KEYS.items()})

    def __getstate__(self) -> dict[str, Any]:
        # Without the caches, so that `datasets` gives a tokenizer the same hash before and after its first use.
        return {name: getattr(self, name) for name in self.FILE_KEYS}


def _write_json(path: Path, value: object) -> None:
    # `backslashreplace` writes a lone surrogate as its JSON escape.
    path.write_bytes(json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode("utf-8", "backslashreplace"))


@dataclass(frozen=True)
class _Tier:
    entries: dict[str, tuple[UserEntry, ...]]  # an empty tuple removes the word from earlier tiers

    @cached_property
    def matcher(self) -> WordMatcher:
        return WordMatcher(list(self.entries))

    def __getstate__(self) -> dict[str, Any]:
        return {"entries": self.entries}


@dataclass(frozen=True)
class UserDictionary:
    """Normalized words with one entry for each label. It is immutable, so a call sees one version on any thread.

    Changes form tiers of decreasing size, in which the later override the earlier. Adding one word to a million
    therefore rebuilds only a small matcher.
    """

    tiers: tuple[_Tier, ...] = ()
    rule_count: int = 0

    def get_entries(self, word: str) -> tuple[UserEntry, ...]:
        """Return the entries of a normalized `word`."""
        for tier in reversed(self.tiers):
            if word in tier.entries:
                return tier.entries[word]
        return ()

    def with_entries(self, entries: Iterable[tuple[str, UserEntry]]) -> "UserDictionary":
        """Return a copy in which each (word, entry) replaces that word's entry with the same label."""
        changes: dict[str, tuple[UserEntry, ...]] = {}
        for word, entry in entries:
            existing = changes.get(word) or self.get_entries(word)
            changes[word] = (*(old for old in existing if old.label != entry.label), entry) if existing else (entry,)
        return self._apply_changes(changes)

    def without_words(self, words: Iterable[tuple[str, str | None]]) -> "UserDictionary":
        """Return a copy without each (word, label). A label of None removes all of the word's entries."""
        changes: dict[str, tuple[UserEntry, ...]] = {}
        for word, label in words:
            changes[word] = tuple(e for e in changes.get(word, self.get_entries(word)) if label not in (None, e.label))
        return self._apply_changes(changes)

    def _apply_changes(self, changes: dict[str, tuple[UserEntry, ...]]) -> "UserDictionary":
        rule_count = self.rule_count + sum(entry.is_rule for entry in chain.from_iterable(changes.values()))
        if self.rule_count:
            rule_count -= sum(entry.is_rule for word in changes for entry in self.get_entries(word))
        tiers = list(self.tiers)
        while tiers and len(tiers[-1].entries) <= _TIER_GROWTH * len(changes):
            changes = tiers.pop().entries | changes
        if not tiers:
            changes = {word: entries for word, entries in changes.items() if entries}
        return UserDictionary((*tiers, _Tier(changes)) if changes else tuple(tiers), rule_count)

    def group_words(self) -> dict[UserEntry, list[str]]:
        """Return the words of each distinct entry."""
        groups: dict[UserEntry, list[str]] = {}
        for word, entries in dict(chain.from_iterable(tier.entries.items() for tier in self.tiers)).items():
            for entry in entries:
                groups.setdefault(entry, []).append(word)
        return groups

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "UserDictionary":
        """Read a user_words.json."""
        groups = [(UserEntry(*fields), words) for *fields, words in json.loads(Path(path).read_bytes())]
        return cls().with_entries((word, entry) for entry, words in groups for word in words)

    def save(self, path: Path) -> None:
        """Write a user_words.json."""
        _write_json(path, [[e.source, e.label, e.is_rule, words] for e, words in self.group_words().items()])


def find_user_words(batch: TextBatch, dictionaries: Sequence[UserDictionary], rules_only: bool) -> np.ndarray:
    """Return a bit set for each character, with bit n - 1 for a user word of length n that starts there.

    It takes 8 bytes a character, however many words overlap.
    """
    length_sets = np.zeros(len(batch.original), np.uint64)
    for dictionary in dictionaries:
        for tier in dictionary.tiers if dictionary.rule_count or not rules_only else ():
            for length, starts, word_indices in tier.matcher.find_matches(batch):
                if len(starts):
                    distinct, inverse = np.unique(word_indices, return_inverse=True)
                    entries = (dictionary.get_entries(tier.matcher.words[index]) for index in distinct.tolist())
                    is_listed = np.array([any(e.is_rule or not rules_only for e in each) for each in entries])[inverse]
                    length_sets[starts[is_listed & batch.allows_user_word(starts, starts + length)]] |= 1 << length - 1
    return length_sets


def iterate_spans(length_sets: np.ndarray, max_per_start: int = MAX_WORD_LENGTH) -> Iterator[tuple[int, int]]:
    """Yield the spans of `length_sets`, the longer and then the earlier first."""
    all_starts = np.flatnonzero(length_sets)
    length_sets = length_sets[all_starts]
    for length in range(int(length_sets.max(initial=0)).bit_length(), 0, -1):
        longer_sets = length_sets >> (length - 1)
        starts = all_starts[(longer_sets & 1 == 1) & (np.bitwise_count(longer_sets) <= max_per_start)]
        yield from zip(starts.tolist(), (starts + length).tolist(), strict=True)


def find_rules(
    batch: TextBatch, dictionaries: Sequence[UserDictionary], is_boundary: np.ndarray | None = None
) -> list[Rule]:
    """Return the rules that hold in `batch`, sorted. A later dictionary overrides an earlier one's rule for a word.

    Args:
        is_boundary: (chars + 1,), where a rule can start or end. By default, anywhere.
    """
    spans: Iterable[tuple[int, int]] = iterate_spans(find_user_words(batch, dictionaries, rules_only=True))
    if is_boundary is not None:
        spans = (span for span in spans if is_boundary[span[0]] and is_boundary[span[1]])
    rules = []
    for start, end in select_disjoint_spans(spans):
        candidates = ([e for e in d.get_entries(batch.normalized[start:end]) if e.is_rule] for d in dictionaries[::-1])
        rules.append((start, end, [entry.label for entry in next(filter(None, candidates)) if entry.label]))
    return rules
