"""Turns a term list and raw text into partially labelled training data."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from random import Random

from lebert.corpora.examples import Example, Span
from lebert.features_lebert import NamedWordList, build_label_resolver
from lebert.files_lebert import InputError
from lebert.lexicon_lebert import Lexicon, UserDictionary, UserEntry
from lebert.training.data import MAX_LABELS, CorpusExample
from lebert.training.partial_labels import PartialExample
from lebert.training.raw_text import split_sentences
from lebert.training.term_matching import (
    MATCH_PENALTY,
    MatchedText,
    compute_term_penalties,
    find_term_matches,
    select_sentences,
)
from lebert.wordlists_lebert import MAX_WORD_LENGTH

logger = logging.getLogger(__name__)

MIN_MATCHED_TERMS = 10
HELD_OUT_TERM_RATIO, MAX_HELD_OUT_TERMS = 0.1, 200

type Term = tuple[str, str]  # a word and its label


def collect_terms(word_lists: Sequence[NamedWordList], known_labels: Collection[str]) -> list[Term]:
    """Return the entries that have a label. Labels that differ only in case become one, as in `known_labels`."""
    rows = [row for word_list in word_lists for row in word_list.rows]
    resolve_label, spellings = build_label_resolver(list(known_labels)), dict[str, str]()
    terms = [
        (row.word, resolve_label(row.label) or spellings.setdefault(row.label.lower(), row.label))
        for row in rows
        if row.label
    ]
    names = ", ".join(word_list.name for word_list in word_lists)
    if not terms:
        raise InputError(f"{names}: 0 of the {len(rows):,} entries have a label; give one with --lexicon_label")
    if (label_count := len({*known_labels, *spellings.values()})) > MAX_LABELS:
        raise InputError(f"{names}: the model would have {label_count:,} labels; the limit is {MAX_LABELS}")
    if len(terms) < len(rows):
        message = "%d entries of --lexicon have no label, so they only join the lexicon; --lexicon_label gives them one"
        logger.warning(message, len(rows) - len(terms))
    return terms


class TermLabeler:
    """Labels `raw_texts` with the matches of `terms`, and of the names in `labeled` that have one of their labels."""

    def __init__(
        self, terms: Sequence[Term], raw_texts: Sequence[str], labeled: Sequence[Example], lexicon: Lexicon, seed: int
    ) -> None:
        self.lexicon, self.random, self.labels = lexicon, Random(seed), {label for _, label in terms}
        self.seed = seed
        names = [
            (example["text"][span["start"] : span["end"]].strip(), span["label"])
            for example in labeled
            for span in example["spans"]
            if span["label"] in self.labels and span["end"] - span["start"] <= MAX_WORD_LENGTH
        ]
        self.labeled_names = {lexicon.normalize_for_matching(word) for word, _ in names}
        entries = {label: UserEntry("term list", label, False) for label in self.labels}
        self.dictionary = UserDictionary().with_entries(
            (lexicon.normalize_for_matching(word), entries[label]) for word, label in [*terms, *names] if word
        )
        self.sentences = find_term_matches(split_sentences(raw_texts), self.dictionary, lexicon)
        self.penalties = compute_term_penalties(self.sentences)
        self._check_matches(terms)

    def _check_matches(self, terms: Sequence[Term]) -> None:
        listed = {(self.lexicon.normalize_for_matching(word), label) for word, label in terms}
        matched = {(word, label) for word, label in listed if word in self.penalties}
        matched_count, term_count = (len({word for word, _ in pairs}) for pairs in (matched, listed))
        summary = f"{matched_count:,} of the {term_count:,} terms occur in the {len(self.sentences):,} sentences"
        if matched_count < MIN_MATCHED_TERMS:
            raise InputError(f"only {summary} of --raw_text; training needs at least {MIN_MATCHED_TERMS}")
        counts = Counter(label for _, label in matched)
        by_label = ", ".join(f"{label} {counts[label]:,}" for label in sorted(self.labels))
        logger.warning("%s of --raw_text: %s", summary, by_label)

    def hold_out_terms(self) -> list[CorpusExample]:
        """Treat some terms as unlisted. Remove one sentence for each, and return those, labelled with that term."""
        candidates = sorted(self.penalties.keys() - self.labeled_names) or sorted(self.penalties)
        count = min(max(round(HELD_OUT_TERM_RATIO * len(candidates)), 1), MAX_HELD_OUT_TERMS)
        held_out, occurrences = set(self.random.sample(candidates, count)), dict[str, MatchedText]()
        for text, matches in self.random.sample(self.sentences, len(self.sentences)):
            for match in matches:
                if match.term in held_out:
                    occurrences.setdefault(match.term, MatchedText(text, [match]))
        held_out_texts = {sentence.text for sentence in occurrences.values()}
        self.sentences = [
            MatchedText(text, [match for match in matches if match.term not in held_out])
            for text, matches in self.sentences
            if text not in held_out_texts
        ]
        validation = [CorpusExample(**self._to_example(sentence)) for sentence in occurrences.values()]
        self.dictionary = self.dictionary.without_words((term, None) for term in held_out)
        if not any(sentence.matches for sentence in self.sentences):
            raise InputError(f"all matches are in the {len(held_out_texts)} held-out sentences; give more --raw_text")
        return validation

    def sample_texts(self, count: int) -> list[str]:
        """Return at most `count` random sentences, with or without matches."""
        return [each.text for each in Random(self.seed).sample(self.sentences, min(count, len(self.sentences)))]

    def label_sentences(self) -> list[PartialExample]:
        """Return the sentences to train on, in random order."""
        return [self._to_partial(sentence) for sentence in select_sentences(self.sentences, self.random)]

    def label_texts(self, texts: Sequence[str]) -> list[PartialExample]:
        """Return other `texts` with their matches."""
        return [self._to_partial(sentence) for sentence in find_term_matches(texts, self.dictionary, self.lexicon)]

    def _to_example(self, sentence: MatchedText) -> Example:
        """A match of a term with several labels gets one of them at random."""
        spans = [
            Span(start=start, end=end, label=str(self.random.choice(self.dictionary.get_entries(term)).label))
            for start, end, term in sentence.matches
        ]
        return Example(text=sentence.text, spans=spans)

    def _to_partial(self, sentence: MatchedText) -> PartialExample:
        penalties = [self.penalties.get(match.term, MATCH_PENALTY) for match in sentence.matches]
        return PartialExample(self._to_example(sentence), penalties, {})
