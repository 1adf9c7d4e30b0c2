"""PyTorch layers: BERT's layer and the convolutional block on packed rows, and the CRF."""

import os
from collections.abc import Iterable
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.models.bert.modeling_bert import BertLayer

from .configuration_lebert import LEBertConfig
from .crf_lebert import MASK_VALUE, Lattice
from .files_lebert import InputError

_CPU = torch.cpu.get_capabilities()
# PyTorch's float32 product is MKL's, which leaves AVX-512 unused on AMD and so runs at half of oneDNN's speed there.
PREFERS_ONEDNN = torch.backends.mkldnn.is_available() and _CPU.get("avx512_f") and "AMD" in _CPU.get("cpu_name", "")
CPU_HAS_BFLOAT16 = bool(_CPU.get("avx512_bf16") or _CPU.get("amx_bf16"))
# Up to this many rows, a GPU attends over all of them under one block-diagonal mask, and no layer pads.
MAX_BLOCK_DIAGONAL_ROWS = 2048
# The limit on the transfer matrices of the parallel CRF, which take 8 bytes an element.
MAX_TRANSFER_ELEMENTS = 1 << 27
# oneDNN compiles and caches a convolution for each size of image.
IMAGE_HEIGHT_MULTIPLE = 128
_IMPORTING_PROCESS_ID = os.getpid()


def limit_threads_after_fork() -> None:
    """OpenMP's threads do not survive a fork, so a worker of `datasets.map` that used them would deadlock."""
    if not torch.compiler.is_compiling() and os.getpid() != _IMPORTING_PROCESS_ID:
        torch.set_num_threads(1)


def apply_linear(module: nn.Module, rows: Tensor) -> Tensor:
    """Return `module(rows)`, through oneDNN where that is faster and no library has replaced the layer."""
    if PREFERS_ONEDNN and type(module) is nn.Linear and rows.is_cpu and rows.dtype == torch.float32:  # noqa: SIM102
        if not (torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling()):
            return module(rows.to_mkldnn()).to_dense()
    return module(rows)


def apply_dropout(values: Tensor, probability: float) -> Tensor:
    """Return `values` after dropout, with fewer random draws on a CPU."""
    if not (values.is_cpu and 0 < probability < 1) or torch.compiler.is_compiling():
        return functional.dropout(values, probability) if probability else values
    # A CPU draws its random numbers one by one, so each 64-bit draw decides four values here.
    draws = torch.empty(-(-values.numel() // 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
    is_kept = draws[: values.numel()].view(values.shape) >= int(probability * 2**16) - 2**15
    return values * is_kept.to(values.dtype) / (1 - probability)


def _compute_attention(inputs: Iterable[Tensor], mask: Tensor | None, dropout: float, eager: bool) -> Tensor:
    """The query, key and value in `inputs`, and the result, are (batch, chars, heads, head size)."""
    query, key, value = (heads.transpose(1, 2) for heads in inputs)
    # PyTorch has no fused CPU kernel with dropout, and its fallback works in float32 and draws numbers one by one.
    if not (eager or (dropout and query.is_cpu)):
        return functional.scaled_dot_product_attention(query, key, value, mask, dropout).transpose(1, 2)
    scores = (query * query.shape[3] ** -0.5) @ key.transpose(2, 3)
    if mask is not None:
        scores = scores.masked_fill(~mask, torch.finfo(scores.dtype).min)
    return (apply_dropout(scores.softmax(3), dropout) @ value).transpose(1, 2)


class PackedBatch:
    """Converts between a padded batch and its rows: the unpadded tokens, one text after another."""

    def __init__(self, attention_mask: Tensor) -> None:
        limit_threads_after_fork()
        self.mask = attention_mask.bool()
        self.indices = self.mask.flatten().nonzero().squeeze(1)  # on a GPU, the only synchronization of a forward pass
        self._neighbors: dict[tuple[int, int], Tensor] = {}
        # A CPU's cost is in the padding, so it attends within each group of equal lengths. A GPU's is in the calls.
        self.length_groups: list[tuple[int, int]] | None = None
        if self.mask.is_cpu and not torch.compiler.is_compiling():  # a compiled graph must not depend on the lengths
            lengths = self.mask.sum(1).tolist()
            self.length_groups = [(len(list(group)), length) for length, group in groupby(lengths) if length]

    def pack(self, padded: Tensor) -> Tensor:
        """(batch, chars, ...) → (rows, ...)"""
        return padded.flatten(0, 1).index_select(0, self.indices)

    def pad(self, rows: Tensor) -> Tensor:
        """(rows, ...) → (batch, chars, ...), with zeros as padding."""
        padded = rows.new_zeros(self.mask.shape[0] * self.mask.shape[1], *rows.shape[1:])
        return padded.index_copy(0, self.indices, rows).view(*self.mask.shape, *rows.shape[1:])

    def get_text_indices(self, char_types: Tensor) -> Tensor:
        """Return each row's index in the batch, or -1 for a special token: (rows,)."""
        return self.pack(
            torch.where(char_types != 0, torch.arange(len(char_types), device=self.mask.device)[:, None], -1)
        )

    @cached_property
    def _row_texts(self) -> Tensor:
        return self.indices // self.mask.shape[1]

    @cached_property
    def _block_diagonal_mask(self) -> Tensor | None:
        return self._row_texts[:, None] == self._row_texts if len(self.indices) <= MAX_BLOCK_DIAGONAL_ROWS else None

    def convolve(self, convolution: nn.Conv2d, rows: Tensor) -> Tensor:
        """Apply a depthwise `convolution` within each text, with zeros beyond its ends: (rows, hidden)."""
        if self.length_groups and rows.requires_grad:
            return self._convolve_with_gaps(convolution, rows)
        size, dilation = key = convolution.kernel_size[1], convolution.dilation[1]
        if key not in self._neighbors:
            offsets = (torch.arange(size, device=rows.device) - size // 2) * dilation
            neighbors = torch.arange(len(rows), device=rows.device)[:, None] + offsets
            is_inside = self._row_texts[neighbors.clamp(0, len(rows) - 1)] == self._row_texts[:, None]
            self._neighbors[key] = torch.where(is_inside, neighbors + 1, 0).clamp(0, len(rows) + 1).flatten()
        # A gather, since convolution libraries plan again for each new number of rows.
        taps = functional.pad(rows, (0, 0, 1, 1)).index_select(0, self._neighbors[key]).unflatten(0, (-1, size))
        return (taps * convolution.weight[:, 0, 0].T.contiguous()).sum(1)

    def _convolve_with_gaps(self, convolution: nn.Conv2d, rows: Tensor) -> Tensor:
        """The same on one sequence with zeros between the texts, which has a faster gradient on a CPU."""
        margin, dilation = convolution.kernel_size[1] // 2, convolution.dilation[1]
        indices = torch.arange(len(rows)) + self._row_texts * margin * dilation
        height = (int(indices[-1]) // dilation // IMAGE_HEIGHT_MULTIPLE + 1) * IMAGE_HEIGHT_MULTIPLE
        # oneDNN's dilated kernel is slow. In an image of width `dilation`, each column needs an undilated one.
        image = rows.new_zeros(height * dilation, rows.shape[1]).index_copy(0, indices, rows)
        image, weight = image.view(1, height, dilation, -1).permute(0, 3, 1, 2), convolution.weight.transpose(2, 3)
        convolved = functional.conv2d(image, weight, padding=(margin, 0), groups=convolution.groups)
        return convolved.permute(0, 2, 3, 1).flatten(0, 2).index_select(0, indices)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, dropout: float, eager: bool = False) -> Tensor:
        """Compute attention within each text. The inputs and the result are (rows, heads, head size)."""
        if self.length_groups is None and self._block_diagonal_mask is not None:
            inputs = query[None], key[None], value[None]
            return _compute_attention(inputs, self._block_diagonal_mask, dropout, eager).squeeze(0)
        if self.length_groups is None:
            padded = map(self.pad, (query, key, value))
            return self.pack(_compute_attention(padded, self.mask[:, None, None], dropout, eager))
        sizes, outputs = [text_count * length for text_count, length in self.length_groups], []
        for shape, *group in zip(self.length_groups, *(rows.split(sizes) for rows in (query, key, value)), strict=True):
            outputs.append(
                _compute_attention([x.unflatten(0, shape) for x in group], None, dropout, eager).flatten(0, 1)
            )
        return torch.cat(outputs)


class PaddedBatch(PackedBatch):
    """Keeps the padding as rows, for an exported graph, whose shapes must not depend on the mask's values."""

    def __init__(self, attention_mask: Tensor) -> None:
        self.mask, self.length_groups = attention_mask.bool(), None

    @cached_property
    def _block_diagonal_mask(self) -> None:
        return None

    def convolve(self, convolution: nn.Conv2d, rows: Tensor) -> Tensor:
        # ONNX Runtime's fast depthwise kernel is two-dimensional.
        images = (self.pad(rows) * self.mask.unsqueeze(2)).unsqueeze(1).permute(0, 3, 1, 2)
        return convolution(images).permute(0, 2, 3, 1).flatten(0, 2)

    def pack(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1)

    def pad(self, rows: Tensor) -> Tensor:
        return rows.unflatten(0, self.mask.shape)


class PackedLayer(BertLayer):
    """BERT's layer, with its own modules and weights, on rows without padding."""

    def forward(self, hidden: Tensor, batch: PackedBatch) -> Tensor:
        """(rows, hidden) → (rows, hidden)"""
        attention = self.attention.self
        query, key, value = (
            apply_linear(projection, hidden).view(-1, attention.num_attention_heads, attention.attention_head_size)
            for projection in (attention.query, attention.key, attention.value)
        )
        eager = attention.config._attn_implementation == "eager"
        attended = batch.attend(query, key, value, attention.dropout.p * self.training, eager)
        hidden = self._add_residual(self.attention.output, attended.flatten(1), hidden)
        expanded = self.intermediate.intermediate_act_fn(apply_linear(self.intermediate.dense, hidden))
        return self._add_residual(self.output, expanded, hidden)

    def _add_residual(self, output: nn.Module, rows: Tensor, residual: Tensor) -> Tensor:
        block: Any = output
        return block.LayerNorm(
            apply_dropout(apply_linear(block.dense, rows), block.dropout.p * self.training) + residual
        )


class ConvEmbeddings(nn.Module):
    """The compact encoder's character embeddings. Convolutions need no positions."""

    def __init__(self, config: LEBertConfig) -> None:
        super().__init__()
        self.word_embeddings = nn.Embedding(config.vocab_size, config.hidden_size)

    def forward(self, input_ids: Tensor, **unused: Tensor) -> Tensor:
        """(...) → (..., hidden)"""
        return self.word_embeddings(input_ids)


class ConvLayer(GradientCheckpointingLayer):
    """A residual block of the compact encoder: LayerNorm, a depthwise convolution and a gated feed-forward layer."""

    def __init__(self, config: LEBertConfig, index: int) -> None:
        super().__init__()
        size, kernel_size = config.hidden_size, config.conv_kernel_size
        dilation = config.conv_dilations[index % len(config.conv_dilations)]
        padding = (0, kernel_size // 2 * dilation)
        self.norm = nn.LayerNorm(size, eps=config.layer_norm_eps)
        self.convolution = nn.Conv2d(size, size, (1, kernel_size), 1, padding, (1, dilation), groups=size, bias=False)
        self.gate = nn.Linear(size, config.intermediate_size)
        self.up = nn.Linear(size, config.intermediate_size, bias=False)
        self.down = nn.Linear(config.intermediate_size, size, bias=False)
        self.dropout_probability = config.hidden_dropout_prob

    def forward(self, hidden: Tensor, batch: PackedBatch) -> Tensor:
        """(rows, hidden) → (rows, hidden)"""
        mixed = batch.convolve(self.convolution, self.norm(hidden))
        gated = functional.silu(apply_linear(self.gate, mixed)) * apply_linear(self.up, mixed)
        return hidden + apply_dropout(apply_linear(self.down, gated), self.dropout_probability * self.training)


def to_numpy(values: Tensor) -> np.ndarray:
    """Copy `values` to the CPU, in float32 if they have less precision."""
    return values.detach().to("cpu", torch.promote_types(values.dtype, torch.float32)).numpy()


class _LogPartition(torch.autograd.Function):
    """`Lattice` for autograd: the gradient of log Z is the marginals."""

    @staticmethod
    def forward(context: Any, emissions: Tensor, transitions: Tensor, lengths: np.ndarray) -> Tensor:
        context.lattice = Lattice(to_numpy(emissions), lengths, to_numpy(transitions))
        return emissions.new_tensor(context.lattice.compute_log_partition())

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        marginals, transition_counts = context.lattice.compute_expected_counts(to_numpy(gradient))
        return gradient.new_tensor(marginals), gradient.new_tensor(transition_counts), None


def compute_log_partition_in_parallel(emissions: Tensor, transitions: Tensor, text_indices: Tensor) -> Tensor:
    """Return log Z summed over the texts, (views,), in a number of kernel launches that is logarithmic in the rows.

    Each row is a transfer matrix between the (span continues, label) pairs before and after it. A text's first row
    also closes the previous text, so Z is a product of all the matrices, which are multiplied in pairs.
    """
    size, is_char = len(transitions), (text_indices >= 0)[:, None, None]
    is_first = (text_indices > functional.pad(text_indices.cummax(0).values, (1, -1), value=-1))[:, None, None]
    peaks = emissions.detach().amax((2, 3), keepdim=True).double()
    starting, continuing = (emissions - peaks).exp().unflatten(2, (2, 2)).unsqueeze(2).unbind(3)
    factors, identity = transitions.double().exp(), torch.eye(2 * size, dtype=peaks.dtype, device=peaks.device)
    after_end = torch.where(is_first, factors[:, :1] * factors[0], factors).unsqueeze(2) * starting
    inside_span = (identity[:size, :size] * ~is_first).unsqueeze(2) * continuing
    matrices = torch.where(is_char, torch.cat([after_end, inside_span], 2).flatten(3), identity)
    scales = [torch.ones_like(peaks[:, :1])]
    while matrices.shape[1] > 1:
        if matrices.shape[1] % 2:
            matrices = torch.cat([matrices, identity.expand(len(matrices), 1, -1, -1)], 1)
        matrices = torch.matmul(*matrices.unflatten(1, (-1, 2)).unbind(2))
        scales.append(matrices.detach().amax((2, 3), keepdim=True))
        matrices = matrices / scales[-1]
    log_scale = torch.cat(scales, 1).log().sum((1, 2, 3)) + (peaks * is_char).sum((1, 2, 3))
    return (matrices[:, 0, 0, :size] @ factors[:, 0]).log() + log_scale - transitions[0, 0]


class CRF(nn.Module):
    """The transition scores of `crf_lebert`'s CRF, and its loss.

    Emissions are (views, rows, position tags, labels): several versions of one batch's rows, which share a pass.
    `text_indices` is from `PackedBatch.get_text_indices`.
    """

    def __init__(self, label_count: int) -> None:
        super().__init__()
        self.transitions = nn.Parameter(torch.zeros(label_count + 1, label_count + 1))

    @torch.compiler.disable
    def compute_log_partition(self, emissions: Tensor, text_indices: Tensor) -> Tensor:
        """Return log Z of each text, (views, batch), or on a GPU their sum, (views, 1)."""
        if emissions.is_cuda and emissions.numel() * len(self.transitions) <= MAX_TRANSFER_ELEMENTS:
            return compute_log_partition_in_parallel(emissions, self.transitions, text_indices).unsqueeze(1)
        indices = text_indices.cpu().numpy()
        if not len(lengths := np.bincount(indices[indices >= 0])):
            return emissions[:, :0].sum((1, 2, 3))[:, None] + 0 * self.transitions.sum()
        chars = emissions.index_select(1, torch.from_numpy(np.flatnonzero(indices >= 0)).to(emissions.device))
        totals = _LogPartition.apply(chars.flatten(0, 1), self.transitions, np.tile(lengths, len(emissions)))
        return totals.view(len(emissions), -1)

    @torch.compiler.disable
    def forward(self, emissions: Tensor, text_indices: Tensor, allowed: Tensor) -> Tensor:
        """Return log Z(all paths) − log Z(paths that `allowed` permits), summed over the texts: (views,)."""
        both = torch.cat([emissions, emissions.masked_fill(~allowed, MASK_VALUE)])
        all_paths, allowed_paths = self.compute_log_partition(both, text_indices).chunk(2)
        is_possible = allowed_paths[0] > MASK_VALUE / 2
        problem = (
            "allow no path: I- must follow B- or I- of the same label, no span starts or ends on whitespace, and "
            "segmentation and POS allow O only on whitespace"
        )
        if is_possible.is_cuda:
            torch._assert_async(is_possible.all(), f"the labels {problem}")
        elif not is_possible.all():
            raise InputError(f"the labels of row {int(is_possible.int().argmin())} {problem}")
        return (all_paths - allowed_paths).sum(1).to(emissions.dtype)

    def segments(self, emissions: Tensor, lengths: Tensor) -> tuple[Tensor, ...]:
        """`Lattice.decode_spans` with each O, on tensors. The code that is saved in format 1 models calls this."""
        lattice = Lattice(to_numpy(emissions), lengths.cpu().numpy(), to_numpy(self.transitions))
        return tuple(map(torch.from_numpy, lattice.decode_spans(include_outside=True)))
