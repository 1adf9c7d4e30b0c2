"""Trains a student with BERT's layers to imitate a trained model, or an ensemble."""

import copy
import logging
import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lebert import LEBertForTokenClassification, LEBertTokenizer
from lebert.crf_lebert import IGNORE_INDEX, IS_WHITESPACE
from lebert.files_lebert import InputError
from lebert.layers_lebert import CRF, PackedBatch
from lebert.training.arguments import DataArguments, ModelArguments
from lebert.training.building import select_oov_hint_bias
from lebert.training.data import Splits
from lebert.training.path_losses import compute_expected_counts, compute_path_cross_entropy
from lebert.training.pseudo_labels import BaseModel, load_base_model
from lebert.training.trainer import LEBertTrainer

logger = logging.getLogger(__name__)

STUDENT_LAYERS = 3


def load_teachers(names: Sequence[str], task: str, splits: Splits) -> list[BaseModel]:
    """Load the frozen models `names`, and check that they can label `splits` for `task`."""
    teachers = [load_base_model(name, torch.device("cpu")) for name in names]
    for name, (model, _) in zip(names, teachers, strict=True):
        config = model.requires_grad_(False).config
        if config.task != task:
            raise InputError(f"{name} is a {config.task} model; give --task {config.task}")
        if unknown := sorted(set(splits.labels) - set(config.span_labels)):
            raise InputError(f"{name} does not know the label {unknown[0]}; it has {', '.join(config.span_labels)}")
        if config.span_labels != teachers[0].model.config.span_labels:
            raise InputError(f"the teachers {', '.join(names)} must have the same labels")
    return teachers


def build_mean_crf(teachers: Sequence[BaseModel]) -> CRF:
    """Return a CRF with the mean of the `teachers`' transitions."""
    crf = CRF(len(teachers[0].model.config.span_labels))
    crf.load_state_dict({"transitions": torch.stack([model.crf.transitions for model, _ in teachers]).mean(0)})
    return crf


def build_student(
    args: ModelArguments, data: DataArguments, splits: Splits
) -> tuple[LEBertForTokenClassification, LEBertTokenizer, list[BaseModel]]:
    """Return the student, its tokenizer and the teachers. The student starts as some of the first one's layers."""
    names = args.teacher or []
    teachers = load_teachers(names, data.task, splits)
    name, (teacher, tokenizer) = names[0], teachers[0]
    # All of them read the inputs that the first one's tokenizer makes.
    if len({(each.tokenizer.fingerprint, each.model.config.accepts_hints) for each in teachers}) > 1:
        raise InputError(f"the teachers {', '.join(names)} must have the same vocabulary, lexicon and --fusion")
    config = copy.deepcopy(teacher.config)
    if config.encoder_type == "conv":
        raise InputError(f"{name} has the compact encoder, so its student needs --encoder_type conv")
    layers = _select_layers(args, config.num_hidden_layers)
    if len(layers) < config.num_hidden_layers:
        config.num_hidden_layers = len(layers)
        config.oov_hint_bias = select_oov_hint_bias(config)
    # Each adapter follows the last kept layer that came before it in the teacher.
    adapters = {max(sum(kept <= number for kept in layers), 1): number for number in config.adapter_layers}
    config.adapter_layers = sorted(adapters)
    config.provenance = splits.get_provenance(name, *(each.model.config.provenance for each in teachers))

    student = LEBertForTokenClassification(config)
    sources = {f"bert.encoder.layer.{new}.": f"bert.encoder.layer.{old - 1}." for new, old in enumerate(layers)}
    sources |= {f"bert.adapters.{new}.": f"bert.adapters.{old}." for new, old in adapters.items()}
    teacher_weights = teacher.state_dict()
    renamed = {
        key: re.sub(r"^.*?\.\d+\.", lambda prefix: sources.get(prefix[0], prefix[0]), key)
        for key in student.state_dict()
    }
    student.load_state_dict({key: teacher_weights[source] for key, source in renamed.items()})
    return student, tokenizer, teachers


def _select_layers(args: ModelArguments, available: int) -> list[int]:
    count = min(STUDENT_LAYERS, available) if args.num_hidden_layers is None else args.num_hidden_layers
    layers = args.teacher_layers or list(range(1, count + 1))
    if not layers or layers != sorted(set(layers)) or not 1 <= layers[0] <= layers[-1] <= available:
        raise InputError(f"a student keeps some of the teacher's layers 1 to {available}, in order; not {layers}")
    return layers


class BaseDistillingTrainer(LEBertTrainer):
    """Averages the loss over all characters, since the `teachers` also label raw text."""

    def __init__(self, teachers: Sequence[BaseModel], *args: Any) -> None:
        super().__init__(*args)
        self.teacher_crf = build_mean_crf(teachers).to(self.args.device)

    def _get_num_items_in_batch(self, batch_samples: list[dict[str, Tensor]], device: torch.device) -> Any:
        every_char = [{"labels": (batch["char_types"] == 0) * IGNORE_INDEX} for batch in batch_samples]
        return super()._get_num_items_in_batch(every_char, device)


class DistillingTrainer(BaseDistillingTrainer):
    """Teachers read the same simulated word lists as the student, so the student learns their use of hints too."""

    def __init__(self, teachers: Sequence[BaseModel], *args: Any) -> None:
        super().__init__(teachers, *args)
        self.teachers = [model.to(self.args.device) for model, _ in teachers]
        for module in (module for teacher in self.teachers for module in teacher.bert.encoder.modules()):
            if self.args.bf16 and isinstance(module, torch.nn.Linear):
                module.bfloat16()  # spares autocast a copy of the weights in every step

    def compute_loss(
        self, model: torch.nn.Module, inputs: dict[str, Tensor], num_items_in_batch: Tensor, **kwargs: object
    ) -> Tensor:
        output = model(**inputs, output_hidden_states=True, num_items_in_batch=num_items_in_batch)
        batch, words = PackedBatch(inputs["attention_mask"]), (inputs["lexicon_ids"], inputs["lexicon_features"])
        with torch.no_grad(), self.accelerator.autocast():
            first, *others = self.teachers
            emissions, teacher = first.emit(inputs["input_ids"], batch.mask, *words, output_hidden_states=True)
            emissions = sum((each.emit(inputs["input_ids"], batch.mask, *words)[0] for each in others), emissions)
        emissions = emissions / len(self.teachers)
        emissions = self.model.apply_char_constraints(emissions, batch.pack(inputs["char_types"]) & IS_WHITESPACE)
        text_indices = batch.get_text_indices(inputs["char_types"])
        targets = compute_expected_counts(self.teacher_crf, emissions, text_indices)
        path_loss = compute_path_cross_entropy(self.model.crf, output.emissions, text_indices, *targets)

        # Each student layer imitates the first teacher's layer at the same relative depth.
        depth, teacher_depth = len(output.hidden_states) - 1, len(teacher.hidden_states) - 1
        differences = (
            batch.pack(output.hidden_states[n]).float() - teacher.hidden_states[n * teacher_depth // depth].float()
            for n in range(1, depth + 1)
        )
        state_loss = sum(difference.square().mean(1).sum() for difference in differences) / depth
        return self.scale_loss(output.loss, path_loss + self.args.hidden_state_weight * state_loss, num_items_in_batch)
