"""List likely annotation errors in labelled files, and the texts that they repeat. Each file is one split."""

import argparse
import logging
import sys
from collections import Counter
from collections.abc import Sequence
from typing import get_args

from lebert.annotation.checking import check_examples
from lebert.annotation.findings import Finding
from lebert.cli.options import add_corpus_options, get_corpus_options
from lebert.cli.tagger import add_tagger_options, load_tagger
from lebert.corpora import load_corpus
from lebert.corpora.context import format_location
from lebert.corpora.examples import Example, Task
from lebert.corpora.writing import format_json_line
from lebert.files_lebert import InputError

logger = logging.getLogger(__name__)

CONTEXT_LENGTH, MAX_QUOTED_LENGTH = 10, 40


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", metavar="FILE", nargs="+", help="a labelled file or a brat directory")
    parser.add_argument("--task", choices=get_args(Task), help="default: the model's, or inferred from the first file")
    parser.add_argument("--json", action="store_true", help="print one JSON line per finding")
    add_tagger_options(parser, model_flag="--model")
    add_corpus_options(parser)
    parser.set_defaults(tagset=None)


def run(args: argparse.Namespace) -> None:
    if not args.model and (args.words or args.threshold is not None):
        raise InputError("--words and --threshold are options of a model; give one with --model")
    tagger = load_tagger(args) if args.model else None
    if tagger and args.task not in (None, tagger.config.task):
        raise InputError(f"--task {args.task} is incompatible with {args.model}, a {tagger.config.task} model")
    task = tagger.config.task if tagger else args.task
    args.tagset = args.tagset or (tagger and tagger.config.tagset) or "upos"
    examples, locations, split_names = [], [], []
    for path in args.files:
        corpus = load_corpus(path, task, **get_corpus_options(args))
        task = corpus.task
        examples += corpus.examples.to_list()
        locations += [format_location(path, location) for location in corpus.locations]
        split_names += [path] * len(corpus.locations)
    findings = check_examples(examples, tagger, task=task, split_names=split_names)
    counts = ", ".join(f"{kind} {count:,}" for kind, count in Counter(each.kind for each in findings).items())
    logger.info("checked %s texts: %s", f"{len(examples):,}", counts or "no findings")
    for finding in findings:
        record = _build_record(finding, examples, locations)
        sys.stdout.write(format_json_line(record) if args.json else _format_line(record))


def _build_record(finding: Finding, examples: Sequence[Example], locations: Sequence[str]) -> dict[str, object]:
    kind, index, start, end, message, related_index = finding
    text = examples[index]["text"]
    before, after = text[max(start - CONTEXT_LENGTH, 0) : start], text[end : end + CONTEXT_LENGTH]
    quoted = text[start : min(end, start + MAX_QUOTED_LENGTH)] + "…" * (end - start > MAX_QUOTED_LENGTH)
    return {
        "location": locations[index],
        "kind": kind,
        "start": start,
        "end": end,
        "message": message,
        "related_location": None if related_index is None else locations[related_index],
        "context": f"{before}[{quoted}]{after}",
    }


def _format_line(record: dict[str, object]) -> str:
    related = " (see {related_location})" if record["related_location"] else ""
    return ("{location}: {kind}: {message}" + related + ": {context!r}\n").format_map(record)
