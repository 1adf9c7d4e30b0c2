"""Groups unmatched spans into errors, and classifies each error."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Literal, NamedTuple

from .alignment import AlignedSentence, SpanKey

ErrorKind = Literal["missed", "spurious", "label", "boundary"]
ERROR_KIND_NAMES: dict[ErrorKind, str] = {
    "missed": "missed",
    "spurious": "spurious",
    "label": "wrong label",
    "boundary": "wrong boundary",
}
# The gold and the predicted label of one character range; None on a side that has no span with these boundaries.
LabelPair = tuple[str | None, str | None]


class SpanError(NamedTuple):
    """A maximal group of overlapping unmatched spans: a word that is split in two is one error, not three."""

    sentence_index: int
    gold: list[SpanKey]
    predicted: list[SpanKey]

    @property
    def kind(self) -> ErrorKind:
        if not self.predicted:
            return "missed"
        if not self.gold:
            return "spurious"
        return "boundary" if any(None in pair for pair in self.label_pairs) else "label"

    @property
    def label_pairs(self) -> list[LabelPair]:
        return [pair for _, _, pair in self.located_pairs]

    @property
    def located_pairs(self) -> list[tuple[int, int, LabelPair]]:
        """The start offset, end offset and labels of each item that this error adds to the confusion matrix."""
        labels: dict[tuple[int, int], tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for side, spans in enumerate((self.gold, self.predicted)):
            for start, end, label in spans:
                labels[start, end][side].append(label)
        return [(*offsets, pair) for offsets, sides in labels.items() for pair in zip_longest(*sides)]


def find_errors(sentences: Sequence[AlignedSentence]) -> Iterator[SpanError]:
    """Yield the errors of `sentences`, ordered by sentence index and start offset."""
    for index, (_, gold, predicted, _) in enumerate(sentences):
        errors: list[SpanError] = []
        max_end = 0
        for span in sorted(gold ^ predicted):
            if span.start >= max_end:
                errors.append(SpanError(index, [], []))
            (errors[-1].gold if span in gold else errors[-1].predicted).append(span)
            max_end = max(max_end, span.end)
        yield from errors


def count_label_pairs(sentences: Sequence[AlignedSentence], errors: Sequence[SpanError]) -> Counter[LabelPair]:
    """Return the confusion matrix. Each gold span and each predicted span is counted in exactly one pair."""
    pair_counts: Counter[LabelPair] = Counter(pair for error in errors for pair in error.label_pairs)
    pair_counts.update((span.label, span.label) for _, gold, predicted, _ in sentences for span in gold & predicted)
    return pair_counts
