"""Simulates users' word lists from the training data alone, so that the model learns to weigh hints."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from random import Random

import numpy as np

from lebert.corpora.examples import Example
from lebert.features_lebert import Hint
from lebert.lexicon_lebert import Lexicon, TextBatch, UserEntry, WordMatcher
from lebert.wordlists_lebert import MAX_WORD_LENGTH

EMPTY_PROBABILITY = 0.45
UNLABELED_PROBABILITY = 0.1
NOISY_PROBABILITY = 0.7
IRRELEVANT_PROBABILITY, MAX_IRRELEVANT_RATIO = 0.2, 0.15
# In segmentation and POS every word is a span, but people list the rare ones.
MAX_RARE_COUNT, COMMON_WORDS_PROBABILITY = 2, 0.1

type Occurrences = dict[str, list[int]]  # each word's starts


class HintSimulator:
    """Samples, for each sentence, the part of one user's word list that occurs in it."""

    def __init__(self, examples: Sequence[Example], lexicon: Lexicon, labels: Sequence[str], task: str) -> None:
        self.lexicon, self.labels, self.task = lexicon, labels, task
        self.entries = {label: UserEntry("simulated", label, False) for label in [None, *labels]}
        self.sentence_counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for example in examples:
            for word, label in self._get_names(example):
                self.sentence_counts[word][label] += 1
        self.matcher = WordMatcher(list(self.sentence_counts))
        self.rare_words = {word for word, counts in self.sentence_counts.items() if counts.total() <= MAX_RARE_COUNT}

    def _get_names(self, example: Example) -> dict[tuple[str, str], None]:
        text = self.lexicon.normalize_for_matching(example["text"])
        spans = (span for span in example["spans"] if span["end"] - span["start"] <= MAX_WORD_LENGTH)
        return dict.fromkeys((text[span["start"] : span["end"]], span["label"]) for span in spans)

    def sample_hints(self, batch: TextBatch, examples: Sequence[Example], randoms: Sequence[Random]) -> list[Hint]:
        """Return hints for `batch`, which holds the texts of `examples`. Each example has its own random state."""
        with_lists = [index for index, random in enumerate(randoms) if random.random() >= EMPTY_PROBABILITY]
        with_irrelevant = [index for index in with_lists if randoms[index].random() < IRRELEVANT_PROBABILITY]
        names = _find_occurrences(self.matcher, batch, with_lists)
        words = _find_occurrences(self.lexicon.matcher, batch, with_irrelevant)
        hints = []
        for index in with_lists:
            random = randoms[index]
            listed = self._sample_names(examples[index], names[index], random)
            if index in words:
                # Lexicon words under one label, as in a list that was made for another purpose.
                label, ratio = random.choice(self.labels), random.random() * MAX_IRRELEVANT_RATIO
                listed += [(word, label) for word in words[index] if len(word) > 1 and random.random() < ratio]
            is_unlabeled = random.random() < (0.5 if self.task == "cws" else UNLABELED_PROBABILITY)
            occurrences = names[index] | words.get(index, {})
            for word, label in listed:
                entry = self.entries[None if is_unlabeled else label]
                hints += [Hint(start, start + len(word), entry) for start in occurrences[word]]
        return hints

    def _sample_names(self, example: Example, occurrences: Occurrences, random: Random) -> list[tuple[str, str]]:
        """Sample some of the example's own names, and as noise some names of other sentences that occur in it."""
        own = self._get_names(example)
        coverage, noise = random.random(), random.random() * (random.random() < NOISY_PROBABILITY)
        only_rare = self.task != "ner" and random.random() >= COMMON_WORDS_PROBABILITY
        listed = []
        for word in filter(self.rare_words.__contains__, occurrences) if only_rare else occurrences:
            for label, count in self.sentence_counts[word].items():
                is_own = (word, label) in own
                if (is_own and random.random() < coverage) or (count > is_own and random.random() < noise):
                    listed.append((word, label))
        return listed


def _find_occurrences(matcher: WordMatcher, batch: TextBatch, text_indices: list[int]) -> dict[int, Occurrences]:
    occurrences: dict[int, Occurrences] = {index: {} for index in text_indices}
    is_selected = np.isin(np.arange(len(batch.texts)), text_indices)
    for _, starts, word_indices in matcher.find_matches(batch) if text_indices else ():
        owners = batch.text_starts.searchsorted(starts, "right") - 1
        for owner, start, word_index in np.stack([owners, starts, word_indices], 1)[is_selected[owners]].tolist():
            occurrences[owner].setdefault(matcher.words[word_index], []).append(start)
    return occurrences
