"""Distils teachers into the compact encoder, from their cached outputs."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import torch
from huggingface_hub.constants import HF_HOME
from torch import Tensor, nn

from lebert import LEBertConfig, LEBertForTokenClassification, LEBertTokenizer
from lebert.corpora.examples import Example
from lebert.crf_lebert import IGNORE_INDEX, IS_WHITESPACE, MASK_VALUE
from lebert.files_lebert import InputError
from lebert.inference_lebert import get_window_size, split_windows
from lebert.layers_lebert import PackedBatch
from lebert.lexicons.assembly import count_lexicon_matches
from lebert.modeling_lebert import stack_training_views
from lebert.tokenization_lebert import SPECIAL_TOKENS
from lebert.training.arguments import DataArguments, LEBertTrainingArguments, ModelArguments
from lebert.training.augmentation import SpanReplacer
from lebert.training.data import Splits
from lebert.training.dataset import LabeledWindow, TrainingDataset, TrainingSample, expand_to_tokens
from lebert.training.distillation import BaseDistillingTrainer, load_teachers
from lebert.training.path_losses import compute_expected_counts, compute_path_cross_entropy
from lebert.training.pseudo_labels import BaseModel
from lebert.training.raw_text import MAX_SENTENCE_LENGTH
from lebert.training.teacher_outputs import Precision, TeacherEnsemble, fit_principal_components

LAYER_COUNT, HIDDEN_SIZE, WORD_EMBEDDING_SIZE = 4, 128, 64
WORD_EMBEDDING_STD = 0.1
# The teacher's spans stay in memory, and in POS tagging they take about 150 bytes a character.
MAX_CHARS = 50_000_000
FIRST_HAN_CHAR = "\u3400"
COPIED_FIELDS = ("task", "tagset", "id2label", "label2id", "max_position_embeddings", "allow_line_breaks_in_spans")


def build_compact_trainer(
    model_args: ModelArguments,
    data_args: DataArguments,
    args: LEBertTrainingArguments,
    splits: Splits,
    raw_texts: Sequence[str],
    seed: int,
) -> CompactDistillingTrainer:
    """Load the teachers, compute the outputs that are not cached yet, and return the trainer of a new student."""
    names, texts = model_args.teacher or [], [*(example["text"] for example in splits.train), *raw_texts]
    if (char_count := sum(map(len, texts)) * (1 + args.augmentation_rounds)) > MAX_CHARS:
        problem = f"the text and its --augmentation_rounds have {char_count:,} characters"
        raise InputError(f"{problem}, and the limit is {MAX_CHARS:,}; give less --raw_text")
    teachers = load_teachers(names, data_args.task, splits)
    provenance = splits.get_provenance(names[0], *(teacher.model.config.provenance for teacher in teachers))
    model, tokenizer = _build_student(model_args, teachers, texts, provenance)
    cache_directory = Path(args.teacher_cache_dir or Path(HF_HOME, "lebert-teacher-outputs"))
    ensemble = TeacherEnsemble(teachers, cache_directory, args.device, _select_precision(args))
    dataset = CompactDataset(splits.train, tokenizer, model.config, seed, raw_texts, ensemble, args.augmentation_rounds)
    return CompactDistillingTrainer(teachers, model, tokenizer, args, dataset, splits.validation)


def _select_precision(args: LEBertTrainingArguments) -> Precision:
    """Return the precision of the teachers."""
    if args.quantize_teacher and args.device.type == "cpu" and torch.cpu.get_capabilities().get("avx2"):
        return "int8"
    return "bfloat16" if args.bf16 else "float32"


def _build_student(
    args: ModelArguments, teachers: Sequence[BaseModel], texts: Sequence[str], provenance: dict[str, Any]
) -> tuple[LEBertForTokenClassification, LEBertTokenizer]:
    teacher, size = teachers[0], args.hidden_size or HIDDEN_SIZE
    if (fusion := args.fusion or "adapter") == "late":
        raise InputError("--encoder_type conv takes --fusion adapter or none, not late")
    tokenizer = _build_tokenizer(args, teacher.tokenizer, texts)
    tokenizer.model_max_length = min(get_window_size(each.model.config, each.tokenizer) for each in teachers) + 2
    config = LEBertConfig(
        **{name: getattr(teacher.model.config, name) for name in COPIED_FIELDS},
        encoder_type="conv",
        vocab_size=len(tokenizer),
        hidden_size=size,
        intermediate_size=size,
        num_attention_heads=1,
        num_hidden_layers=args.num_hidden_layers or LAYER_COUNT,
        hidden_dropout_prob=0.0,
        classifier_dropout=args.classifier_dropout,
        layer_norm_eps=1e-5,
        initializer_range=size**-0.5,
        fusion=fusion,
        adapter_layers=[0],
        accepts_hints=fusion == "adapter",
        word_embedding_size=WORD_EMBEDDING_SIZE,
        num_word_vectors=tokenizer.lexicon.num_vectors,
        tokenizer_fingerprint=tokenizer.fingerprint,
        provenance=provenance,
    )
    model = LEBertForTokenClassification(config)
    tokens = tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))
    with torch.no_grad():
        embeddings = teacher.model.get_input_embeddings().weight[teacher.tokenizer.convert_tokens_to_ids(tokens)]
        components = (embeddings - embeddings.mean(0)) @ fit_principal_components(embeddings, size)
        model.get_input_embeddings().weight[:, : components.shape[1]] = components
        if config.num_word_vectors:
            # Seeded by the text, so that nobody else can recompute the rows of the words that it lacks.
            secret = int.from_bytes(hashlib.sha256(json.dumps(texts).encode()).digest()[:8])
            vectors = model.get_parameter("bert.words.vectors").requires_grad_()
            vectors[1:].normal_(std=WORD_EMBEDDING_STD, generator=torch.Generator().manual_seed(secret))
    tokenizer.pair_with(config)
    return model, tokenizer


def _build_tokenizer(args: ModelArguments, teacher: LEBertTokenizer, texts: Sequence[str]) -> LEBertTokenizer:
    """Return the teacher's tokenizer with one token for both scripts' forms, and the embedded words first."""
    lexicon, vocabulary = teacher.lexicon, teacher.get_vocab()
    simplified = {old: new for old, new in lexicon.matching_map.items() if new >= FIRST_HAN_CHAR and new in vocabulary}
    vocabulary_map = {old: simplified.get(new, new) for old, new in lexicon.vocabulary_map.items()} | simplified
    special_tokens = {name: getattr(teacher, name) for name in SPECIAL_TOKENS}
    targets = set(vocabulary_map.values())
    chars = (token for token in sorted(vocabulary, key=vocabulary.__getitem__) if len(token) == 1)
    tokens = [
        teacher.pad_token,
        *special_tokens.values(),
        *(c for c in chars if c in targets or c not in vocabulary_map),
    ]

    counts = count_lexicon_matches(lexicon, texts) if args.embed_training_words else np.array(lexicon.counts)
    vector_count = min(args.num_word_embeddings, np.count_nonzero(counts)) if args.fusion != "none" else 0
    # Sorted by id within each part, so that the order says nothing about the counts.
    is_embedded = np.isin(np.arange(len(counts)), np.argsort(-counts, kind="stable")[:vector_count])
    order = np.argsort(~is_embedded, kind="stable").tolist()
    columns = {name: [getattr(lexicon, name)[index] for index in order] for name in ("words", "class_ids", "counts")}
    lexicon = replace(lexicon, **columns, num_vectors=int(vector_count), vocabulary_map=vocabulary_map)  # type: ignore[arg-type]
    tokenizer = LEBertTokenizer({token: i for i, token in enumerate(dict.fromkeys(tokens))}, lexicon, **special_tokens)
    tokenizer.user_dictionary = teacher.user_dictionary
    return tokenizer


class CompactDataset(TrainingDataset):
    """Adds `teacher_outputs` (chars, emissions + components) to each batch.

    The teachers' spans stand in for gold ones when hints are simulated, so raw text also teaches the use of hints.
    """

    # The student sees a few dozen characters at most, so a longer text only costs the teacher and the CRF time.
    max_joined_length = MAX_SENTENCE_LENGTH

    def __init__(
        self,
        examples: Sequence[Example],
        tokenizer: LEBertTokenizer,
        config: LEBertConfig,
        seed: int,
        raw_texts: Sequence[str],
        ensemble: TeacherEnsemble,
        augmentation_rounds: int,
    ) -> None:
        self._ensemble, self._augmentation_rounds, self._task = ensemble, augmentation_rounds, config.task
        super().__init__(examples, tokenizer, config, seed, raw_texts)
        self.teacher_outputs = ensemble.outputs
        del self._ensemble

    def _add_unlabeled(self, texts: Sequence[str]) -> None:
        self._ensemble.add_texts([window.example["text"] for window in self.windows])
        self._add_teacher_labeled(texts)
        examples = [window.example for window in self.windows]
        replacer = SpanReplacer(examples, self.tokenizer.lexicon, self._task) if self._augmentation_rounds else None
        for round_index in range(self._augmentation_rounds):
            # Independent of --seed, so that all runs share the cached outputs.
            random = Random(round_index)
            pairs = ((example["text"], replacer.replace_spans(example, random)) for example in examples if replacer)
            self._add_teacher_labeled([new for old, new in pairs if new != old])

    def _add_teacher_labeled(self, texts: Sequence[str]) -> None:
        size = min(self.window_size, MAX_SENTENCE_LENGTH)
        parts = [text[start:end] for text in texts for start, end, _, _ in split_windows(text, size)]
        for example in self._ensemble.add_texts(parts):
            self.windows.append(LabeledWindow(example, np.full(len(example["text"]), IGNORE_INDEX, np.int8)))

    def _collate_sorted(self, samples: Sequence[TrainingSample]) -> dict[str, Tensor]:
        outputs = np.concatenate([self.teacher_outputs[sample.window_index] for sample in samples])
        return super()._collate_sorted(samples) | {"teacher_outputs": torch.from_numpy(outputs)}


class CompactDistillingTrainer(BaseDistillingTrainer):
    """The target is the teachers' distribution over the paths that agree with the gold labels, where there are any."""

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Tensor], num_items_in_batch: Tensor, **kwargs: object
    ) -> Tensor:
        inputs, batch = dict(inputs), PackedBatch(inputs["attention_mask"])
        char_types, text_indices = batch.pack(inputs["char_types"]), batch.get_text_indices(inputs["char_types"])
        allowed = self.model.build_label_constraints(batch.pack(inputs.pop("labels")).long(), char_types)
        targets = expand_to_tokens(inputs.pop("teacher_outputs"), char_types).float()
        emissions, components = targets.tensor_split([allowed[0].numel()], 1)
        emissions = self.model.apply_char_constraints(emissions.reshape(allowed.shape), char_types & IS_WHITESPACE)
        counts = compute_expected_counts(self.teacher_crf, emissions.masked_fill(~allowed, MASK_VALUE), text_indices)

        output = model(**inputs, output_hidden_states=True)
        views = stack_training_views(output.emissions, output.hint_bias)
        path_loss = compute_path_cross_entropy(self.model.crf, views, text_indices, *counts)
        hidden = batch.pack(output.hidden_states[-1])[:, : components.shape[1]].float()
        state_loss = (hidden - components[:, : hidden.shape[1]]).square().mean(1) @ (char_types != 0).float()
        summed_loss = path_loss + self.args.hidden_state_weight * state_loss
        return self.scale_loss(summed_loss.new_zeros(()), summed_loss, num_items_in_batch)
