"""Write a copy of a model for ONNX Runtime, which `tag`, `evaluate` and `load_tagger` accept."""

import argparse

from lebert.files_lebert import read_text, split_lines

MAX_CHECKED_LINES = 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="zh-ner, zh-pos, a model directory or a Hub id")
    parser.add_argument("out", metavar="OUT", help="a new directory")
    parser.add_argument("--int8", action="store_true", help="quantize: faster, smaller and slightly less accurate")
    parser.add_argument(
        "--check", metavar="FILE", help=f"also compare the two on the first {MAX_CHECKED_LINES} lines of this"
    )


def run(args: argparse.Namespace) -> None:
    texts = (
        [line for line in split_lines(read_text(args.check)) if line.strip()][:MAX_CHECKED_LINES] if args.check else []
    )
    from transformers.utils import logging

    from lebert.exporting.directory import export_model

    logging.disable_progress_bar()
    print(f"{args.out}: disagrees with {args.model} by {export_model(args.model, args.out, args.int8, texts):.2%}")
