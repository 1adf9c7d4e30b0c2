"""The options of every command that reads a corpus."""

import argparse
from typing import Any, get_args

from ..corpora.context import OffsetUnit, Tagset
from ..corpora.formats import FORMATS


def add_corpus_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading a corpus")
    group.add_argument("--format", choices=FORMATS, help="default: detected from the content")
    group.add_argument("--encoding", help="default: UTF-8, UTF-16, GB18030 or Big5, detected from the content")
    group.add_argument("--tagset", choices=get_args(Tagset), default="upos", help="CoNLL-U's POS tags (default: upos)")
    group.add_argument("--simplify", action="store_true", help="convert the text to simplified script")
    group.add_argument("--text_field", help="the JSON field or CSV column with the text (default: selected by name)")
    group.add_argument("--spans_field", help="the field or column with the spans or tags (default: selected by name)")
    group.add_argument("--end_inclusive", action="store_true", help="a span's end is the offset of its last character")
    group.add_argument("--offset_unit", choices=get_args(OffsetUnit), help="what offsets count (default: by layout)")


def get_corpus_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the keyword arguments of `load_corpus`."""
    names = "format", "encoding", "tagset", "simplify", "text_field", "spans_field", "end_inclusive", "offset_unit"
    return {name: getattr(args, name) for name in names}
