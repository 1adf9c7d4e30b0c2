"""`lebert check`, and the functions under it."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from factories import TRAIN_FILE, make_tagger

from lebert.annotation import checking
from lebert.annotation.checking import check_examples
from lebert.annotation.disagreements import find_disagreements
from lebert.cli.main import main
from lebert.corpora import load_corpus
from lebert.corpora.examples import to_span_record
from lebert.crf_lebert import BEGIN, END, INSIDE, NUM_POSITION_TAGS, SINGLE


def make_example(text, **labels_by_term):
    spans = [(text.index(term), term, label) for term, label in labels_by_term.items()]
    return {"text": text, "spans": [{"start": at, "end": at + len(term), "label": label} for at, term, label in spans]}


def summarize(findings):
    return [(each.kind, each.example_index, each.start, each.end, each.related_index) for each in findings]


def write_examples(name, examples):
    Path(name).write_text("".join(json.dumps(example) + "\n" for example in examples), encoding="utf-8")


@pytest.fixture
def run_check(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*flags):
        main(["check", *map(str, flags)])
        return capsys.readouterr().out.splitlines()

    return run


def test_conflicts_are_ranked_by_how_rare_the_label_is():
    examples = [make_example(f"{n}在北京", 北京="LOC") for n in range(3)]
    examples += [
        make_example("甲用苹果", 苹果="ORG"),
        make_example("乙吃苹果", 苹果="FOOD"),
        make_example("北京队", 北京="ORG"),
    ]
    assert summarize(check_examples(examples)) == [("conflict", 5, 0, 2, 0), ("conflict", 4, 2, 4, 3)]


@pytest.mark.parametrize(("noun_count", "finding_count"), [(19, 0), (20, 1)])
def test_a_second_pos_tag_is_a_conflict_only_if_it_is_rare(noun_count, finding_count):
    examples = [make_example(f"{n}发展", 发展="v" if n == 0 else "n") for n in range(noun_count + 1)]
    assert len(check_examples(examples, task="pos")) == finding_count


@pytest.mark.parametrize("batch_chars", [1, checking.MATCH_BATCH_CHARS])
def test_omissions_are_unlabelled_occurrences_of_usually_labelled_terms(monkeypatch, batch_chars):
    monkeypatch.setattr(checking, "MATCH_BATCH_CHARS", batch_chars)
    examples = [make_example(f"{n}北京的IT", 北京="LOC", IT="ORG") for n in range(2)]
    examples += [
        make_example("北京大学的小米", 北京大学="ORG", 小米="ORG"),
        make_example(""),
        make_example("😀去北京吃小米 WITH"),
    ]
    assert summarize(check_examples(examples)) == [("omission", 4, 2, 4, 0)]


def test_repeated_texts_ignore_whitespace_and_width():
    examples = [make_example("他在北京1", 北京="LOC"), make_example("他 在 北京 １", 北京="LOC"), make_example(" ")]
    examples += [make_example("他在北京1", 他="PER", 北京="LOC"), make_example(" ")]
    findings = [each for each in check_examples(examples, split_names=list("aaabb")) if each.kind != "omission"]
    assert summarize(findings) == [("overlap", 3, 0, 5, 0), ("duplicate", 1, 0, 8, 0)]
    assert ["different spans" in each.message for each in findings] == [True, False]


def test_a_model_ranks_corrupted_labels_first(tagger):
    examples, corrupted = load_corpus(TRAIN_FILE).examples.to_list(), set()
    for index, example in list(enumerate(examples))[::12]:
        for span in example["spans"][:1]:
            corrupted.add((index, span["start"]))
            span["label"] = "LOC" if span["label"] == "PER" else "PER"
    findings = find_disagreements(tagger, examples)[: len(corrupted)]
    assert len(corrupted) > 10
    assert len(corrupted & {(each.example_index, each.start) for each in findings}) >= 0.8 * len(corrupted)


def test_each_kind_of_corruption_is_found_in_a_long_text(tagger, caplog):
    text = "他去了北京。" * 200
    tagger.model.emitter.weight.data *= 4  # as confident as a full-size model
    spans = list(map(to_span_record, tagger(text)))
    assert len(spans) == 200
    assert find_disagreements(tagger, [{"text": text, "spans": spans}]) == []
    spans[50]["label"], spans[90]["end"], spans[120]["label"] = "PER", spans[90]["end"] + 1, "MED"
    spans[150] = {"start": 902, "end": 903, "label": "ORG"}
    del spans[199]
    findings = find_disagreements(tagger, [{"text": text, "spans": spans}])
    assert sorted(each[2:4] for each in findings) == [(303, 305), (543, 546), (902, 903), (903, 905), (1197, 1199)]
    assert "the model lacks the labels ['MED']" in caplog.text


class MockTagger:
    """Gives each text, a number, that probability of being a LOC, and predicts a span if it is above a half."""

    config = SimpleNamespace(span_labels=["LOC"])

    def predict_states(self, states):
        for state in states:
            probability, length = float(state.text), len(state.text)
            marginals = np.zeros((length, NUM_POSITION_TAGS, 2))
            marginals[:, SINGLE, 0] = 1 - probability
            marginals[range(length), [BEGIN, *[INSIDE] * (length - 2), END], 1] = probability
            state.on_marginals(0, marginals)
            spans = [{"start": 0, "end": length, "entity_group": "LOC", "score": probability}] * (probability > 0.5)
            yield SimpleNamespace(text=state.text, spans=spans)


def test_a_span_that_the_model_misses_needs_higher_odds_to_rank_first():
    examples = [make_example(text, **{text: "LOC"}) for text in ("0.001", "0.00001")] + [make_example("0.99")]
    assert [each.example_index for each in find_disagreements(MockTagger(), examples)] == [1, 2, 0]


def test_an_uncertain_model_reports_no_disagreement():
    tagger = make_tagger()
    for parameter in tagger.model.parameters():
        parameter.data.zero_()
    assert find_disagreements(tagger, [make_example("北京", 北京="LOC")]) == []


def test_findings_name_their_file_and_line(run_check):
    Path("train.bio").write_text("北 B-LOC\n京 I-LOC\n好 O\n\n去 O\n北 B-LOC\n京 I-LOC\n", encoding="utf-8")
    write_examples("test.jsonl", [make_example("去北京", 北京="LOC"), make_example("来\n北京")])
    Path("brat").mkdir()
    Path("brat/a.txt").write_text("北京队", encoding="utf-8")
    Path("brat/a.ann").write_text("T1\tORG 0 2\t北京\n", encoding="utf-8")
    assert run_check("train.bio", "test.jsonl", "brat") == [
        "brat/a.ann: conflict: '北京' is ORG here (1 in all) and LOC in 3 (see train.bio:1): '[北京]队'",
        "test.jsonl:2: omission: '北京' is unlabelled here (1 in all) and LOC in 3 (see train.bio:1): '来\\n[北京]'",
        "test.jsonl:1: overlap: the same text occurs earlier with the same spans (see train.bio:5): '[去北京]'",
    ]
    assert run_check("train.bio") == []


def test_the_command_lists_a_models_disagreements_first(run_check, trained):
    write_examples("a.jsonl", [make_example("他去了北京。", 北京="LOC"), make_example("他去了北京。", 北京="PER")])
    findings = list(map(json.loads, run_check("a.jsonl", "--model", trained, "--json")))
    assert [(each["location"], each["kind"], each["start"]) for each in findings] == [
        ("a.jsonl:2", "disagreement", 3),
        ("a.jsonl:2", "conflict", 3),
        ("a.jsonl:2", "duplicate", 0),
    ]
    with pytest.raises(SystemExit, match="--task pos is incompatible"):
        run_check("a.jsonl", "--model", trained, "--task", "pos")
    with pytest.raises(SystemExit, match="give one with --model"):
        run_check("a.jsonl", "--threshold", 0.5)
