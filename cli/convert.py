"""Print a corpus in any supported format as JSON lines, as columns, or in an annotation tool's import format."""

import argparse
import sys
from pathlib import Path
from typing import get_args

from ..corpora import load_corpus
from ..corpora.examples import Task
from ..corpora.tags import SCHEME_PREFIXES
from ..corpora.writing import format_columns, format_json_line
from ..files_lebert import InputError
from .annotation_tools import ANNOTATION_TOOLS, add_output_options, create_writer
from .options import add_corpus_options, get_corpus_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a labelled file, gzipped or not, or a brat directory")
    parser.add_argument("--task", choices=get_args(Task), help="default: inferred from the labels")
    add_output_options(parser, ("jsonl", "conll"))
    parser.add_argument("--scheme", choices=SCHEME_PREFIXES, help="for --to conll (default: bio; bmes for cws)")
    parser.add_argument("--strict", action="store_true", help="drop spans whose tag sequence is illegal")
    add_corpus_options(parser)


def run(args: argparse.Namespace) -> None:
    if args.scheme and args.to != "conll":
        raise InputError("--scheme applies only to columns; add --to conll")
    keep_metadata = args.to in ANNOTATION_TOOLS
    corpus = load_corpus(
        args.file, args.task, strict=args.strict, keep_metadata=keep_metadata, **get_corpus_options(args)
    )
    # Spans with scores are a model's output, which must not be imported as finished annotations.
    is_prediction = any(metadata.scores for metadata in corpus.metadata)
    if writer := create_writer(args, Path(args.file).stem if is_prediction else None):
        fields = (metadata.fields for metadata in corpus.metadata)
        sys.stdout.writelines(map(writer.write_example, corpus.iter_scored_examples(), fields, strict=True))
        sys.stdout.writelines(writer.finish_output())
        return
    blocks = format_columns(corpus, args.scheme) if args.to == "conll" else map(format_json_line, corpus.examples)
    sys.stdout.writelines(blocks)
