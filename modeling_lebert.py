"""LEBERT: BERT with a lexicon adapter, and a CRF on top. Equation numbers are those of Liu et al., ACL 2021."""

import os
import re
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from transformers import BertPreTrainedModel
from transformers import initialization as init
from transformers.models.bert.modeling_bert import BertEmbeddings
from transformers.models.ernie.modeling_ernie import ErnieEmbeddings
from transformers.utils import ModelOutput, can_return_tuple

from .configuration_lebert import LEBertConfig, bind_to_package
from .crf_lebert import (
    BEGIN,
    CONTINUES_WORD,
    END,
    IGNORE_INDEX,
    INSIDE,
    IS_WHITESPACE,
    MASK_VALUE,
    NUM_POSITION_TAGS,
    SINGLE,
    Lattice,
    build_char_constraints,
)
from .features_lebert import COUNT, HINT, LONGEST_MATCH, OVERLAP_STATUS, POSITION_TAG, UNLABELED_HINT, get_feature_sizes
from .files_lebert import InputError
from .hub_lebert import get_load_options, load_model, push_model, save_model
from .layers_lebert import CRF, ConvEmbeddings, ConvLayer, PackedBatch, PackedLayer, apply_linear, to_numpy
from .pipeline_lebert import LEBertPipeline  # noqa: F401  (saving copies the modules that this one imports)
from .tokenization_lebert import LEBertTokenizer

bind_to_package(__name__)

# How far the Viterbi tag's logit stays above the rest: enough to survive a float32 softmax.
VITERBI_MARGIN = 1e-3
MIN_LOGIT = -1e4
TASK_MODULE = re.compile(r"emitter|votes|crf|late_fusion|bert\.(adapters\.\d+|words\.(corrections|features\.\d+))")


class MatchedWords(NamedTuple):
    """The words that cover each character."""

    embeddings: Tensor  # (rows, slots, word size)
    ids: Tensor  # (rows, slots), 0 for an empty slot
    features: Tensor | None  # (rows, slots, features)


class EncoderOutput(NamedTuple):
    """The encoder's results, on packed rows."""

    hidden: Tensor
    hidden_states: list[Tensor]  # the embeddings and each layer's output, if requested
    words: MatchedWords | None
    word_weights: Tensor | None  # (rows, slots), the adapters' mean attention
    hint_bias: Tensor | None = None  # (rows, position tags, labels), the part of the emissions that hints add


@dataclass
class LEBertModelOutput(ModelOutput):
    last_hidden_state: Tensor | None = None  # (batch, chars, hidden), zero at padding
    hidden_states: tuple[Tensor, ...] | None = None


@dataclass
class LEBertTokenClassifierOutput(ModelOutput):
    loss: Tensor | None = None
    logits: Tensor | None = None  # (batch, chars, BIO tags)
    hidden_states: tuple[Tensor, ...] | None = None
    emissions: Tensor | None = None  # in training only: the CRF's input, (rows, position tags, labels)
    hint_bias: Tensor | None = None  # in training only: the part of `emissions` that hints add


class WordEmbeddings(nn.Module):
    """x_j: a word's vector, its learned correction, and the embeddings of the match's features."""

    def __init__(self, config: LEBertConfig) -> None:
        super().__init__()
        size, self.freezes_vectors = config.word_embedding_size, config.encoder_type == "bert"
        self.vectors = self.corrections = self.features = None
        if config.num_word_vectors:
            self.vectors = nn.Parameter(torch.zeros(config.num_word_vectors + 1, size), requires_grad=False)
        if config.num_tuned_words:
            self.corrections = nn.Embedding(config.num_tuned_words + 1, size, padding_idx=0)
            self.tuned_ids = nn.Buffer(torch.zeros(config.num_tuned_words, dtype=torch.long))  # ascending
        if config.adapter_type == "default":
            self.features = nn.ModuleList(nn.Embedding(n, size) for n in get_feature_sizes(config.num_labels // 2))

    def forward(self, ids: Tensor, features: Tensor | None) -> MatchedWords:
        """Embed `ids` (rows, slots) and their `features` (rows, slots, features)."""
        parts = []
        if self.vectors is not None:
            # Loading resets `requires_grad`, and pre-trained vectors are too many to train.
            vectors = self.vectors.detach() if self.freezes_vectors else self.vectors
            parts.append(nn.functional.embedding(ids * (ids < vectors.shape[0]), vectors, padding_idx=0))
        if self.corrections is not None:
            row = torch.searchsorted(self.tuned_ids, ids).clamp(max=len(self.tuned_ids) - 1)
            parts.append(self.corrections((row + 1) * (self.tuned_ids[row] == ids)))
        if self.features is not None:
            if features is None:
                raise InputError("lexicon_ids came without lexicon_features; pass all that LEBertTokenizer returns")
            parts += [table(features[..., index]) for index, table in enumerate(self.features)]
        return MatchedWords(sum(parts[1:], parts[0]), ids, features)

    @torch.no_grad()
    def merge_corrections(self) -> None:
        """Add the corrections to the vectors, and delete the list of the words that training saw."""
        if self.vectors is not None and self.corrections is not None:
            self.vectors[self.tuned_ids] += self.corrections.weight[1:]
            self.corrections = None
            del self.tuned_ids


class WordAttention(nn.Module):
    """Equations 2 to 4: a character's words, weighted by its hidden state."""

    def __init__(self, config: LEBertConfig) -> None:
        super().__init__()
        hidden_size, is_plain = config.hidden_size, config.adapter_type == "plain"
        inner_size = hidden_size if is_plain else config.word_embedding_size
        self.w1 = nn.Linear(config.word_embedding_size, inner_size)
        self.w2 = nn.Linear(inner_size, hidden_size)
        self.w_attn = nn.Linear(hidden_size, hidden_size, bias=False)
        self.dropout = nn.Dropout(config.hidden_dropout_prob) if is_plain else None
        # Unscaled, the softmax soon gives one word all the weight.
        self.scale = 1.0 if is_plain else hidden_size**-0.5

    def project_words(self, words: MatchedWords) -> Tensor:
        """Return W1 x_j + b1: (rows, slots, inner size)."""
        return self.w1(words.embeddings)

    def forward(self, hidden: Tensor, words: MatchedWords) -> tuple[Tensor, Tensor]:
        """Return z (rows, hidden) and the weights a (rows, slots). Both are zero for a character with no word."""
        v, word_mask = torch.tanh(self.project_words(words)), words.ids != 0
        # W2 is linear, so without dropout it can apply once to the query and the result, and not to each slot.
        is_factored = self.dropout is None and type(self.w2) is nn.Linear
        if is_factored and torch.compiler.is_exporting():
            query = hidden @ (self.w_attn.weight.T @ self.w2.weight)  # a constant of the graph
        elif is_factored:
            query = apply_linear(self.w_attn, hidden) @ self.w2.weight
        else:
            query = self.w_attn(hidden)
            v = self.w2(v) if self.dropout is None else self.dropout(self.w2(v))
        scores = (v @ query.unsqueeze(2)).squeeze(2) * self.scale
        a = scores.masked_fill(~word_mask, torch.finfo(scores.dtype).min).softmax(1) * word_mask
        z = (a.unsqueeze(1).to(v.dtype) @ v).squeeze(1)
        return self.w2(z) * word_mask.any(1, keepdim=True) if is_factored else z, a


class LexiconAdapter(nn.Module):
    """Equation 5. The default adapter only adds z, so that training starts from the unchanged BERT."""

    def __init__(self, config: LEBertConfig) -> None:
        super().__init__()
        is_plain = config.adapter_type == "plain"
        self.attention = WordAttention(config)
        self.dropout = nn.Dropout(config.hidden_dropout_prob) if is_plain else nn.Identity()
        self.norm = nn.LayerNorm(config.hidden_size, eps=config.layer_norm_eps) if is_plain else nn.Identity()

    def forward(self, hidden: Tensor, words: MatchedWords) -> tuple[Tensor, Tensor]:
        """Return the new hidden states (rows, hidden) and the attention (rows, slots)."""
        z, a = self.attention(hidden, words)
        return self.norm(self.dropout(hidden + z)), a


class LateFusion(nn.Module):
    """The paper's BERT+Word: the last hidden state concatenated with z, then a bidirectional LSTM."""

    def __init__(self, config: LEBertConfig) -> None:
        super().__init__()
        self.attention = WordAttention(config)
        self.lstm = nn.LSTM(2 * config.hidden_size, config.hidden_size // 2, batch_first=True, bidirectional=True)

    def forward(self, hidden: Tensor, words: MatchedWords, batch: PackedBatch) -> tuple[Tensor, Tensor]:
        """Return the new hidden states (rows, hidden) and the attention (rows, slots)."""
        z, a = self.attention(hidden, words)
        lengths = batch.mask.sum(1)
        left_aligned = PackedBatch(torch.arange(batch.mask.shape[1], device=lengths.device) < lengths[:, None])
        padded = left_aligned.pad(torch.cat([hidden, z], 1))
        texts = pack_padded_sequence(padded, lengths.clamp(min=1).cpu(), batch_first=True, enforce_sorted=False)
        states, _ = pad_packed_sequence(self.lstm(texts)[0], batch_first=True, total_length=padded.shape[1])
        return left_aligned.pack(states), a


class HintEmissionBias(nn.Module):
    """Each hint raises the emission of the state that it suggests, by an amount that depends on its context.

    All labels share these weights, so a hint works for a rare label as it does for a common one.
    """

    def __init__(self, config: LEBertConfig) -> None:
        super().__init__()
        self.config, size = config, config.word_embedding_size
        self.context = nn.Linear(config.hidden_size, size)
        self.word = nn.Linear(size, size)
        self.strength = nn.Linear(size, 1)

    def forward(self, hidden: Tensor, words: MatchedWords, embed: WordEmbeddings) -> Tensor:
        """Return the addend of the emissions, (rows, position tags, labels). `embed` has produced `words`."""
        assert words.features is not None
        # Selecting rows would synchronize a GPU, and break a compiled graph.
        if not torch.compiler.is_exporting() and (torch.compiler.is_compiling() or not hidden.is_cpu):
            return self._compute_bias(hidden, words.embeddings, words.features)
        # Hints take the first slots. Row 0 keeps the selection from being empty.
        is_selected = (words.features[:, 0, HINT] > 0) | (torch.arange(hidden.shape[0]) == 0)
        rows = is_selected.nonzero().squeeze(1)
        torch._check(rows.shape[0] > 0)
        # Embedded again, so that an exported graph needs `words.embeddings` for no other row.
        hidden, ids, features = (values.index_select(0, rows) for values in (hidden, words.ids, words.features))
        bias = self._compute_bias(hidden, embed(ids, features).embeddings, features)
        return nn.functional.pad(bias, (0, 0, 0, 0, 1, 0)).index_select(0, is_selected.cumsum(0) * is_selected)

    def _compute_bias(self, hidden: Tensor, embeddings: Tensor, features: Tensor) -> Tensor:
        config, features = self.config, features.unsqueeze(3)
        labels = torch.arange(config.num_labels // 2 + 1, device=hidden.device)
        hint = features[:, :, HINT]
        is_label = (labels > 0) & ((hint == labels + UNLABELED_HINT) | (hint == UNLABELED_HINT))
        is_position = features[:, :, POSITION_TAG] == torch.arange(NUM_POSITION_TAGS, device=hidden.device)
        evidence = torch.tanh(self.context(hidden).unsqueeze(1) + self.word(embeddings))
        bias = config.base_hint_bias + config.hint_bias_scale * self.strength(evidence).float()
        if not self.training:
            is_oov = (features[:, :, COUNT] == 0) & (features[:, :, OVERLAP_STATUS] == LONGEST_MATCH)
            bias = bias + config.oov_hint_bias * is_oov
        return (bias * is_position).transpose(1, 2) @ is_label.float()


class LEBertPreTrainedModel(BertPreTrainedModel):
    """Initialization, loading and saving, for both models."""

    config_class = LEBertConfig
    config: LEBertConfig
    _no_split_modules = ["PackedLayer", "ConvLayer"]
    _keys_to_ignore_on_load_unexpected = [r"^cls\.", r"pooler\."]

    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        if isinstance(module, ErnieEmbeddings):
            init.copy_(module.position_ids, torch.arange(module.position_ids.shape[-1])[None])
            init.zeros_(module.token_type_ids)
        elif isinstance(module, ConvLayer):
            init.normal_(module.convolution.weight, std=self.config.conv_kernel_size**-0.5)
        elif isinstance(module, CRF):
            init.zeros_(module.transitions)
        elif isinstance(module, WordAttention) and self.config.adapter_type == "default":
            init.xavier_uniform_(module.w1.weight)
            init.normal_(module.w2.weight, std=1e-3)
        elif isinstance(module, WordEmbeddings):
            if module.vectors is not None:
                init.zeros_(module.vectors)
            if module.corrections is not None:
                init.zeros_(module.corrections.weight)
                init.zeros_(module.tuned_ids)
            for table in module.features or ():
                init.normal_(table.weight, std=0.3)

    def get_correct_attn_implementation(self, requested_attention: str | None, *args: Any, **kwargs: Any) -> str:
        if requested_attention not in (None, "sdpa", "eager"):
            raise InputError(f"attn_implementation must be 'sdpa' or 'eager', not {requested_attention!r}")
        return requested_attention or "sdpa"

    def _resolve_output_hidden_states(self, output_hidden_states: bool | None, kwargs: dict[str, Any]) -> bool:
        # `forward` must take **kwargs for Trainer, and would silently ignore BERT's other arguments.
        for name in ("position_ids", "inputs_embeds", "output_attentions"):
            if kwargs.get(name) is not None and kwargs[name] is not False:
                raise TypeError(f"LEBERT does not take {name}")
        return bool(output_hidden_states or self.config.output_hidden_states)

    @classmethod
    def from_pretrained(
        cls, pretrained_model_name_or_path: str | os.PathLike[str] | None, *args: Any, **kwargs: Any
    ) -> Any:
        """Load a LEBERT model, or initialize one from a BERT or ERNIE checkpoint. The options are transformers'."""
        kwargs.setdefault("key_mapping", {r"^ernie\.": "bert."})
        load = partial(super().from_pretrained, pretrained_model_name_or_path, *args)
        return load_model(load, pretrained_model_name_or_path, **kwargs)

    def save_pretrained(self, save_directory: str | os.PathLike[str], *args: Any, **kwargs: Any) -> None:
        """Save the weights, config and code in one atomic step. The options are transformers'."""
        # The original format restores the names LayerNorm.gamma and .beta, which Trainer skips when it resumes.
        kwargs.setdefault("save_original_format", False)
        self.config.auto_map = {
            "AutoConfig": "configuration_lebert.LEBertConfig",
            "AutoModel": "modeling_lebert.LEBertModel",
            "AutoModelForTokenClassification": "modeling_lebert.LEBertForTokenClassification",
        }
        save_model(self, super().save_pretrained, Path(save_directory), *args, **kwargs)


class LEBertModel(LEBertPreTrainedModel):
    """BERT or the compact encoder, with a lexicon adapter after each of `config.adapter_layers`."""

    _auto_class = "AutoModel"

    def __init__(self, config: LEBertConfig) -> None:
        super().__init__(config)
        config.validate_fields()
        is_conv = config.encoder_type == "conv"
        self.embeddings = (ConvEmbeddings if is_conv else ErnieEmbeddings if config.use_task_id else BertEmbeddings)(
            config
        )
        layer_class = ConvLayer if is_conv else PackedLayer
        layers = nn.ModuleList(layer_class(config, index) for index in range(config.num_hidden_layers))
        self.encoder = nn.ModuleDict({"layer": layers})
        if is_conv:
            self.encoder["norm"] = nn.LayerNorm(config.hidden_size, eps=config.layer_norm_eps)
        self.words = WordEmbeddings(config) if config.fusion != "none" else None
        adapter_layers = config.adapter_layers if config.fusion == "adapter" else []
        self.adapters = nn.ModuleDict({str(number): LexiconAdapter(config) for number in adapter_layers})
        self.post_init()

    def get_input_embeddings(self) -> nn.Embedding:
        return self.embeddings.word_embeddings

    def set_input_embeddings(self, value: nn.Embedding) -> None:
        self.embeddings.word_embeddings = value

    def encode(
        self,
        batch: PackedBatch,
        input_ids: Tensor,
        lexicon_ids: Tensor | None,
        lexicon_features: Tensor | None,
        token_type_ids: Tensor | None = None,
        output_hidden_states: bool = False,
    ) -> EncoderOutput:
        """Run the layers on the rows of `batch`. The inputs are padded, as for `forward`."""
        positions = batch.pack(batch.mask.long().cumsum(1) - 1)
        limit = self.config.max_position_embeddings
        if not torch.compiler.is_compiling() and input_ids.shape[1] > limit and positions.max() >= limit:
            raise InputError(f"the model reads {limit} tokens at once; the pipeline takes text of any length")
        types = torch.zeros_like(positions) if token_type_ids is None else batch.pack(token_type_ids)
        hidden = self.embeddings(batch.pack(input_ids)[None], token_type_ids=types[None], position_ids=positions[None])
        hidden, words = hidden.squeeze(0), None
        if self.words is not None and lexicon_ids is not None:
            features = None if lexicon_features is None else batch.pack(lexicon_features)
            words = self.words(batch.pack(lexicon_ids), features)
        hidden_states, weights = [], []
        for number, layer in enumerate([None, *self.encoder["layer"].children()]):
            hidden = hidden if layer is None else layer(hidden, batch)
            if words is not None and str(number) in self.adapters:
                hidden, word_weights = self.adapters[str(number)](hidden, words)
                weights.append(word_weights)
            if number == self.config.num_hidden_layers and "norm" in self.encoder:
                hidden = self.encoder["norm"](hidden)
            if output_hidden_states:
                hidden_states.append(hidden)
        return EncoderOutput(hidden, hidden_states, words, torch.stack(weights).mean(0) if weights else None)

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        lexicon_ids: Tensor | None = None,
        lexicon_features: Tensor | None = None,
        output_hidden_states: bool | None = None,
        **kwargs: Any,
    ) -> LEBertModelOutput:
        """Encode a batch. Without `lexicon_ids`, the adapters are skipped and this is BERT.

        Args:
            input_ids, attention_mask, token_type_ids: (batch, chars), as for BERT.
            lexicon_ids: (batch, chars, slots), the words that cover each character.
            lexicon_features: (batch, chars, slots, features).
        """
        batch = PackedBatch(input_ids >= 0 if attention_mask is None else attention_mask)
        output_hidden_states = self._resolve_output_hidden_states(output_hidden_states, kwargs)
        output = self.encode(batch, input_ids, lexicon_ids, lexicon_features, token_type_ids, output_hidden_states)
        return LEBertModelOutput(batch.pad(output.hidden), tuple(map(batch.pad, output.hidden_states)) or None)


class LEBertForTokenClassification(LEBertPreTrainedModel):
    """`LEBertModel` with an emission layer and a CRF, for entities, word segmentation and POS tagging."""

    _auto_class = "AutoModelForTokenClassification"
    _keep_in_fp32_modules_strict = ["crf"]

    def __init__(self, config: LEBertConfig) -> None:
        super().__init__(config)
        label_count = len(config.span_labels)
        self.bert = LEBertModel(config)
        self.late_fusion = LateFusion(config) if config.fusion == "late" else None
        dropout = config.hidden_dropout_prob if config.classifier_dropout is None else config.classifier_dropout
        self.dropout = nn.Dropout(dropout)
        # `emitter` and `votes` are the names of saved weights.
        self.emitter = nn.Linear(config.hidden_size, NUM_POSITION_TAGS * (label_count + 1))
        self.votes = HintEmissionBias(config) if config.accepts_hints else None
        self.crf = CRF(label_count)
        self.post_init()

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        # PEFT sets this just before it makes `modules_to_save` trainable, and knows only a head named classifier.
        if name == "peft_config" and isinstance(value, dict):
            for config in value.values():
                if config.task_type == "TOKEN_CLS" and hasattr(config, "modules_to_save"):
                    config.modules_to_save = sorted({*(config.modules_to_save or ()), *self._detach_task_modules()})

    def _detach_task_modules(self) -> list[str]:
        """Return the names of the modules that BERT lacks, and remove any LoRA layer that PEFT has put into them."""
        names = [name for name, _ in self.named_modules() if TASK_MODULE.fullmatch(name)]
        for name, module in list(self.named_modules()):
            if hasattr(module, "get_base_layer") and f"{name}.".startswith(tuple(f"{task}." for task in names)):
                self.set_submodule(name, module.get_base_layer())
        return names

    def emit(
        self,
        input_ids: Tensor,
        attention_mask: Tensor,
        lexicon_ids: Tensor | None = None,
        lexicon_features: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        output_hidden_states: bool = False,
        batch: PackedBatch | None = None,
    ) -> tuple[Tensor, EncoderOutput]:
        """Return the float32 emissions (rows, position tags, labels) of the unpadded tokens, and the encoder's output.

        The code that is saved with a model calls this on the installed class, so its signature is part of the format.
        """
        batch = batch or PackedBatch(attention_mask)
        output = self.bert.encode(batch, input_ids, lexicon_ids, lexicon_features, token_type_ids, output_hidden_states)
        hidden = output.hidden
        if self.late_fusion is not None:
            hidden, word_weights = self.late_fusion(hidden, output.words, batch)
            output = output._replace(word_weights=word_weights)
        hidden = self.dropout(hidden)
        emissions = self.emitter(hidden).float().view(-1, NUM_POSITION_TAGS, len(self.crf.transitions))
        if self.votes is not None:
            output = output._replace(hint_bias=self.votes(hidden, output.words, self.bert.words))
            emissions = emissions + output.hint_bias
        # Shifting all of a character's emissions changes no probability, and keeps long sums precise.
        return emissions - emissions.detach().amax((1, 2), keepdim=True), output

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        char_types: Tensor | None = None,
        lexicon_ids: Tensor | None = None,
        lexicon_features: Tensor | None = None,
        allowed_states: Tensor | None = None,
        labels: Tensor | None = None,
        output_hidden_states: bool | None = None,
        **kwargs: Any,
    ) -> LEBertTokenClassifierOutput:
        """Compute the logits and the loss from all that `LEBertTokenizer` returns.

        Args:
            char_types: (batch, chars), which marks special tokens, whitespace and grapheme clusters.
            allowed_states: (batch, chars, position tags, labels), the constraint mask of the user's rules.
            labels: (batch, chars), BIO tag ids in which -100 is unknown.

        Returns:
            `loss`, the CRF's negative log-likelihood per labelled character, and `logits` (batch, chars, BIO tags).
            Outside training, the logits are max-marginals, and their `argmax` is the Viterbi path.
        """
        if char_types is None or (lexicon_ids is None and self.config.fusion != "none"):
            raise InputError("the tokenizer is incompatible with this model: pass all that its own tokenizer returns")
        batch = PackedBatch(input_ids >= 0 if attention_mask is None else attention_mask)
        output_hidden_states = self._resolve_output_hidden_states(output_hidden_states, kwargs)
        emissions, output = self.emit(
            input_ids, batch.mask, lexicon_ids, lexicon_features, token_type_ids, output_hidden_states, batch
        )
        text_indices, row_types = batch.get_text_indices(char_types), batch.pack(char_types)
        # Labels in a corpus can split a grapheme cluster or span lines, so only decoding has those constraints.
        emissions = self.apply_char_constraints(emissions, row_types & IS_WHITESPACE)
        tables = self._get_tables(emissions.device)

        loss = None
        if labels is not None:
            allowed = self.build_label_constraints(batch.pack(labels), row_types)
            views = stack_training_views(emissions, output.hint_bias if self.training else None)
            label_count = kwargs.get("num_items_in_batch")
            label_count = (labels != IGNORE_INDEX).sum() if label_count is None else torch.as_tensor(label_count)
            loss = self.crf(views, text_indices, allowed).mean() / label_count.clamp(min=1)

        if self.training:
            logits = emissions.flatten(1)[:, tables.state_pairs].amax(2)
        else:
            constrained = self.apply_char_constraints(emissions, row_types)
            if allowed_states is not None:
                constrained = constrained.masked_fill(batch.pack(allowed_states) == 0, MASK_VALUE)
            logits = self._compute_viterbi_logits(constrained, text_indices)
        is_char = (char_types != 0) & batch.mask
        logits = torch.where(is_char.unsqueeze(2), batch.pad(logits), tables.outside_logits)
        hidden_states = tuple(map(batch.pad, output.hidden_states)) or None
        crf_inputs = (emissions, output.hint_bias) if self.training else ()
        return LEBertTokenClassifierOutput(loss, logits, hidden_states, *crf_inputs)

    def apply_char_constraints(self, emissions: Tensor, char_types: Tensor) -> Tensor:
        """Mask the states of `emissions` (rows, position tags, labels) that `char_types` (rows,) exclude."""
        return emissions.masked_fill(self._get_tables(emissions.device).excluded_states[char_types], MASK_VALUE)

    def build_label_constraints(self, tag_ids: Tensor, char_types: Tensor) -> Tensor:
        """Return the states that agree with the BIO `tag_ids` (rows,): (rows, position tags, labels).

        IGNORE_INDEX allows every state, except on the later characters of a word, where it continues that word's tag.
        """
        is_known, rows = tag_ids != IGNORE_INDEX, torch.arange(len(tag_ids), device=tag_ids.device)
        sources = torch.where(is_known | (char_types & CONTINUES_WORD == 0), rows, 0).cummax(0).values
        allowed = self._get_tables(tag_ids.device).tag_states[tag_ids[sources].clamp(min=0)]
        label_mask, continued = allowed.any(1), torch.zeros_like(allowed)
        continued[:, SINGLE, 0] = label_mask[:, 0]
        continued[:, END:, 1:] = label_mask[:, None, 1:]
        return torch.where((sources != rows)[:, None, None], continued, allowed) | ~is_known[sources, None, None]

    @torch.compiler.disable
    def _get_tables(self, device: torch.device) -> "_StateTables":
        config = self.config
        tags = tuple(config.id2label[index] for index in range(config.num_labels))
        return _build_state_tables(tags, config.task != "ner", config.allow_line_breaks_in_spans, device)

    @torch.compiler.disable
    def _compute_viterbi_logits(self, emissions: Tensor, text_indices: Tensor) -> Tensor:
        indices, state_pairs = text_indices.cpu().numpy(), self._get_tables(torch.device("cpu")).state_pairs.numpy()
        logits = np.zeros((len(indices), len(state_pairs)), np.float32)
        if (is_char := indices >= 0).any():
            lattice = Lattice(
                to_numpy(emissions)[is_char], np.bincount(indices[is_char]), to_numpy(self.crf.transitions)
            )
            scores, position_tags, labels = lattice.compute_max_marginals()
            scores = scores.reshape(len(scores), -1)[:, state_pairs].max(2)
            is_on_path = (state_pairs == (position_tags * emissions.shape[2] + labels)[:, None, None]).any(2)
            logits[is_char] = (scores - scores.max(1, keepdims=True)).clip(MIN_LOGIT, -VITERBI_MARGIN) * ~is_on_path
        return emissions.new_tensor(logits)

    def merge_word_corrections(self) -> None:
        """After training: add the corrections to the word vectors, so that no list of training's words is saved."""
        if self.bert.words is not None:
            self.bert.words.merge_corrections()
            self.config.num_tuned_words = 0

    def push_to_hub(self, repo_id: str, *, tokenizer: LEBertTokenizer | None = None, **kwargs: Any) -> Any:
        """Upload the model with its code, card and `tokenizer`, by default the one saved beside it."""
        if tokenizer is None:
            try:
                tokenizer = LEBertTokenizer.from_saved(self.name_or_path, **get_load_options(self))
            except (OSError, ValueError) as error:
                raise InputError("a model cannot be used without its tokenizer: pass tokenizer= as well") from error
        return push_model(self, tokenizer, repo_id, **kwargs)


class _StateTables(NamedTuple):
    excluded_states: Tensor  # (char types, position tags, labels)
    tag_states: Tensor  # (BIO tags, position tags, labels), the states that each tag stands for
    state_pairs: Tensor  # (BIO tags, 2), the same as flat indices; O's only state occurs twice
    outside_logits: Tensor  # (BIO tags,), for special tokens and padding


@lru_cache(maxsize=32)
def _build_state_tables(
    tags: tuple[str, ...], cover_text: bool, allow_line_breaks: bool, device: torch.device
) -> _StateTables:
    labels = ["", *(tag[2:] for tag in tags if tag.startswith("B-"))]
    position_tags = {"O": (SINGLE, SINGLE), "B": (SINGLE, BEGIN), "I": (END, INSIDE)}
    pairs = np.array([[p * len(labels) + labels.index(tag[2:]) for p in position_tags[tag[0]]] for tag in tags])
    states = (pairs[:, :, None] == np.arange(NUM_POSITION_TAGS * len(labels))).any(1)
    excluded = ~build_char_constraints(len(labels) - 1, cover_text, allow_line_breaks)
    outside_logits = np.where(np.array(tags) == "O", 0, MIN_LOGIT).astype(np.float32)
    tables = excluded, states.reshape(len(tags), NUM_POSITION_TAGS, -1), pairs, outside_logits
    # A cached tensor that was created in inference mode could not be used in training.
    with torch.inference_mode(False):
        return _StateTables(*(torch.from_numpy(table).to(device) for table in tables))


def stack_training_views(emissions: Tensor, hint_bias: Tensor | None) -> Tensor:
    """Return the emissions with and without `hint_bias`, over which the loss is averaged: (views, rows, ...).

    Where a hint already gives the right answer, the encoder would otherwise learn nothing about that name.
    """
    return emissions[None] if hint_bias is None else torch.stack([emissions, emissions - hint_bias])
