"""`--keep_labels` on labelled files: learns the new labels, and distils the old ones from the starting model.

The starting model's best path alone would turn each of its uncertain errors into a gold label.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import TrainerCallback, TrainingArguments

from lebert import LEBertForTokenClassification, LEBertTokenizer
from lebert.crf_lebert import IS_WHITESPACE, NUM_POSITION_TAGS
from lebert.inference_lebert import split_batches
from lebert.layers_lebert import CRF, PackedBatch
from lebert.lexicon_lebert import TextBatch
from lebert.modeling_lebert import stack_training_views
from lebert.pipeline_lebert import TorchEncoder
from lebert.training.dataset import TrainingSample, expand_to_tokens
from lebert.training.partial_labels import PartialDataset, PartialLabelTrainer
from lebert.training.path_losses import compute_expected_counts, compute_path_cross_entropy
from lebert.training.pseudo_labels import BaseModel
from lebert.training.transfer import copy_weight


def _compute_emissions(
    model: LEBertForTokenClassification, tokenizer: LEBertTokenizer, texts: list[str]
) -> list[np.ndarray]:
    """Return the emissions (chars, position tags, labels) of each of `texts`, which each fit a window."""
    encoder, results = TorchEncoder(model), []
    for group in split_batches(texts, lambda text: len(text) + 2, encoder.batch_tokens):
        batch = TextBatch(group, tokenizer.lexicon)
        features = tokenizer.encode_chars(batch, [tokenizer.user_dictionary])
        inputs = tokenizer.build_inputs(features, batch.text_starts, np.array([len(text) for text in group]))
        is_char = inputs["char_types"][inputs["attention_mask"] != 0] != 0
        results += np.split(encoder.compute_emissions(inputs)[0][is_char].astype(np.float16), batch.text_starts[1:])
    return results


class KeepLabelsDataset(PartialDataset):
    """Adds `base_emissions` (chars, position tags, labels) to each batch. Those of the new labels are 0."""

    def __init__(self, base: BaseModel, *args: Any) -> None:
        super().__init__(*args)
        self.base_emissions = _compute_emissions(*base, [window.example["text"] for window in self.windows])
        self.base_label_ids = [0, *(self.labels.index(label) + 1 for label in base.model.config.span_labels)]

    def _collate_sorted(self, samples: Sequence[TrainingSample]) -> dict[str, Tensor]:
        base_emissions = np.concatenate([self.base_emissions[sample.window_index] for sample in samples])
        emissions = np.zeros((len(base_emissions), NUM_POSITION_TAGS, len(self.labels) + 1), np.float32)
        emissions[:, :, self.base_label_ids] = base_emissions
        return super()._collate_sorted(samples) | {"base_emissions": torch.from_numpy(emissions)}


class CopiedWeightLearningRateCallback(TrainerCallback):
    """Limits the learning rate of the weights that were copied from `base` to that of the backbone.

    The head's higher rate suits new weights, and makes trained ones forget what the new text does not exercise. One
    parameter holds the rows of old and new labels, so this scales each update, and leaves the parameter groups as is.
    """

    def __init__(self, base: LEBertForTokenClassification) -> None:
        self.base = base

    def on_train_begin(
        self,
        args: TrainingArguments,
        *unused: object,
        model: LEBertForTokenClassification,
        optimizer: torch.optim.Optimizer,
        **kwargs: object,
    ) -> None:
        # A resumed optimizer has the checkpoint's rates, which can differ from those in `args`.
        groups = optimizer.param_groups
        rates = {weight: group.get("initial_lr", group["lr"]) for group in groups for weight in group["params"]}
        max_rate = rates.get(model.get_input_embeddings().weight, args.learning_rate)
        base_weights = dict(self.base.named_parameters())
        self.scales: dict[Tensor, Tensor] = {}
        for name, weight in model.named_parameters():
            if name in base_weights and rates.get(weight, 0) > max_rate:
                self.scales[weight] = scales = torch.ones_like(weight)
                base_scales = torch.full_like(base_weights[name], max_rate / rates[weight])
                copy_weight(name, base_scales, scales, self.base.config.span_labels, model.config.span_labels)

    def on_pre_optimizer_step(self, *args: object, **kwargs: object) -> None:
        self.previous_weights = {weight: weight.detach().clone() for weight in self.scales}

    @torch.no_grad()
    def on_optimizer_step(self, *args: object, **kwargs: object) -> None:
        for weight, previous in self.previous_weights.items():
            weight.copy_(previous.lerp(weight, self.scales[weight]))


class KeepLabelsTrainer(PartialLabelTrainer):
    """The target is the starting model's distribution over the paths that agree with the files' labels."""

    def __init__(self, base: BaseModel, *args: Any) -> None:
        super().__init__(*args)
        self.base_crf, ids = CRF(len(self.train_dataset.labels)), torch.tensor(self.train_dataset.base_label_ids)
        self.base_crf.transitions.data[ids[:, None], ids] = base.model.crf.transitions.data.cpu()
        self.base_crf.to(self.args.device)
        self.add_callback(CopiedWeightLearningRateCallback(base.model))

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Tensor], num_items_in_batch: Tensor, **kwargs: object
    ) -> Tensor:
        inputs, batch = dict(inputs), PackedBatch(inputs["attention_mask"])
        char_types, text_indices = batch.pack(inputs["char_types"]), batch.get_text_indices(inputs["char_types"])
        emissions = expand_to_tokens(inputs.pop("base_emissions"), char_types) - self.pop_penalties(inputs, batch)
        emissions = self.model.apply_char_constraints(emissions, char_types & IS_WHITESPACE)
        counts = compute_expected_counts(self.base_crf, emissions, text_indices)
        output = model(**inputs)
        views = stack_training_views(output.emissions, output.hint_bias)
        loss = compute_path_cross_entropy(self.model.crf, views, text_indices, *counts)
        return self.scale_loss(loss.new_zeros(()), loss, num_items_in_batch)
