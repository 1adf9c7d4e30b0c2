import json
import pickle
import shutil

import onnx
import pytest
from datasets import Dataset
from factories import DEV_FILE, TRAIN_FILE, make_tagger, triples

from lebert import LEBertPipeline, load_tagger
from lebert.cli.main import main
from lebert.corpora import load_corpus
from lebert.exporting import directory as exporting

TEXTS = ["他去了北京。", "", "京", "王经理在上海的一家公司工作，" * 60]


@pytest.fixture(scope="module")
def exported(trained, tmp_path_factory):
    directory = tmp_path_factory.mktemp("exported")
    main(["export", str(trained), str(directory)])
    return directory


def test_any_batch_and_length_give_the_sources_spans(exported, tagger):
    exported_tagger = LEBertPipeline.from_pretrained(exported)
    assert (
        list(map(triples, exported_tagger(TEXTS)))
        == [triples(exported_tagger(text)) for text in TEXTS]
        == list(map(triples, tagger(TEXTS)))
    )


def test_the_lexicon_stays_live(exported, tagger):
    outputs = []
    for each in (tagger, LEBertPipeline.from_pretrained(exported)):
        each.tokenizer.add_words({"经理在": "ORG"})
        spans = each.explain(TEXTS[3][:14], words={"工作": "PER"}, force=True)["spans"]
        outputs.append([n for span in spans for n in (span["score"], *(match["weight"] for match in span["matches"]))])
    assert outputs[1] == pytest.approx(outputs[0], abs=1e-4) and len(outputs[0]) > 3


def test_export_works_in_other_processes(exported):
    exported_tagger = LEBertPipeline.from_pretrained(exported)
    rows = Dataset.from_dict({"text": TEXTS}).map(
        lambda b: {"spans": exported_tagger(b["text"])}, batched=True, num_proc=2
    )
    assert list(map(triples, rows["spans"])) == list(map(triples, pickle.loads(pickle.dumps(exported_tagger))(TEXTS)))


@pytest.fixture(scope="module")
def exported_int8(trained, tmp_path_factory):
    directory = tmp_path_factory.mktemp("int8")
    main(["export", str(trained), str(directory), "--int8"])
    return directory


def test_int8_scores_nearly_the_same_and_holds_no_local_path(trained, exported_int8, capsys):
    main(["evaluate", str(exported_int8), str(DEV_FILE), "--json"])
    f1 = json.loads(capsys.readouterr().out)["f1"]
    assert f1 == pytest.approx(json.loads((trained / "all_results.json").read_text())["eval_f1"], abs=0.05)
    graph = (exported_int8 / "model.onnx").read_bytes()
    assert b"MatMulInteger" in graph and b"modeling_lebert.py" not in graph


def test_int8_results_do_not_depend_on_the_other_texts(exported_int8):
    tagger, texts = load_tagger(exported_int8), list(load_corpus(TRAIN_FILE).examples["text"])
    alone = [[span | {"score": pytest.approx(span["score"], abs=1e-5)} for span in tagger(text)] for text in texts]
    assert tagger(texts) == alone and sum(map(len, alone)) > 200


def test_a_format_1_int8_graph_gets_one_window_a_batch(exported_int8, tmp_path):
    directory = shutil.copytree(exported_int8, tmp_path / "model")
    graph = onnx.load(directory / "model.onnx")
    del graph.metadata_props[:]
    onnx.save(graph, directory / "model.onnx")
    tagger, batch_sizes = load_tagger(directory), []
    compute = tagger.model.compute_emissions
    tagger.model.compute_emissions = lambda inputs: batch_sizes.append(len(inputs["input_ids"])) or compute(inputs)
    tagger(["北京", "上海", "天津"])
    assert batch_sizes == [1, 1, 1]


def test_an_export_that_disagrees_is_not_kept(tmp_path, monkeypatch):
    make_tagger(fusion="none").save_pretrained(tmp_path / "model")
    write_graph, other = exporting.write_graph, make_tagger(fusion="none", seed=1).model
    monkeypatch.setattr(exporting, "write_graph", lambda _, *args: write_graph(other, *args))
    with pytest.raises(ValueError, match="disagrees"):
        exporting.export_model(tmp_path / "model", tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_refusals(trained, exported, tmp_path):
    make_tagger(fusion="late").save_pretrained(tmp_path / "late")
    cases = {
        "not empty": (trained, exported),
        "already": (exported, tmp_path / "a"),
        "LSTM": (tmp_path / "late", tmp_path / "b"),
    }
    for message, (source, out) in cases.items():
        with pytest.raises(SystemExit, match=message):
            main(["export", str(source), str(out)])
