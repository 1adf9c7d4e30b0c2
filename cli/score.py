"""Score any system's output against gold labels: two files in any format, or one file with both as its last columns."""

import argparse
import json
import logging
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple, get_args

from lebert.cli.options import add_corpus_options, get_corpus_options
from lebert.corpora import Corpus, load_corpus, load_paired_columns
from lebert.corpora.context import SourceLocation
from lebert.corpora.examples import WORD_LABEL, Example, Task
from lebert.corpora.formats import FORMATS
from lebert.corpora.overlap import collect_texts, report_overlap
from lebert.corpora.script import to_simplified
from lebert.files_lebert import InputError
from lebert.scoring.alignment import align_examples
from lebert.scoring.analyses import (
    Metrics,
    Sentences,
    analyse_sentences,
    collect_span_texts,
    compute_precision_recall_curve,
)
from lebert.scoring.report import ScoredFile, render_report
from lebert.scoring.resampling import validate_resampling
from lebert.scoring.tables import format_metrics, get_systems

logger = logging.getLogger(__name__)


class GoldFile(NamedTuple):
    path: str
    examples: list[Example]
    locations: Sequence[SourceLocation]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("gold", metavar="GOLD", help="the labelled file")
    parser.add_argument("predicted", metavar="PREDICTED", nargs="?", help="without it, the last column of GOLD")
    parser.add_argument("--task", choices=get_args(Task), help="default: inferred from GOLD")
    add_scoring_options(parser)


def run(args: argparse.Namespace) -> None:
    validate_options(args, [args.gold], [args.predicted] if args.predicted else [])
    if args.predicted:
        gold, task = read_gold_file(args.gold, args.task, args)
        predicted = _read_predictions(args.predicted, task, args)
    else:
        gold, predicted, task = _read_paired_columns(args.gold, args)
    sentences = align_examples(gold.examples, predicted, args.predicted or args.gold)
    Scorer(args, task, [gold]).write_results([(sentences, sentences)])


def add_scoring_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("scoring")
    group.add_argument("--strict", action="store_true", help="exclude spans with an illegal tag sequence")
    group.add_argument("--train_file", metavar="FILE", help="add the recall on unseen spans, and report overlap")
    group.add_argument(
        "--baseline", action="append", default=[], metavar="FILE", help="a second system's output; once per gold file"
    )
    group.add_argument("--json", action="store_true", help="print one JSON line per gold file instead of tables")
    group.add_argument("--report", metavar="PAGE", help="also write an HTML page with plots and every error")
    group.add_argument("--resamples", type=int, default=2000, help="for intervals and the paired test (default: 2000)")
    group.add_argument("--seed", type=int, default=0, help="of the resampling (default: 0)")
    group.add_argument("--predicted_format", choices=FORMATS, help="of a system's output (default: --format)")
    group.add_argument("--predicted_encoding", metavar="ENCODING", help="of a system's output (default: --encoding)")
    add_corpus_options(parser)


def validate_options(args: argparse.Namespace, gold_paths: Sequence[str], other_paths: Sequence[str]) -> None:
    """Reject invalid options and missing input files before a corpus or a model is loaded."""
    validate_resampling(args.resamples, args.seed)
    if len(args.baseline) not in (0, len(gold_paths)):
        raise InputError(f"give --baseline once per gold file: {len(gold_paths)} expected, {len(args.baseline)} given")
    inputs = [path for path in (*gold_paths, *other_paths, *args.baseline, args.train_file) if path is not None]
    for path in inputs:
        if not Path(path).exists():
            raise FileNotFoundError(f"{path}: no such file")
    if args.report is not None:
        report_path = Path(args.report)
        if report_path.is_dir() or not report_path.parent.is_dir():
            raise InputError(f"{args.report}: --report needs a file path in an existing directory")
        # `--report gold.txt predicted.txt` is a likely mistake, and would overwrite the gold file.
        if report_path.is_file() and report_path.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"{args.report}: --report would overwrite a non-HTML file; give a path that ends in .html")


def read_gold_file(path: str, task: Task | None, args: argparse.Namespace) -> tuple[GoldFile, Task]:
    """Return the content and the task of the corpus at `path`."""
    corpus = _read_corpus(path, task, args)
    return GoldFile(path, corpus.examples.to_list(), corpus.locations), corpus.task


def _read_corpus(path: str, task: Task | None, args: argparse.Namespace, **options: Any) -> Corpus:
    return load_corpus(path, task, strict=args.strict, **get_corpus_options(args) | options)


class Scorer:
    """Reads the training file and the baselines first, so that an invalid one is reported before inference."""

    def __init__(self, args: argparse.Namespace, task: Task, gold_files: Sequence[GoldFile]) -> None:
        self.args, self.task, self.gold_files = args, task, gold_files
        train = _read_corpus(args.train_file, task, args).examples.to_list() if args.train_file else None
        self.train_vocabulary = None if train is None else collect_span_texts(train)
        self.train_texts = None if train is None else collect_texts(train)
        self.baselines = [
            align_examples(gold.examples, _read_predictions(path, task, args), path) if path else None
            for gold, path in zip_longest(gold_files, args.baseline)
        ]

    def write_results(self, outputs: Iterable[tuple[Sentences, Sentences]]) -> None:
        """Write the report, if one is requested, and print the metrics of each gold file.

        `outputs` has, for each gold file, the predictions to score and those of the precision-recall curve.
        """
        results: Iterable[ScoredFile] = map(self._score_file, self.gold_files, outputs, self.baselines, strict=True)
        # The report is written first, because printing fails once the reader of a pipe has exited (`| head`).
        if self.args.report is not None:
            results = list(results)
            Path(self.args.report).write_bytes(render_report(results).encode())
        for index, (metrics, *_) in enumerate(results):
            tables = "\n" * bool(index) + format_metrics(metrics)
            print(json.dumps(metrics, ensure_ascii=False) if self.args.json else tables, flush=True)

    def _score_file(
        self, gold: GoldFile, output: tuple[Sentences, Sentences], baseline: Sentences | None
    ) -> ScoredFile:
        path, (sentences, curve_sentences) = gold.path, output
        metrics: Metrics = {"file": path, "task": self.task, "mode": "strict" if self.args.strict else "lenient"}
        metrics |= analyse_sentences(sentences, baseline, self.train_vocabulary, self.args.resamples, self.args.seed)
        for name, system in get_systems(metrics).items():
            _warn_if_labels_disjoint(path, name, system)
        if self.train_texts is not None:
            metrics["train_overlap"] = report_overlap(path, gold.examples, self.train_texts)
        curve = compute_precision_recall_curve(curve_sentences) if self.args.report and self.task == "ner" else {}
        return ScoredFile(metrics, sentences, gold.locations, curve)


def _warn_if_labels_disjoint(path: str, name: str, metrics: Metrics) -> None:
    gold, predicted = ([label for label, n in metrics["labels"].items() if n[side]] for side in ("gold", "predicted"))
    if gold and predicted and not set(gold) & set(predicted):
        message = "%s: the gold labels (such as %r) and the %s's (such as %r) have none in common"
        logger.warning(message, path, gold[0], name, predicted[0])


def _read_predictions(path: str, task: Task, args: argparse.Namespace) -> list[Example]:
    options = {"format": args.predicted_format or args.format, "encoding": args.predicted_encoding or args.encoding}
    try:
        return list(_read_corpus(path, task, args, keep_metadata=True, **options).iter_scored_examples())
    except InputError:
        # Gold words must cover their text, but gaps in predictions are errors to count. Such a file loads as entities.
        corpus = _read_corpus(path, None, args, keep_metadata=True, **options)
        if task == "ner" or corpus.task != "ner":
            raise
    logger.warning("%s: its spans have gaps or overlaps, so they are not a segmentation; scored unchanged", path)
    return _relabel_for_task(list(corpus.iter_scored_examples()), task)


def _read_paired_columns(path: str, args: argparse.Namespace) -> tuple[GoldFile, list[Example], Task]:
    if args.format not in (None, "columns"):
        raise InputError(
            f"{path}: only --format columns holds gold and predicted tags; give PREDICTED as a second file"
        )
    corpora = load_paired_columns(path, encoding=args.encoding, strict=args.strict)
    inferred_task, task = corpora[0].task, args.task or corpora[0].task
    if inferred_task not in (task, "pos"):
        raise InputError(f"{path}: its gold column is incompatible with --task {task}; use --task {inferred_task}")
    gold, predicted = (corpus.examples.to_list() for corpus in corpora)
    if args.simplify:
        for example in (*gold, *predicted):
            example["text"] = to_simplified(example["text"])
    return GoldFile(path, _relabel_for_task(gold, task), corpora[0].locations), _relabel_for_task(predicted, task), task


def _relabel_for_task(examples: list[Example], task: Task) -> list[Example]:
    if task != "cws":
        return examples
    return [{"text": e["text"], "spans": [{**span, "label": WORD_LABEL} for span in e["spans"]]} for e in examples]
