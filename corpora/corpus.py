"""Validates a reader's examples for the task, and stores them in a `datasets.Dataset`."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from ..lexicon_lebert import trim_span
from .context import ParseContext, RawExample, RawSpan, SourceLocation, format_value
from .examples import WORD_LABEL, Example, Span, Task
from .script import to_simplified
from .streaming import take_batch

if TYPE_CHECKING:
    from datasets import Dataset

# Training and scoring hold a corpus as Python objects, of a few hundred bytes for each sentence and each span.
MAX_EXAMPLES, MAX_SPANS = 3_000_000, 15_000_000
_TASK_CONTENT = {"ner": "entities", "cws": "words without tags", "pos": "words with POS tags"}
_SURROGATE = re.compile("[\ud800-\udfff]")
_TRIM_WARNING = "span{s} trimmed of whitespace"


class Metadata(NamedTuple):
    """A record's other fields, and the scores of its spans by start and end."""

    fields: Mapping[str, object]
    scores: Mapping[tuple[int, int], float]


@dataclass(frozen=True)
class Corpus:
    """`examples` has the columns `text` and `spans`. Spans are sorted by start, and may overlap.

    `locations` has each example's first line or its document, which `format_location` appends to the source's name.
    If the source was read with `keep_metadata`, `metadata` has an item for each example.
    """

    examples: Dataset
    task: Task
    locations: Sequence[SourceLocation]
    metadata: Sequence[Metadata]

    def iter_scored_examples(self) -> Iterator[Example]:
        """Yield the examples, with a `score` in each span whose record states one. It needs `metadata`."""
        for example, (_, scores) in zip(self.examples, self.metadata, strict=True):
            for span in example["spans"] if scores else ():
                if (key := (span["start"], span["end"])) in scores:
                    span["score"] = scores[key]
            yield example


def build_corpus(raw_examples: Iterable[RawExample], context: ParseContext, is_prediction: bool = False) -> Corpus:
    """Consume `raw_examples`, and log the warnings of `context`.

    With `is_prediction`, the spans are a system's output and need not suit the task.
    """
    statistics, locations, metadata = _SpanStatistics(), [], []

    def iter_examples() -> Iterator[Example]:
        for raw in raw_examples:
            locations.append(raw.location)
            if context.keeps_metadata:
                scores = {trim_span(raw.text, span.start, span.end): score for span, score in raw.scores.items()}
                metadata.append(Metadata(raw.fields, scores))
            statistics.span_count += len(raw.spans)
            if len(locations) > MAX_EXAMPLES or statistics.span_count > MAX_SPANS:
                limits = f"{MAX_EXAMPLES:,} sentences or {MAX_SPANS:,} spans"
                raise context.build_error(raw.location, f"the corpus exceeds the limit of {limits}; use a part of it")
            yield _validate_example(raw, context, statistics, is_prediction)

    dataset = _build_dataset(iter_examples())
    if not statistics.has_text:
        raise context.build_error("", "contains no labelled text")
    source_task = context.source_task or statistics.infer_task()
    task = context.task or source_task
    if task == "ner" and source_task == "pos" and not context.source_task and not is_prediction:
        # Spans that cover their texts may still be entities.
        context.add_warning("", "corpus read as entities although its spans cover every character; see --task pos")
    elif task not in (source_task, "cws") and source_task != "ner" and not is_prediction:
        cause = f"contains {_TASK_CONTENT[source_task]}, which is incompatible with --task {task}"
        raise context.build_error("", f"{cause}; use --task {source_task}")
    if task != "ner":
        del context.warning_counts[_TRIM_WARNING]
    context.log_warnings()
    return Corpus(dataset, task, locations, metadata)


@dataclass
class _SpanStatistics:
    span_count: int = 0
    has_text: bool = False
    covers_all_text: bool = True
    has_tags: bool = False
    has_multiple_spans: bool = False

    def infer_task(self) -> Task:
        if not self.covers_all_text:
            return "ner"
        return "cws" if not self.has_tags else "pos" if self.has_multiple_spans else "ner"


def _validate_example(
    raw: RawExample, context: ParseContext, statistics: _SpanStatistics, is_prediction: bool
) -> Example:
    if _SURROGATE.search(raw.text + "".join(span.label for span in raw.spans)):
        raise context.build_error(raw.location, "contains an unpaired surrogate, which is not a character; remove it")
    raw_spans = _normalize_spans(raw, context)
    if statistics.covers_all_text and (cause := _find_coverage_error(raw.text, raw_spans)):
        statistics.covers_all_text = False
        if context.task in ("cws", "pos") and not is_prediction:
            advice = f"--task {context.task} needs each character in exactly one word (for entities, use --task ner)"
            raise context.build_error(raw.location, f"{cause}; {advice}")
    statistics.has_text = statistics.has_text or bool(raw.text.strip())
    statistics.has_tags = statistics.has_tags or any(span.label != WORD_LABEL for span in raw_spans)
    statistics.has_multiple_spans |= len(raw_spans) > 1
    spans: list[Span] = [
        {"start": start, "end": end, "label": WORD_LABEL if context.task == "cws" else label}
        for start, end, label, is_legal in raw_spans
        if is_legal or not context.strict
    ]
    return Example(text=to_simplified(raw.text) if context.simplify else raw.text, spans=spans)


def _find_coverage_error(text: str, spans: Sequence[RawSpan]) -> str | None:
    position = 0
    for start, end, _, _ in [*spans, RawSpan(len(text), len(text), "")]:
        if start < position:
            return f"{format_value(text[start:position])} is in two spans"
        if start > position and (gap := text[position:start].strip()):
            return f"{format_value(gap)} is in no span"
        position = end
    return None


def _normalize_spans(raw: RawExample, context: ParseContext) -> list[RawSpan]:
    """Sort and deduplicate the spans, and trim whitespace, at which the model cannot put a boundary."""
    spans = set()
    for span in raw.spans:
        start, end = trim_span(raw.text, span.start, span.end)
        if (start, end) != span[:2]:
            context.add_warning(raw.location, _TRIM_WARNING)
            span = span._replace(start=start, end=end)
        if span in spans:
            context.add_warning(raw.location, "duplicate span{s} dropped")
        elif span.start < span.end:
            spans.add(span)
    return sorted(spans)


def _build_dataset(examples: Iterator[Example]) -> Dataset:
    import pyarrow
    from datasets import Dataset, Features, List, Value

    span = {"start": Value("int64"), "end": Value("int64"), "label": Value("string")}
    schema = Features(text=Value("string"), spans=List(span)).arrow_schema
    batches, digest = [], hashlib.sha256()
    while rows := take_batch(examples, lambda example: len(example["text"]) + len(example["spans"])):
        # The serialized batch has no spare capacity, unlike the buffers that `from_pylist` grows.
        buffer = pyarrow.RecordBatch.from_pylist(rows, schema).serialize()
        batches.append(pyarrow.ipc.read_record_batch(buffer, schema))
        digest.update(buffer)
    # Without a fingerprint, `datasets` pickles the table to compute one.
    return Dataset(pyarrow.Table.from_batches(batches, schema), fingerprint=digest.hexdigest()[:32])
