"""Writes an exported model's directory, and keeps it only if it agrees with its source."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from safetensors.torch import save

from lebert import LEBertTokenizer
from lebert.auto import load_model
from lebert.crf_lebert import SINGLE, Lattice, build_char_constraints, mask_emissions
from lebert.exporting.graph import write_graph
from lebert.files_lebert import InputError
from lebert.inference_lebert import Encoder, split_batches
from lebert.loading import ModelName, SavedModel
from lebert.pipeline_lebert import TorchEncoder
from lebert.runtime import CRF_FILE, GRAPH_FILE

MAX_DISAGREEMENT = {"float32": 0.001, "int8": 0.15}
CHECK_TEXTS = [
    "何静宜，女，1974年生于湖南衡阳，中国国籍，硕士学历，现任远景材料股份有限公司董事、财务总监。",
    "昨天和老同学在西湖边喝茶，他说下个月要去深圳的华为上班了",
    "联合国粮农组织周二在罗马发表报告，称东非的旱情仍在加剧。",
    "梅西在第89分钟进球，阿根廷队以2比1战胜了荷兰队。",
    "這座橋建於清朝乾隆年間，位於台南市區以北約三公里處。",
    "妈妈说招商银行的App又更新了",
    "好",
]


def export_model(
    source: ModelName, directory: str | os.PathLike[str], int8: bool = False, texts: Sequence[str] = ()
) -> float:
    """Export `source` into the new `directory`, and return `compute_disagreement` on CHECK_TEXTS and `texts`."""
    directory = Path(directory)
    if directory.exists() and (directory.is_file() or any(directory.iterdir())):
        raise FileExistsError(f"{directory} exists and is not empty; export into a new directory")
    model, tokenizer = load_model(SavedModel(source), torch.float32)
    precision: Literal["float32", "int8"] = "int8" if int8 else "float32"
    directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory.parent) as temporary_directory:
        (staged := Path(temporary_directory, "model")).mkdir()
        write_graph(model, tokenizer, staged / GRAPH_FILE, int8)
        (staged / CRF_FILE).write_bytes(save(model.crf.state_dict()))
        tokenizer.save_pretrained(staged)
        model.config.exported, model.config.auto_map = precision, None
        model.config.save_pretrained(staged)
        if tokenizer.accepts_hints:
            tokenizer.add_words({"西湖": tokenizer.labels[0], "招商银行": tokenizer.labels[-1], "旱情": None})
        encoders = TorchEncoder(model), SavedModel(staged).load_onnx_model(None, None)
        disagreement = compute_disagreement(encoders, tokenizer, model.config.task, [*CHECK_TEXTS, *texts])
        if not disagreement <= (limit := MAX_DISAGREEMENT[precision]):
            problem = f"the {precision} export disagrees with {source} by {disagreement:.1%}"
            raise InputError(f"{problem}, over the limit of {limit:.1%}")
        staged.replace(directory)
    return disagreement


def compute_disagreement(
    encoders: tuple[Encoder, Encoder], tokenizer: LEBertTokenizer, task: str, texts: Sequence[str]
) -> float:
    """Return the probability that moves to other CRF states, relative to the probability that lies on spans."""
    moved, on_spans = 0.0, 1.0
    for batch in split_batches(texts, len, 1024, 8):
        inputs = dict(tokenizer(batch, padding=True, truncation=True, return_tensors="np"))
        inputs.pop("allowed_states", None)
        char_types, lengths = inputs["char_types"][inputs["attention_mask"] != 0], (inputs["char_types"] != 0).sum(1)
        allowed = build_char_constraints(len(tokenizer.labels), task != "ner", True)[char_types]
        marginals = []
        for encoder in encoders:
            emissions = mask_emissions(encoder.compute_emissions(inputs)[0], allowed)[char_types != 0]
            marginals.append(Lattice(emissions, lengths, encoder.transitions).compute_expected_counts(lengths > 0)[0])
        moved += float(np.abs(marginals[0] - marginals[1]).sum()) / 2
        on_spans += float((1 - marginals[0][:, SINGLE, 0]).sum())
    return moved / on_spans
