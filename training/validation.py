"""Refuses the `TrainingArguments` and accelerate settings that `train.py` does not support."""

import math
import os
from dataclasses import fields

import torch
from transformers import Trainer, TrainingArguments, get_scheduler
from transformers.integrations import get_available_reporting_integrations

from lebert.files_lebert import InputError
from lebert.hub_lebert import METRICS

DDP_ONLY = "distributed training supports DDP only"
FLOAT32_SPANS = "evaluation computes span metrics in float32, as the pipeline does"
OWN_BATCHES = "train.py builds its own batches"
# Each flag that must keep its default value, and the reason.
UNSUPPORTED_FLAGS = {
    **dict.fromkeys(["fsdp", "fsdp_config", "deepspeed", "parallelism_config"], DDP_ONLY),
    **dict.fromkeys(["bf16_full_eval", "fp16_full_eval", "prediction_loss_only"], FLOAT32_SPANS),
    **dict.fromkeys(["accelerator_config", "label_names", "length_column_name"], OWN_BATCHES),
    **dict.fromkeys(["use_liger_kernel", "liger_kernel_config"], "Liger has no kernels for this model"),
    **dict.fromkeys(["hub_strategy", "hub_always_push"], "only the final model is uploaded"),
    "label_smoothing_factor": "it would replace the CRF loss",
    "auto_find_batch_size": "set --per_device_train_batch_size and --gradient_accumulation_steps",
    "optim_target_modules": "no supported optimizer uses it",
    "include_for_metrics": FLOAT32_SPANS,
    "debug": "its hooks fail on boolean masks",
    "use_cache": "an encoder has no key-value cache",
    "ddp_static_graph": "the autograd graph depends on the length of the batch",
    "do_train": "to evaluate a model without training, use lebert evaluate",
    "do_eval": "the final model is always evaluated; --eval_strategy no skips the other evaluations",
}
UNSUPPORTED_PLUGINS = ("FSDP", "DEEPSPEED", "MEGATRON_LM", "PARALLELISM_CONFIG", "SAGEMAKER")
# PyTorch's and transformers' own optimizers, and whether each reads --optim_args.
OPTIMIZERS = {"adamw_torch": False, "adamw_torch_fused": False, "adafactor": False}
OPTIMIZERS |= {"sgd": True, "adagrad": True, "rmsprop": True}
MINIMUM_VALUES = {
    **dict.fromkeys(["per_device_train_batch_size", "per_device_eval_batch_size", "gradient_accumulation_steps"], 1),
    **dict.fromkeys(["learning_rate", "adapter_learning_rate", "head_learning_rate", "weight_decay"], 0),
    **dict.fromkeys(["adversarial_shift", "r_drop", "hidden_state_weight", "dataloader_num_workers"], 0),
    "augmentation_rounds": 0,
    **dict.fromkeys(["num_train_epochs", "seed", "adam_beta1", "adam_beta2", "adam_epsilon"], 0),
}


def check_training_arguments(args: TrainingArguments) -> None:
    """Raise InputError for an unsupported setting. Call it before `TrainingArguments.__post_init__` changes `args`."""
    for field in fields(args):
        value = getattr(args, field.name)
        # An empty value, such as `--fsdp ""`, also turns off a feature that is off by default.
        is_default = value == field.default or not (value or (field.default and isinstance(field.default, int | str)))
        if field.name in UNSUPPORTED_FLAGS and not is_default:
            raise InputError(f"--{field.name} {value} is not supported: {UNSUPPORTED_FLAGS[field.name]}")
        if field.name in MINIMUM_VALUES and value is not None and not MINIMUM_VALUES[field.name] <= value < math.inf:
            raise InputError(f"--{field.name} must be {MINIMUM_VALUES[field.name]} or more, not {value}")
    if args.num_train_epochs == 0 and args.max_steps <= 0:
        raise InputError("--num_train_epochs must be more than 0")
    if (optimizer := getattr(args.optim, "value", args.optim)) not in OPTIMIZERS:
        raise InputError(f"--optim {optimizer} is not supported; choose from {', '.join(OPTIMIZERS)}")
    if args.optim_args and not OPTIMIZERS[optimizer]:
        raise InputError(f"--optim_args is not supported with --optim {optimizer}, which would ignore it")
    if str(args.metric_for_best_model).removeprefix("eval_") not in METRICS:
        raise InputError(f"--metric_for_best_model must be {', '.join(METRICS)}, not {args.metric_for_best_model}")
    if args.save_strategy == "best" and args.eval_strategy == "no":
        raise InputError("--save_strategy best is incompatible with --eval_strategy no")
    if args.fp16 and args.use_cpu:
        raise InputError("--fp16 is not supported on a CPU; use --bf16")
    reporters = {args.report_to} if isinstance(args.report_to, str) else set(args.report_to or ())
    if (requested := reporters - {"none", "all"}) and (
        missing := requested - {*get_available_reporting_integrations()}
    ):
        raise InputError(f"--report_to {min(missing)}: that integration is unknown or not installed")
    _check_launcher_settings()


def check_optimizer(args: TrainingArguments) -> None:
    """Raise InputError if the flags of the optimizer or the scheduler are invalid, by building both for one tensor."""
    try:
        optimizer_class, settings = Trainer.get_optimizer_cls_and_kwargs(args)
        optimizer = optimizer_class([torch.zeros(1)], **settings | {"lr": args.learning_rate or 1.0})
        get_scheduler(args.lr_scheduler_type, optimizer, 1, 1000, args.lr_scheduler_kwargs)
    except (TypeError, ValueError) as error:
        choices = f"--optim {args.optim.value} and --lr_scheduler_type {args.lr_scheduler_type.value}"
        raise InputError(f"invalid arguments for {choices}: {error}") from error


def _check_launcher_settings() -> None:
    """`accelerate launch` passes its flags and its configuration file as environment variables."""
    for plugin in UNSUPPORTED_PLUGINS:
        if os.environ.get(f"ACCELERATE_USE_{plugin}", "").lower() in ("1", "true", "yes", "y", "t", "on"):
            raise InputError(f"accelerate is configured for {plugin}, which is not supported: {DDP_ONLY}")
    if os.environ.get("ACCELERATE_MIXED_PRECISION") == "fp8":
        raise InputError("accelerate is configured for fp8, which is not supported; use bf16 or fp16")
