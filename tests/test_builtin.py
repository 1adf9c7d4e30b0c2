"""The built-in models, with their real weights."""

import json
import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest
from doc_examples import matches_shown_output
from environments import link_distributions, run_python
from factories import DEV_FILE, ROOT, make_tagger, triples
from huggingface_hub import ModelCard
from transformers import pipeline

from lebert import LEBertPipeline, load_tagger
from lebert.corpora import load_corpus
from lebert.corpora.examples import to_span_record
from lebert.exporting.builtin import package_model
from lebert.loading import BUILTIN_MODELS
from lebert.scoring import score

SIMPLIFIED, TRADITIONAL = "陈晓华在广州的中山大学读书。", "陳曉華在廣州的中山大學讀書。"


def assert_same_spans(actual, expected):
    assert actual == [[s | {"score": pytest.approx(s["score"], abs=1e-3)} for s in spans] for spans in expected]


@pytest.mark.parametrize("text", [SIMPLIFIED, TRADITIONAL])
def test_both_scripts_get_entities_words_and_tags(text):
    assert triples(load_tagger("zh-ner")(text)) == [(0, 3, "PER"), (4, 6, "LOC"), (7, 11, "ORG")]
    words = triples(load_tagger("zh-pos")(text))
    assert {(4, 6, "PROPN"), (6, 7, "PART"), (9, 11, "NOUN"), (11, 13, "VERB"), (13, 14, "PUNCT")} <= set(words)


def test_readme_shows_the_output_of_the_quickstart_command(tmp_path):
    command = (ROOT / "scripts/quickstart").read_text(encoding="utf-8").splitlines()[-1]
    command = command.replace(".venv/bin", sysconfig.get_path("scripts"))
    shown = (ROOT / "README.md").read_text(encoding="utf-8").split("```json")[1].split("```")[0]
    actual = subprocess.check_output(["bash", "-c", command], cwd=tmp_path, encoding="utf-8")
    assert matches_shown_output(actual, shown.replace("[\n  ", "["))


def test_full_width_punctuation_is_tagged_like_ascii():
    text, tagger = "林晓雯上个月从青岛辞职，加入了海尔集团；她说：好！为什么？", load_tagger("zh-pos")
    spans = tagger(text)
    assert [span["word"] for span in spans if span["entity_group"] == "PUNCT"] == list("，；：！？")
    assert triples(spans) == triples(tagger(text.translate(str.maketrans("，；：！？", ",;:!?"))))


def test_models_fit_the_size_limit():
    assert sum(path.stat().st_size for directory in BUILTIN_MODELS.values() for path in directory.iterdir()) <= 30e6


@pytest.mark.parametrize("name", BUILTIN_MODELS)
def test_onnx_runtime_and_pytorch_give_the_same_spans(name):
    texts, tagger = list(load_corpus(DEV_FILE).examples["text"]), load_tagger(name)
    texts += ["", "".join(texts)]
    reference = LEBertPipeline.from_pretrained(name, device="cpu")
    assert not isinstance(tagger, LEBertPipeline) and str(reference.model.dtype) == "torch.float32"
    for words in ({}, {"上海": tagger.config.span_labels[1], "公司": None}):
        assert_same_spans(tagger(texts, words=words), reference(texts, words=words))


@pytest.mark.parametrize(
    ("name", "path", "task"), [("zh-ner", "uner-gsd/dev.iob2", "ner"), ("zh-pos", "ud-gsd/zh-ud-dev.conllu", "pos")]
)
def test_card_has_the_measured_dev_score(shared, name, path, task):
    gold, tagger = load_corpus(shared / "data" / path, task, simplify=True).examples.to_list(), load_tagger(name)
    for span in (span for example in gold for span in example["spans"] if span["label"] == "CONJ"):
        span["label"] = "CCONJ"
    predicted = [{"text": each["text"], "spans": list(map(to_span_record, tagger(each["text"])))} for each in gold]
    results = ModelCard.load(BUILTIN_MODELS[name] / "README.md").data.eval_results
    (stated,) = (each for each in results if (each.dataset_split, each.metric_type) == ("validation", "f1"))
    assert score(gold, predicted)["f1"] == pytest.approx(stated.metric_value, abs=0.002)


@pytest.mark.parametrize("name", BUILTIN_MODELS)
def test_hard_texts_have_exact_offsets(shared, name):
    tagger = load_tagger(name)
    for text in json.loads((shared / "samples/hard_texts.json").read_text(encoding="utf-8")).values():
        spans = tagger(text)
        assert all(text[span["start"] : span["end"]] == span["word"] == span["word"].strip() for span in spans)
        assert name == "zh-ner" or "".join("".join(tagger.cut(text)).split()) == "".join(text.split())


@pytest.mark.parametrize("name", BUILTIN_MODELS)
def test_card_example_runs_without_torch(name, tmp_path):
    card = ModelCard.load(BUILTIN_MODELS[name] / "README.md")
    assert card.data.license == "cc-by-sa-4.0" and "Wikipedia" in card.text and "Common Voice" in card.text
    (tmp_path / "lebert").symlink_to(ROOT)
    path = [tmp_path, link_distributions(tmp_path / "site-packages", "numpy", "onnxruntime", "regex", "safetensors")]
    assert "西宁" in run_python("-c", card.text.split("```python")[1].split("```")[0], cwd=tmp_path, path=path)


def test_saved_model_loads_as_remote_code_with_its_added_words_and_terms(tmp_path):
    tagger, texts = load_tagger("zh-ner"), [SIMPLIFIED, "蓝鲸快线开通了。"]
    tagger.tokenizer.add_words({"蓝鲸快线": "ORG"}, force=True)
    tagger.save_pretrained(tmp_path)
    actual = pipeline("token-classification", model=str(tmp_path), trust_remote_code=True)(texts)
    assert_same_spans(actual, tagger(texts))
    assert triples(actual[1]) == [(0, 4, "ORG")] and not load_tagger("zh-ner").tokenizer.user_dictionary.tiers
    assert ModelCard.load(tmp_path / "README.md").data.license == "cc-by-sa-4.0"


def test_continued_training_keeps_the_terms_and_not_the_scores_or_limitations(train):
    directory = train("--model_name_or_path", "zh-ner", "--credits", "Our *own* data")
    card = ModelCard.load(directory / "README.md")
    assert card.data.license == "cc-by-sa-4.0" and card.data.base_model is None
    assert all(text in card.text for text in ("Base model: `zh-ner`", "Universal NER", r"- Our \*own\* data"))
    assert "## Limitations" not in card.text and "| test" not in card.text and str(ROOT) not in card.content
    assert triples(load_tagger(directory)("他去了北京。")) == [(3, 5, "LOC")]


def test_only_a_directory_with_a_model_takes_precedence(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("zh-ner").mkdir()
    assert load_tagger("zh-ner").config.span_labels == ["LOC", "ORG", "PER"]
    make_tagger(["MED"]).save_pretrained("zh-ner")
    assert load_tagger("zh-ner").config.span_labels == ["MED"]


def test_student_inherits_the_terms_of_a_builtin_teacher(train, trained):
    for teachers, base_model in [(["zh-ner"], "zh-ner"), ([trained, "zh-ner"], trained.name)]:
        directory = train("--teacher", *teachers, "--encoder_type", "conv", "--overwrite_output_dir", name=base_model)
        card = ModelCard.load(directory / "README.md")
        assert (card.data.license, card.data.base_model) == ("cc-by-sa-4.0", None)
        assert "Universal NER" in card.text and f"Base model: `{base_model}`" in card.text


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_model_loads_from_files_that_an_installer_has_linked(link, tmp_path, monkeypatch):
    shutil.copytree(BUILTIN_MODELS["zh-ner"], tmp_path / "cache")
    shutil.copytree(tmp_path / "cache", tmp_path / "installed", copy_function=link)
    monkeypatch.setitem(BUILTIN_MODELS, "zh-ner", tmp_path / "installed")
    assert triples(load_tagger("zh-ner")("他去了北京。")) == [(3, 5, "LOC")]


def test_other_dtype_runs_on_pytorch():
    tagger = load_tagger("zh-ner", dtype="bfloat16")
    assert str(tagger.model.dtype) == "torch.bfloat16" and triples(tagger("他去了北京。")) == [(3, 5, "LOC")]


def test_packaging_reproduces_a_builtin_model(tmp_path):
    package_model("zh-ner", tmp_path / "zh-ner")
    for name in ("model.safetensors", "lexicon.json", "README.md"):
        assert Path(tmp_path, "zh-ner", name).read_bytes() == (BUILTIN_MODELS["zh-ner"] / name).read_bytes()
    assert (tmp_path / "zh-ner/model.onnx").stat().st_size < 1e6
