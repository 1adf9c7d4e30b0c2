"""Traces all that comes before the CRF into an ONNX graph, in float32 or int8."""

import copy
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from lebert import LEBertForTokenClassification, LEBertTokenizer
from lebert.exporting.quantization import quantize_linear_layers
from lebert.exporting.rewrites import fold_word_tables
from lebert.files_lebert import InputError
from lebert.layers_lebert import PaddedBatch
from lebert.runtime import ROW_SCALES_KEY, import_onnxruntime

if TYPE_CHECKING:
    from onnx import ModelProto

INPUTS = ("input_ids", "attention_mask", "lexicon_ids", "lexicon_features")
# The size limit of a protobuf file.
MAX_BYTES = 2**31


class Emitter(nn.Module):
    """`emit` on padded rows, as a module."""

    def __init__(self, model: LEBertForTokenClassification) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor, mask: Tensor, lexicon_ids: Tensor, features: Tensor) -> tuple[Tensor, ...]:
        emissions, output = self.model.emit(input_ids, mask, lexicon_ids, features, batch=PaddedBatch(mask))
        return (emissions,) if output.word_weights is None else (emissions, output.word_weights)


def write_graph(model: LEBertForTokenClassification, tokenizer: LEBertTokenizer, path: Path, int8: bool) -> None:
    """Write `model.emit` to `path` as a graph with the INPUTS."""
    if model.config.fusion == "late":
        raise InputError("the LSTM of --fusion late cannot be exported; --fusion adapter and none can")
    if (size := model.get_memory_footprint()) >= MAX_BYTES:
        raise InputError(f"the model takes {size / 2**30:.1f} GiB and an export holds 2; use fewer word vectors")
    example = tokenizer(["北京的秋天很美", "上海", "天津港"], padding=True, return_tensors="pt")
    # The copy shares the weights, since only modules are replaced.
    model = copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})
    fold_word_tables(model)
    if int8:
        quantize_linear_layers(model.bert.encoder)
    graph = trace_module(Emitter(model).eval(), {name: example[name] for name in INPUTS})
    graph.metadata_props.add(key=ROW_SCALES_KEY, value="true")
    path.write_bytes(graph.SerializeToString())


def trace_module(module: nn.Module, inputs: dict[str, Tensor]) -> ModelProto:
    """Return the graph of `module`, in which the first two axes of each input, batch and length, are dynamic."""
    if find_spec("onnxscript") is None:
        raise InputError("exporting needs onnxscript; in a clone of lebert: pip install '.[onnx]'")
    import_onnxruntime()  # before the exporter can import it
    shapes = [{0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}] * len(inputs)
    with suppress_warnings():
        program = torch.onnx.export(
            module, tuple(inputs.values()), input_names=list(inputs), dynamic_shapes=shapes, verbose=False
        )
    assert program is not None
    model = program.model_proto
    # The exporter records each node's source line, with local paths.
    for part in [model.graph, *model.graph.node, *model.graph.value_info, *model.graph.initializer]:
        del part.metadata_props[:]
    return model


@contextmanager
def suppress_warnings() -> Iterator[None]:
    """The exporter logs advice for the author of a model, not for its user."""
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(disabled)
