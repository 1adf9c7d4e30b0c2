"""Labels text with a trained model: the labels that `--keep_labels` keeps, and a student's validation split."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch

from lebert import LEBertConfig, LEBertForTokenClassification, LEBertTokenizer
from lebert.auto import load_model
from lebert.corpora.examples import Span
from lebert.crf_lebert import parse_span_labels
from lebert.files_lebert import InputError
from lebert.inference_lebert import InferenceState, SpanPredictor
from lebert.loading import SavedModel, resolve_model_name
from lebert.pipeline_lebert import TorchEncoder
from lebert.training.data import CorpusExample, Splits, split_validation
from lebert.training.raw_text import split_sentences


def read_base_labels(name: str, keep_labels: bool) -> list[str]:
    """Return the labels of the model `name`; BERT has none. `keep_labels` requires a trained entity model."""
    values, _ = LEBertConfig.get_config_dict(resolve_model_name(name))
    is_trained = "format_version" in values
    if keep_labels and not (is_trained and values.get("task") == "ner"):
        raise InputError(f"--keep_labels requires a trained entity model in --model_name_or_path; {name} is not one")
    return parse_span_labels({int(index): tag for index, tag in values["id2label"].items()}) if is_trained else []


class BaseModel(NamedTuple):
    model: LEBertForTokenClassification
    tokenizer: LEBertTokenizer


def load_base_model(name: str, device: torch.device) -> BaseModel:
    """Load the trained model `name` for inference on `device`."""
    model, tokenizer = load_model(SavedModel(name), torch.float32)
    return BaseModel(model.to(device).eval(), tokenizer)


def predict_pseudo_labels(base: BaseModel, texts: Iterable[str]) -> Iterator[list[Span]]:
    """Yield the spans that `base`, with its user dictionary, finds in each of `texts`."""
    model, tokenizer = base
    predictor = SpanPredictor(TorchEncoder(model), model.config, tokenizer, [tokenizer.user_dictionary])
    for state in predictor.predict(map(InferenceState, texts)):
        yield [Span(start=span["start"], end=span["end"], label=span["entity_group"]) for span in state.spans]


def hold_out_raw_text(
    teacher: str, splits: Splits, raw_texts: Sequence[str], seed: int, device: torch.device
) -> tuple[Splits, list[str]]:
    """Return `splits` with a validation split from `raw_texts` that `teacher` labels, and the remaining text."""
    remaining, held_out = split_validation(split_sentences(raw_texts), seed, splits.name)
    predictions = predict_pseudo_labels(load_base_model(teacher, device), held_out)
    validation = [CorpusExample(text=text, spans=spans) for text, spans in zip(held_out, predictions, strict=True)]
    return replace(splits, validation=validation, validation_kind="teacher"), remaining
