"""Distant supervision: labels text with the matches of a term list, and selects the sentences to train on."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from random import Random
from statistics import median
from typing import NamedTuple

import numpy as np

from lebert.inference_lebert import MAX_GROUP_TOKENS, split_batches
from lebert.lexicon_lebert import (
    Lexicon,
    TextBatch,
    UserDictionary,
    find_user_words,
    iterate_spans,
    select_disjoint_spans,
)

# For each character of a match that a path tags otherwise.
MATCH_PENALTY = 4.0
MIN_MATCHES_PER_TERM, MIN_MATCHED_SENTENCES = 2, 3500
UNLABELED_SENTENCE_RATIO = 0.15


class TermMatch(NamedTuple):
    start: int
    end: int
    term: str  # normalized


class MatchedText(NamedTuple):
    text: str
    matches: list[TermMatch]


def find_term_matches(texts: Iterable[str], terms: UserDictionary, lexicon: Lexicon) -> list[MatchedText]:
    """Return each text with its longest matches of `terms`, except those inside a longer word of `lexicon`."""
    results = []
    for group in split_batches(texts, len, MAX_GROUP_TOKENS):
        batch, matched = TextBatch(group, lexicon), [MatchedText(text, []) for text in group]
        # For each index, the largest end of a lexicon word that starts there, and of one that starts before it.
        word_ends = np.zeros(len(batch.original), int)
        for length, starts, _ in lexicon.matcher.find_matches(batch):
            word_ends[starts] = starts + length
        earlier_word_ends = np.append(0, np.maximum.accumulate(word_ends))
        for start, end in select_disjoint_spans(iterate_spans(find_user_words(batch, [terms], rules_only=False))):
            if word_ends[start] <= end and earlier_word_ends[start] < end:
                index = batch.text_starts.searchsorted(start, "right") - 1
                offset = int(batch.text_starts[index])
                matched[index].matches.append(TermMatch(start - offset, end - offset, batch.normalized[start:end]))
        results += matched
    return results


def select_sentences(sentences: Sequence[MatchedText], random: Random) -> list[MatchedText]:
    """Return, in random order, the sentences that hold each term's first matches, and a few without any match.

    The ratio of entities that are matched then depends little on the list's coverage.
    """
    counts: Counter[str] = Counter()
    by_rank: defaultdict[int, list[MatchedText]] = defaultdict(list)
    for sentence in random.sample(sentences, len(sentences)):
        counts.update(terms := {match.term for match in sentence.matches})
        by_rank[min((counts[term] for term in terms), default=0)].append(sentence)
    unmatched, selected = by_rank.pop(0, []), list[MatchedText]()
    for rank in sorted(by_rank):
        limit = None if rank <= MIN_MATCHES_PER_TERM else max(MIN_MATCHED_SENTENCES - len(selected), 0)
        selected += by_rank[rank][:limit]
    return add_unlabeled_sentences(selected, unmatched, random)


def add_unlabeled_sentences[T](labeled: Sequence[T], unlabeled: Sequence[T], random: Random) -> list[T]:
    """Return, in random order, the `labeled` sentences and a sample of the `unlabeled` ones."""
    count = min(round(UNLABELED_SENTENCE_RATIO * len(labeled)), len(unlabeled))
    return random.sample([*labeled, *random.sample(unlabeled, count)], len(labeled) + count)


def compute_term_penalties(sentences: Iterable[MatchedText]) -> dict[str, float]:
    """Return, for each matched term, the penalty for each character of a match that a path tags otherwise."""
    counts = Counter(match.term for sentence in sentences for match in sentence.matches)
    median_count = median(counts.values() or [1])
    # A frequent term is often a common word or a part of a longer name, and says little about unlisted names.
    return {term: MATCH_PENALTY / max(count / median_count, 1) ** 0.5 for term, count in counts.items()}
