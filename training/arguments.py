"""The command-line flags and YAML recipes of `train.py`."""

import json
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, Literal

import psutil
import torch
import yaml
from transformers import HfArgumentParser, TrainingArguments

from lebert.files_lebert import InputError, read_text
from lebert.layers_lebert import CPU_HAS_BFLOAT16
from lebert.training.validation import check_optimizer, check_training_arguments

# A compact student starts from random weights, and a step needs more text to outweigh its fixed cost.
COMPACT_STUDENT_DEFAULTS = {"learning_rate": 4e-3, "adapter_learning_rate": 4e-3, "per_device_train_batch_size": 32}
# These read the validation metric, and by default assume that it is a loss.
METRIC_SCHEDULERS = ("reduce_lr_on_plateau", "greedy")


def add_flag(default: object, description: str) -> Any:
    """Return a dataclass field that `HfArgumentParser` turns into a flag."""
    return field(default=default, metadata={"help": description})


def add_switch(description: str) -> Any:
    """Return a boolean field that is True if the flag has no value, and None if the flag is absent."""
    return field(default=None, metadata={"help": description, "nargs": "?", "const": True})


@dataclass
class ModelArguments:
    model_name_or_path: str = add_flag(
        "google-bert/bert-base-chinese", "A BERT, ERNIE or LEBERT model: a directory, a Hub id, zh-ner or zh-pos."
    )
    num_hidden_layers: int | None = add_flag(None, "Keep only the first N layers. A student has 3, or if compact 4.")
    fusion: Literal["adapter", "late", "none"] | None = add_flag(None, "LEBERT (default), BERT+Word or BERT-CRF.")
    adapter_type: Literal["default", "plain"] | None = add_flag(None, "plain is the paper's, and needs --word_vectors.")
    adapter_layers: list[str] | None = add_flag(None, "1-based layers to add an adapter after, or all. Default: 1.")
    classifier_dropout: float | None = add_flag(None, "Dropout before the emission layer. Default: the base model's.")
    freeze_backbone: bool = add_flag(False, "Freeze BERT's embeddings and encoder layers.")
    lexicon: list[str] | None = add_flag(None, "Word lists to add to the lexicon. They are saved with the model.")
    lexicon_label: str | None = add_flag(None, "The label of the --lexicon entries that have none.")
    keep_labels: bool = add_flag(False, "Keep the starting model's labels; it labels those that a file lacks.")
    word_vectors: str | None = add_flag(None, "Word vectors in word2vec's text or binary format.")
    max_word_vectors: int = add_flag(1_000_000, "Read only the first N rows of --word_vectors.")
    word_vectors_encoding: str = add_flag("utf-8", "The encoding of the words in --word_vectors.")
    min_word_count: int | None = add_flag(None, "Minimum frequency to fine-tune a vector. Default: 5; plain: 1.")
    teacher: list[str] | None = add_flag(None, "A trained model to distil, or an ensemble of several.")
    encoder_type: Literal["bert", "conv"] | None = add_flag(None, "The student's encoder. conv is the compact one.")
    hidden_size: int | None = add_flag(None, "The compact encoder's width. Default: 128.")
    num_word_embeddings: int = add_flag(40_000, "The number of lexicon words that a compact student learns to embed.")
    embed_training_words: bool = add_flag(False, "Choose those by the training text, which the model then reveals.")
    teacher_layers: list[int] | None = add_flag(None, "1-based teacher layers that initialize the student.")
    license: str | None = add_flag(None, "For the card: the Hub's id of a licence. Default: the base model's.")
    credits: list[str] | None = add_flag(None, "For the card: the data's sources and terms, after the base model's.")
    limitations: list[str] | None = add_flag(None, "For the card: the model's limitations.")


@dataclass
class DataArguments:
    task: Literal["ner", "cws", "pos"] = add_flag("ner", "NER, word segmentation, or joint segmentation and POS.")
    train_file: list[str] | None = add_flag(None, "Labelled files or brat directories.")
    partial_labels: bool = add_flag(False, "Text outside the training spans may hold unlabelled entities.")
    validation_file: str | None = add_flag(None, "Selects the best checkpoint. Default: held-out training data.")
    test_file: str | None = add_flag(None, "Evaluated once, after training.")
    raw_text: list[str] | None = add_flag(None, "Unlabelled text, as lines or records: for --lexicon or --teacher.")
    dataset_name: str | None = add_flag(None, "A Hub dataset, or a directory written by save_to_disk.")
    dataset_config_name: str | None = add_flag(None, "The dataset's configuration.")
    dataset_revision: str | None = add_flag(None, "The Hub dataset's branch, tag or commit.")
    text_column_name: str | None = add_flag(None, "The dataset's token column.")
    label_column_name: str | None = add_flag(None, "The dataset's tag column.")
    format: str | None = add_flag(None, "The format of the labelled files. Default: detected.")
    encoding: str | None = add_flag(None, "The encoding of the labelled files. Default: detected.")
    text_field: str | None = add_flag(None, "The JSON field or CSV column with the text. Default: selected by name.")
    spans_field: str | None = add_flag(None, "The field or column with the spans or tags. Default: selected by name.")
    end_inclusive: bool = add_flag(False, "A span's end is the offset of its last character.")
    offset_unit: str | None = add_flag(None, "What offsets count: codepoint, utf16 or token. Default: by layout.")
    tagset: Literal["upos", "xpos"] = add_flag("upos", "The CoNLL-U tag column to train on.")
    simplify: bool = add_flag(False, "Convert the labelled and raw text to simplified script.")
    rename_labels: list[str] | None = add_flag(None, "Pairs such as CONJ=CCONJ, which rename labels in all splits.")
    max_train_samples: int | None = add_flag(None, "Train on the first N sentences only.")
    max_seq_length: int | None = add_flag(None, "Tokens per window; longer text is split. Default: 512.")


@dataclass
class LEBertTrainingArguments(TrainingArguments):
    """`TrainingArguments` with LEBERT's defaults. A default that depends on the model or the data is None."""

    output_dir: str = add_flag("runs/lebert", "The directory for the model, checkpoints and metrics.")
    overwrite_output_dir: bool = add_flag(False, "Replace the model or the checkpoints in --output_dir.")
    do_train: bool = add_flag(True, "Always on. To evaluate a model, use lebert evaluate.")
    do_eval: bool = add_flag(True, "Always on. --eval_strategy no evaluates only the final model.")
    do_predict: bool = add_flag(True, "Evaluate on the test split, if there is one.")
    learning_rate: float | None = add_flag(None, "BERT's learning rate. Default: 5e-5 * sqrt(12 / layers).")
    adapter_learning_rate: float = add_flag(1e-4, "The learning rate of the adapter's W2 and W_attn.")
    head_learning_rate: float = add_flag(3e-3, "The learning rate of the other new parameters.")
    adversarial_shift: float = add_flag(0.0, "FGM adversarial training: the perturbation's RMS norm.")
    r_drop: float = add_flag(0.0, "The weight of the R-Drop consistency loss.")
    hidden_state_weight: float = add_flag(1.0, "For --teacher: the weight of the hidden-state MSE loss.")
    augmentation_rounds: int = add_flag(0, "For a compact student: copies of the text with its spans replaced.")
    teacher_cache_dir: str | None = add_flag(None, "Where the teacher's outputs are cached. Default: under HF_HOME.")
    quantize_teacher: bool = add_flag(False, "For a compact student: on an x86 CPU, run the teacher in int8.")
    cpu_threads: int | None = add_flag(None, "CPU threads per process. Default: cores / processes.")
    num_train_epochs: float | None = add_flag(None, "Default: 4, and up to 20 for a small corpus.")
    warmup_steps: float = add_flag(0.1, "Warm-up steps, or their ratio to all steps if below 1.")
    weight_decay: float = add_flag(0.01, "AdamW's weight decay, for matrices only.")
    bf16: bool | None = add_switch("Train in bfloat16. Default: on with native hardware support.")
    eval_strategy: str | None = add_flag(None, "no, steps or epoch. Default: as --save_strategy.")
    save_strategy: str | None = add_flag(None, "no, steps, epoch or best. Default: epoch.")
    save_total_limit: int | None = add_flag(1, "Checkpoints to keep; one that is selected as best is kept.")
    load_best_model_at_end: bool | None = add_switch(
        "Save the best checkpoint as the model. Default: on, unless fewer than 200 spans are held out."
    )
    metric_for_best_model: str | None = add_flag("f1", "Ranks checkpoints: f1, precision or recall.")
    per_device_eval_batch_size: int = add_flag(1024, "Maximum windows per batch; characters limit a batch too.")
    hub_strategy: str = add_flag("end", "Always end: only the final model is uploaded.")
    logging_steps: float = add_flag(50, "Log every N steps.")
    train_sampling_strategy: str = add_flag("group_by_length", "group_by_length, random or sequential.")
    ddp_find_unused_parameters: bool | None = add_flag(False, "Every parameter is used in every step.")

    def __post_init__(self) -> None:
        self.use_cpu: bool = self.use_cpu or not torch.accelerator.is_available()
        launcher_precision = os.environ.get("ACCELERATE_MIXED_PRECISION")
        self.fp16: bool = self.fp16 or (launcher_precision == "fp16" and not self.bf16)
        check_training_arguments(self)
        if self.bf16 is None:
            gpu_has_bfloat16 = torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
            self.bf16 = not self.fp16 and (CPU_HAS_BFLOAT16 if self.use_cpu else gpu_has_bfloat16)
        by_steps = self.eval_strategy == "steps" or self.eval_steps or self.save_steps != TrainingArguments.save_steps
        if self.save_strategy is None:
            self.save_strategy = "steps" if by_steps else "epoch"
            if self.eval_steps and self.save_steps == TrainingArguments.save_steps:
                self.save_steps: float = self.eval_steps
        if self.eval_strategy is None:
            self.eval_strategy = "steps" if self.save_strategy == "steps" or self.eval_steps else "epoch"
        if self.eval_strategy == "steps" and self.save_strategy == "steps":
            self.eval_steps: float | None = self.eval_steps or self.save_steps
        self.requests_ranking = any(
            [self.load_best_model_at_end, self.save_strategy == "best", self.metric_for_best_model != "f1"]
        )
        if self.load_best_model_at_end is None:
            saves_evaluated = self.save_strategy in (self.eval_strategy, "best")
            self.load_best_model_at_end = self.eval_strategy != "no" and saves_evaluated
        super().__post_init__()
        if self.lr_scheduler_type.value in METRIC_SCHEDULERS:
            self.lr_scheduler_kwargs: dict[str, Any] = {"mode": "max", **(self.lr_scheduler_kwargs or {})}
        check_optimizer(self)


def get_cpu_thread_count(args: LEBertTrainingArguments) -> int:
    """Return this process's thread count. `accelerate launch` sets it to 1, which leaves most of a CPU idle."""
    if args.cpu_threads is not None:
        if args.cpu_threads < 1:
            raise InputError(f"--cpu_threads must be 1 or more, not {args.cpu_threads}")
        return args.cpu_threads
    if not (args.use_cpu and "ACCELERATE_MIXED_PRECISION" in os.environ and torch.get_num_threads() == 1):
        return torch.get_num_threads()
    cores = psutil.cpu_count(logical=False) or 1
    usable_cores = min(cores, len(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else cores
    return max(usable_cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1)


def parse_arguments(argv: Sequence[str] | None = None) -> tuple[ModelArguments, DataArguments, LEBertTrainingArguments]:
    """Parse `argv`: paths of YAML recipes, then flags. A later value overrides an earlier one."""
    flags = list(sys.argv[1:] if argv is None else argv)
    recipes = list(takewhile(lambda flag: not flag.startswith("-"), flags))
    flags[: len(recipes)] = [flag for recipe in recipes for flag in _read_recipe_flags(recipe)]
    parser = HfArgumentParser([ModelArguments, DataArguments, LEBertTrainingArguments], prog="train.py")
    try:
        if parser.parse_known_args(flags)[0].encoder_type == "conv":
            parser.set_defaults(**COMPACT_STUDENT_DEFAULTS)
        *parsed, unknown = parser.parse_args_into_dataclasses(flags, True, look_for_args_file=False)
    except (ValueError, RecursionError) as error:  # from TrainingArguments' own checks, and its JSON values
        raise InputError(str(error)) from error
    if unknown:
        raise InputError(f"unknown arguments: {' '.join(unknown)}; see --help")
    model, data, training = parsed
    _check_student_arguments(model, training)
    _check_partial_label_arguments(model, data, training)
    if model.teacher is None and model.teacher_layers:
        raise InputError("--teacher_layers requires --teacher")
    if model.teacher is not None and training.r_drop:
        raise InputError("--teacher is incompatible with R-Drop: give --r_drop 0")
    return model, data, training


def uses_term_list(model: ModelArguments, data: DataArguments) -> bool:
    """Return whether the matches of `--lexicon` in `--raw_text` are training data."""
    return bool(data.raw_text) and model.teacher is None


def _check_partial_label_arguments(
    model: ModelArguments, data: DataArguments, training: LEBertTrainingArguments
) -> None:
    if uses_term_list(model, data) and not model.lexicon:
        raise InputError("--raw_text requires --teacher, or a term list in --lexicon")
    if model.lexicon_label is not None and not (model.lexicon and model.lexicon_label.strip()):
        raise InputError("--lexicon_label takes a label, and requires --lexicon")
    if data.partial_labels and not (data.train_file or data.dataset_name):
        raise InputError("--partial_labels requires --train_file or --dataset_name")
    modes = {"--raw_text with --lexicon": uses_term_list(model, data), "--partial_labels": data.partial_labels}
    if (name := next(filter(modes.get, modes), None)) and training.r_drop:
        raise InputError(f"{name} is incompatible with R-Drop: give --r_drop 0")
    modes["--keep_labels"] = model.keep_labels
    if (name := next(filter(modes.get, modes), None)) and (data.task != "ner" or model.teacher):
        raise InputError(f"{name} requires --task ner, and is incompatible with --teacher")


def _check_student_arguments(model: ModelArguments, training: LEBertTrainingArguments) -> None:
    is_compact = model.encoder_type == "conv"
    if is_compact and (model.teacher is None or model.teacher_layers):
        raise InputError("--encoder_type conv requires --teacher, and is incompatible with --teacher_layers")
    if model.teacher and (model.lexicon or model.word_vectors or model.adapter_layers or model.freeze_backbone):
        raise InputError("a student takes its lexicon and adapter from --teacher, and trains all of its layers")
    compact_flags = {
        "--hidden_size": model.hidden_size is not None,
        "--num_word_embeddings": model.num_word_embeddings != ModelArguments.num_word_embeddings,
        "--embed_training_words": model.embed_training_words,
        "--augmentation_rounds": training.augmentation_rounds,
        "--quantize_teacher": training.quantize_teacher,
        "--teacher_cache_dir": training.teacher_cache_dir,
    }
    if not is_compact and (given := [name for name, is_given in compact_flags.items() if is_given]):
        raise InputError(f"{given[0]} requires --encoder_type conv")
    for name, minimum in {"hidden_size": 1, "num_hidden_layers": 1, "num_word_embeddings": 0}.items():
        if is_compact and (value := getattr(model, name)) is not None and value < minimum:
            raise InputError(f"--{name} must be {minimum} or more, not {value}")


def _read_recipe_flags(path: str) -> list[str]:
    text = read_text(path)
    try:
        recipe = yaml.safe_load(text)
    except RecursionError:
        raise InputError(f"{path}: not a recipe: its values are nested too deeply") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path}: not a YAML recipe: {error}") from None
    if not isinstance(recipe, dict):
        raise InputError(f"{path}: a recipe maps flag names to values, such as `train_file: train.bio`")
    flags = []
    for name, value in recipe.items():
        # YAML parses an unquoted `no` as false.
        value = "no" if value is False and str(name).endswith("_strategy") else value
        values = value if isinstance(value, list) else list(value.values()) if isinstance(value, dict) else [value]
        if any(isinstance(item, list | dict | tuple) for item in values):
            raise InputError(f"{path}: {name} is nested too deeply; expected a value, or a flat list or mapping")
        if isinstance(value, dict):
            values = [json.dumps(value, default=str)]
        if value is not None:
            flags += [f"--{name}", *(os.path.expandvars(str(item)) for item in values)]
    return flags
