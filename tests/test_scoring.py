"""The analyses, against enumerated counts and independent oracles."""

import itertools
import random

import numpy as np
import pytest
from scipy import stats

from lebert.files_lebert import InputError
from lebert.scoring import analyse, paired_test, score


def make_example(text, *spans):
    return {"text": text, "spans": [dict(zip(("start", "end", "label"), span, strict=True)) for span in spans]}


def make_random_examples(rng, count):
    def make_span():
        start = rng.randrange(3)
        return start, start + rng.randint(1, 2), rng.choice("AB")

    return [make_example("甲乙丙丁", *{make_span() for _ in range(rng.randrange(7))}) for _ in range(count)]


def add_noise(rng, gold, keep_probability):
    return [expected if rng.random() < keep_probability else make_random_examples(rng, 1)[0] for expected in gold]


TEXT = "王芳在北京大学和上海见了李明"
GOLD = [make_example(TEXT, (0, 2, "PER"), (3, 7, "ORG"), (8, 10, "LOC"), (12, 14, "PER"))]
PREDICTED = [make_example(TEXT, (0, 2, "PER"), (3, 5, "LOC"), (5, 7, "ORG"), (8, 10, "ORG"), (10, 11, "PER"))]


def test_metrics_with_one_error_of_each_kind():
    metrics = analyse(GOLD, PREDICTED, train=[make_example("王芳和上 海", (0, 2, "PER"), (3, 6, "ORG"))])
    assert score(GOLD, PREDICTED) == {"precision": 1 / 5, "recall": 1 / 4, "f1": 2 / 9}
    assert (metrics["span_f1"], metrics["type_accuracy"]) == (4 / 9, 1 / 2)
    assert metrics["errors"] == {"missed": 1, "spurious": 1, "label": 1, "boundary": 1}
    assert metrics["seen"] == {"recall": 0.5, "gold": 2, "correct": 1}
    assert metrics["unseen"] == {"recall": 0, "gold": 2, "correct": 0}
    assert {"gold": "LOC", "predicted": "ORG", "count": 1} in metrics["confusion"]


def test_confusion_matrix_sums_to_nested_span_counts():
    rng = random.Random(0)
    gold, predicted = make_random_examples(rng, 200), make_random_examples(rng, 200)
    metrics = analyse(gold, predicted)
    for side, examples in (("gold", gold), ("predicted", predicted)):
        for label in "AB":
            expected = sum(span["label"] == label for e in examples for span in e["spans"])
            assert metrics["labels"][label][side] == expected
            assert sum(pair["count"] for pair in metrics["confusion"] if pair[side] == label) == expected
    assert metrics["f1"] == pytest.approx(metrics["span_f1"] * metrics["type_accuracy"])
    assert metrics["f1"] < metrics["span_f1"] < 1


def test_length_buckets_include_upper_bound():
    gold = [make_example("字" * length, (0, 1, "A")) for length in (1, 20, 21, 100, 101)]
    lengths = analyse(gold, [gold[0], make_example("字" * 20), *gold[2:]])["lengths"]
    assert {name: group["f1"] for name, group in lengths.items()} == {"1-20": 2 / 3, "21-40": 1, "81-100": 1, "101+": 1}


def test_alignment_ignores_whitespace():
    gold = [make_example(" New York很大", (1, 9, "LOC"), (9, 11, "A"))]
    predicted = [make_example("NewYork 很 大 ", (0, 7, "LOC"), (8, 11, "A"), (11, 12, "A"))]
    assert score(gold, predicted) == {"precision": 2 / 3, "recall": 1, "f1": 0.8}


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["甲", "丙"], "sentence 2 has '丙' where the gold has '乙'"),
        (["甲"], r"sentence 2 \('乙'\) is missing"),
        (["甲", "乙", "丙"], r"sentence 3 \('丙'\) comes after the end"),
    ],
)
def test_mismatch_error_names_first_differing_sentence(texts, message):
    with pytest.raises(InputError, match=message):
        score([make_example("甲"), make_example("乙")], map(make_example, texts))


def test_intervals_match_scipy():
    rng = random.Random(1)
    gold = make_random_examples(rng, 150)
    predicted, baseline = add_noise(rng, gold, 0.8), add_noise(rng, gold, 0.6)

    def build_f1_statistic(system):
        pairs = [(g["spans"], p["spans"]) for g, p in zip(gold, system, strict=True)]
        hits, sizes = np.array([(sum(s in p for s in g), len(g) + len(p)) for g, p in pairs]).T
        return lambda rows: 2 * hits[rows].sum() / sizes[rows].sum()

    def compute_expected_interval(statistic):
        result = stats.bootstrap([np.arange(150)], statistic, method="percentile", rng=np.random.default_rng(0))
        return pytest.approx(list(result.confidence_interval), abs=0.004)

    metrics = analyse(gold, predicted, baseline=baseline, resamples=20_000)
    first, second = build_f1_statistic(predicted), build_f1_statistic(baseline)
    assert metrics["f1_interval"] == compute_expected_interval(first)
    assert metrics["comparison"]["difference_interval"] == compute_expected_interval(
        lambda rows: first(rows) - second(rows)
    )
    assert analyse(gold, predicted) == analyse(gold, predicted) != analyse(gold, predicted, seed=1)


@pytest.mark.parametrize("seed", range(3))
def test_p_value_matches_exhaustive_permutation(seed):
    rng = random.Random(seed)
    gold = make_random_examples(rng, 8)
    outputs = list(zip(add_noise(rng, gold, 0.8), add_noise(rng, gold, 0.2), strict=True))

    def compute_difference(swaps):
        first, second = ([pair[swap ^ side] for pair, swap in zip(outputs, swaps, strict=True)] for side in (0, 1))
        return abs(score(gold, first)["f1"] - score(gold, second)["f1"])

    differences = np.array([compute_difference(swaps) for swaps in itertools.product((0, 1), repeat=8)])
    result = paired_test(gold, *zip(*outputs, strict=True), resamples=50_000)
    assert result["p_value"] == pytest.approx((differences >= differences[0] - 1e-9).mean(), abs=0.01)


def test_error_reduction():
    half = [make_example(TEXT, (0, 2, "PER"), (3, 7, "ORG"))]
    assert paired_test(GOLD, half, PREDICTED)["error_reduction"] == pytest.approx(1 - (1 / 3) / (7 / 9))
    same = {"f1_difference": 0, "difference_interval": [0, 0], "p_value": 1, "error_reduction": None}
    assert paired_test(GOLD, GOLD, GOLD) == same
