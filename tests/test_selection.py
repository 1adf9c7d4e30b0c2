"""`lebert tag --select`, and the function under it."""

import json
import tracemalloc
from random import Random

import numpy as np
import pytest
from factories import random_text

from lebert.annotation import selection
from lebert.annotation.selection import select_texts
from lebert.cli.main import main
from lebert.files_lebert import InputError


class MockTagger:
    """Is uncertain between two tags at each of 甲乙丙丁, and certain elsewhere."""

    def predict_states(self, states):
        for state in states:
            probabilities = np.array([0.5 * (char in "甲乙丙丁") for char in state.text])
            state.on_marginals(0, np.stack([probabilities, 1 - probabilities], 1)[:, None])
            yield state


def test_uncertain_texts_come_first_and_repeated_uncertainty_counts_once():
    texts = ["今天天气很好", "我们找丁一", "甲乙丙来了", "", "请问甲乙丙来不来开会", " "]
    assert select_texts(MockTagger(), texts, 3) == ["甲乙丙来了", "我们找丁一", "今天天气很好"]


def test_uncertainty_that_other_texts_share_outweighs_more_of_it_in_one_text():
    texts = ["甲乙丙丁乙", "我们找丁一", "丁一不在家", "快去叫丁一吧"]
    assert select_texts(MockTagger(), texts, 2) == ["我们找丁一", "甲乙丙丁乙"]


def test_near_duplicates_are_never_selected(caplog):
    text = "甲乙在2019年5月加入了一家做芯片的公司ABC"
    copies = [text, text.replace("2019", "2024").lower(), " ".join(text), text.replace("了", "过"), text[:12]]
    assert select_texts(MockTagger(), [*copies, "他走了"], 4) == [text, "他走了"]
    assert "selected 2 texts, not 4" in caplog.text


def test_near_duplicates_equal_a_pairwise_comparison():
    random = Random(0)
    texts = [random_text(random, random.randint(1, 9), "的了是") for _ in range(300)]
    expected = []
    for text in texts:
        bigrams = {text[index : index + 2] for index in range(len(text))}
        if all(5 * len(bigrams & other) < 4 * len(bigrams) for _, other in expected):
            expected.append((text, bigrams))
    assert select_texts(MockTagger(), texts, 300) == [text for text, _ in expected]


def test_length_alone_does_not_select_a_document():
    document = "".join(f"甲{chr(0x5000 + n)}" + "的" * 98 for n in range(20))
    assert select_texts(MockTagger(), [document, "乙丙丁乙了"], 1) == ["乙丙丁乙了"]


def test_memory_does_not_grow_with_the_input(monkeypatch):
    monkeypatch.setattr(selection, "MIN_POOL_SIZE", 50)
    monkeypatch.setattr(selection, "BUCKET_COUNT", 101)
    peaks = []
    for count in (300, 3000):
        tracemalloc.start()
        selected = select_texts(MockTagger(), range(count), 2, lambda n: {7: "甲乙丙", 200: "丁了"}.get(n, "好"))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert selected == [7, 200]
    assert peaks[1] < 2 * peaks[0]


def test_an_invalid_count_is_refused():
    with pytest.raises(InputError, match="must be 1 or more, not 0"):
        select_texts(MockTagger(), ["甲"], 0)


def test_the_command_writes_the_selected_records(trained, tmp_path, capsys):
    texts = ["他去了北京。", "他去了北京。", "欧阳琮瑜与拓跋珪在鄯善会晤", "。"]
    path = tmp_path / "rows.jsonl"
    path.write_text("".join(json.dumps({"id": n, "text": text}) + "\n" for n, text in enumerate(texts)))
    main(["tag", str(trained), str(path), "--select", "2"])
    rows = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert [row["id"] for row in rows] == [2, 0]
    assert [span["word"] for span in rows[1]["spans"]] == ["北京"]
