"""The optimizer's parameter groups."""

from itertools import product
from pathlib import Path
from typing import Any

import torch
from torch import nn

from lebert import LEBertForTokenClassification
from lebert.files_lebert import InputError
from lebert.modeling_lebert import WordAttention
from lebert.training.arguments import LEBertTrainingArguments


def build_parameter_groups(model: LEBertForTokenClassification, args: LEBertTrainingArguments) -> list[dict[str, Any]]:
    """Return the parameter groups of a new run. A parameter's module determines its learning rate."""
    rates = args.learning_rate, args.adapter_learning_rate, args.head_learning_rate
    return _group_parameters(model, *rates, args.weight_decay)


def restore_parameter_groups(model: LEBertForTokenClassification, optimizer_file: Path) -> list[dict[str, Any]]:
    """Return groups with the layout of those in `optimizer_file`. Loading that file then sets their hyperparameters.

    Groups with equal hyperparameters are merged, so the layout depends on the defaults of the release that saved it.
    """
    saved_groups = torch.load(optimizer_file, map_location="cpu", weights_only=True, mmap=True)["param_groups"]
    for backbone_rate, adapter_rate, head_rate, weight_decay in product([1], [1, 2], [1, 2, 3], [0, 1]):
        groups = _group_parameters(model, backbone_rate, adapter_rate, head_rate, weight_decay)
        if [len(group["params"]) for group in groups] == [len(group["params"]) for group in saved_groups]:
            return groups
    raise InputError(f"{optimizer_file}: the checkpoint trained other parameters; check --freeze_backbone")


def _group_parameters(
    model: LEBertForTokenClassification,
    backbone_rate: float | None,
    adapter_rate: float,
    head_rate: float,
    weight_decay: float,
) -> list[dict[str, Any]]:
    module_rates: list[tuple[nn.Module, float | None]] = [(model, head_rate)]
    for module in model.modules():
        if isinstance(module, WordAttention):
            module_rates += [(module.w2, adapter_rate), (module.w_attn, adapter_rate)]
    module_rates += [(model.bert.embeddings, backbone_rate), (model.bert.encoder, backbone_rate)]
    rates = {parameter: rate for module, rate in module_rates for parameter in module.parameters()}
    groups: dict[tuple[float | None, float], list[nn.Parameter]] = {}
    for parameter, rate in rates.items():
        if parameter.requires_grad:
            groups.setdefault((rate, weight_decay if parameter.ndim > 1 else 0.0), []).append(parameter)
    return [{"params": members, "lr": rate, "weight_decay": decay} for (rate, decay), members in groups.items()]
