"""A model saved in each released format still loads completely, with unchanged outputs.

A format's file holds the model's JSON files, its weights' names and shapes, and outputs. Never rewrite one.
"""

import ast
import io
import json
import shutil
import subprocess
import tarfile
import zlib

import pytest
import torch
from environments import run_python
from factories import ROOT, make_tagger
from safetensors.torch import save_file

from lebert import LEBertPipeline

IMPORT_ORDER = [
    *("files", "wordlists", "crf", "lexicon", "features", "inference"),
    *("hub", "configuration", "tokenization", "layers", "pipeline", "modeling"),
]


def approximate(spans):
    return [span | {"score": pytest.approx(span["score"], abs=1e-3)} for span in spans]


def write_model(directory, saved):
    for name, content in saved["files"].items():
        (directory / name).write_text(json.dumps(content), encoding="utf-8")
    weights = {
        name: (torch.arange(torch.Size(shape).numel()).double().square() + zlib.crc32(name.encode()) % 97)
        .sin()
        .float()
        .view(shape)
        for name, shape in saved["shapes"].items()
    }
    save_file(weights, directory / "model.safetensors", {"format": "pt"})


@pytest.mark.parametrize("path", sorted(ROOT.glob("tests/formats/*.json")), ids=lambda path: path.stem)
def test_format_outputs_unchanged(path, tmp_path):
    saved = json.loads(path.read_text(encoding="utf-8"))
    write_model(tmp_path, saved)
    assert LEBertPipeline.from_pretrained(tmp_path)(saved["text"]) == approximate(saved["spans"])


@pytest.fixture(scope="module")
def released_model(tmp_path_factory):
    """A format 1 model with the code that release 0.2.1 saved in it."""
    directory = tmp_path_factory.mktemp("released")
    archive = subprocess.run(["git", "archive", "a88d7d3", "--", ":(glob)*_lebert.py"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("needs commit a88d7d3, which a shallow clone or a source archive lacks")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(directory)
    saved = json.loads((ROOT / "tests/formats/1-adapter.json").read_text(encoding="utf-8"))
    write_model(directory, saved)
    return directory, saved


REMOTE_CODE_SCRIPT = """
import json, sys
from transformers import AutoModelForTokenClassification, AutoTokenizer, pipeline

def run():
    tagger = pipeline("token-classification", model=sys.argv[1], trust_remote_code=True)
    tagger.explain(sys.argv[2])
    logits = tagger.model(**tagger.tokenizer(sys.argv[2], return_tensors="pt")).logits
    modules = [type(part).__module__.partition(".")[0] for part in (tagger.model, tagger)]
    print(json.dumps([modules, tagger(sys.argv[2]), len(tagger(sys.argv[2] * 40)), logits.argmax(2).tolist()]))

run()
from lebert import LEBertConfig
run()
"""


def test_released_model_runs_its_own_code_alone_and_with_the_package(released_model, tmp_path):
    directory, saved = released_model
    output = run_python("-c", REMOTE_CODE_SCRIPT, directory, saved["text"], cwd=tmp_path)
    alone, with_package = map(json.loads, output.splitlines())
    assert alone[0] == ["transformers_modules"] * 2 and with_package[0] == ["lebert", "transformers_modules"]
    assert alone[1] == approximate(saved["spans"]) == with_package[1]
    assert alone[2:] == with_package[2:]


def test_saving_the_config_and_the_tokenizer_keeps_a_released_models_code(released_model, tmp_path):
    directory = shutil.copytree(released_model[0], tmp_path / "model")
    tagger = LEBertPipeline.from_pretrained(directory)
    tagger.config.allow_line_breaks_in_spans = True
    tagger.config.save_pretrained(directory)
    tagger.tokenizer.save_pretrained(directory)
    before, after = ({p.name: p.read_bytes() for p in each.glob("*.py")} for each in (released_model[0], directory))
    assert after == before
    assert LEBertPipeline.from_pretrained(directory).config.allow_line_breaks_in_spans


def test_saving_a_released_model_again_refreshes_its_code(released_model, tmp_path):
    directory = shutil.copytree(released_model[0], tmp_path / "model")
    LEBertPipeline.from_pretrained(directory).save_pretrained(directory)
    saved, current = ({p.name: p.read_bytes() for p in each.glob("*_lebert.py")} for each in (directory, ROOT))
    assert saved == current
    assert LEBertPipeline.from_pretrained(directory)(released_model[1]["text"]) == approximate(
        released_model[1]["spans"]
    )


def test_saved_model_carries_exactly_these_modules(tmp_path):
    make_tagger().save_pretrained(tmp_path)
    assert {path.name for path in tmp_path.glob("*.py")} == {f"{name}_lebert.py" for name in IMPORT_ORDER}
    assert {path.name for path in ROOT.glob("*_lebert.py")} == {f"{name}_lebert.py" for name in IMPORT_ORDER}


@pytest.mark.parametrize("name", IMPORT_ORDER)
def test_saved_module_imports_one_way_and_parses_on_python_3_11(name):
    tree = ast.parse((ROOT / f"{name}_lebert.py").read_text(encoding="utf-8"), feature_version=(3, 11))
    siblings = {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and node.level}
    assert siblings <= {f"{lower}_lebert" for lower in IMPORT_ORDER[: IMPORT_ORDER.index(name)]}


def test_core_imports_neither_torch_nor_transformers(tmp_path):
    script = "import sys, lebert.loading; print(sorted({'torch', 'transformers'} & sys.modules.keys()))"
    assert run_python("-c", script, cwd=tmp_path) == "[]\n"
