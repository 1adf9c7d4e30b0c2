"""Turns text into the model's inputs, in NumPy: token ids, and the words that cover each character."""

import hashlib
import json
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from .crf_lebert import NUM_POSITION_TAGS
from .files_lebert import InputError
from .lexicon_lebert import (
    COUNT_BUCKETS,
    MAX_WORD_CLASSES,
    Lexicon,
    TextBatch,
    UserDictionary,
    UserEntry,
    find_user_words,
    iterate_spans,
    select_disjoint_spans,
    to_code_points,
)
from .wordlists_lebert import MAX_WORD_LENGTH, ListedWord, read_word_list

MAX_MATCHES_PER_CHAR = 5
LENGTH_BUCKETS = 9
# The last axis of `lexicon_features`. WORD_CLASS and COUNT describe the word in the general lexicon, also for a hint.
HINT, WORD_CLASS, COUNT, LENGTH, OVERLAP_STATUS, POSITION_TAG = range(6)
# HINT is 0 for a word of the general lexicon, then UNLABELED_HINT, then one value for each label.
UNLABELED_HINT = 1
# A hint's OVERLAP_STATUS: no longer hint overlaps it, none does but it has several labels, or one does.
LONGEST_MATCH, AMBIGUOUS, OVERLAPPED = 1, 2, 3

_dictionary_lock = threading.Lock()


class NamedWordList(NamedTuple):
    """A parsed word list, and its name for error messages."""

    name: str
    rows: Sequence[ListedWord]


WordInput = Mapping[str, Any] | Iterable[Any] | str | os.PathLike[str]


class Hint(NamedTuple):
    """One occurrence of a user word under one label."""

    start: int
    end: int
    entry: UserEntry


def _find_hints(
    batch: TextBatch, dictionaries: Sequence[UserDictionary], extra_hints: Sequence[Hint]
) -> tuple[list[Hint], list[int]]:
    """Return the hints that can get a slot, in order of priority, and the OVERLAP_STATUS of each."""
    length_sets = find_user_words(batch, dictionaries, rules_only=False)
    extra_entries: dict[tuple[int, int], list[UserEntry]] = {}
    for start, end, entry in extra_hints:
        extra_entries.setdefault((start, end), []).append(entry)
    if extra_entries:
        starts, ends = np.array(list(extra_entries)).T
        bits = batch.allows_user_word(starts, ends).astype(np.uint64) << (ends - starts - 1).astype(np.uint64)
        np.bitwise_or.at(length_sets, starts, bits)
    longest = set(select_disjoint_spans(iterate_spans(length_sets)))
    hints, statuses = [], []
    for span in iterate_spans(length_sets, MAX_MATCHES_PER_CHAR):
        word = batch.normalized[span[0] : span[1]]
        entries = chain(*(dictionary.get_entries(word) for dictionary in dictionaries), extra_entries.get(span, ()))
        by_label = {entry.label or "": entry for entry in entries}
        hints += [Hint(*span, by_label[label]) for label in sorted(by_label)]
        statuses += [OVERLAPPED if span not in longest else LONGEST_MATCH + (len(by_label) > 1)] * len(by_label)
    return hints, statuses


def get_feature_sizes(label_count: int) -> list[int]:
    """Return the number of values that each of `lexicon_features` can take."""
    hint_count = UNLABELED_HINT + 1 + label_count
    return [hint_count, MAX_WORD_CLASSES, COUNT_BUCKETS, LENGTH_BUCKETS, OVERLAPPED + 1, NUM_POSITION_TAGS]


class CharFeatures(NamedTuple):
    """The model's inputs for each character of a `TextBatch`, without special tokens."""

    input_ids: np.ndarray  # (chars,)
    char_types: np.ndarray  # (chars,)
    lexicon_ids: np.ndarray  # (chars, slots); 0 is an empty slot
    lexicon_features: np.ndarray  # (chars, slots, features)
    match_indices: np.ndarray  # (chars, slots), into `match_spans`; 0 is an empty slot
    match_spans: np.ndarray  # (matches + 1, 2), with `hints` first from index 1
    hints: list[Hint]


def _assign_slots(starts: np.ndarray, ends: np.ndarray, char_count: int) -> np.ndarray:
    """Give each character the indices of the first matches that cover it: (chars, slots). Match 0 is empty."""
    lengths = ends - starts
    match_indices = np.repeat(np.arange(len(starts)), lengths)
    positions = np.arange(len(match_indices)) + (ends - lengths.cumsum())[match_indices]
    positions, match_indices = np.divmod(np.sort(positions * len(starts) + match_indices), len(starts))
    counts = np.bincount(positions, minlength=char_count)
    ranks = np.arange(len(positions)) - (counts.cumsum() - counts)[positions]
    slots = np.zeros((char_count, MAX_MATCHES_PER_CHAR + 1), np.int64)
    slots[positions, np.minimum(ranks, MAX_MATCHES_PER_CHAR)] = match_indices
    return slots[:, :-1]


class TaggerConfig(Protocol):
    """The fields of `LEBertConfig` that inference reads. An exported model has them without transformers."""

    task: Any
    tagset: Any
    accepts_hints: bool
    allow_line_breaks_in_spans: bool
    max_position_embeddings: int
    tokenizer_fingerprint: str | None
    vocab_size: int

    @property
    def span_labels(self) -> list[str]: ...


class CharEncoder:
    """The part of a LEBERT tokenizer that needs no transformers: the user dictionary, and characters' features."""

    lexicon: Lexicon
    user_dictionary: UserDictionary
    labels: list[str]
    accepts_hints: bool
    # A subclass provides these, with transformers' meaning.
    cls_token_id: int
    sep_token_id: int
    pad_token_id: int
    model_max_length: int
    get_vocab: Callable[..., dict[str, int]]
    convert_tokens_to_ids: Callable[..., list[int]]

    def load_word_files(self, lexicon_file: str | None, user_words_file: str | None, source: object) -> None:
        """Read the saved lexicon and user dictionary of the model `source`. A path is None if its file is missing."""
        if lexicon_file is None or user_words_file is None:
            missing = "lexicon.json" if lexicon_file is None else "user_words.json"
            raise InputError(f"{source}: the tokenizer is incomplete: {missing} is missing")
        self.lexicon, self.user_dictionary = Lexicon.load(lexicon_file), UserDictionary.load(user_words_file)

    @property
    def fingerprint(self) -> str:
        """A hash of all that the model's weights depend on. Added words do not change it."""
        lexicon = self.lexicon
        tokens = sorted(self.get_vocab().items(), key=lambda item: item[1])
        parts = [tokens, lexicon.classes, len(lexicon.words), lexicon.words[: lexicon.num_vectors]]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]

    def pair_with(self, config: TaggerConfig) -> None:
        """Check that this tokenizer is compatible with the model of `config`, and take its labels if it has none."""
        problem = "the tokenizer is incompatible with this model"
        if config.tokenizer_fingerprint not in (None, self.fingerprint) or len(self.get_vocab()) > config.vocab_size:
            raise InputError(f"{problem}: it has another vocabulary or lexicon")
        if self.labels and self.labels != config.span_labels:
            raise InputError(f"{problem}: its labels are {self.labels}, not {config.span_labels}")
        self.labels, self.accepts_hints = config.span_labels, config.accepts_hints
        if not self.accepts_hints and not all(entry.is_rule for entry in self.user_dictionary.group_words()):
            raise InputError(f"{problem}: it holds hints, which the model cannot use")

    def add_words(
        self, words: WordInput, label: str | None = None, *, force: bool = False, encoding: str | None = None
    ) -> None:
        """Add words to the user dictionary. A call that fails adds nothing.

        Args:
            words: A list of words, a dict from word to a label, labels or None, or the path of a word list.
            label: One label for all of the words, in place of their own.
            force: Add rules, which always become spans, and not hints, which the model weighs in context.
            encoding: The word list's encoding. By default, it is detected.
        """
        entries = self.create_entries(words, label, force, encoding, "add_words")
        with _dictionary_lock:
            self.user_dictionary = self.user_dictionary.with_entries(entries)

    def remove_words(self, words: WordInput, label: str | None = None, *, encoding: str | None = None) -> None:
        """Remove words, given as to `add_words`: one label of a word where one is given, otherwise all."""
        validated = self._validate_words(words, label, encoding)
        with _dictionary_lock:
            self.user_dictionary = self.user_dictionary.without_words(validated)

    def create_entries(
        self, words: WordInput, label: str | None, force: bool, encoding: str | None, default_source: str
    ) -> list[tuple[str, UserEntry]]:
        """Validate and normalize `add_words`' arguments for `UserDictionary.with_entries`."""
        validated = self._validate_words(words, label, encoding)
        if validated and not (force or self.accepts_hints):
            raise InputError("this model was not trained to weigh hints; make them rules with force=True (--force)")
        if validated and not self.labels:
            raise InputError("the tokenizer does not know the model's labels yet; call pair_with(model.config) first")
        # A tokenizer gets published, so it records a file's name and not its directory.
        source = Path(words).name if isinstance(words, str | os.PathLike) else default_source
        entries = {name: UserEntry(source, name, force) for name in [None, *self.labels]}
        return [(word, entries[name]) for word, name in validated]

    def _validate_words(self, words: WordInput, label: str | None, encoding: str | None) -> list[tuple[str, Any]]:
        if isinstance(words, str | os.PathLike):
            if not Path(words).exists():
                raise FileNotFoundError(f"{words}: no such word list; to give the words themselves, put them in a list")
            words = NamedWordList(str(words), read_word_list(words, encoding))
        location = f"{words.name}:" if isinstance(words, NamedWordList) else "word "
        # The tags in a jieba user dictionary are word classes, and say nothing about the model's labels.
        ignored_labels = {None, *(self.lexicon.classes if isinstance(words, NamedWordList) and label is None else ())}
        resolve_label, validated = build_label_resolver(self.labels), []
        for number, word, own_label in _enumerate_words(words):
            name = own_label if label is None else label
            if not isinstance(word, str) or not isinstance(name, str | None):
                raise TypeError(f"{location}{number}: expected a word and a label as strings, got {word!r}, {name!r}")
            if not 0 < len(word := word.strip()) <= MAX_WORD_LENGTH:
                problem = f"a word has 1 to {MAX_WORD_LENGTH} characters, and {word[:20]!r} has {len(word)}"
                raise InputError(f"{location}{number}: {problem}")
            if (resolved := resolve_label(name)) is None and name not in ignored_labels:
                problem = f"unknown label {name!r}; the model's labels are {', '.join(self.labels) or 'not set'}"
                raise InputError(f"{location}{number}: {problem}")
            validated.append((self.lexicon.normalize_for_matching(word), resolved))
        return validated

    def encode_chars(
        self, batch: TextBatch, dictionaries: Sequence[UserDictionary] = (), extra_hints: Sequence[Hint] = ()
    ) -> CharFeatures:
        """Compute the features of `batch`. Where a character has more words than slots, hints win, then longer words.

        Args:
            dictionaries: Their words are the hints, if the model accepts hints. A later one overrides an earlier one.
            extra_hints: More hints, such as the simulated ones of training.
        """
        char_count = len(batch.original)
        found = list(self.lexicon.matcher.find_matches(batch))[::-1]
        # The columns are the start, the end, the word id, HINT and OVERLAP_STATUS.
        matches = np.zeros((sum(len(starts) for _, starts, _ in found), 5), np.int64)
        if found:
            matches[:, :3] = np.concatenate([(starts, starts + n, ids + 1) for n, starts, ids in found], 1).T
        has_hints = self.accepts_hints and (extra_hints or any(dictionary.tiers for dictionary in dictionaries))
        hints, statuses = _find_hints(batch, dictionaries, extra_hints) if has_hints else ([], [])
        hint_rows = self._encode_hints(hints, statuses, matches, char_count) if hints else matches[:0]
        matches = np.concatenate([np.zeros((1, 5), np.int64), hint_rows, matches])
        starts, ends, word_ids, hint_ids, overlap_statuses = matches.T
        lengths = np.minimum(ends - starts, LENGTH_BUCKETS - 1)
        table = np.stack([hint_ids, *self.lexicon.word_features[word_ids].T, lengths, overlap_statuses, lengths], 1)

        slots, positions = _assign_slots(starts, ends, char_count), np.arange(char_count)[:, None]
        features = table.take(slots, 0)
        features[..., POSITION_TAG] = (2 * (positions > starts[slots]) + (positions < ends[slots] - 1)) * (slots != 0)
        chars, inverse = np.unique(to_code_points(batch.original), return_inverse=True)
        tokens = self.lexicon.normalize_for_vocabulary("".join(map(chr, chars.tolist())))
        input_ids = np.array(self.convert_tokens_to_ids(list(tokens)), np.int64)[inverse]
        return CharFeatures(input_ids, batch.char_types, word_ids[slots], features, slots, matches[:, :2], hints)

    def _encode_hints(self, hints: list[Hint], statuses: list[int], matches: np.ndarray, char_count: int) -> np.ndarray:
        """Return rows like those of `matches`. A hint has the id of the lexicon's match of the same span, if any."""
        hint_ids = {label: index for index, label in enumerate([None, *self.labels], UNLABELED_HINT)}
        unknown_id = len(self.lexicon.words) + 1
        rows = np.array([(start, end, unknown_id, hint_ids[entry.label], 0) for start, end, entry in hints])
        rows[:, 4] = statuses
        if len(matches):
            # `matches` is sorted by decreasing length and then by start, and so are these keys.
            keys, queries = ((table[:, 0] - table[:, 1]) * char_count + table[:, 0] for table in (matches, rows))
            nearest = np.minimum(keys.searchsorted(queries), len(keys) - 1)
            rows[:, 2] = np.where(keys[nearest] == queries, matches[nearest, 2], unknown_id)
        return rows

    def build_inputs(self, features: CharFeatures, starts: np.ndarray, lengths: np.ndarray) -> dict[str, np.ndarray]:
        """Return the padded model inputs (batch, chars + 2, ...) of the windows at `starts`, with special tokens."""
        positions = np.arange(-1, lengths.max() + 1)
        is_char = (positions >= 0) & (positions < lengths[:, None])
        rows = (starts[:, None] + positions)[is_char]
        inputs = {"attention_mask": (positions <= lengths[:, None]).astype(np.int64)}
        for name in ("input_ids", "char_types", "lexicon_ids", "lexicon_features"):
            values = getattr(features, name)
            inputs[name] = np.full((*is_char.shape, *values.shape[1:]), self.pad_token_id if name == "input_ids" else 0)
            inputs[name][is_char] = values[rows]
        inputs["input_ids"][:, 0] = self.cls_token_id
        inputs["input_ids"][np.arange(len(lengths)), lengths + 1] = self.sep_token_id
        return inputs


def build_label_resolver(labels: Sequence[str]) -> Callable[[str | None], str | None]:
    """Return a function that maps a name to itself if it is in `labels`, else to the only one that differs in case."""

    @cache
    def resolve_label(name: str | None) -> str | None:
        similar = [label for label in labels if name and label.lower() == name.lower()]
        return name if name in labels else similar[0] if len(similar) == 1 else None

    return resolve_label


def _enumerate_words(words: WordInput) -> Iterator[tuple[int, Any, Any]]:
    if isinstance(words, NamedWordList):
        yield from ((row.line, row.word, row.label) for row in words.rows)
    elif isinstance(words, Iterable):
        for number, item in enumerate(words.items() if isinstance(words, Mapping) else words, 1):
            word, labels = item if isinstance(item, tuple | list) and len(item) == 2 else (item, None)
            for label in (labels or [None]) if isinstance(labels, list | tuple | set) else [labels]:
                yield number, word, label
    else:
        raise TypeError(f"words must be a dict, a list or the path of a word list, not {type(words).__name__}")
