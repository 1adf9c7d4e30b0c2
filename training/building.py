"""Builds the model and the tokenizer that training starts from."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from transformers import BertTokenizer
from transformers.utils import logging as transformers_logging

from lebert import LEBertConfig, LEBertForTokenClassification, LEBertTokenizer
from lebert.auto import load_model
from lebert.crf_lebert import build_bio_tags
from lebert.features_lebert import NamedWordList
from lebert.files_lebert import InputError
from lebert.lexicon_lebert import LINE_BREAK
from lebert.lexicons.assembly import assemble_lexicon, find_frequent_vector_words, find_punctuation_aliases
from lebert.lexicons.vectors import read_word_vectors
from lebert.loading import SavedModel, resolve_model_name
from lebert.tokenization_lebert import SPECIAL_TOKENS, build_char_vocabulary
from lebert.training.arguments import DataArguments, ModelArguments
from lebert.training.data import Splits
from lebert.training.transfer import merge_lexicons, merge_user_dictionaries, transfer_weights

logger = logging.getLogger(__name__)

MIN_SEQUENCE_LENGTH = 8
# From this depth, an entity model has `oov_hint_bias` 0: it gains more F1 from a noisy user dictionary than with 2.
MIN_LAYERS_WITHOUT_OOV_BIAS = 12


def build_model(
    args: ModelArguments,
    data: DataArguments,
    splits: Splits,
    word_lists: Sequence[NamedWordList] = (),
    checkpoint: str | None = None,
) -> tuple[LEBertForTokenClassification, LEBertTokenizer]:
    """Return a model for `splits.labels`, initialized from `args.model_name_or_path`, and its tokenizer.

    When continued training resumes, its `checkpoint` replaces the base model, whose words it already holds.
    """
    source = args.model_name_or_path = resolve_model_name(args.model_name_or_path)
    values, _ = LEBertConfig.get_config_dict(source)
    base_model = base_tokenizer = None
    if "format_version" in values:
        values, _ = LEBertConfig.get_config_dict(source := checkpoint or source)
        base_model, base_tokenizer = load_model(SavedModel(source), torch.float32)
        base_model.merge_word_corrections()
    config = _build_config(args, data, splits, values)
    if checkpoint is not None:  # the checkpoints so far were ranked with this value
        config.oov_hint_bias = LEBertConfig.from_pretrained(checkpoint).oov_hint_bias
    tokenizer, vectors = _build_tokenizer(args, word_lists, config, data.max_seq_length, base_model, base_tokenizer)
    if base_model is None:
        aliases = find_punctuation_aliases((example["text"] for example in splits.train), tokenizer.get_vocab())
        tokenizer.lexicon = replace(tokenizer.lexicon, vocabulary_map=tokenizer.lexicon.vocabulary_map | aliases)
    if vectors is not None:
        min_count = args.min_word_count or (1 if config.adapter_type == "plain" else 5)
        texts = (example["text"] for example in splits.train)
        tuned_ids = find_frequent_vector_words(tokenizer.lexicon, texts, min_count)
        config.num_word_vectors, config.word_embedding_size = vectors.shape
        config.num_tuned_words = len(tuned_ids)
    config.tokenizer_fingerprint = tokenizer.fingerprint

    if base_model is None:
        model = _load_backbone(source, config)
    else:
        transfer_weights(base_model, model := LEBertForTokenClassification(config))
    if len(tokenizer) > config.vocab_size:
        model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    if vectors is not None:
        model.get_parameter("bert.words.vectors").requires_grad_(False)[1:] = vectors
        if config.num_tuned_words:
            model.get_buffer("bert.words.tuned_ids").copy_(torch.from_numpy(tuned_ids))
    if args.freeze_backbone:
        model.bert.embeddings.requires_grad_(False)
        model.bert.encoder.requires_grad_(False)
    tokenizer.pair_with(model.config)
    return model, tokenizer


def _build_config(args: ModelArguments, data: DataArguments, splits: Splits, values: dict[str, Any]) -> LEBertConfig:
    """Return the base model's config `values`, overridden by the flags and the labels."""
    source = args.model_name_or_path
    if args.encoder_type not in (None, values.get("encoder_type", "bert")):
        raise InputError(f"{source} has the compact encoder, not --encoder_type {args.encoder_type}")
    fusion = args.fusion or values.get("fusion", "adapter")
    adapter_type = args.adapter_type or values.get("adapter_type", "default")
    if fusion == "none" and (args.lexicon or args.word_vectors):
        raise InputError("--fusion none uses no lexicon, so it is incompatible with --lexicon and --word_vectors")
    has_vectors = args.word_vectors or (values.get("adapter_type") == "plain" and values.get("num_word_vectors"))
    if adapter_type == "plain" and fusion != "none" and (args.lexicon or not has_vectors):
        raise InputError("--adapter_type plain requires --word_vectors, and is incompatible with --lexicon")
    max_layers: int = values.get("num_hidden_layers") or LEBertConfig.num_hidden_layers
    layer_count = max_layers if args.num_hidden_layers is None else args.num_hidden_layers
    if not 1 <= layer_count <= max_layers:
        raise InputError(f"--num_hidden_layers must be from 1 to {max_layers} for {source}, not {layer_count}")
    inherited_layers = [str(number) for number in values.get("adapter_layers", []) if number <= layer_count]
    tags, base_task = build_bio_tags(splits.labels), values.get("task")
    values |= {
        "task": data.task,
        "tagset": data.tagset if data.task == "pos" else None,
        "id2label": dict(enumerate(tags)),
        "label2id": {tag: index for index, tag in enumerate(tags)},
        "num_hidden_layers": layer_count,
        "fusion": fusion,
        "adapter_layers": _parse_adapter_layers(args.adapter_layers or inherited_layers or ["1"], layer_count),
        "accepts_hints": fusion != "none" and adapter_type == "default",
        "allow_line_breaks_in_spans": any(
            LINE_BREAK.search(example["text"], span["start"], span["end"])
            for example in splits.train
            for span in example["spans"]
        ),
        "provenance": splits.get_provenance(source, values.get("provenance", {})),
    }
    if args.classifier_dropout is not None:
        values["classifier_dropout"] = args.classifier_dropout
    # Unknown fields are dropped: they may hold local paths of the checkpoint's author.
    config = LEBertConfig(**{name: values[name] for name in values.keys() & _INHERITED_FIELDS})
    config.adapter_type = adapter_type
    if (config.task, layer_count) != (base_task, max_layers):
        config.oov_hint_bias = select_oov_hint_bias(config)
    return config


def select_oov_hint_bias(config: LEBertConfig) -> float:
    """Return the default `oov_hint_bias` for the task, the encoder and the depth of `config`."""
    is_deep = config.encoder_type == "bert" and config.num_hidden_layers >= MIN_LAYERS_WITHOUT_OOV_BIAS
    return 0.0 if is_deep and config.task == "ner" else LEBertConfig.oov_hint_bias


_INHERITED_FIELDS = (
    {*LEBertConfig.__dataclass_fields__, "position_embedding_type"}
    - {"architectures", "dtype", "transformers_version", "format_version", "problem_type"}
    - {"adapter_type", "num_word_vectors", "num_tuned_words", "exported"}
)


def _parse_adapter_layers(values: list[str], layer_count: int) -> list[int]:
    names = " ".join(values).replace(",", " ").split()
    if names == ["all"]:
        return list(range(1, layer_count + 1))
    if not all(name.isdecimal() for name in names):
        raise InputError(f"--adapter_layers takes layer numbers or all, not {' '.join(names)}")
    return sorted(set(map(int, names)))


def _build_tokenizer(
    args: ModelArguments,
    word_lists: Sequence[NamedWordList],
    config: LEBertConfig,
    max_length: int | None,
    base_model: LEBertForTokenClassification | None,
    base_tokenizer: LEBertTokenizer | None,
) -> tuple[LEBertTokenizer, torch.Tensor | None]:
    """Return the tokenizer, and the vectors (words, size) of the first words of its lexicon."""
    max_positions = config.max_position_embeddings
    if max_length is not None and not MIN_SEQUENCE_LENGTH <= max_length <= max_positions:
        raise InputError(f"--max_seq_length must be from {MIN_SEQUENCE_LENGTH} to {max_positions}, not {max_length}")
    backbone = BertTokenizer.from_pretrained(args.model_name_or_path) if base_tokenizer is None else base_tokenizer
    vocab = backbone.get_vocab()
    vocabulary = build_char_vocabulary(vocab if len(vocab) > len(SPECIAL_TOKENS) else None, args.model_name_or_path)
    table, table_name = None, Path(args.word_vectors or "").name
    if args.word_vectors:
        table = read_word_vectors(args.word_vectors, args.max_word_vectors, args.word_vectors_encoding)
    # The plain adapter's lexicon is the words of its vectors, so the two adapter types cannot share one.
    inherits_lexicon = base_model is not None and base_model.config.adapter_type == config.adapter_type
    with_dictionary = config.adapter_type == "default" and not inherits_lexicon
    assembly = assemble_lexicon(vocabulary, config.span_labels, word_lists, table, table_name, with_dictionary)
    lexicon, vectors = (
        assembly.lexicon,
        None if table is None else torch.from_numpy(table.vectors[assembly.vector_rows]),
    )
    if inherits_lexicon:
        assert base_model is not None and base_tokenizer is not None
        has_vectors = base_model.config.num_word_vectors and config.fusion != "none"
        base_vectors = base_model.get_parameter("bert.words.vectors")[1:].detach() if has_vectors else None
        lexicon, vectors = merge_lexicons(base_tokenizer.lexicon, base_vectors, lexicon, vectors)
    elif base_model is not None:
        logger.warning("--adapter_type differs from the base model's, so the lexicon is rebuilt")
    special_tokens = {name: getattr(backbone, name) for name in SPECIAL_TOKENS}
    max_length = max_length or (max_positions if base_tokenizer is None else base_tokenizer.model_max_length)
    tokenizer = LEBertTokenizer(vocabulary, lexicon, model_max_length=max_length, **special_tokens)
    tokenizer.user_dictionary = assembly.user_dictionary
    if base_tokenizer is not None:
        tokenizer.user_dictionary = merge_user_dictionaries(
            base_tokenizer.user_dictionary, assembly.user_dictionary, config
        )
    return tokenizer, vectors


def _load_backbone(source: str, config: LEBertConfig) -> LEBertForTokenClassification:
    # transformers would log every new parameter and dropped layer; only missing backbone weights are an error.
    verbosity = transformers_logging.get_verbosity()
    transformers_logging.set_verbosity_error()
    try:
        model, loading_info = LEBertForTokenClassification.from_pretrained(
            source, config=config, dtype=torch.float32, output_loading_info=True, ignore_mismatched_sizes=True
        )
    finally:
        transformers_logging.set_verbosity(verbosity)
    unloaded_keys = [*loading_info["missing_keys"], *(key for key, *_ in loading_info["mismatched_keys"])]
    if backbone_keys := [key for key in unloaded_keys if key.startswith(("bert.embeddings.", "bert.encoder."))]:
        raise InputError(f"{source}: the checkpoint has no compatible weights for {min(backbone_keys)}")
    return model
