"""No span crosses a line break or a tab, or splits a grapheme cluster."""

import json
from itertools import accumulate
from random import Random

import pytest
import regex
from factories import ROOT, make_tagger, random_text, triples
from test_formats import write_model
from test_model import decode_argmax_spans
from test_pipeline import assert_exact

from lebert import LEBertPipeline
from lebert.crf_lebert import JOINS_PREVIOUS
from lebert.lexicon_lebert import TextBatch

LINE_BREAKS = ["\n", "\r\n", "\r", "\t", "\x0b", "\x0c", "\x85", "\u2028", "\u2029"]
CLUSTERS = [
    "👨\u200d👩\u200d👧",
    "1\ufe0f\u20e3",
    "❤\ufe0f",
    "葛\U000e0100",
    "e\u0301",
    "🇨🇳",
    "👍🏽",
    "\u1112\u1161\u11ab",
]


def make_long_span_tagger(task, **settings):
    """A model that prefers to continue every span."""
    tagger = make_tagger(task=task, **settings)
    tagger.model.emitter.bias.data.view(4, -1)[3] += 20
    return tagger


@pytest.mark.parametrize("task", ["ner", "pos"])
@pytest.mark.parametrize("line_break", LINE_BREAKS, ids=ascii)
def test_a_line_break_ends_a_span(task, line_break):
    tagger, text = make_long_span_tagger(task), f"美国人民{line_break}北京 甲乙"
    assert [span["word"] for span in tagger(text)] == ["美国人民", "北京 甲乙"]
    assert decode_argmax_spans(tagger.model, tagger.tokenizer, text) == triples(tagger(text))
    assert [span["word"] for span in make_long_span_tagger(task, allow_line_breaks_in_spans=True)(text)] == [text]


def test_a_format_1_model_ends_spans_at_line_breaks(tmp_path):
    write_model(tmp_path, json.loads((ROOT / "tests/formats/1-plain.json").read_text(encoding="utf-8")))
    tagger = LEBertPipeline.from_pretrained(tmp_path)
    tagger.model.emitter.bias.data.view(4, -1)[3] += 50
    assert [span["word"] for span in tagger("美国人民\n人民北京")] == ["美国人民", "人民北京"]


def test_neither_a_rule_nor_a_given_word_spans_lines():
    tagger = make_long_span_tagger("pos")
    assert tagger.cut("甲乙丙\n人民丁", words=["丙 人"], force=True) == ["甲乙丙", "人民丁"]
    assert tagger.cut(["甲乙\t人民", "北京"], is_split_into_words=True) == ["甲乙", "人民", "北京"]


@pytest.mark.parametrize("has_line_break", [False, True])
def test_training_records_whether_spans_hold_line_breaks(train, tmp_path, has_line_break):
    record = {"text": "北\n京人", "spans": [{"start": 0 if has_line_break else 2, "end": 3, "label": "LOC"}]}
    (tmp_path / "data.jsonl").write_text(f"{json.dumps(record)}\n" * 4)
    directory = train(data=("--train_file", tmp_path / "data.jsonl"))
    assert LEBertPipeline.from_pretrained(directory).config.allow_line_breaks_in_spans == has_line_break


@pytest.mark.parametrize("task", ["ner", "pos"])
@pytest.mark.parametrize("cluster_count", [1, 30, 1500])
def test_no_span_splits_a_grapheme_cluster(task, cluster_count, monkeypatch):
    monkeypatch.setattr("lebert.inference_lebert.MAX_GROUP_TOKENS", 300)
    tagger, random = make_tagger(task=task), Random(cluster_count)
    for alphabet in ([*CLUSTERS, *"北京 "], ["🇨🇳"]):
        clusters = random.choices(alphabet, k=cluster_count)
        text, boundaries = "".join(clusters), {0, *accumulate(map(len, clusters))}
        spans = tagger(text)
        assert_exact(text, spans, task)
        assert {index for span in spans for index in (span["start"], span["end"])} <= boundaries
        if len(text) <= 510:
            assert decode_argmax_spans(tagger.model, tagger.tokenizer, text) == triples(spans)


def test_clusters_equal_those_of_the_regex_module():
    lexicon = make_tagger().tokenizer.lexicon
    for seed in range(200):
        text = random_text(Random(seed), 12, "🇨🇳🇨北e\u0301\u200d\u0600\u0903👧")
        starts = (TextBatch([text], lexicon).char_types & JOINS_PREVIOUS == 0).nonzero()[0].tolist()
        assert starts == [match.start() for match in regex.finditer(r"\X", text)]


def test_a_rule_does_not_match_part_of_a_cluster():
    explained = make_tagger().explain("Jose\u0301和Jose", words={"Jose": "PER"}, force=True)
    assert {m["start"] for span in explained["spans"] for m in span["matches"] if m["kind"] == "rule"} == {6}


def test_segmentation_covers_marks_without_a_base():
    tagger = make_tagger(task="pos")
    for seed in range(30):
        text = random_text(Random(seed), 12, "北 \n\u0301\u200d\u0600👧🇨")
        assert_exact(text, tagger(text), "pos")


def test_truncation_inside_a_cluster_leaves_a_legal_path():
    tagger = make_tagger(task="pos")
    inputs = tagger.tokenizer("北👨\u200d👩\u200d👧", truncation=True, max_length=5, return_tensors="pt")
    tags = [tagger.config.id2label[index][0] for index in tagger.model(**inputs).logits[0, 1:-1].argmax(1).tolist()]
    assert tags[0] == "B" and tags[2] == "I" and "O" not in tags
