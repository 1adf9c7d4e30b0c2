"""Finds a saved model and opens it for inference. PyTorch is imported only for a model that needs it."""

import json
import os
from pathlib import Path
from typing import Any

from .files_lebert import InputError, check_format_version
from .inference_lebert import Tagger, validate_threshold
from .runtime import CRF_FILE, GRAPH_FILE, OnnxModel, OnnxTagger, RuntimeConfig, RuntimeTokenizer

type ModelName = str | os.PathLike[str]

BUILTIN_MODELS = {name: Path(__file__).with_name("models") / name for name in ("zh-ner", "zh-pos")}


def resolve_model_name(name: ModelName) -> str:
    """Return the directory or the Hub id of `name`. A directory with a model takes precedence over a built-in name."""
    if name in BUILTIN_MODELS and not Path(name, "config.json").is_file():
        return str(BUILTIN_MODELS[str(name)])
    if not Path(name).is_dir():
        from huggingface_hub.utils import validate_repo_id

        try:
            validate_repo_id(str(name))
        except ValueError:
            # A mistyped directory would otherwise be reported as a malformed Hub id.
            raise FileNotFoundError(f"{name}: no such model directory") from None
    return str(name)


class SavedModel:
    """A trained model's files, in a directory or on the Hub, and its configuration."""

    def __init__(self, name: ModelName, hub_options: dict[str, Any] | None = None) -> None:
        self.location = resolve_model_name(name)
        self.hub_options = {key: value for key, value in (hub_options or {}).items() if key != "trust_remote_code"}
        values = self._read_json("config.json")
        if "format_version" not in values:
            raise InputError(f"{name} is not a trained LEBERT model; train one from it with train.py")
        check_format_version(values["format_version"])
        self.config = RuntimeConfig(**values)
        self.is_builtin = Path(self.location) in BUILTIN_MODELS.values()

    def find_file(self, file_name: str) -> str | None:
        """Return the local path of one of the model's files, downloaded if necessary, or None if it is missing."""
        if Path(self.location).is_dir():
            path = Path(self.location, self.hub_options.get("subfolder") or "", file_name)
            return str(path) if path.is_file() else None
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import RemoteEntryNotFoundError

        names = {"revision", "token", "cache_dir", "subfolder", "local_files_only", "force_download"}
        try:
            options = {name: self.hub_options[name] for name in names & self.hub_options.keys()}
            return str(hf_hub_download(self.location, file_name, **options))
        except RemoteEntryNotFoundError:
            return None

    def _require_file(self, file_name: str) -> str:
        if (path := self.find_file(file_name)) is None:
            raise FileNotFoundError(f"{self.location}: no {file_name}, so this is not a complete model")
        return path

    def _read_json(self, file_name: str) -> dict[str, Any]:
        path = self._require_file(file_name)
        try:
            return json.loads(Path(path).read_bytes())
        except ValueError as error:
            raise InputError(f"{path}: invalid JSON ({error}); copy the model again") from None

    def load_onnx_model(self, dtype: object, device: object) -> OnnxModel:
        """Open the ONNX graph, and refuse a `dtype` or a `device` that it cannot use."""
        if not is_onnx_compatible(dtype, device):
            problem = f"runs in {self.config.exported} on the CPU, not with dtype={dtype} and device={device}"
            raise InputError(f"{self.location} is an export, which {problem}; use the model that it came from")
        return OnnxModel(self.config, self._require_file(GRAPH_FILE), self._require_file(CRF_FILE))

    def load_runtime_tokenizer(self) -> RuntimeTokenizer:
        """Read the tokenizer without transformers."""
        tokenizer = RuntimeTokenizer(self._read_json("tokenizer.json"), self._read_json("tokenizer_config.json"))
        tokenizer.load_word_files(self.find_file("lexicon.json"), self.find_file("user_words.json"), self.location)
        return tokenizer


class BuiltinTagger(OnnxTagger):
    """Runs a built-in model on ONNX Runtime, and saves it as an ordinary PyTorch model with the added words."""

    def save_pretrained(self, save_directory: str | os.PathLike[str], **options: Any) -> None:
        """Write a Hub repository's files: the model, the tokenizer, the code and the card."""
        from .hub_lebert import render_card, save_card

        pipeline, path = self._load_pipeline(), Path(save_directory, "README.md")
        pipeline.save_pretrained(save_directory, **options)
        card = render_card(pipeline.config, pipeline.tokenizer, path.parent.resolve().name)
        save_card(card, path, path if path.exists() else None)

    def push_to_hub(self, repo_id: str, **options: Any) -> Any:
        """Upload the model with its code, card and tokenizer."""
        return self._load_pipeline().push_to_hub(repo_id, **options)

    def _load_pipeline(self) -> Any:
        from .auto import LEBertPipeline

        pipeline = LEBertPipeline.from_pretrained(Path(self.model.graph_file).parent, device="cpu")
        pipeline.tokenizer.user_dictionary = self.tokenizer.user_dictionary
        return pipeline


def is_onnx_compatible(dtype: object, device: object) -> bool:
    """Return whether an ONNX graph on the CPU can serve these options of `load_tagger`."""
    return str(dtype).removeprefix("torch.") in ("auto", "None", "float32") and str(device) in ("None", "-1", "cpu")


def load_tagger(
    name: ModelName,
    *,
    dtype: Any = "auto",
    device: Any = None,
    batch_size: int | None = None,
    threshold: float | None = None,
    **hub_options: Any,
) -> Tagger:
    """Load a model for inference. None of the code that is saved with it runs.

    Args:
        name: `zh-ner`, `zh-pos`, a model directory or a Hub id. An export runs on ONNX Runtime. So does a built-in
            model, unless `dtype` or `device` needs PyTorch, on which any other model runs.
        dtype, device: As in transformers.
        batch_size: The maximum number of windows in a batch.
        threshold: The default of that option: the minimum probability of a returned entity.
        hub_options: `revision`, `token`, `cache_dir` and so on, as in transformers.

    Returns:
        A `Tagger`, which has the pipeline's inputs, options and results.
    """
    saved = SavedModel(name, hub_options)
    validate_threshold(threshold, saved.config.task)
    options: dict[str, Any] = {"batch_size": batch_size, "threshold": threshold}
    if saved.config.exported or (saved.is_builtin and is_onnx_compatible(dtype, device)):
        tagger_class = BuiltinTagger if saved.is_builtin else OnnxTagger
        return tagger_class(saved.load_onnx_model(dtype, device), saved.load_runtime_tokenizer(), **options)
    from .auto import LEBertPipeline

    return LEBertPipeline.from_pretrained(name, dtype=dtype, device=device, **options, **hub_options)
