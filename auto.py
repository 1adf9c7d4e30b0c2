"""The package's PyTorch classes. Importing this registers them with transformers' Auto classes."""

from typing import Any

import torch
from transformers import AutoConfig, AutoModel, AutoModelForTokenClassification, AutoTokenizer

from . import pipeline_lebert
from .configuration_lebert import LEBertConfig
from .files_lebert import InputError
from .inference_lebert import Tagger
from .loading import ModelName, SavedModel
from .modeling_lebert import LEBertForTokenClassification, LEBertModel
from .runtime import OnnxTagger
from .tokenization_lebert import LEBertTokenizer

__all__ = ["LEBertConfig", "LEBertForTokenClassification", "LEBertModel", "LEBertPipeline", "LEBertTokenizer"]

AutoConfig.register(LEBertConfig.model_type, LEBertConfig, exist_ok=True)
AutoModel.register(LEBertConfig, LEBertModel, exist_ok=True)
AutoModelForTokenClassification.register(LEBertConfig, LEBertForTokenClassification, exist_ok=True)
AutoTokenizer.register(LEBertConfig, LEBertTokenizer, exist_ok=True)


class LEBertPipeline(pipeline_lebert.LEBertPipeline):
    """The pipeline that is saved with every model, and a way to load one with the package's code."""

    @classmethod
    def from_pretrained(
        cls,
        name_or_path: ModelName,
        *,
        dtype: str | torch.dtype | None = "auto",
        device: str | int | torch.device | None = None,
        batch_size: int | None = None,
        threshold: float | None = None,
        **hub_options: Any,
    ) -> Tagger:
        """Load a model, and run none of the code that is saved with it. The arguments are those of `load_tagger`."""
        saved = SavedModel(name_or_path, hub_options)
        if saved.config.exported:
            tokenizer = LEBertTokenizer.from_saved(saved.location, **saved.hub_options)
            return OnnxTagger(
                saved.load_onnx_model(dtype, device), tokenizer, batch_size=batch_size, threshold=threshold
            )
        model, tokenizer = load_model(saved, dtype)
        try:
            return cls(model, tokenizer, device=device, batch_size=batch_size, threshold=threshold)
        except (RuntimeError, ValueError) as error:
            if device is None or isinstance(error, InputError):
                raise
            raise InputError(f"device {device!r} cannot be used: {error}") from error


def load_model(
    saved: SavedModel, dtype: str | torch.dtype | None
) -> tuple[LEBertForTokenClassification, LEBertTokenizer]:
    """Load the PyTorch model and the tokenizer of `saved`, and refuse a model that lacks any weight."""
    if saved.config.exported:
        raise InputError(f"{saved.location} is already an export; use the model that it came from")
    tokenizer = LEBertTokenizer.from_saved(saved.location, **saved.hub_options)
    model, loading_info = LEBertForTokenClassification.from_pretrained(
        saved.location, dtype=dtype, output_loading_info=True, **saved.hub_options
    )
    if missing_keys := loading_info["missing_keys"]:
        raise InputError(f"{saved.location}: the weights are incomplete: {min(missing_keys)} is missing")
    return model, tokenizer
