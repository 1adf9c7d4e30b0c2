import random

import pytest
from seqeval.metrics.sequence_labeling import get_entities
from seqeval.scheme import BILOU, IOB2, IOBES, Tokens

from lebert.corpora.examples import drop_overlaps
from lebert.corpora.tags import SCHEME_PREFIXES, decode_tags, detect_scheme, spans_to_tags


def to_tuples(spans):
    return [(span["start"], span["end"], span["label"]) for span in spans]


def decode_spans(tags, strict=False, scheme=None):
    spans = decode_tags(tags, scheme or detect_scheme([tags], "bio"))
    return [
        {"start": start, "end": end, "label": label} for start, end, label, is_legal in spans if is_legal or not strict
    ]


def generate_tags(prefixes):
    generator = random.Random(0)
    choices = ["O"] + [f"{prefix}-{label}" for prefix in prefixes for label in ("PER", "A-B")]
    return [generator.choices(choices, k=generator.randrange(9)) for _ in range(1500)]


@pytest.mark.parametrize("prefixes", ["BI", "BIES"])
def test_lenient_matches_seqeval_default_mode(prefixes):
    for tags in generate_tags(prefixes):
        assert to_tuples(decode_spans(tags)) == [(start, last + 1, label) for label, start, last in get_entities(tags)]


@pytest.mark.parametrize(
    ("prefixes", "oracle", "scheme"), [("BI", IOB2, None), ("BIES", IOBES, "bioes"), ("BILU", BILOU, "bioes")]
)
def test_strict_matches_seqeval_strict_mode(prefixes, oracle, scheme):
    for tags in generate_tags(prefixes):
        expected = [(entity.start, entity.end, entity.tag) for entity in Tokens(tags, oracle).entities]
        assert to_tuples(decode_spans(tags, True, scheme)) == expected


@pytest.mark.parametrize("prefixes", SCHEME_PREFIXES.values())
def test_span_tag_round_trip(prefixes):
    for tags in generate_tags("BIES"):
        spans = decode_spans(tags)
        assert decode_spans(spans_to_tags(spans, len(tags), prefixes), strict=True) == spans


@pytest.mark.parametrize(
    ("tags", "scheme"), [("I-A I-A B-A O I-B", "iob1"), ("B-A I-A O I-B", "bio"), ("B-A O U-B", "bioes")]
)
def test_detect_scheme(tags, scheme):
    assert detect_scheme([tags.split()]) == scheme


def test_drop_overlaps_keeps_the_longest_then_the_earliest():
    spans = [{"start": start, "end": end, "label": "X"} for start, end in [(7, 9), (0, 2), (1, 5), (6, 8), (5, 6)]]
    assert to_tuples(drop_overlaps(spans)) == [(1, 5, "X"), (5, 6, "X"), (6, 8, "X")]
