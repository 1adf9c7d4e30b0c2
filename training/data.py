"""Loads the train, validation and test splits."""

import logging
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NotRequired

from lebert.corpora import load_corpus, load_hub_corpus
from lebert.corpora.corpus import Corpus
from lebert.corpora.examples import Example, drop_overlaps
from lebert.corpora.overlap import collect_texts, report_overlap
from lebert.files_lebert import InputError
from lebert.loading import resolve_model_name
from lebert.training.arguments import DataArguments

logger = logging.getLogger(__name__)

VALIDATION_RATIO, MAX_VALIDATION_SIZE = 0.1, 2000
# With a term list, held-out terms calibrate the model instead of fewer held-out sentences than this.
MIN_GOLD_VALIDATION_SIZE = 100
# On fewer held-out spans than this, the noise in F1 exceeds the differences between checkpoints.
MIN_RANKING_SPANS = 200
MAX_LABELS = 500
NO_DATA_MESSAGE = (
    "give the data with --train_file or --dataset_name, or with --lexicon and --raw_text; "
    "to score a model without training, use lebert evaluate"
)

# Who labelled the validation split: annotators completely or partially, or the teacher. Only gold labels give an F1.
type ValidationKind = Literal["gold", "partial", "teacher"]


class CorpusExample(Example):
    """`corpus_labels` are the labels that occur in the example's file. It says nothing about any other label."""

    corpus_labels: NotRequired[frozenset[str]]


@dataclass
class Splits:
    """The examples of each split, the sorted training labels, and the corpus's name and Hub id."""

    train: list[CorpusExample]  # without overlapping spans
    validation: list[CorpusExample]
    test: list[CorpusExample] | None
    labels: list[str]
    name: str
    hub_id: str | None
    validation_kind: ValidationKind = "gold"
    can_rank_checkpoints: bool = True

    def get_provenance(self, base_model: str, *sources: Mapping[str, Any]) -> dict[str, Any]:
        """Return `config.provenance` for a model trained from `base_model`. It is published, so it has no paths.

        The model inherits the licence and the credits of `sources`, the provenance of its base model or its teachers.
        """
        is_local = Path(base_model := resolve_model_name(base_model)).is_dir()
        licenses = {source["license"] for source in sources if source.get("license")}
        credits = list(dict.fromkeys(credit for source in sources for credit in source.get("credits", ())))
        terms = {"license": "other" if len(licenses) > 1 else min(licenses, default=None), "credits": credits}
        return {
            "base_model": Path(base_model).resolve().name if is_local else base_model,
            "base_model_id": None if is_local else base_model,
            "data": self.name,
            "dataset_id": self.hub_id,
            "num_sentences": len(self.train),
            **{key: value for key, value in terms.items() if value},
        }


def load_splits(args: DataArguments, seed: int, min_validation_size: int = 0) -> Splits:
    """Read the corpora in `args`. With `args.raw_text`, the train and validation splits can be empty.

    Args:
        seed: Selects the held-out training sentences, if there is no validation data.
        min_validation_size: No sentence is held out if there would be fewer than this.
    """
    corpora = _read_corpora(args)
    sources = args.train_file or ([args.dataset_name] if args.dataset_name else [])
    source = ", ".join(sources)
    if "train" not in corpora and (sources or not args.raw_text):
        raise InputError(f"{source}: no train split" if sources else NO_DATA_MESSAGE)
    _rename_labels([corpus for split in corpora.values() for corpus in split], args.rename_labels or [])
    examples = {split: _concatenate_corpora(split_corpora) for split, split_corpora in corpora.items()}
    train, validation = examples.get("train", []), examples.get("validation", [])
    holds_out = bool(sources) and "validation" not in corpora and VALIDATION_RATIO * len(train) >= min_validation_size
    if holds_out:
        train, validation = split_validation(train, seed, source)
    if args.max_train_samples is not None and args.max_train_samples < 1:
        raise InputError(f"--max_train_samples must be 1 or more, not {args.max_train_samples}")
    train = _drop_overlapping_spans(train[: args.max_train_samples])
    train_texts = collect_texts(train)
    report_overlap("the validation split", validation, train_texts)
    report_overlap("the test split", examples.get("test", []), train_texts)
    labels = sorted(get_labels(train))
    if sources and not 0 < len(labels) <= MAX_LABELS:
        raise InputError(f"{source}: the training sentences have {len(labels)} labels; a model has 1 to {MAX_LABELS}")
    hub_id = source if sources and not (args.train_file or Path(source).exists()) else None
    name = hub_id or ", ".join(Path(path).resolve().name for path in sources or args.raw_text or ())
    kind: ValidationKind = "partial" if holds_out and args.partial_labels else "gold"
    can_rank = not holds_out or sum(len(example["spans"]) for example in validation) >= MIN_RANKING_SPANS
    return Splits(train, validation, examples.get("test"), labels, name, hub_id, kind, can_rank)


def get_labels(examples: Sequence[Example]) -> frozenset[str]:
    """Return the labels that occur in `examples`."""
    return frozenset(span["label"] for example in examples for span in example["spans"])


def _read_corpora(args: DataArguments) -> dict[str, list[list[Example]]]:
    """Return, for each split, the examples of each of its files."""
    corpora: dict[str, list[Corpus]] = {}
    options = {name: getattr(args, name) for name in ("tagset", "simplify", "end_inclusive", "offset_unit")}
    if args.dataset_name:
        hub_corpora = load_hub_corpus(
            args.dataset_name,
            args.dataset_config_name,
            args.task,
            revision=args.dataset_revision,
            text_column=args.text_column_name or args.text_field,
            label_column=args.label_column_name or args.spans_field,
            **options,
        )
        corpora = {split: [corpus] for split, corpus in hub_corpora.items()}
    options |= {name: getattr(args, name) for name in ("text_field", "spans_field", "format", "encoding")}
    files: list[Sequence[str | None]] = [args.train_file or [], [args.validation_file], [args.test_file]]
    for split, paths in zip(("train", "validation", "test"), files, strict=True):
        if loaded := [load_corpus(path, args.task, **options) for path in paths if path is not None]:
            corpora[split] = loaded
    return {
        split: [corpus.examples.select_columns(["text", "spans"]).to_list() for corpus in split_corpora]
        for split, split_corpora in corpora.items()
    }


def _concatenate_corpora(corpora: Sequence[Sequence[Example]]) -> list[CorpusExample]:
    pairs = zip(corpora, map(get_labels, corpora), strict=True)
    return [CorpusExample(**example, corpus_labels=labels) for corpus, labels in pairs for example in corpus]


def split_validation[T](train: Sequence[T], seed: int, source: str) -> tuple[list[T], list[T]]:
    """Return the sentences of `train` that remain, and those that `seed` holds out. `source` names it in errors."""
    if len(train) < 2:
        raise InputError(
            f"{source}: a validation split needs at least 2 sentences; add more, or give --validation_file"
        )
    count = min(max(round(VALIDATION_RATIO * len(train)), 1), MAX_VALIDATION_SIZE)
    logger.warning("no validation data: holding out %d of the %d training sentences (seed %d)", count, len(train), seed)
    held_out = set(random.Random(seed).sample(range(len(train)), count))
    return [item for i, item in enumerate(train) if i not in held_out], [train[i] for i in sorted(held_out)]


def _rename_labels(splits: Sequence[Sequence[Example]], pairs: list[str]) -> None:
    spans = [span for split in splits for example in split for span in example["spans"]] if pairs else []
    labels, new_labels = {span["label"] for span in spans}, {}
    for pair in pairs:
        old, _, new_labels[old] = pair.partition("=")
        if old not in labels or not new_labels[old]:
            raise InputError(f"--rename_labels takes OLD=NEW, where OLD is a label of the data, not {pair!r}")
    for span in spans:
        span["label"] = new_labels.get(span["label"], span["label"])


def _drop_overlapping_spans(examples: list[CorpusExample]) -> list[CorpusExample]:
    kept = [example | {"spans": drop_overlaps(example["spans"])} for example in examples]
    if dropped_count := sum(len(old["spans"]) - len(new["spans"]) for old, new in zip(examples, kept, strict=True)):
        logger.warning("training keeps the longest of overlapping spans, and drops %d", dropped_count)
    return kept


def warn_unseen_labels(splits: Splits) -> None:
    """Log the labels of the validation and test splits that the model will not have."""
    for split, examples in {"validation": splits.validation, "test": splits.test or []}.items():
        counts = Counter(span["label"] for example in examples for span in example["spans"])
        if unseen := [f"{label} ({count})" for label, count in counts.most_common() if label not in splits.labels]:
            message = "%s labels absent from the training data count as false negatives: %s"
            logger.warning(message, split, ", ".join(unseen))
