"""The configuration of a LEBERT model."""

import copy
import os
import sys
from dataclasses import field
from pathlib import Path
from typing import Any, Literal, get_args

from transformers import BertConfig

from .crf_lebert import parse_span_labels
from .files_lebert import FORMAT_VERSION, InputError, check_format_version

BACKBONES = ("bert", "ernie")
PIPELINE = {"impl": "pipeline_lebert.LEBertPipeline", "pt": ["AutoModelForTokenClassification"], "type": "text"}


def bind_to_package(module_name: str) -> None:
    """Make a module an attribute of its package, as `import` does and transformers' remote-code loader does not.

    Without it, dill cannot find the module's classes, so `datasets.map` fails to send a tagger to its workers.
    """
    package_name, _, name = module_name.rpartition(".")
    setattr(sys.modules[package_name], name, sys.modules[module_name])


bind_to_package(__name__)


class LEBertConfig(BertConfig):
    """BERT's fields, with `id2label` in BIO, and these:

    Args:
        task: Entities, word segmentation, or segmentation with POS tags.
        tagset: The CoNLL-U column that a POS model learned, if it learned from one.
        encoder_type: BERT's layers, or the compact encoder's convolutional blocks.
        conv_kernel_size, conv_dilations: A block's kernel width, and the dilations that the blocks cycle through.
        fusion: Where words enter: inside BERT (LEBERT), after it (BERT+Word), or nowhere.
        adapter_type: `default` starts as the identity and reads match features; `plain` is the paper's.
        adapter_layers: The layers that an adapter follows, counted from 1. The compact encoder also takes 0, its
            embeddings.
        word_embedding_size: The width of a word's vector and of its features' embeddings.
        num_word_vectors: Lexicon words 1 to this have a vector: pre-trained, or learned in distillation.
        num_tuned_words: How many of those have a trainable correction.
        accepts_hints: Whether the model was trained to weigh the words of a user dictionary.
        base_hint_bias, hint_bias_scale: A hint adds `base_hint_bias + hint_bias_scale * x` to an emission, where x is
            learned. It is thus useful from the first step, and its few parameters suffice in a short run.
        oov_hint_bias: Added outside training for a hint that is not in the lexicon. The model memorizes its training
            names, so it learns too little trust in such hints. `train.py` chooses it by the task and the depth.
        allow_line_breaks_in_spans: Whether a span can contain a line break or a tab, as in hard-wrapped text.
        tokenizer_fingerprint: Identifies the vocabulary and lexicon that the weights belong to.
        exported: The precision of the ONNX graph, in a directory that `lebert export` wrote.
        provenance: What the model card says of the base model, the data and the scores.
    """

    model_type = "lebert"
    _auto_class = "AutoConfig"

    format_version: int = FORMAT_VERSION
    task: Literal["ner", "cws", "pos"] = "ner"
    tagset: Literal["upos", "xpos", None] = None
    encoder_type: Literal["bert", "conv"] = "bert"
    conv_kernel_size: int = 5
    conv_dilations: list[int] = field(default_factory=lambda: [1, 1, 2, 4, 8, 1])
    fusion: Literal["adapter", "late", "none"] = "adapter"
    adapter_type: Literal["default", "plain"] = "default"
    adapter_layers: list[int] = field(default_factory=lambda: [1])
    word_embedding_size: int = 128
    num_word_vectors: int = 0
    num_tuned_words: int = 0
    accepts_hints: bool = False
    base_hint_bias: float = 2.0
    hint_bias_scale: float = 3.0
    oov_hint_bias: float = 2.0
    allow_line_breaks_in_spans: bool = False
    use_task_id: bool = False  # ERNIE 3.0's task embedding
    task_type_vocab_size: int = 3
    tokenizer_fingerprint: str | None = None
    exported: Literal["float32", "int8", None] = None
    provenance: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self, **kwargs: Any) -> None:
        super().__post_init__(**kwargs)
        self.custom_pipelines = {task: dict(PIPELINE) for task in ("token-classification", "ner")}
        self.validate_fields()

    def validate_fields(self) -> None:
        """Refuse invalid values. transformers applies overrides after construction, so models call this too."""
        check_format_version(self.format_version)
        for name in ("task", "tagset", "encoder_type", "fusion", "adapter_type"):
            choices = get_args(LEBertConfig.__annotations__[name])
            if getattr(self, name) not in choices:
                raise InputError(f"{name} must be one of {choices}, not {getattr(self, name)!r}")
        layers, first = self.adapter_layers, int(self.encoder_type == "bert")
        if self.fusion == "adapter" and not (layers and all(first <= n <= self.num_hidden_layers for n in layers)):
            raise InputError(f"adapter_layers must name layers from {first} to {self.num_hidden_layers}, not {layers}")
        if self.fusion != "none" and self.adapter_type == "plain" and not self.num_word_vectors:
            raise InputError("the plain adapter reads nothing but word vectors; give some with --word_vectors")
        if self.is_decoder or getattr(self, "position_embedding_type", "absolute") != "absolute":
            raise InputError("LEBERT needs an encoder with absolute positions, and this checkpoint is not one")

    @classmethod
    def get_config_dict(cls, *args: Any, **kwargs: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """Read a BERT or ERNIE checkpoint's config as a LEBERT config, and refuse other architectures."""
        values, unused = super().get_config_dict(*args, **kwargs)
        if not values:
            raise FileNotFoundError(f"{args[0]}: no config.json, so this is no saved model")
        architecture = values.pop("model_type", "bert")
        if architecture not in (cls.model_type, *BACKBONES):
            raise InputError(f"{args[0]} is a {architecture!r} model; LEBERT starts from a BERT or ERNIE checkpoint")
        check_format_version(values.get("format_version", FORMAT_VERSION))
        return values, unused

    def save_pretrained(self, save_directory: str | os.PathLike[str], *args: Any, **kwargs: Any) -> None:
        """Save config.json. A model in `save_directory` keeps its own code, of which this class's is only a part."""
        config = copy.copy(self)
        if Path(save_directory, "modeling_lebert.py").exists():
            config._auto_class = None  # type: ignore[assignment]
        BertConfig.save_pretrained(config, save_directory, *args, **kwargs)

    @property
    def span_labels(self) -> list[str]:
        """The labels that spans can have. The CRF and the hints number them from 1, in this order."""
        return parse_span_labels(self.id2label)
