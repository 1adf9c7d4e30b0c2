"""benchmarks/live_lexicon.py post-processes spans as documented, and trains a baseline only when it reports one."""

import json
import sys

import live_lexicon
import pytest
from factories import make_tagger


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ("override", {(0, 2, "LOC"), (5, 7, "LOC"), (8, 10, "LOC")}),
        ("unless_inside", {(0, 4, "ORG"), (5, 7, "LOC"), (8, 10, "LOC")}),
        ("fill_gaps", {(0, 4, "ORG"), (5, 7, "PER"), (8, 10, "LOC")}),
    ],
)
def test_postprocessing_policies(policy, expected):
    examples, predictions = [{"text": "北京大学和杭州及上海"}], [{(0, 4, "ORG"), (5, 7, "PER")}]
    names, rule = dict.fromkeys(["北京", "杭州", "上海"], "LOC"), getattr(live_lexicon, policy)
    assert list(live_lexicon.apply_dictionary(examples, predictions, names, rule)) == [expected]


@pytest.mark.parametrize(
    ("flags", "expected_runs"),
    [([], ["cluener-lebert-2-1", "cluener-bert-2-1"]), (["--no_baseline"], ["cluener-lebert-2-1"])],
)
def test_baseline_is_trained_only_if_reported(flags, expected_runs, tmp_path, monkeypatch, capsys):
    (tmp_path / "cluener").mkdir()
    rows = [{"text": f"去北京{number}", "label": {"address": {"北京": [[1, 2]]}}} for number in range(20)]
    for split in ("train", "dev"):
        (tmp_path / f"cluener/{split}.json").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (tmp_path / "places.txt").write_text("杭州\n", encoding="utf-8")
    runs = []
    monkeypatch.setattr(live_lexicon, "train_model", lambda directory, *_: runs.append(directory.name))
    monkeypatch.setattr(live_lexicon.LEBertPipeline, "from_pretrained", lambda _: make_tagger(labels=["address"]))
    argv = ["live_lexicon.py", tmp_path, "--places", tmp_path / "places.txt", "--seeds", 1, *flags]
    monkeypatch.setattr(sys, "argv", list(map(str, argv)))
    live_lexicon.main()

    assert runs == expected_runs
    postprocessed_f1 = [row.split("|")[4].strip() for row in capsys.readouterr().out.splitlines()[2:]]
    assert [bool(cell) for cell in postprocessed_f1] == [not flags] * 6
