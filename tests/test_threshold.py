"""The `threshold` option. tests/test_crf.py checks its probabilities against an enumeration."""

import json
from itertools import pairwise
from random import Random

import numpy as np
import pytest
from factories import make_tagger, random_text, triples

from lebert import inference_lebert, load_tagger
from lebert.cli.main import main
from lebert.files_lebert import InputError
from lebert.inference_lebert import InferenceState

TEXTS = [random_text(Random(length), length) for length in (0, 1, 2, 9, 30, 80)]


def get_scores(spans):
    return dict(zip(triples(spans), (span["score"] for span in spans), strict=True))


def test_a_higher_threshold_filters_the_result_of_a_lower_one():
    tagger = make_tagger()
    for text, spans in zip(TEXTS, tagger(TEXTS, threshold=0.01), strict=True):
        assert all(first["end"] <= second["start"] for first, second in pairwise(spans))
        assert all(span["word"] == text[span["start"] : span["end"]] == span["word"].strip() for span in spans)
        for threshold in (0.1, 0.4, 1):
            assert triples(tagger(text, threshold=threshold)) == triples(s for s in spans if s["score"] >= threshold)


def test_a_low_threshold_adds_entities_with_consistent_scores(tagger):
    text = "林晓雯从青岛辞职，去了一家新的公司。"
    viterbi, low = get_scores(tagger(text)), get_scores(tagger(text, threshold=1e-4))
    confident = {span: score for span, score in viterbi.items() if score > 0.5}
    assert confident and len(low) > len(viterbi)
    assert {span: low[span] for span in confident} == pytest.approx(confident, abs=1e-4)


@pytest.mark.parametrize("threshold", [1e-6, 1])
def test_rules_and_given_words_hold_at_any_threshold(threshold):
    tagger = make_tagger()
    spans = tagger("甲乙丙丁的美国人" * 100, words={"丙丁的": "ORG"}, force=True, threshold=threshold)
    assert {(start, start + 3, "ORG") for start in range(2, 800, 8)} <= set(triples(spans))
    spans = tagger(["美国", "人民", "在", "北京"], is_split_into_words=True, threshold=threshold)
    assert {span[key] for span in spans for key in ("start", "end")} <= {0, 2, 4, 5, 7}


def test_chunked_decoding_gives_the_same_probabilities(tagger, monkeypatch):
    text = "林晓雯从青岛辞职，去了一家新的公司。" * 90
    chunked = get_scores(tagger(text, threshold=0.05))
    monkeypatch.setattr(inference_lebert, "CHUNK_SIZE", len(text))
    assert len(chunked) >= 90
    assert chunked == pytest.approx(get_scores(tagger(text, threshold=0.05)), abs=0.01)


def test_on_marginals_receives_each_character_once():
    parts, text = [], random_text(Random(0), 1500)
    list(make_tagger().predict_states([InferenceState(text, on_marginals=lambda *part: parts.append(part))]))
    assert len(parts) > 1
    assert [start + row for start, marginals in parts for row in range(len(marginals))] == list(range(len(text)))
    outside = np.concatenate([marginals[:, 0, 0] for _, marginals in parts])
    assert outside[[char == " " for char in text]].mean() > outside.mean()


def test_the_default_is_set_when_loading_and_overridden_per_call(trained, tagger):
    loaded, text = load_tagger(trained, threshold=1e-4), "林晓雯从青岛辞职，去了一家新的公司。"
    assert loaded(text) == tagger(text, threshold=1e-4) != tagger(text) == loaded(text, threshold=None)
    assert triples(loaded.explain(text)["spans"]) == triples(loaded(text))


def test_the_command_line_flag_applies_to_an_export(trained, tagger, tmp_path, capsys):
    text, path = "林晓雯从青岛辞职，去了一家新的公司。", tmp_path / "a.txt"
    path.write_text(text, encoding="utf-8")
    main(["export", str(trained), str(tmp_path / "model")])
    capsys.readouterr()
    main(["tag", str(tmp_path / "model"), str(path), "--threshold", "0.0001"])
    spans = json.loads(capsys.readouterr().out)["spans"]
    assert len(spans) > len(tagger(text)) and min(span["score"] for span in spans) >= 1e-4


@pytest.mark.parametrize("threshold", [0, -1, 50, float("nan"), "0.5", True])
def test_an_invalid_threshold_is_refused(threshold):
    with pytest.raises(InputError, match="threshold must be a probability above 0 and at most 1"):
        make_tagger()("北京", threshold=threshold)


@pytest.mark.parametrize("task", ["cws", "pos"])
def test_segmentation_refuses_a_threshold(task):
    with pytest.raises(InputError, match=f"threshold applies to entities; a {task} model"):
        make_tagger(["WORD"], task=task)("北京", threshold=0.5)
