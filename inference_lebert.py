"""Texts in, spans out, in NumPy: windows, batches, chunked decoding, and the call interface of every tagger."""

from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from itertools import accumulate, groupby, pairwise, tee
from numbers import Real
from operator import itemgetter
from statistics import fmean
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from .crf_lebert import (
    JOINS_NEXT,
    JOINS_PREVIOUS,
    MASK_VALUE,
    NUM_POSITION_TAGS,
    SINGLE,
    DecodedSpans,
    Lattice,
    build_char_constraints,
    build_span_constraints,
    find_probable_spans,
    mask_emissions,
)
from .features_lebert import CharEncoder, CharFeatures, TaggerConfig
from .files_lebert import InputError
from .lexicon_lebert import (
    LINE_BREAK,
    Rule,
    TextBatch,
    UserDictionary,
    UserEntry,
    find_rules,
    select_disjoint_spans,
    trim_span,
)
from .wordlists_lebert import MAX_WORD_LENGTH

Item = TypeVar("Item")
SpanDict = dict[str, Any]

SENTENCE_ENDS = "。！？!?；;\n\r"
CLOSING_MARKS = "”’」』）)》】\"'"
REGIONAL_INDICATORS = "".join(map(chr, range(0x1F1E6, 0x1F200)))
# A text that must be split anyway gets short windows: they are faster, and closer to the sentences of training.
# Sentences share a window only up to this size; at 128, joined CLUENER sentences lost 3 F1.
PREFERRED_WINDOW_SIZE = 48
OVERLAPPING_WINDOW_SIZE, WINDOW_MARGIN = 256, 32
# Windows are encoded and decoded one group at a time, which bounds the memory for any number of labels.
MAX_GROUP_TOKENS, MAX_GROUP_EMISSIONS = 32_768, 1 << 22
CHUNK_SIZE, CHUNK_CONTEXT, MAX_SPAN_LENGTH = 256, 32, 16_384

DEFAULT_OPTIONS = {
    "words": None,
    "label": None,
    "force": False,
    "encoding": None,
    "is_split_into_words": False,
    "delimiter": "",
    "ignore_labels": (),
    "threshold": None,
    "batch_size": None,
}
# The stock pipeline needs these to return complete spans of a long text; this one always does.
STOCK_OPTIONS = {"aggregation_strategy", "stride", "num_workers", "local_files_only"}


class Window(NamedTuple):
    """The encoder reads `start` to `end`. The kept ranges of a text's windows cover it exactly once."""

    start: int
    end: int
    keep_start: int
    keep_end: int


def get_window_size(config: TaggerConfig, tokenizer: CharEncoder) -> int:
    """Return the number of characters that the encoder reads at once."""
    return min(config.max_position_embeddings, tokenizer.model_max_length) - 2


def split_windows(text: str, size: int) -> Iterator[Window]:
    """Yield windows of at most `size` characters that end with a sentence, or overlap where no sentence ends."""
    if len(text) <= size:
        yield Window(0, len(text), 0, len(text))
        return
    preferred_size, margin = min(size, PREFERRED_WINDOW_SIZE), min(size // 4, WINDOW_MARGIN)
    start = keep_start = 0
    while len(text) - start > preferred_size:
        if end := _find_sentence_end(text, keep_start, start + preferred_size, start + size):
            yield Window(start, end, keep_start, end)
            start = keep_start = end
        elif len(text) - start <= size:
            break
        else:
            end = start + min(size, OVERLAPPING_WINDOW_SIZE)
            yield Window(start, end, keep_start, end - margin)
            start, keep_start = end - 2 * margin, end - margin
    if keep_start < len(text):
        yield Window(start, len(text), keep_start, len(text))


def _find_sentence_end(text: str, start: int, preferred: int, limit: int) -> int | None:
    """Return the end of the last sentence before `preferred`, or else of the first one before `limit`."""
    index = max([text.rfind(char, start, preferred) for char in SENTENCE_ENDS])
    if index < 0:
        index = min([i for char in SENTENCE_ENDS if (i := text.find(char, preferred, limit)) >= 0], default=-1)
    if index < 0:
        return None
    end = index + 1
    while end < min(limit, len(text)) and text[end] in SENTENCE_ENDS + CLOSING_MARKS:
        end += 1
    return end


def split_batches(
    items: Iterable[Item], get_size: Callable[[Item], int], target_size: int, max_batch_size: int | None = None
) -> Iterator[list[Item]]:
    """Yield consecutive items in lists whose sizes just reach `target_size`, or that have `max_batch_size` items."""
    batch, size = [], 0
    for item in items:
        batch.append(item)
        size += get_size(item)
        if size >= target_size or len(batch) == max_batch_size:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


class Chunk(NamedTuple):
    start: int  # the text index of the first row
    emissions: np.ndarray
    has_context: bool  # whether the first row only stands for the preceding span


class EmissionBuffer:
    """One text's emissions that are not decoded yet. It splits them into chunks that the CRF decodes side by side.

    A chunk ends where the CRF, looking both ways, is most certain that a span or an O ends, and not at a window's edge.
    """

    def __init__(self) -> None:
        self.remainder: np.ndarray | None = None
        self.start = 0
        self.previous_label: int | None = None

    def take_chunks(self, emissions: np.ndarray, transitions: np.ndarray, is_last: bool, min_size: int) -> list[Chunk]:
        """Append `emissions`, and return all that can be decoded now. Up to `min_size` characters are never split."""
        if self.remainder is not None:
            emissions = np.concatenate([self.remainder, emissions])
        chunks, taken = [], 0
        for end, label in _find_chunk_ends(emissions, transitions) if len(emissions) > min_size else ():
            chunks.append(self._create_chunk(emissions[taken:end], label))
            taken = end
        if is_last or len(emissions) - taken > MAX_SPAN_LENGTH:
            chunks.append(self._create_chunk(emissions[taken:], None))
            taken = len(emissions)
        self.remainder = emissions[taken:].copy() if taken < len(emissions) else None
        return chunks

    def _create_chunk(self, emissions: np.ndarray, last_label: int | None) -> Chunk:
        start, previous_label = self.start, self.previous_label
        self.start, self.previous_label = start + len(emissions), last_label
        if last_label is not None:
            emissions[-1] = mask_emissions(emissions[-1], np.arange(emissions.shape[2]) == last_label)
        if previous_label is None:
            return Chunk(start, emissions, False)
        context = np.full_like(emissions[:1], MASK_VALUE)
        context[0, SINGLE, previous_label] = 0
        return Chunk(start - 1, np.concatenate([context, emissions]), True)


def _find_chunk_ends(emissions: np.ndarray, transitions: np.ndarray) -> list[tuple[int, int]]:
    """Return, near every CHUNK_SIZE-th character, the end and the label of the most probable span or O."""
    width = 2 * CHUNK_CONTEXT
    strip_starts = range(CHUNK_SIZE - CHUNK_CONTEXT, len(emissions) - width, CHUNK_SIZE)
    if not strip_starts:
        return []
    strips = np.stack([emissions[start : start + width] for start in strip_starts])
    strips[:, [0, -1]] = 0  # any span can extend past the strip
    lattice = Lattice(np.concatenate(strips), np.full(len(strips), width), transitions)
    _, ends, labels, probabilities = lattice.decode_spans(include_outside=True)
    strip_indices, offsets = np.divmod(ends, width)
    central = np.flatnonzero(np.abs(offsets - CHUNK_CONTEXT) <= CHUNK_CONTEXT // 2)
    central = central[np.argsort(-probabilities[central], kind="stable")]
    best = central[np.unique(strip_indices[central], return_index=True)[1]]
    return [(strip_starts[strip_indices[index]] + int(offsets[index]), int(labels[index])) for index in best]


def decode_probable_spans(marginals: np.ndarray, threshold: float) -> DecodedSpans:
    """Return the spans of probability `threshold` or more in reading order, the more probable where two overlap."""
    spans = find_probable_spans(marginals, threshold)
    order = np.argsort(-spans.probabilities, kind="stable")
    offsets = list(zip(spans.starts[order].tolist(), spans.ends[order].tolist(), strict=True))
    indices = dict(zip(offsets, order.tolist(), strict=True))
    kept = [indices[span] for span in select_disjoint_spans(offsets)]
    return DecodedSpans(*(column[kept] for column in spans))


class Encoder(Protocol):
    """All that comes before the CRF, in PyTorch or in ONNX Runtime."""

    transitions: np.ndarray
    batch_tokens: int  # the size of batch that runs fastest
    # If set, a batch holds only windows of one length, so that no rounding depends on a window's padding.
    needs_equal_lengths: bool

    def compute_emissions(self, inputs: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the emissions and the adapter's attention (tokens, slots), if any, of the unpadded tokens."""


Match = tuple[int, int, UserEntry | None]  # start, end, and None for a word of the general lexicon


@dataclass(eq=False)
class InferenceState:
    """A text, and the results for it so far."""

    text: str
    words: Sequence[str] | None = None  # the text's parts, if it is pre-split
    # Set to a dict to record, for each character, its matches and the attention that it gave each.
    attention: dict[int, list[tuple[Match, float]]] | None = None
    # Called for consecutive parts of the text, with the first index and the marginals (chars, position tags, labels).
    on_marginals: Callable[[int, np.ndarray], None] | None = None
    spans: list[SpanDict] = field(default_factory=list)
    rules: list[Rule] = field(default_factory=list)
    is_boundary: np.ndarray | None = None  # (chars + 1,), for a pre-split text
    buffer: EmissionBuffer = field(default_factory=EmissionBuffer)
    encoded_length: int = 0


class SpanPredictor:
    """The work of one call. It modifies neither the model nor the tokenizer, so threads can share those."""

    def __init__(
        self,
        encoder: Encoder,
        config: TaggerConfig,
        tokenizer: CharEncoder,
        dictionaries: Sequence[UserDictionary],
        max_batch_size: int | None = None,
        threshold: float | None = None,
    ) -> None:
        self.encoder, self.config, self.tokenizer, self.threshold = encoder, config, tokenizer, threshold
        self.dictionaries, self.max_batch_size = dictionaries, max_batch_size
        self.labels, self.covers_text = config.span_labels, config.task != "ner"
        self.window_size = get_window_size(config, tokenizer)
        allowed = build_char_constraints(len(self.labels), self.covers_text, config.allow_line_breaks_in_spans)
        self.char_penalties = mask_emissions(np.zeros(1, np.float32), allowed)

    def predict(self, states: Iterable[InferenceState]) -> Iterator[InferenceState]:
        """Fill in the spans of each of `states`, and yield them in the order given."""
        jobs = ((state, window) for state in states for window in split_windows(state.text, self.window_size))
        group_tokens = min(MAX_GROUP_TOKENS, MAX_GROUP_EMISSIONS // self.char_penalties[0].size)
        for group in split_batches(jobs, lambda job: job[1].end - job[1].start + 2, group_tokens):
            windows = {state: [window for _, window in pairs] for state, pairs in groupby(group, itemgetter(0))}
            if nonempty := {state: windows[state] for state in windows if state.text}:
                self._find_constraints([state for state in nonempty if not state.encoded_length])
                self._decode(self._encode_group(nonempty))
            yield from (state for state in windows if state.encoded_length == len(state.text))

    def _find_constraints(self, states: list[InferenceState]) -> None:
        """Set the rules and the word boundaries of each text. One call has only pre-split texts, or none."""
        for state in states:
            if state.words is not None:
                state.is_boundary = np.zeros(len(state.text) + 1, bool)
                state.is_boundary[[0, *accumulate(map(len, state.words))]] = True
        if states and any(dictionary.rule_count for dictionary in self.dictionaries):
            batch = TextBatch([state.text for state in states], self.tokenizer.lexicon)
            masks = [state.is_boundary[:-1] for state in states if state.is_boundary is not None]
            is_boundary = np.append(np.concatenate(masks), True) if masks else None
            offsets = batch.text_starts.tolist()
            for start, end, labels in find_rules(batch, self.dictionaries, is_boundary):
                index = bisect_right(offsets, start) - 1
                states[index].rules.append((start - offsets[index], end - offsets[index], labels))
        for state in states:
            if state.is_boundary is not None and self.covers_text:
                # Each given word is one span, and a rule can only choose its label.
                boundaries = set(np.flatnonzero(state.is_boundary).tolist())
                if not self.config.allow_line_breaks_in_spans:
                    boundaries.update(match.start() for match in LINE_BREAK.finditer(state.text))
                rule_labels = {(start, end): labels for start, end, labels in state.rules}
                spans = (trim_span(state.text, *span) for span in pairwise(sorted(boundaries)))
                state.rules = [(start, end, rule_labels.get((start, end), [])) for start, end in spans if start < end]

    def _encode_group(self, windows: dict[InferenceState, list[Window]]) -> Iterator[tuple[InferenceState, Chunk]]:
        ranges = [_add_context(state.text, each[0].start, each[-1].end) for state, each in windows.items()]
        batch = TextBatch([s.text[slice(*r)] for s, r in zip(windows, ranges, strict=True)], self.tokenizer.lexicon)
        features = self.tokenizer.encode_chars(batch, self.dictionaries)
        # A text's index plus its offset is a row of `features`.
        offsets = [row - start for row, (start, _) in zip(batch.text_starts.tolist(), ranges, strict=True)]
        window_rows = np.array([window for each in windows.values() for window in each])
        window_rows += np.repeat(offsets, [len(each) for each in windows.values()])[:, None]
        emissions, attention = self._encode_windows(features, window_rows)
        char_types = features.char_types.copy()
        for (state, each), offset in zip(windows.items(), offsets, strict=True):
            if state.is_boundary is not None:
                start, end = each[0].keep_start, each[-1].keep_end
                self._join_words(char_types[start + offset : end + offset], ~state.is_boundary[start : end + 1])
        emissions += self.char_penalties[char_types]
        for (state, each), offset in zip(windows.items(), offsets, strict=True):
            start, state.encoded_length = each[0].keep_start, each[-1].keep_end
            if state.attention is not None and attention is not None:
                _record_attention(state, range(start, state.encoded_length), offset, features, attention)
            kept = self._apply_rules(state.rules, start, emissions[start + offset : state.encoded_length + offset])
            is_last = state.encoded_length == len(state.text)
            for chunk in state.buffer.take_chunks(kept, self.encoder.transitions, is_last, self.window_size):
                yield state, chunk

    def _encode_windows(self, features: CharFeatures, windows: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Run the encoder on `windows` (windows, 4), and return its outputs for each row of `features`."""
        dtype, attention = self.encoder.transitions.dtype, None
        emissions = np.zeros((len(features.input_ids), NUM_POSITION_TAGS, len(self.labels) + 1), dtype)
        token_counts = (windows[:, 1] - windows[:, 0] + 2).tolist()
        order = sorted(range(len(windows)), key=token_counts.__getitem__)
        for _, indices in groupby(order, lambda index: token_counts[index] * self.encoder.needs_equal_lengths):
            for batch in split_batches(
                indices, token_counts.__getitem__, self.encoder.batch_tokens, self.max_batch_size
            ):
                starts, ends, keep_starts, keep_ends = windows[batch].T
                inputs = self.tokenizer.build_inputs(features, starts, ends - starts)
                rows = starts[:, None] + np.arange(-1, inputs["input_ids"].shape[1] - 1)
                is_kept = (rows >= keep_starts[:, None]) & (rows < keep_ends[:, None])
                rows, is_kept = rows[is_kept], is_kept[inputs["attention_mask"] != 0]
                batch_emissions, batch_attention = self.encoder.compute_emissions(inputs)
                emissions[rows] = batch_emissions[is_kept]
                if batch_attention is not None:
                    attention = np.zeros(features.lexicon_ids.shape) if attention is None else attention
                    attention[rows] = batch_attention[is_kept]
        return emissions, attention

    def _join_words(self, char_types: np.ndarray, is_inside: np.ndarray) -> None:
        """Let no entity split a given word. In segmentation, the given words override grapheme clusters."""
        if self.covers_text:
            char_types &= ~(JOINS_PREVIOUS | JOINS_NEXT)
        else:
            char_types |= is_inside[:-1] * JOINS_PREVIOUS | is_inside[1:] * JOINS_NEXT

    def _apply_rules(self, rules: list[Rule], start: int, emissions: np.ndarray) -> np.ndarray:
        if not rules:
            return emissions
        end = start + len(emissions)
        rules = rules[bisect_right(rules, start, key=itemgetter(1)) : bisect_left(rules, end, key=itemgetter(0))]
        return mask_emissions(emissions, build_span_constraints(rules, start, end, self.labels))

    def _decode(self, jobs: Iterable[tuple[InferenceState, Chunk]]) -> None:
        if not (jobs := list(jobs)):
            return
        lengths = np.array([len(chunk.emissions) for _, chunk in jobs])
        lattice = Lattice(np.concatenate([chunk.emissions for _, chunk in jobs]), lengths, self.encoder.transitions)
        first_rows = lengths.cumsum() - lengths
        if self.threshold is not None or any(state.on_marginals for state, _ in jobs):
            marginals = lattice.compute_marginals()
            for (state, chunk), row in zip(jobs, first_rows.tolist(), strict=True):
                if state.on_marginals:
                    rows = slice(row + chunk.has_context, row + len(chunk.emissions))
                    state.on_marginals(chunk.start + chunk.has_context, marginals[rows])
        starts, ends, labels, scores = (
            lattice.decode_spans() if self.threshold is None else decode_probable_spans(marginals, self.threshold)
        )
        shifts = np.repeat([chunk.start for _, chunk in jobs] - first_rows, lengths)[starts]
        firsts = starts.searchsorted(first_rows + [chunk.has_context for _, chunk in jobs]).tolist()
        lasts = starts.searchsorted(first_rows + lengths).tolist()
        names = np.array(self.labels, object)[labels - 1]
        spans = list(zip(*(column.tolist() for column in (names, starts + shifts, ends + shifts, scores)), strict=True))
        for (state, _), first, last in zip(jobs, firsts, lasts, strict=True):
            text = state.text
            state.spans += [
                {"entity_group": label, "word": text[start:end], "start": start, "end": end, "score": score}
                for label, start, end, score in spans[first:last]
            ]


def _add_context(text: str, start: int, end: int) -> tuple[int, int]:
    """Widen a range, so that a word which its edges split is still matched."""
    start = max(start - MAX_WORD_LENGTH, 0)
    if text[start] in REGIONAL_INDICATORS:
        # Flags are pairs, which count from the start of their run.
        start -= (start - len(text[:start].rstrip(REGIONAL_INDICATORS))) % 2
    return start, end + MAX_WORD_LENGTH


def _record_attention(
    state: InferenceState, indices: range, offset: int, features: CharFeatures, attention: np.ndarray
) -> None:
    assert state.attention is not None
    rows = slice(indices.start + offset, indices.stop + offset)
    slots = features.match_indices[rows]
    spans = (features.match_spans[slots] - offset).tolist()
    for index, *columns in zip(indices, slots.tolist(), spans, attention[rows].tolist(), strict=True):
        state.attention[index] = [
            ((start, end, features.hints[match - 1].entry if match <= len(features.hints) else None), weight)
            for match, (start, end), weight in zip(*columns, strict=True)
            if match
        ]


class Tagger(ABC):
    """Finds spans in text of any length: `{"entity_group", "word", "start", "end", "score"}`, in reading order.

    One text gives a list of spans. A list or a data set (of texts, or with a `text` column) gives one such list for
    each text, and a generator or a streaming data set gives them lazily. The options, at creation or for one call:

    Args:
        words, label, force, encoding: As for `tokenizer.add_words`, but the tokenizer stays unchanged.
        is_split_into_words: Each text is a list of words, which no span splits. Offsets count in
            `delimiter.join(words)`.
        ignore_labels: Labels whose spans are omitted.
        threshold: Return the entities of at least this probability, the more probable where two overlap, instead of
            the Viterbi path. A low value raises recall, and a high one precision.
        batch_size: The maximum number of windows in a batch. The number of characters is limited in any case.
    """

    tokenizer: CharEncoder

    @property
    @abstractmethod
    def config(self) -> TaggerConfig:
        """The model's configuration."""

    @abstractmethod
    def _create_encoder(self) -> Encoder: ...

    @abstractmethod
    def _get_default_options(self) -> dict[str, Any]: ...

    def __call__(self, inputs: Any, **options: Any) -> Any:
        options = self._resolve_options(options)
        is_single, items = _parse_inputs(inputs, options["is_split_into_words"])
        states = self._forward((self.preprocess(item, **options) for item in items), **options)
        return _format_output((self.postprocess(state, **options) for state in states), inputs, is_single)

    def cut(self, inputs: Any, **options: Any) -> Any:
        """Like a call, but each text gives a list of its words. It needs a segmentation or POS model."""
        if self.config.task == "ner":
            raise InputError("cut needs a segmentation or POS model, and this model finds entities")
        is_single, _ = _parse_inputs(inputs, self._resolve_options(options)["is_split_into_words"])
        results = [self(inputs, **options)] if is_single else self(inputs, **options)
        return _format_output(([span["word"] for span in spans] for spans in results), inputs, is_single)

    def explain(self, inputs: Any, **options: Any) -> Any:
        """Like a call, but each text gives `{"text", "spans", "removed"}`.

        Each span lists its `matches`, and says whether the user dictionary `changed` it. `removed` holds the spans
        that the model finds only without the user dictionary.
        """
        options = self._resolve_options(options)
        is_single, items = _parse_inputs(inputs, options["is_split_into_words"])
        predictor = self._create_predictor(self._get_dictionaries(options), options)
        states, baselines = tee(self.preprocess(item, **options) for item in items)
        predicted = predictor.predict(InferenceState(state.text, state.words, attention={}) for state in states)
        pairs = zip(predicted, self._create_predictor([], options).predict(baselines), strict=True)
        return _format_output((_explain_text(*pair, predictor) for pair in pairs), inputs, is_single)

    def predict_states(self, states: Iterable[InferenceState], **options: Any) -> Iterator[InferenceState]:
        """Like a call, but fill in and yield `states`, whose `on_marginals` can observe the CRF's probabilities."""
        return self._forward(states, **self._resolve_options(options))

    # The three steps have the names that transformers' `Pipeline` gives them.
    def preprocess(self, item: Any, **options: Any) -> InferenceState:
        """Validate one input."""
        if options["is_split_into_words"]:
            if not isinstance(item, list | tuple) or not all(isinstance(word, str) for word in item):
                raise TypeError(f"with is_split_into_words, a text is a list of strings, not {item!r:.60}")
            words = [part for word in item for part in (options["delimiter"], word)][1:]
            return InferenceState("".join(words), words)
        text = item if isinstance(item, str) or not isinstance(item, Mapping) else item.get("text", item)
        if not isinstance(text, str):
            raise TypeError(f"expected a string or a row with a `text` column, not {type(text).__name__} {text!r:.60}")
        return InferenceState(text)

    def _forward(self, states: Iterable[InferenceState], **options: Any) -> Iterator[InferenceState]:
        return self._create_predictor(self._get_dictionaries(options), options).predict(states)

    def postprocess(self, state: InferenceState, **options: Any) -> list[SpanDict]:
        """Return one text's spans."""
        ignored = options["ignore_labels"]
        return [span for span in state.spans if span["entity_group"] not in ignored] if ignored else state.spans

    def _resolve_options(self, options: dict[str, Any]) -> dict[str, Any]:
        options = DEFAULT_OPTIONS | self._get_default_options() | validate_options(options)
        validate_threshold(options["threshold"], self.config.task)
        return options

    def _get_dictionaries(self, options: dict[str, Any]) -> list[UserDictionary]:
        if options["words"] is None:
            return [self.tokenizer.user_dictionary]
        arguments = (options[name] for name in ("words", "label", "force", "encoding"))
        entries = self.tokenizer.create_entries(*arguments, default_source="this call")  # type: ignore[misc]
        return [self.tokenizer.user_dictionary, UserDictionary().with_entries(entries)]

    def _create_predictor(self, dictionaries: list[UserDictionary], options: dict[str, Any]) -> SpanPredictor:
        settings = options["batch_size"], options["threshold"]
        return SpanPredictor(self._create_encoder(), self.config, self.tokenizer, dictionaries, *settings)


def validate_options(options: dict[str, Any]) -> dict[str, Any]:
    """Return the `options` that a `Tagger` uses, and raise a TypeError for an unknown one."""
    if unknown := options.keys() - DEFAULT_OPTIONS.keys() - STOCK_OPTIONS:
        raise TypeError(f"unknown option {min(unknown)!r}; the options are {', '.join(DEFAULT_OPTIONS)}")
    return {name: value for name, value in options.items() if name in DEFAULT_OPTIONS}


def validate_threshold(threshold: Any, task: str) -> None:
    """Raise `InputError` unless `threshold` is None, or is a positive probability and `task` is ner."""
    if threshold is None:
        return
    if isinstance(threshold, bool) or not isinstance(threshold, Real) or not 0 < float(threshold) <= 1:
        raise InputError(f"threshold must be a probability above 0 and at most 1, not {threshold!r:.40}")
    if task != "ner":
        raise InputError(f"threshold applies to entities; a {task} model's words must cover the whole text")


def _parse_inputs(inputs: Any, is_split: bool) -> tuple[bool, Iterable[Any]]:
    """Return whether `inputs` is a single text, and the texts."""
    is_words = is_split and isinstance(inputs, list | tuple) and bool(inputs) and isinstance(inputs[0], str)
    if is_words or isinstance(inputs, str | Mapping):
        return True, [inputs]
    # transformers' KeyDataset can be indexed and has no __iter__.
    if isinstance(inputs, bytes | bytearray) or not isinstance(inputs, Iterable | Sized):
        raise TypeError(f"expected a text, a list of texts or a data set, not {type(inputs).__name__}")
    for index, item in enumerate(inputs if isinstance(inputs, list | tuple) and not is_split else ()):
        if not isinstance(item, str | Mapping):
            raise TypeError(f"item {index} is {type(item).__name__}, not a string; for words, is_split_into_words=True")
    return False, inputs  # type: ignore[return-value]


def _format_output(results: Iterator[Any], inputs: Any, is_single: bool) -> Any:
    if is_single:
        return next(results)
    return list(results) if isinstance(inputs, Sized) else results


def _explain_text(state: InferenceState, baseline: InferenceState, predictor: SpanPredictor) -> dict[str, Any]:
    get_key = itemgetter("start", "end", "entity_group")
    before, after = set(map(get_key, baseline.spans)), set(map(get_key, state.spans))
    rule_spans, spans = {rule[:2] for rule in state.rules}, []
    for span in state.spans:
        weights: dict[Match, list[float]] = {}
        for index in range(span["start"], span["end"]):
            for match, weight in (state.attention or {}).get(index, ()):
                weights.setdefault(match, []).append(weight)
        if (span["start"], span["end"]) in rule_spans:
            # A rule holds also where no adapter has seen it.
            word = predictor.tokenizer.lexicon.normalize_for_matching(span["word"])
            for entry in (
                e for dictionary in predictor.dictionaries for e in dictionary.get_entries(word) if e.is_rule
            ):
                weights.setdefault((span["start"], span["end"], entry), [])
        matches = [_format_match(state.text, *match, each) for match, each in weights.items()]
        spans.append(span | {"changed": get_key(span) not in before, "matches": matches})
    return {"text": state.text, "spans": spans, "removed": [s for s in baseline.spans if get_key(s) not in after]}


def _format_match(text: str, start: int, end: int, entry: UserEntry | None, weights: list[float]) -> dict[str, Any]:
    return {
        "word": text[start:end],
        "start": start,
        "end": end,
        "kind": "lexicon" if entry is None else "rule" if entry.is_rule else "hint",
        "source": "lexicon" if entry is None else entry.source,
        "label": entry and entry.label,
        "weight": fmean(weights) if weights else None,
    }
