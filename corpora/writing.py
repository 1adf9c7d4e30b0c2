"""Serializes examples as JSON lines or columns, which the readers parse back unchanged."""

import json
import logging
import re
from collections import Counter
from collections.abc import Iterator

from .corpus import Corpus
from .examples import drop_overlaps
from .tags import SCHEME_PREFIXES, spans_to_tags

logger = logging.getLogger(__name__)


def format_json_line(record: object) -> str:
    """Return `record` as one line of JSON, with its line feed."""
    line = json.dumps(record, ensure_ascii=False, default=float)
    # Legal in JSON, but some programs split lines at them.
    return re.sub("[\x85\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", line) + "\n"


def _escape_label(label: str) -> str:
    """Write tabs and line breaks as Python escapes, which keeps distinct labels distinct."""
    return re.sub("[\t-\r\x1c-\x1e\x85\u2028\u2029]", lambda match: ascii(match[0])[1:-1], label)


def format_columns(corpus: Corpus, scheme: str | None = None) -> Iterator[str]:
    """Yield one block per example, with a character, a tab and a tag per line. Lost information is logged."""
    is_segmentation = corpus.task == "cws"
    prefixes = SCHEME_PREFIXES[scheme or ("bmes" if is_segmentation else "bio")]
    loss_counts: Counter[str] = Counter()
    if corpus.examples[0]["text"].startswith("\ufeff"):
        yield "\n"  # or it would be read as the file's byte-order mark
    for example in corpus.examples:
        text, replacement_count = re.subn("[\t\n\r]", " ", example["text"])
        spans = drop_overlaps(example["spans"])
        loss_counts["tabs and line breaks written as spaces"] += replacement_count
        loss_counts["overlapping spans dropped"] += len(example["spans"]) - len(spans)
        loss_counts["empty texts dropped"] += not text
        labels = ["" if is_segmentation else _escape_label(span["label"]) for span in spans]
        for span, label in zip(spans, labels, strict=True):
            loss_counts["labels written with escaped tabs or line breaks"] += label not in ("", span["label"])
            span["label"] = label
        if text:
            yield "".join(map("{}\t{}\n".format, text, spans_to_tags(spans, len(text), prefixes), strict=True)) + "\n"
    for description, count in (+loss_counts).items():
        logger.warning("%s, since columns cannot represent them: %d", description, count)
