"""Active learning: selects the texts that are most worth labelling, in memory that does not grow with the input."""

import heapq
import logging
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, pairwise, tee
from typing import NamedTuple

import numpy as np

from lebert.files_lebert import InputError
from lebert.inference_lebert import InferenceState, Tagger

logger = logging.getLogger(__name__)

# A text is a near-duplicate of a selected text that contains this ratio of its character bigrams.
NEAR_DUPLICATE_RATIO = 0.8
# A longer text is valued by its entropy per this many characters, so that length alone does not select a document.
MAX_VALUED_LENGTH = 200
# Candidates are reduced to the requested count whenever this many more have accumulated, or twice that count.
MIN_POOL_SIZE = 4000
# The size of the hash table that sums each bigram's entropy over the input.
BUCKET_COUNT = 1 << 22
# The weight of a text's own entropy in a bigram's total, so that a bigram of only one text has a value above 0.
OWN_ENTROPY_WEIGHT = 0.01


class _Candidate[Item](NamedTuple):
    item: Item
    entropies: dict[str, float]  # of each character bigram
    buckets: np.ndarray  # (bigrams,), their indices in the hash table

    def compute_values(self, total_entropies: np.ndarray) -> dict[str, float]:
        """Return, for each bigram, the geometric mean of its entropy here and its total in the other texts."""
        entropies = np.array(list(self.entropies.values()))
        other_entropies = (total_entropies[self.buckets] - entropies).clip(min=0)
        values = np.sqrt(entropies * (other_entropies + OWN_ENTROPY_WEIGHT * entropies))
        return dict(zip(self.entropies, values.tolist(), strict=True))


def select_texts[Item](
    tagger: Tagger, items: Iterable[Item], count: int, get_text: Callable[[Item], str] = str
) -> list[Item]:
    """Return the `count` of `items` that are most worth labelling, the most valuable first.

    A character bigram is valuable if the model's tags for it are uncertain, both in its text and in many others. A
    text's value is that of its bigrams, less the value that they have in the texts already selected. Blank texts and
    near-duplicates are never selected, so there can be fewer than `count` results.

    Args:
        tagger: The current model.
        items: Texts, or any objects whose text `get_text` returns. They are read once.
        count: The number of items to select.
        get_text: Returns the text of an item.
    """
    if count < 1:
        raise InputError(f"the number of texts to select must be 1 or more, not {count}")
    pool: list[_Candidate[Item]] = []
    total_entropies = np.zeros(BUCKET_COUNT)
    for candidate in _iter_candidates(tagger, items, get_text):
        np.add.at(total_entropies, candidate.buckets, list(candidate.entropies.values()))
        pool.append(candidate)
        if len(pool) >= count + max(2 * count, MIN_POOL_SIZE):
            pool = _select_greedily(pool, count, total_entropies)
    selected = _select_greedily(pool, count, total_entropies)
    if len(selected) < count:
        logger.warning("selected %d texts, not %d: the input has no more distinct texts", len(selected), count)
    return [candidate.item for candidate in selected]


class _EntropyRecorder:
    def __init__(self, text: str) -> None:
        self.text, self.entropies = text, np.zeros(len(text))

    def __call__(self, start: int, marginals: np.ndarray) -> None:
        logs = np.log(marginals, out=np.zeros_like(marginals), where=marginals > 0)
        self.entropies[start : start + len(marginals)] = -(marginals * logs).sum((1, 2))

    def group_by_bigram(self) -> dict[str, float]:
        """Return each bigram's maximum entropy. Whitespace, letter case and the values of digits are ignored."""
        values = (self.entropies * min(1, MAX_VALUED_LENGTH / len(self.text))).tolist()
        pairs = zip(re.sub(r"\d", "0", self.text), values, strict=True)
        chars = [(char.lower(), value) for char, value in pairs if not char.isspace()]
        entropies: dict[str, float] = {}
        for (first, value), (second, _) in pairwise([*chars, ("", 0.0)]):
            entropies[first + second] = max(value, entropies.get(first + second, 0))
        return entropies


def _iter_candidates[Item](
    tagger: Tagger, items: Iterable[Item], get_text: Callable[[Item], str]
) -> Iterator[_Candidate[Item]]:
    jobs, inputs = tee((item, _EntropyRecorder(text)) for item in items if (text := get_text(item)).strip())
    states = tagger.predict_states(InferenceState(recorder.text, on_marginals=recorder) for _, recorder in inputs)
    for _, (item, recorder) in zip(states, jobs, strict=True):
        entropies = recorder.group_by_bigram()
        hashes = np.array([zlib.crc32(bigram.encode(errors="replace")) for bigram in entropies])
        yield _Candidate(item, entropies, hashes % BUCKET_COUNT)


def _select_greedily[Item](
    pool: list[_Candidate[Item]], count: int, total_entropies: np.ndarray
) -> list[_Candidate[Item]]:
    """Lazy greedy maximization: a value only decreases, so only the top of the heap needs an update."""
    pool_values = [candidate.compute_values(total_entropies) for candidate in pool]
    heap = [(-sum(values.values()), index) for index, values in enumerate(pool_values)]
    heapq.heapify(heap)
    selected: list[_Candidate[Item]] = []
    covered: dict[str, float] = {}
    postings: dict[str, list[dict[str, float]]] = defaultdict(list)
    while heap and len(selected) < count:
        _, index = heapq.heappop(heap)
        values = pool_values[index]
        gain = sum(max(value - covered.get(bigram, 0), 0) for bigram, value in values.items())
        if heap and (-gain, index) > heap[0]:
            heapq.heappush(heap, (-gain, index))
        elif not _is_near_duplicate(values, postings):
            selected.append(pool[index])
            for bigram, value in values.items():
                covered[bigram] = max(value, covered.get(bigram, 0))
                postings[bigram].append(values)
    return selected


def _is_near_duplicate(bigrams: dict[str, float], postings: dict[str, list[dict[str, float]]]) -> bool:
    """Prefix filtering: a text that lacks at most n of `bigrams` has one of the n + 1 rarest."""
    max_missing = len(bigrams) - int(np.ceil(NEAR_DUPLICATE_RATIO * len(bigrams)))
    rarest = sorted((postings.get(bigram, []) for bigram in bigrams), key=len)[: max_missing + 1]
    others = {id(other): other for other in chain.from_iterable(rarest)}
    return any(sum(bigram not in other for bigram in bigrams) <= max_missing for other in others.values())
