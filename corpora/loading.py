"""Entry points for labelled files."""

import os
import re
from pathlib import Path

from ..files_lebert import decode_text, normalize_line_ends, read_bytes
from .brat import is_brat_file, read_brat
from .columns import read_paired_column
from .context import OffsetUnit, ParseContext, Tagset, validate_choice
from .corpus import Corpus, build_corpus
from .examples import Task
from .formats import FORMATS, TEXT_READERS, detect_format
from .streaming import MAX_CORPUS_BYTES


def load_corpus(
    path: str | os.PathLike[str],
    task: Task | None = None,
    *,
    format: str | None = None,
    encoding: str | None = None,
    tagset: Tagset = "upos",
    simplify: bool = False,
    strict: bool = False,
    text_field: str | None = None,
    spans_field: str | None = None,
    end_inclusive: bool = False,
    offset_unit: OffsetUnit | None = None,
    keep_metadata: bool = False,
) -> Corpus:
    """Read a labelled file or a brat directory.

    Args:
        path: The file, which may be gzipped, or the directory.
        task: `ner`, `cws` or `pos`; by default inferred from the labels.
        format: One of `FORMATS`; by default detected from the content.
        encoding: A codec name; by default detected.
        tagset: The CoNLL-U column to read.
        simplify: Convert the text to simplified script.
        strict: Drop the spans whose tag sequence is illegal in the file's scheme.
        text_field: The JSON field or CSV column with the text or the tokens; by default selected by name.
        spans_field: The JSON field or CSV column with the spans or the tags; by default selected by name.
        end_inclusive: A span's end offset is that of its last character.
        offset_unit: What offsets count: `codepoint`, `utf16` or `token`; by default the layout's unit.
        keep_metadata: Fill `Corpus.metadata` with the records' other fields and their spans' scores.

    Returns:
        The examples and their task. Warnings are logged; invalid input raises `InputError`.
    """
    name = os.fspath(path)
    context = ParseContext(name, task, tagset, simplify, strict, text_field, spans_field, end_inclusive, offset_unit)
    context.keeps_metadata = keep_metadata
    validate_choice("format", format, FORMATS)
    if format == "brat" or (format is None and (Path(path).is_dir() or is_brat_file(Path(path)))):
        return build_corpus(read_brat(context, encoding), context)
    text = _read_source(context, encoding)
    return build_corpus(TEXT_READERS[format or detect_format(text, context)](text, context), context)


def load_paired_columns(
    path: str | os.PathLike[str], *, encoding: str | None = None, strict: bool = False
) -> tuple[Corpus, Corpus]:
    """Return the last two columns of a column file as the gold and the predicted corpus. See `load_corpus`."""
    context = ParseContext(os.fspath(path), strict=strict, warning_prefix="gold column: ")
    text = _read_source(context, encoding)
    gold = build_corpus(read_paired_column(text, context, is_prediction=False), context)
    context = ParseContext(context.name, gold.task, strict=strict, warning_prefix="predicted column: ")
    return gold, build_corpus(read_paired_column(text, context, is_prediction=True), context, is_prediction=True)


def _read_source(context: ParseContext, encoding: str | None) -> str:
    text = normalize_line_ends(decode_text(read_bytes(context.name, MAX_CORPUS_BYTES), context.name, encoding))
    if not text or text.isspace():
        raise context.build_error("", "the file is empty")
    # Concatenated files keep their byte-order marks. Before a delimiter, U+FEFF is a column file's token.
    return re.sub(r"\n\ufeff(?![ \t])", "\n", text)
