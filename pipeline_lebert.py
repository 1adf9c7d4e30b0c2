"""The transformers pipeline of a LEBERT model."""

from typing import Any

import numpy as np
import torch
from transformers import Pipeline, PreTrainedModel

from .configuration_lebert import LEBertConfig, bind_to_package
from .files_lebert import InputError
from .hub_lebert import push_model
from .inference_lebert import Tagger, validate_options
from .layers_lebert import limit_threads_after_fork, to_numpy
from .tokenization_lebert import LEBertTokenizer

bind_to_package(__name__)

CPU_BATCH_TOKENS, ACCELERATOR_BATCH_TOKENS = 1024, 32_768
ROW_MULTIPLE, MIN_ROUNDED_ROWS = 16, 256


class TorchEncoder:
    """A `LEBertForTokenClassification` as the `Encoder` of `inference_lebert`."""

    needs_equal_lengths = False

    def __init__(self, model: PreTrainedModel) -> None:
        limit_threads_after_fork()
        self.model, self.device, self.transitions = model, model.device, to_numpy(model.crf.transitions)
        self.batch_tokens = CPU_BATCH_TOKENS if self.device.type == "cpu" else ACCELERATOR_BATCH_TOKENS

    @torch.inference_mode()
    def compute_emissions(self, inputs: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the emissions and the adapter's attention of the unpadded tokens of `inputs`."""
        row_count = int(inputs["attention_mask"].sum())
        if self.device.type == "cpu" and row_count >= MIN_ROUNDED_ROWS and row_count % ROW_MULTIPLE:
            # oneDNN caches megabytes of code for each number of rows, so a dummy text rounds that number up.
            inputs = {name: np.concatenate([values, values[-1:]]) for name, values in inputs.items()}
            inputs["attention_mask"][-1, -row_count % ROW_MULTIPLE :] = 0
        tensors = {name: torch.from_numpy(inputs[name]).to(self.device) for name in inputs if name != "char_types"}
        emissions, output = self.model.emit(**tensors)
        attention = None if output.word_weights is None else to_numpy(output.word_weights[:row_count])
        return to_numpy(emissions[:row_count]), attention


class LEBertPipeline(Tagger, Pipeline):
    """The token-classification pipeline. `Tagger` describes its inputs, options and results."""

    tokenizer: LEBertTokenizer
    _load_tokenizer = True
    _load_processor = _load_image_processor = _load_video_processor = _load_feature_extractor = False

    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: LEBertTokenizer | None = None,
        task: str = "token-classification",
        **kwargs: Any,
    ) -> None:
        # Not `isinstance`: remote code can import a class twice.
        if tokenizer is None or not hasattr(tokenizer, "pair_with"):
            raise InputError(f"the tokenizer is incompatible with this model: {type(tokenizer)} is no LEBertTokenizer")
        tokenizer.pair_with(model.config)
        Pipeline.__init__(self, model.eval(), tokenizer, task=task, **kwargs)

    @property
    def config(self) -> LEBertConfig:
        """The model's configuration."""
        return self.model.config

    def push_to_hub(self, repo_id: str, **kwargs: Any) -> Any:
        """Upload the model with its code, card and tokenizer, including the added words."""
        return push_model(self.model, self.tokenizer, repo_id, **kwargs)

    def _create_encoder(self) -> TorchEncoder:
        return TorchEncoder(self.model)

    def _get_default_options(self) -> dict[str, Any]:
        return {"batch_size": self._batch_size} | self._preprocess_params

    def _sanitize_parameters(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        return validate_options(options), {}, {}
