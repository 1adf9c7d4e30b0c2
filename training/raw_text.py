"""Reads unlabelled text."""

import logging
import re
from collections.abc import Iterable

from lebert.corpora.script import to_simplified
from lebert.files_lebert import InputError, split_lines
from lebert.inference_lebert import split_windows
from lebert.records.reading import RecordReader, find_input_files
from lebert.training.arguments import DataArguments
from lebert.training.data import Splits

logger = logging.getLogger(__name__)

QUOTATION_LENGTH = 20
MAX_SENTENCE_LENGTH = 128


def read_raw_text(args: DataArguments, splits: Splits) -> list[str]:
    """Return the lines of `args.raw_text`, without any that is, or quotes, a dev or test sentence in either script."""
    lines, reader = [], RecordReader(args.text_field or "text", args.encoding)
    for path in args.raw_text or ():
        batches = reader.read_batches(find_input_files([path], None))
        text = "\n".join(record.text for batch in batches for record in batch)
        if not (file_lines := list(filter(str.strip, split_lines(to_simplified(text) if args.simplify else text)))):
            raise InputError(f"{path}: the file is empty: it has 0 lines of text")
        lines += file_lines
    scored = {gram for example in [*splits.validation, *(splits.test or ())] for gram in _get_grams(example["text"])}
    kept = [line for line in lines if scored.isdisjoint(_get_grams(line))] if scored else lines
    if not kept and not splits.train:
        raise InputError(f"all {len(lines):,} lines of --raw_text hold dev or test sentences, so 0 remain to train on")
    if len(kept) < len(lines):
        logger.warning("dropping %d lines of raw text that hold dev or test sentences", len(lines) - len(kept))
    return kept


def _get_grams(text: str) -> list[str]:
    """Return the substrings of QUOTATION_LENGTH letters and digits, or all of them if there are fewer."""
    letters = re.sub(r"\W+", "", to_simplified(text))
    return [letters[start : start + QUOTATION_LENGTH] for start in range(max(len(letters) - QUOTATION_LENGTH, 0) + 1)]


def split_sentences(lines: Iterable[str]) -> list[str]:
    """Split long `lines` at sentence ends, and return the distinct parts, so that no held-out text is trained on."""
    parts = (line[start:end] for line in lines for start, end, _, _ in split_windows(line, MAX_SENTENCE_LENGTH))
    return list(dict.fromkeys(filter(str.strip, parts)))
