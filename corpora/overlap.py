"""Detects evaluation texts that also occur in the training data."""

import logging
import unicodedata
from collections.abc import Iterable, Sequence

from .examples import Example

logger = logging.getLogger(__name__)


def normalize_for_comparison(text: str) -> str:
    """Return `text` without the differences that file formats introduce: whitespace, character width and case."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().split())


def collect_texts(examples: Iterable[Example]) -> set[str]:
    """Return the normalized texts of `examples`, without the empty one."""
    return {normalize_for_comparison(example["text"]) for example in examples} - {""}


def report_overlap(name: str, examples: Sequence[Example], train_texts: set[str]) -> int:
    """Return the number of `examples` in `train_texts`, a result of `collect_texts`, and warn if there are any."""
    count = sum(normalize_for_comparison(example["text"]) in train_texts for example in examples)
    if count:
        message = "%s: %d of %d texts are also in the training data, which inflates the scores; see lebert check"
        logger.warning(message, name, count, len(examples))
    return count
