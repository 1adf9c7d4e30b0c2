"""The transformers tokenizer, and the vocabulary and lexicon that a new one starts with."""

import os
import re
import unicodedata
from collections.abc import Container, Iterable, Sequence
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import CommitInfo
from tokenizers import Encoding, Regex, Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import BatchEncoding, TokenizersBackend

from .configuration_lebert import bind_to_package
from .crf_lebert import CONTINUES_WORD, JOINS_NEXT, JOINS_PREVIOUS, build_span_constraints
from .features_lebert import CharEncoder
from .files_lebert import InputError, check_format_version
from .hub_lebert import push_model, save_tokenizer
from .lexicon_lebert import MAX_WORD_CLASSES, Lexicon, TextBatch, UserDictionary, find_rules
from .wordlists_lebert import MAX_WORD_LENGTH

bind_to_package(__name__)

# The tokenizer's own files have not changed since this version, so the code saved with any model can read them.
TOKENIZER_FORMAT_VERSION = 1
SPECIAL_TOKENS = {f"{name}_token": f"[{name.upper()}]" for name in ("unk", "sep", "pad", "cls", "mask")}
CHAR_FIELDS = ("char_types", "lexicon_ids", "lexicon_features", "allowed_states")

JIEBA_SOURCE = "the dictionary of jieba 0.42.1 (MIT licence)"
WHITESPACE_TOKEN = " "
QUOTES = dict.fromkeys("“”„‟〝〞「」『』", '"') | dict.fromkeys("‘’‚‛`", "'")
# Punctuation that Chinese BERT vocabularies lack, and the nearest that they have.
SUBSTITUTES = {"—": "-", "–": "-", "―": "-", "…": "⋯"}

LexiconEntry = tuple[str, str | None, int | None]  # word, class, count


class LEBertTokenizer(CharEncoder, TokenizersBackend):
    """One token for each character. Loads from a LEBERT model, or from a BERT checkpoint with the default lexicon.

    In addition to BERT's inputs it returns `char_types` (chars), `lexicon_ids` (chars, slots), `lexicon_features`
    (chars, slots, features) and, while it holds rules, `allowed_states` (chars, position tags, labels). All pad with 0.
    """

    vocab_files_names = {
        "vocab_file": "vocab.txt",
        "tokenizer_file": "tokenizer.json",
        "lexicon_file": "lexicon.json",
        "user_words_file": "user_words.json",
    }
    model_input_names = ["input_ids", "attention_mask", *CHAR_FIELDS]
    model = models.WordPiece
    _auto_class = "AutoTokenizer"

    def __init__(
        self,
        vocab: dict[str, int] | str | None = None,
        lexicon: Lexicon | None = None,
        labels: Sequence[str] = (),
        accepts_hints: bool = False,
        format_version: int | None = None,
        **kwargs: Any,
    ) -> None:
        files = {name: kwargs.pop(name, None) for name in self.vocab_files_names}
        vocabulary = build_char_vocabulary(vocab or files["vocab_file"], kwargs.get("name_or_path"))
        if format_version is not None or kwargs.get("must_be_saved"):
            check_format_version(format_version or TOKENIZER_FORMAT_VERSION)
            self.load_word_files(files["lexicon_file"], files["user_words_file"], kwargs.get("name_or_path"))
        else:
            self.lexicon = lexicon or build_lexicon(vocabulary, read_jieba_entries(), [JIEBA_SOURCE])[0]
            self.user_dictionary = UserDictionary()
        self.labels, self.accepts_hints = list(labels), accepts_hints

        # A checkpoint's other tokenizer settings describe word pieces, and may hold a local path.
        kept = {"name_or_path", "model_max_length", "padding_side", "truncation_side", *SPECIAL_TOKENS}
        settings = SPECIAL_TOKENS | {"model_max_length": 512} | {k: v for k, v in kwargs.items() if k in kept and v}
        self._tokenizer = _build_backend(vocabulary, settings)
        super().__init__(
            labels=self.labels,
            accepts_hints=accepts_hints,
            format_version=TOKENIZER_FORMAT_VERSION,
            split_special_tokens=True,
            **settings,
        )

    @classmethod
    def from_saved(cls, name_or_path: str | os.PathLike[str], **kwargs: Any) -> "LEBertTokenizer":
        """`from_pretrained` for a saved LEBERT model only: a missing lexicon is an error, and is not built."""
        return cls.from_pretrained(name_or_path, must_be_saved=True, **kwargs)

    def _encode_plus(
        self,
        text: Any,
        text_pair: Any = None,
        is_split_into_words: bool = False,
        return_tensors: Any = None,
        **kwargs: Any,
    ) -> BatchEncoding:
        if text_pair is not None:
            raise InputError("LEBertTokenizer takes single texts, not pairs")
        is_list = isinstance(text, list | tuple)
        is_batch = is_list and (not is_split_into_words or (bool(text) and not isinstance(text[0], str)))
        texts = [item if is_split_into_words else [item] for item in (text if is_batch else [text])]
        if not all(isinstance(words, list | tuple) and all(isinstance(w, str) for w in words) for words in texts):
            kind = "a list of words" if is_split_into_words else "a string"
            raise TypeError(f"expected {kind}, or a list of those, not {text!r:.60}")
        if not texts:
            return BatchEncoding({name: [] for name in self.model_input_names[:-1]})

        normalized = [[self.lexicon.normalize_for_vocabulary(word) for word in words] for words in texts]
        inputs = normalized if is_split_into_words else [words[0] for words in normalized]
        encoded = super()._encode_plus(inputs, is_split_into_words=is_split_into_words, **kwargs)
        word_starts = [0, *accumulate(len(word) for words in texts for word in words)]
        first_words = [0, *accumulate(map(len, texts))]
        text_indices = encoded.get("overflow_to_sample_mapping", range(len(texts)))
        rows = [
            _get_rows(encoding, word_starts[first_words[index] : first_words[index + 1]], is_split_into_words)
            for encoding, index in zip(encoded.encodings, text_indices, strict=True)
        ]
        encoded.update(self._gather_fields(texts, word_starts if is_split_into_words else None, rows))
        if not (is_batch or return_tensors or kwargs.get("return_overflowing_tokens")):
            # transformers keeps the batch axis of `length`.
            unbatched = {name: value if name == "length" else value[0] for name, value in encoded.items()}
            return BatchEncoding(unbatched, encoded.encodings)
        return encoded.convert_to_tensors(return_tensors)

    def _gather_fields(
        self, texts: list[Sequence[str]], word_starts: list[int] | None, token_rows: list[np.ndarray]
    ) -> dict[str, list[Any]]:
        """Return CHAR_FIELDS for each encoding, given its tokens' indices in the concatenated `texts`."""
        # Read once, since another thread can replace it.
        dictionary, batch = self.user_dictionary, TextBatch(["".join(words) for words in texts], self.lexicon)
        features = self.encode_chars(batch, [dictionary])
        if word_starts is not None:
            features.char_types[~np.isin(np.arange(len(batch.original)), word_starts)] |= CONTINUES_WORD
        # The last row is for special tokens and padding.
        tables = {name: getattr(features, name) for name in CHAR_FIELDS[:-1]}
        tables = {name: np.concatenate([x, np.zeros((1, *x.shape[1:]), int)]) for name, x in tables.items()}
        rules = np.array(find_rules(batch, [dictionary]), object).reshape(-1, 3) if dictionary.rule_count else None
        fields: dict[str, list[Any]] = {}
        for rows in token_rows:
            values, chars = {name: table[rows] for name, table in tables.items()}, np.flatnonzero(rows >= 0)
            # No path could satisfy the constraint of a grapheme cluster or a rule that truncation has split.
            values["char_types"][chars[:1]] &= ~JOINS_PREVIOUS
            values["char_types"][chars[-1:]] &= ~JOINS_NEXT
            if rules is not None:
                start, end = (rows[chars[0]], rows[chars[-1]] + 1) if len(chars) else (0, 0)
                complete = rules[rules[:, 0].searchsorted(start) : rules[:, 1].searchsorted(end, "right")]
                allowed = build_span_constraints(complete, start, end, self.labels)
                values["allowed_states"] = np.zeros((len(rows), *allowed.shape[1:]), int)
                values["allowed_states"][chars] = allowed
            for name, value in values.items():
                fields.setdefault(name, []).append(value.tolist())
        return fields

    def _pad(self, encoded_inputs: Any, *args: Any, padding_side: str | None = None, **kwargs: Any) -> Any:
        padded = super()._pad(encoded_inputs, *args, padding_side=padding_side, **kwargs)
        for name in CHAR_FIELDS:
            if name in padded and (missing_count := len(padded["input_ids"]) - len(padded[name])):
                rows = list(padded[name])
                padding = [np.zeros_like(rows[0] if rows else self("一")[name][0]).tolist()] * missing_count
                padded[name] = padding + rows if (padding_side or self.padding_side) == "left" else rows + padding
        return padded

    def _save_pretrained(
        self, save_directory: Any, file_names: tuple[str, ...], filename_prefix: str | None = None, **kwargs: Any
    ) -> tuple[str, ...]:
        saved = super()._save_pretrained(save_directory, file_names, filename_prefix=filename_prefix, **kwargs)
        prefix = f"{filename_prefix}-" if filename_prefix else ""
        lexicon_file = Path(save_directory, prefix + self.vocab_files_names["lexicon_file"])
        words_file = Path(save_directory, prefix + self.vocab_files_names["user_words_file"])
        self.lexicon.save(lexicon_file)
        self.user_dictionary.save(words_file)
        return (*saved, str(lexicon_file), str(words_file))

    def save_pretrained(self, save_directory: str | os.PathLike[str], *args: Any, **kwargs: Any) -> tuple[str, ...]:
        """Save the tokenizer in one atomic step. If `save_directory` holds a model, only data files are written."""
        return save_tokenizer(self, super().save_pretrained, Path(save_directory), *args, **kwargs)

    def push_to_hub(self, repo_id: str, **kwargs: Any) -> CommitInfo:
        """Upload the tokenizer and update the card's word lists. A model in `repo_id` keeps its own code."""
        return push_model(None, self, repo_id, **kwargs)


def _get_rows(encoding: Encoding, word_starts: list[int], is_split: bool) -> np.ndarray:
    """Return each token's index in the concatenated texts, or -1 for a special token or padding."""
    # The offsets of a pre-split text count from the start of each word.
    tokens = zip(encoding.word_ids, encoding.offsets, strict=True)
    return np.array([-1 if word is None else word_starts[word * is_split] + start for word, (start, _) in tokens], int)


def build_char_vocabulary(vocab: dict[str, int] | str | None, source: str | None = None) -> dict[str, int]:
    """Return BERT's `vocab`, a dict or a file, with a token for whitespace: the first unused one, or else a new one."""
    if not vocab:
        raise InputError(f"{source or 'LEBertTokenizer'}: no BERT vocabulary (vocab.txt or tokenizer.json)")
    vocabulary = dict(vocab) if isinstance(vocab, dict) else models.WordPiece.read_file(str(vocab))
    if WHITESPACE_TOKEN not in vocabulary:
        unused = sorted((index, token) for token, index in vocabulary.items() if re.fullmatch(r"\[unused\d+]", token))
        vocabulary[WHITESPACE_TOKEN] = vocabulary.pop(unused[0][1]) if unused else max(vocabulary.values()) + 1
    return vocabulary


def _build_backend(vocabulary: dict[str, int], settings: dict[str, Any]) -> Tokenizer:
    unknown, first, last = (str(settings[name]) for name in ("unk_token", "cls_token", "sep_token"))
    backend = Tokenizer(models.WordPiece(vocabulary, unk_token=unknown))
    backend.pre_tokenizer = pre_tokenizers.Split(Regex(r"[\s\S]"), "isolated")
    backend.post_processor = processors.BertProcessing((last, vocabulary[last]), (first, vocabulary[first]))
    backend.decoder = decoders.Fuse()
    return backend


def _keep_length(normalized: str, char: str) -> str:
    # Normalizing ㈱ gives several characters, which would shift every later offset.
    return normalized if len(normalized) == 1 else char


def _to_half_width(char: str) -> str:
    half_width = _keep_length(unicodedata.normalize("NFKC", char), char)
    return char if half_width.isspace() else half_width


@cache
def _build_matching_map() -> dict[str, str]:
    simplify, mapping = import_module("opencc").OpenCC("t2s").convert, {}
    for char in map(chr, range(0x30000)):
        if char.isspace():
            mapping[char] = WHITESPACE_TOKEN
        elif unicodedata.category(char) == "Cs":
            mapping[char] = "\ufffd"
        elif char.isprintable():
            lowercase = _to_half_width(char).lower()[0]
            mapping[char] = QUOTES.get(lowercase) or _keep_length(simplify(lowercase), lowercase)
    return {char: normalized for char, normalized in mapping.items() if normalized != char}


def _build_vocabulary_map(vocabulary: Container[str]) -> dict[str, str]:
    """Map each character to its nearest form in `vocabulary`. Full-width punctuation stays, as BERT learned it."""
    matching_map, mapping = _build_matching_map(), {}
    for char in sorted({*matching_map, *SUBSTITUTES, *map(chr, range(0xC0, 0x250))}):
        normalized = matching_map.get(char, char)
        unaccented = unicodedata.normalize("NFD", normalized)[0]
        forms = [
            _to_half_width(char) if char.isalnum() else char,
            normalized,
            SUBSTITUTES.get(char, char),
            unaccented,
            char,
        ]
        mapping[char] = normalized if char.isspace() else next((f for f in forms if f in vocabulary), normalized)
    return {char: normalized for char, normalized in mapping.items() if normalized != char}


def read_jieba_entries() -> list[LexiconEntry]:
    """Read jieba's dictionary. A saved tokenizer holds the result, and needs neither jieba nor OpenCC."""
    spec = find_spec("jieba")
    if spec is None or spec.origin is None:
        raise ImportError("a new tokenizer takes its lexicon from jieba: pip install jieba opencc")
    lines = Path(spec.origin).with_name("dict.txt").read_text(encoding="utf-8").splitlines()
    return [(word, word_class, int(count)) for word, count, word_class in map(str.split, lines)]


def build_lexicon(
    vocabulary: Container[str], entries: Iterable[LexiconEntry], sources: list[str], vector_words: Iterable[str] = ()
) -> tuple[Lexicon, list[int]]:
    """Return a lexicon, and for each of its words that has a vector, that word's index in `vector_words`.

    Of the `entries` that normalize to one word, the last that is spelled like it wins, or else the first.
    """
    lexicon = Lexicon([], [], [], [], 0, sources, _build_vocabulary_map(vocabulary), _build_matching_map())
    vector_indices: dict[str, int] = {}
    for index, word in enumerate(vector_words):
        if len(word) <= MAX_WORD_LENGTH:
            vector_indices.setdefault(lexicon.normalize_for_matching(word), index)
    properties: dict[str, tuple[str | None, int]] = dict.fromkeys(vector_indices, (None, 0))
    for word, word_class, count in entries:
        normalized = lexicon.normalize_for_matching(word)
        known_class, known_count = properties.get(normalized, (None, 0))
        if normalized == word or known_class is None:
            properties[normalized] = (word_class, known_count if count is None else count)
    lexicon.classes = list(dict.fromkeys(word_class for word_class, _ in properties.values() if word_class))
    if len(lexicon.classes) >= MAX_WORD_CLASSES:
        raise InputError(f"the word lists have {len(lexicon.classes)} labels; the limit is {MAX_WORD_CLASSES - 1}")
    class_ids = {word_class: index for index, word_class in enumerate([None, *lexicon.classes])}
    lexicon.words, lexicon.num_vectors = list(properties), len(vector_indices)
    lexicon.class_ids = [class_ids[word_class] for word_class, _ in properties.values()]
    lexicon.counts = [count for _, count in properties.values()]
    return lexicon, list(vector_indices.values())
