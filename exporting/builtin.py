"""Packages a compact model as a built-in one: `python -m lebert.exporting.builtin MODEL DIRECTORY`.

The directory is both a PyTorch model and an export. They share float16 weights, and compute in float32.
"""

import argparse
import json
import re
import tempfile
from pathlib import Path

import numpy as np
import onnx
import torch
from safetensors.numpy import load_file, save_file
from transformers.utils import SAFE_WEIGHTS_NAME

from lebert.auto import load_model
from lebert.exporting.directory import export_model
from lebert.hub_lebert import render_card
from lebert.loading import ModelName, SavedModel
from lebert.runtime import GRAPH_FILE

HEADER_LENGTH_BYTES = 8


def package_model(source: ModelName, directory: Path) -> None:
    """Write `source` into the new `directory`, whose name is the built-in model's."""
    model, tokenizer = load_model(SavedModel(source), torch.float32)
    with tempfile.TemporaryDirectory() as rounded_directory:
        model.half().float().save_pretrained(rounded_directory)
        tokenizer.save_pretrained(rounded_directory)
        export_model(rounded_directory, directory)
        weights = {
            name: value.astype(np.float16)
            for name, value in load_file(Path(rounded_directory, SAFE_WEIGHTS_NAME)).items()
        }
        Path(rounded_directory, "config.json").copy_into(directory)
    save_file(weights, directory / SAFE_WEIGHTS_NAME, {"format": "pt"})
    (directory / SAFE_WEIGHTS_NAME).chmod((directory / GRAPH_FILE).stat().st_mode)
    _share_weights(directory / GRAPH_FILE, directory / SAFE_WEIGHTS_NAME)
    # The package has the code, and saving the model writes it again.
    for path in list(directory.glob("*.py")):
        path.unlink()
    card = render_card(model.config, tokenizer, directory.name).content
    loading_example = f'```python\nfrom lebert import load_tagger\n\ntagger = load_tagger("{directory.name}")\n'
    card = re.sub(
        r"(?s)It needs only torch and transformers\. (.*?)```python.*?trust_remote_code=True\)\n",
        rf"\1{loading_example}",
        card,
    )
    (directory / "README.md").write_text(card, encoding="utf-8")


def _share_weights(graph_file: Path, weight_file: Path) -> None:
    """Replace each initializer that equals a tensor of `weight_file` by a reference to that tensor's bytes."""
    content, model = weight_file.read_bytes(), onnx.load(graph_file)
    data_start = HEADER_LENGTH_BYTES + int.from_bytes(content[:HEADER_LENGTH_BYTES], "little")
    header = json.loads(content[HEADER_LENGTH_BYTES:data_start])
    names = {
        value.astype(np.float32).tobytes(): name for name, value in load_file(weight_file).items() if value.ndim > 1
    }
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT and tensor.raw_data in names:
            start, end = header[names[tensor.raw_data]]["data_offsets"]
            onnx.external_data_helper.set_external_data(tensor, weight_file.name, data_start + start, end - start)
            tensor.ClearField("raw_data")
            # ONNX Runtime evaluates the cast once, when it loads the graph.
            cast = onnx.helper.make_node("Cast", [f"{tensor.name}.float16"], [tensor.name], to=tensor.data_type)
            tensor.name, tensor.data_type = cast.input[0], onnx.TensorProto.FLOAT16
            model.graph.node.insert(0, cast)
    graph_file.write_bytes(model.SerializeToString())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", metavar="MODEL")
    parser.add_argument("directory", metavar="DIRECTORY", type=Path)
    package_model(**vars(parser.parse_args()))
