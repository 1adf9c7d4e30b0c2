"""Training on partial annotation: text outside the labelled spans may hold unlabelled entities.

Each character's tag is a soft constraint. A path pays a penalty for each character on which it disagrees with the tags,
and the loss is log Z(all paths) - log Z(penalized paths). With infinite penalties this is the usual CRF loss.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from lebert import LEBertConfig, LEBertTokenizer
from lebert.corpora.examples import Example
from lebert.crf_lebert import BEGIN, END, IGNORE_INDEX, INSIDE, MASK_VALUE, SINGLE
from lebert.inference_lebert import split_windows
from lebert.layers_lebert import PackedBatch
from lebert.lexicon_lebert import to_code_points
from lebert.modeling_lebert import stack_training_views
from lebert.training.dataset import TrainingDataset, TrainingSample, expand_to_tokens
from lebert.training.trainer import LEBertTrainer

HARD_PENALTY = -MASK_VALUE
# For each character of an entity outside the labelled spans. It falls as a power of the count of the character's bigram
# in REFERENCE_CHAR_COUNT characters, or else the model would memorize frequent unlabelled names as O.
UNLABELED_PENALTY, BIGRAM_COUNT_EXPONENT, REFERENCE_CHAR_COUNT = 0.35, -0.35, 150_000


class PartialExample(NamedTuple):
    """An example whose spans may be incomplete, and may be wrong."""

    example: Example
    span_penalties: Sequence[float]  # for each span, the penalty for each of its characters that a path tags otherwise
    # Replaces UNLABELED_PENALTY for a label: HARD_PENALTY if `example` has all of its spans, 0 if nothing is known.
    label_penalties: Mapping[str, float]

    def add_spans(self, other: PartialExample, labels: Collection[str]) -> PartialExample:
        """Return a copy with those spans of `other` that have one of `labels` and overlap no span of this example."""
        pairs = list(zip(self.example["spans"], self.span_penalties, strict=True))
        covered = {index for span, _ in pairs for index in range(span["start"], span["end"])}
        for span, penalty in zip(other.example["spans"], other.span_penalties, strict=True):
            if span["label"] in labels and covered.isdisjoint(range(span["start"], span["end"])):
                pairs.append((span, penalty))
        pairs.sort(key=lambda pair: pair[0]["start"])
        example = Example(text=self.example["text"], spans=[span for span, _ in pairs])
        return PartialExample(example, [penalty for _, penalty in pairs], self.label_penalties)


def _compute_unlabeled_penalties(texts: Sequence[str]) -> list[np.ndarray]:
    """Return the penalty (chars,) of each text's characters, from the more frequent of each one's two bigrams."""
    code_points = to_code_points("".join(texts))
    _, inverse, counts = np.unique(code_points[:-1] << 32 | code_points[1:], return_inverse=True, return_counts=True)
    counts = np.pad(counts[inverse] * min(REFERENCE_CHAR_COUNT / len(code_points), 1), 1).clip(min=1)
    penalties = UNLABELED_PENALTY * np.maximum(counts[:-1], counts[1:]) ** BIGRAM_COUNT_EXPONENT
    return np.split(penalties.astype(np.float32), np.cumsum([len(text) for text in texts[:-1]], dtype=int))


class PartialDataset(TrainingDataset):
    """Adds `penalties` (chars, labels) to each batch: the cost of a state of that label that disagrees with the tag."""

    def __init__(
        self, examples: Sequence[PartialExample], tokenizer: LEBertTokenizer, config: LEBertConfig, seed: int
    ) -> None:
        super().__init__([partial.example for partial in examples], tokenizer, config, seed)
        # The loss would be minimal for a model that copies its hints, if the list were also their source.
        self.dictionaries = []
        self.labels, self.outside_id = config.span_labels, config.label2id["O"]
        self.window_penalties: list[tuple[np.ndarray, Mapping[str, float]]] = []
        all_penalties = _compute_unlabeled_penalties([partial.example["text"] for partial in examples])
        for (example, span_penalties, label_penalties), penalties in zip(examples, all_penalties, strict=True):
            text = example["text"]
            for span, penalty in zip(example["spans"], span_penalties, strict=True):
                penalties[span["start"] : span["end"]] = penalty
            windows = split_windows(text, self.window_size) if text.strip() else ()
            self.window_penalties += [(penalties[window.start : window.end], label_penalties) for window in windows]

    def _collate_sorted(self, samples: Sequence[TrainingSample]) -> dict[str, Tensor]:
        penalties = np.concatenate([self._build_penalties(sample.window_index) for sample in samples])
        return super()._collate_sorted(samples) | {"penalties": torch.from_numpy(penalties)}

    def _build_penalties(self, window_index: int) -> np.ndarray:
        char_penalties, label_penalties = self.window_penalties[window_index]
        table = char_penalties[:, None].repeat(len(self.labels) + 1, 1)
        is_outside = self.windows[window_index].tag_ids == self.outside_id
        for label, penalty in label_penalties.items():
            table[:, self.labels.index(label) + 1] = np.where(is_outside, penalty, np.maximum(char_penalties, penalty))
        return table


class PartialLabelTrainer(LEBertTrainer):
    """Trains on a `PartialDataset`."""

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Tensor], num_items_in_batch: Tensor, **kwargs: object
    ) -> Tensor:
        inputs, batch = dict(inputs), PackedBatch(inputs["attention_mask"])
        penalties, text_indices = self.pop_penalties(inputs, batch), batch.get_text_indices(inputs["char_types"])
        output = model(**inputs)
        views = stack_training_views(output.emissions, output.hint_bias)
        log_partitions = self.model.crf.compute_log_partition(torch.cat([views, views - penalties]), text_indices)
        all_paths, penalized_paths = log_partitions.chunk(2)
        loss = (all_paths - penalized_paths).sum(1).mean().to(views.dtype)
        return self.scale_loss(loss.new_zeros(()), loss, num_items_in_batch)

    def pop_penalties(self, inputs: dict[str, Tensor], batch: PackedBatch) -> Tensor:
        """Pop `labels` and `penalties` from `inputs`. Return the penalties by state: (rows, position tags, labels)."""
        char_types = batch.pack(inputs["char_types"])
        allowed = self._build_state_constraints(batch.pack(inputs.pop("labels")), char_types)
        return expand_to_tokens(inputs.pop("penalties"), char_types).unsqueeze(1) * ~allowed

    def _build_state_constraints(self, tag_ids: Tensor, char_types: Tensor) -> Tensor:
        """Return the BIOES state of each of the BIO `tag_ids` (rows,), as a mask: (rows, position tags, labels).

        In BIO only the next tag ends a span, and a soft O would let a path extend it almost for free.
        """
        allowed = self.model.build_label_constraints(tag_ids, char_types)
        is_known = tag_ids != IGNORE_INDEX
        continues = (is_known & allowed[:, END].any(1)).roll(-1)
        allowed[:, [SINGLE, END]] &= ~(is_known & continues)[:, None, None]
        allowed[:, [BEGIN, INSIDE]] &= ~(is_known & ~continues)[:, None, None]
        return allowed
