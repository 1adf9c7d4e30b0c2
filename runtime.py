"""Inference on ONNX Runtime, with neither torch nor transformers."""

import os
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors.numpy import load_file

from .crf_lebert import parse_span_labels
from .features_lebert import CharEncoder
from .files_lebert import InputError
from .inference_lebert import Tagger

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

GRAPH_FILE, CRF_FILE = "model.onnx", "crf.safetensors"
# Marks a graph whose int8 activations, if any, have one scale for each token.
ROW_SCALES_KEY = "per_token_scales"
BATCH_TOKENS = 1024


def import_onnxruntime() -> ModuleType:
    """Import ONNX Runtime. It sends telemetry unless this variable, which only it reads, is set before the import."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    return onnxruntime


class RuntimeConfig(SimpleNamespace):
    """The values of a config.json, as attributes."""

    allow_line_breaks_in_spans, encoder_type = False, "bert"  # not stored in format 1

    @property
    def span_labels(self) -> list[str]:
        """The labels that spans can have."""
        return parse_span_labels({int(index): tag for index, tag in self.id2label.items()})


class RuntimeTokenizer(CharEncoder):
    """A saved tokenizer, from the content of its tokenizer.json and its tokenizer_config.json."""

    def __init__(self, backend: dict[str, Any], settings: dict[str, Any]) -> None:
        added_tokens = {token["content"]: token["id"] for token in backend["added_tokens"]}
        self.vocabulary: dict[str, int] = backend["model"]["vocab"] | added_tokens
        self.unk_token_id, self.cls_token_id, self.sep_token_id, self.pad_token_id = (
            self.vocabulary[settings[f"{name}_token"]] for name in ("unk", "cls", "sep", "pad")
        )
        self.model_max_length = settings["model_max_length"]
        self.labels, self.accepts_hints = settings["labels"], settings["accepts_hints"]

    def get_vocab(self) -> dict[str, int]:
        """Return the id of each token."""
        return self.vocabulary

    def convert_tokens_to_ids(self, tokens: list[str]) -> list[int]:
        """Return the id of each of `tokens`."""
        return [self.vocabulary.get(token, self.unk_token_id) for token in tokens]


class OnnxModel:
    """An exported graph as the `Encoder` of `inference_lebert`."""

    def __init__(self, config: RuntimeConfig, graph_file: str, crf_file: str) -> None:
        self.config, self.graph_file, self.transitions = config, graph_file, load_file(crf_file)["transitions"]
        self._creating_process_id = os.getpid()
        self._sessions: dict[int, InferenceSession] = {}
        self._input_names = [graph_input.name for graph_input in self._get_session().get_inputs()]
        # int8 amplifies the rounding of attention's sums, which depends on the padding.
        self.needs_equal_lengths = config.exported == "int8" and config.encoder_type == "bert"
        has_row_scales = ROW_SCALES_KEY in self._get_session().get_modelmeta().custom_metadata_map
        # An int8 graph of format 1 has one scale for a whole batch, so its batches hold one window.
        self.batch_tokens = BATCH_TOKENS if has_row_scales or config.exported != "int8" else 1

    def _get_session(self) -> InferenceSession:
        # A session's threads do not survive a fork, and a session cannot be pickled. `datasets.map` does both.
        if (process_id := os.getpid()) not in self._sessions:
            onnxruntime = import_onnxruntime()
            options = onnxruntime.SessionOptions()
            # As in PyTorch. 0 is one thread for each core, and a worker process takes one core.
            thread_count = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
            options.intra_op_num_threads = int(thread_count or process_id != self._creating_process_id)
            # Between runs, matching and decoding need the cores on which idle threads would spin.
            options.add_session_config_entry("session.force_spinning_stop", "1")
            self._sessions[process_id] = onnxruntime.InferenceSession(
                self.graph_file, options, ["CPUExecutionProvider"]
            )
        return self._sessions[process_id]

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_sessions": {}}

    def compute_emissions(self, inputs: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the emissions and the adapter's attention of the unpadded tokens of `inputs`."""
        is_token = inputs["attention_mask"].ravel() != 0
        emissions, *attention = self._get_session().run(None, {name: inputs[name] for name in self._input_names})
        return emissions[is_token], attention[0][is_token] if attention else None


class OnnxTagger(Tagger):
    """A `Tagger` for an exported model."""

    def __init__(self, model: OnnxModel, tokenizer: CharEncoder, **default_options: Any) -> None:
        tokenizer.pair_with(model.config)
        self.model, self.tokenizer, self.default_options = model, tokenizer, default_options

    @property
    def config(self) -> RuntimeConfig:
        """The model's configuration."""
        return self.model.config

    def save_pretrained(self, *args: Any, **kwargs: Any) -> Any:
        """Refuse: an export has no PyTorch weights to save."""
        raise InputError("an exported model cannot be saved or pushed again: copy or upload its directory")

    push_to_hub = save_pretrained

    def _create_encoder(self) -> OnnxModel:
        return self.model

    def _get_default_options(self) -> dict[str, Any]:
        return self.default_options
