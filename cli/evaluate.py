"""Tag the texts of labelled files with a model, and score each file separately."""

import argparse
import logging
from typing import TYPE_CHECKING

from lebert.cli.score import Scorer, add_scoring_options, read_gold_file, validate_options
from lebert.cli.tagger import add_tagger_options, load_tagger
from lebert.corpora.examples import Example, to_span_record
from lebert.scoring.alignment import align_examples
from lebert.scoring.analyses import CURVE_THRESHOLDS, Sentences

if TYPE_CHECKING:
    from lebert.inference_lebert import Tagger

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_tagger_options(parser)
    parser.add_argument("files", metavar="FILE", nargs="+", help="a labelled file; --tagset defaults to the model's")
    add_scoring_options(parser)
    parser.set_defaults(tagset=None)


def run(args: argparse.Namespace) -> None:
    validate_options(args, args.files, args.words)
    tagger = load_tagger(args)
    config = tagger.config
    args.tagset = args.tagset or config.tagset or "upos"
    gold_files = [read_gold_file(path, config.task, args)[0] for path in args.files]
    for path, gold, _ in gold_files:
        if unknown_labels := {span["label"] for example in gold for span in example["spans"]} - set(config.span_labels):
            logger.warning(
                "%s: the model lacks the labels %s; their spans count as missed", path, sorted(unknown_labels)
            )
    # The result for a higher threshold is a subset of that for the lowest, so one more pass gives the complete curve.
    has_curve = args.report is not None and config.task == "ner"
    Scorer(args, config.task, gold_files).write_results(
        (
            _predict_sentences(tagger, gold),
            _predict_sentences(tagger, gold, threshold=CURVE_THRESHOLDS[0]) if has_curve else [],
        )
        for _, gold, _ in gold_files
    )


def _predict_sentences(tagger: Tagger, gold: list[Example], **options: float) -> Sentences:
    texts = [example["text"] for example in gold]
    pairs = zip(texts, tagger(texts, **options), strict=True)
    return align_examples(gold, (Example(text=text, spans=list(map(to_span_record, spans))) for text, spans in pairs))
