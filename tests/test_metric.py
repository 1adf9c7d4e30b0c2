import random

import pytest
from seqeval import metrics
from seqeval.scheme import IOB2

from lebert.files_lebert import InputError
from lebert.scoring.metric import SpanMetric

SPECIAL_LABELS = [",", "/", "-", "--", '"', "PER.NAM", "_", ".", "-LRB-", "LRB", "A-B", "B", "O"]


def format_tags(sentences, labels):
    return [["O" if prefix == "O" else f"{prefix}-{labels[n]}" for prefix, n in tags] for tags in sentences]


@pytest.mark.parametrize("strict", [False, True])
def test_special_labels_match_seqeval_on_plain_labels(strict):
    rng = random.Random(0)
    plain = [f"L{n}" for n in range(len(SPECIAL_LABELS))]

    def sample_tag(label):
        return rng.choice("BIIO"), label if rng.random() < 0.7 else rng.randrange(len(plain))

    gold = [[sample_tag(n % len(plain)) for _ in range(n % 12)] for n in range(400)]
    predicted = [[tag if rng.random() < 0.7 else sample_tag(tag[1]) for tag in tags] for tags in gold]
    scores = SpanMetric().compute(
        predictions=format_tags(predicted, SPECIAL_LABELS), references=format_tags(gold, SPECIAL_LABELS), strict=strict
    )
    mode = {"mode": "strict", "scheme": IOB2} if strict else {}
    pair = format_tags(gold, plain), format_tags(predicted, plain)
    assert scores == pytest.approx({name: getattr(metrics, f"{name}_score")(*pair, **mode) for name in scores})
    assert list(scores) == ["precision", "recall", "f1"]
    assert all(type(value) is float and 0 < value < 1 for value in scores.values())


def test_no_spans_score_zero():
    assert SpanMetric().compute(predictions=[["O"]], references=[["O"]]) == {"precision": 0, "recall": 0, "f1": 0}


def test_interleaved_metrics_share_no_file(tmp_path):
    correct, incorrect = SpanMetric(cache_dir=tmp_path), SpanMetric(cache_dir=tmp_path)
    correct.add_batch(predictions=[["B-A"]], references=[["B-A"]])
    incorrect.add_batch(predictions=[["B-B"]], references=[["B-A"]])
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
    assert (correct.compute()["f1"], incorrect.compute()["f1"]) == (1, 0)


@pytest.mark.parametrize(
    ("predicted", "message"), [(["NOUN"], "sentence 1 has the tag 'NOUN'"), (["O", "O"], "2 predicted tags and 1")]
)
def test_invalid_tags_raise_input_error(predicted, message):
    with pytest.raises(InputError, match=message):
        SpanMetric().compute(predictions=[predicted], references=[["O"]])
