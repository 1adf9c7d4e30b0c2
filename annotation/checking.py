"""Finds likely annotation errors by comparing a corpus with itself."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from lebert.corpora.examples import Example, Task
from lebert.corpora.overlap import normalize_for_comparison
from lebert.inference_lebert import Tagger, split_batches
from lebert.lexicon_lebert import Lexicon, TextBatch, UserDictionary, UserEntry, find_rules
from lebert.wordlists_lebert import MAX_WORD_LENGTH

from .disagreements import find_disagreements
from .findings import Finding

# Many words have several parts of speech, so a POS tag is a conflict only if another is this many times as frequent.
MIN_POS_CONFLICT_RATIO = 20
MATCH_BATCH_CHARS = 1 << 17

# For each term and label, the example index, start and end of its spans.
type Occurrences = dict[str, dict[str, list[tuple[int, int, int]]]]


def check_examples(
    examples: Sequence[Example],
    tagger: Tagger | None = None,
    *,
    task: Task = "ner",
    split_names: Sequence[str] | None = None,
) -> list[Finding]:
    """Return the likely annotation errors of `examples`, grouped by kind, with the most likely first in each group.

    Args:
        examples: The examples of all splits.
        tagger: A model, whose confident disagreements come first.
        task: The task of `examples`.
        split_names: The split of each example. A text in two splits is an overlap, and twice in one a duplicate.
    """
    occurrences: Occurrences = defaultdict(lambda: defaultdict(list))
    for index, example in enumerate(examples):
        for span in example["spans"]:
            term = example["text"][span["start"] : span["end"]]
            occurrences[term][span["label"]].append((index, span["start"], span["end"]))
    return [
        *(find_disagreements(tagger, examples) if tagger is not None else ()),
        *_find_conflicts(occurrences, MIN_POS_CONFLICT_RATIO if task == "pos" else 1),
        *(_find_omissions(examples, occurrences) if task == "ner" else ()),
        *_find_repeated_texts(examples, split_names or [""] * len(examples)),
    ]


def _find_conflicts(occurrences: Occurrences, min_ratio: int) -> list[Finding]:
    """Report each span whose term more often has another label."""
    ranked = []
    for term, spans_by_label in occurrences.items():
        (usual_label, usual_spans), *others = sorted(spans_by_label.items(), key=lambda item: -len(item[1]))
        for label, spans in others:
            if (ratio := len(usual_spans) / len(spans)) >= min_ratio:
                message = f"{term!r} is {label} here ({len(spans)} in all) and {usual_label} in {len(usual_spans)}"
                ranked += [(-ratio, Finding("conflict", *span, message, usual_spans[0][0])) for span in spans]
    return [finding for _, finding in sorted(ranked)]


def _find_omissions(examples: Sequence[Example], occurrences: Occurrences) -> list[Finding]:
    """Report each occurrence outside all spans of a term that is labelled more often than not."""
    unlabelled = defaultdict(list)
    for index, start, end in _match_unlabelled_text(examples, list(occurrences)):
        unlabelled[examples[index]["text"][start:end]].append((index, start, end))
    ranked = []
    for term in unlabelled.keys() & occurrences.keys():
        matches, spans_by_label = unlabelled[term], occurrences[term]
        label, usual_spans = max(spans_by_label.items(), key=lambda item: len(item[1]))
        if (ratio := sum(map(len, spans_by_label.values())) / len(matches)) > 1:
            message = f"{term!r} is unlabelled here ({len(matches)} in all) and {label} in {len(usual_spans)}"
            ranked += [(-ratio, Finding("omission", *match, message, usual_spans[0][0])) for match in matches]
    return [finding for _, finding in sorted(ranked)]


def _match_unlabelled_text(examples: Sequence[Example], terms: list[str]) -> Iterator[tuple[int, int, int]]:
    """Yield the example index, start and end of the longest matches of `terms`, as a user dictionary matches."""
    entry, no_normalization = UserEntry("", None, is_rule=True), Lexicon([], [], [], [], 0, [], {}, {})
    dictionary = UserDictionary().with_entries((term, entry) for term in terms if len(term) <= MAX_WORD_LENGTH)
    texts = enumerate(map(_mask_spans, examples))
    for pairs in split_batches(texts, lambda pair: len(pair[1]) + 1, MATCH_BATCH_CHARS):
        batch = TextBatch([text for _, text in pairs], no_normalization)
        for start, end, _ in find_rules(batch, [dictionary]):
            row = batch.text_starts.searchsorted(start, "right") - 1
            offset = int(batch.text_starts[row])
            yield pairs[row][0], start - offset, end - offset


def _mask_spans(example: Example) -> str:
    chars = list(example["text"])
    for span in example["spans"]:
        chars[span["start"] : span["end"]] = "\0" * (span["end"] - span["start"])
    return "".join(chars)


def _find_repeated_texts(examples: Sequence[Example], split_names: Sequence[str]) -> list[Finding]:
    """Report overlaps and then duplicates, each with the texts whose copies have different spans first."""
    first_indices: dict[str, int] = {}
    ranked = []
    for index, example in enumerate(examples):
        key = normalize_for_comparison(example["text"])
        if key and (first := first_indices.setdefault(key, index)) != index:
            is_duplicate = split_names[first] == split_names[index]
            is_consistent = _count_terms(example) == _count_terms(examples[first])
            message = f"the same text occurs earlier with {'the same' if is_consistent else 'different'} spans"
            finding = Finding(
                "duplicate" if is_duplicate else "overlap", index, 0, len(example["text"]), message, first
            )
            ranked.append((is_duplicate, is_consistent, finding))
    return [finding for *_, finding in sorted(ranked)]


def _count_terms(example: Example) -> Counter[tuple[str, str]]:
    text = example["text"]
    return Counter((normalize_for_comparison(text[s["start"] : s["end"]]), s["label"]) for s in example["spans"])
