"""Turns examples into the model's inputs, again in each epoch, since each epoch samples other word lists."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from random import Random
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from lebert import LEBertConfig, LEBertTokenizer
from lebert.corpora.examples import Example, Span
from lebert.crf_lebert import IGNORE_INDEX
from lebert.inference_lebert import get_window_size, split_windows
from lebert.lexicon_lebert import TextBatch, trim_span
from lebert.training.simulation import HintSimulator

# A model that only ever sees single sentences does worse on a paragraph.
JOIN_PROBABILITY = 0.3


class LabeledWindow(NamedTuple):
    """One window of an example. `example` has the spans that lie completely inside it."""

    example: Example
    tag_ids: np.ndarray


class TrainingSample(NamedTuple):
    window_index: int
    is_joined: bool  # whether it forms one text with the other such samples of its batch
    hint_seed: int


class TrainingDataset(Dataset[TrainingSample]):
    """Indexed by (epoch, index), so that a sample depends on nothing that a resumed run or another rank lacks."""

    max_joined_length = math.inf  # a limit below the window size

    def __init__(
        self,
        examples: Sequence[Example],
        tokenizer: LEBertTokenizer,
        config: LEBertConfig,
        seed: int,
        raw_texts: Sequence[str] = (),
    ) -> None:
        self.tokenizer, self.seed, self.dictionaries = tokenizer, seed, [tokenizer.user_dictionary]
        self.window_size = size = get_window_size(config, tokenizer)
        self.windows = [window for example in examples for window in _split_example(example, size, config)]
        self._add_unlabeled(raw_texts)
        self.simulator = None
        if config.accepts_hints:
            labeled = [window.example for window in self.windows if window.example["spans"]]
            self.simulator = HintSimulator(labeled, tokenizer.lexicon, config.span_labels, config.task)
        self.lengths = [len(window.tag_ids) for window in self.windows]

    def _add_unlabeled(self, texts: Sequence[str]) -> None:
        self.windows += [
            LabeledWindow(Example(text=text[start:end], spans=[]), np.full(end - start, IGNORE_INDEX))
            for text in texts
            for start, end, _, _ in split_windows(text, self.window_size)
        ]

    def __len__(self) -> int:
        return len(self.windows)

    def __getitem__(self, key: tuple[int, int]) -> TrainingSample:
        epoch, index = key
        random = Random(f"{self.seed} {epoch} {index}")
        return TrainingSample(index, random.random() < JOIN_PROBABILITY, random.getrandbits(64))

    def collate(self, samples: Sequence[TrainingSample]) -> dict[str, Tensor]:
        """Return the padded inputs and `labels` of a batch, with its joined samples concatenated."""
        return self._collate_sorted(sorted(samples, key=lambda sample: sample.is_joined))

    def _collate_sorted(self, samples: Sequence[TrainingSample]) -> dict[str, Tensor]:
        windows = [self.windows[sample.window_index] for sample in samples]
        examples = [window.example for window in windows]
        batch = TextBatch([example["text"] for example in examples], self.tokenizer.lexicon)
        randoms = [Random(sample.hint_seed) for sample in samples]
        hints = self.simulator.sample_hints(batch, examples, randoms) if self.simulator else []
        features = self.tokenizer.encode_chars(batch, self.dictionaries, hints)
        lengths: list[int] = []
        limit = min(self.window_size, self.max_joined_length)
        for index, window in enumerate(windows):
            if index and samples[index - 1].is_joined and lengths[-1] + len(window.tag_ids) <= limit:
                lengths[-1] += len(window.tag_ids)
            else:
                lengths.append(len(window.tag_ids))
        inputs = self.tokenizer.build_inputs(features, np.cumsum(lengths) - lengths, np.array(lengths))
        inputs["labels"] = np.full_like(inputs["input_ids"], IGNORE_INDEX)
        inputs["labels"][inputs["char_types"] != 0] = np.concatenate([window.tag_ids for window in windows])
        return {name: torch.from_numpy(values) for name, values in inputs.items()}


def expand_to_tokens(char_rows: Tensor, char_types: Tensor) -> Tensor:
    """(chars, ...) → (tokens, ...). A special token takes a neighbouring character's row, which the losses ignore."""
    return char_rows[(char_types != 0).cumsum(0) - 1]


def _split_example(example: Example, size: int, config: LEBertConfig) -> list[LabeledWindow]:
    text = example["text"]
    trimmed = ((*trim_span(text, span["start"], span["end"]), span["label"]) for span in example["spans"])
    spans = [(start, end, label) for start, end, label in trimmed if start < end]
    tag_ids = _build_tag_ids(text, spans, config)
    starts, ends = [span[0] for span in spans], [span[1] for span in spans]
    windows = []
    for start, end, _, _ in split_windows(text, size) if text.strip() else ():
        window_tags, complete_spans = tag_ids[start:end].copy(), []
        for span_start, span_end, label in spans[bisect_right(ends, start) : bisect_left(starts, end)]:
            if start <= span_start and span_end <= end:
                complete_spans.append(Span(start=span_start - start, end=span_end - start, label=label))
            else:
                window_tags[max(span_start - start, 0) : span_end - start] = IGNORE_INDEX
        window = Example(text=text[start:end], spans=complete_spans)
        windows.append(LabeledWindow(example if window == example else window, window_tags))  # shares the memory
    return windows


def _build_tag_ids(text: str, spans: Sequence[tuple[int, int, str]], config: LEBertConfig) -> np.ndarray:
    ids = config.label2id
    tag_ids = np.full(len(text), ids["O"], dtype=np.int64)
    if config.task != "ner":
        tag_ids[[not char.isspace() for char in text]] = IGNORE_INDEX
    for start, end, label in spans:
        tag_ids[start], tag_ids[start + 1 : end] = ids[f"B-{label}"], ids[f"I-{label}"]
    return tag_ids
