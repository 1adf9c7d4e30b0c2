"""The options that load a model, shared by the commands that run one."""

import argparse
import os
from typing import TYPE_CHECKING

from lebert.files_lebert import InputError

if TYPE_CHECKING:
    from lebert.inference_lebert import Tagger


def add_tagger_options(parser: argparse.ArgumentParser, model_flag: str = "model") -> None:
    """Add MODEL, as the argument `model_flag`, and the options that `load_tagger` reads."""
    parser.add_argument(model_flag, metavar="MODEL", help="zh-ner, zh-pos, a model directory or a Hub id")
    parser.add_argument("--words", action="append", default=[], metavar="FILE", help="a user dictionary; repeatable")
    parser.add_argument("--words_label", metavar="LABEL", help="one label for all of those words")
    parser.add_argument("--force", action="store_true", help="make those words rules, not hints")
    parser.add_argument("--threshold", type=float, metavar="P", help="the minimum probability of a returned entity")
    parser.add_argument("--dtype", choices=["auto", "float32", "bfloat16", "float16"], default="auto")
    parser.add_argument("--device", help="cpu, cuda:0, ...; by default an accelerator, except for a built-in model")
    parser.add_argument("--batch_size", type=int, help="the maximum number of windows in one batch")


def load_tagger(args: argparse.Namespace) -> Tagger:
    """Load the model that `args` name, with their word lists added."""
    tagger = load_base_tagger(args)
    for path in args.words:
        tagger.tokenizer.add_words(path, args.words_label, force=args.force)
    return tagger


def load_base_tagger(args: argparse.Namespace) -> Tagger:
    """Load the model that `args` name, without their word lists."""
    if (args.words_label or args.force) and not args.words:
        raise InputError("--words_label and --force describe a word list; give one with --words")
    from lebert import loading

    # transformers reads this when it is imported, which only a PyTorch model causes.
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    options = {name: getattr(args, name) for name in ("dtype", "device", "batch_size", "threshold")}
    return loading.load_tagger(args.model, **options)
