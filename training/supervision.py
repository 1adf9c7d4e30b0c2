"""Combines the sources of labels: labelled files, a term list's matches, and the starting model's predictions."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from random import Random
from typing import NamedTuple

from lebert import LEBertConfig
from lebert.corpora.examples import Example
from lebert.features_lebert import NamedWordList
from lebert.training.arguments import DataArguments, LEBertTrainingArguments, ModelArguments, uses_term_list
from lebert.training.building import build_model
from lebert.training.calibration import CalibratingTrainer, suppress_new_labels
from lebert.training.data import CorpusExample, Splits, warn_unseen_labels
from lebert.training.dataset import TrainingDataset
from lebert.training.keep_labels import KeepLabelsDataset, KeepLabelsTrainer
from lebert.training.partial_labels import HARD_PENALTY, PartialDataset, PartialExample
from lebert.training.pseudo_labels import BaseModel, load_base_model, predict_pseudo_labels, read_base_labels
from lebert.training.term_list import TermLabeler, collect_terms
from lebert.training.term_matching import add_unlabeled_sentences
from lebert.training.trainer import MIN_EPOCHS, LEBertTrainer

# Labelled sentences are repeated in each epoch, up to MIN_EPOCHS times, to reach this ratio to the raw sentences.
LABELED_SENTENCE_RATIO = 0.25
BACKGROUND_SENTENCE_COUNT = 400
# `min_epochs` and `target_steps` where most sentences are raw text. More epochs on matches do not raise F1.
TERM_LIST_SCHEDULE = 1, 300


class LabelSources(NamedTuple):
    """The labels that each source provides."""

    file_labels: set[str]
    term_labels: set[str]
    kept_labels: set[str]
    complete_labels: set[str]  # those of which the labelled files mark every span

    @property
    def partial_labels(self) -> set[str]:
        return self.term_labels | (self.file_labels - self.complete_labels)


def build_trainer(
    model_args: ModelArguments,
    data_args: DataArguments,
    args: LEBertTrainingArguments,
    splits: Splits,
    word_lists: Sequence[NamedWordList],
    raw_texts: Sequence[str],
    checkpoint: str | None,
    seed: int,
) -> LEBertTrainer:
    """Return the trainer of a model that has no teacher. `splits.labels` are those of the labelled files."""
    base_labels = read_base_labels(model_args.model_name_or_path, model_args.keep_labels)
    file_labels, kept_labels = set(splits.labels), set(base_labels if model_args.keep_labels else ())
    terms = collect_terms(word_lists, file_labels | kept_labels) if uses_term_list(model_args, data_args) else []
    term_labels = {label for _, label in terms}
    sources = LabelSources(file_labels, term_labels, kept_labels, set() if data_args.partial_labels else file_labels)
    splits = replace(splits, labels=sorted(file_labels | kept_labels | term_labels))
    warn_unseen_labels(splits)
    model, tokenizer = build_model(model_args, data_args, splits, word_lists, checkpoint)

    if data_args.partial_labels:
        marked, unmarked = ([each for each in splits.train if bool(each["spans"]) == key] for key in (True, False))
        splits.train = add_unlabeled_sentences(marked, unmarked, Random(seed))
    examples = [_to_partial(example, sources.complete_labels, HARD_PENALTY) for example in splits.train]
    background_texts = [example["text"] for example in splits.validation]
    if terms:
        # Calibration adds HINT_BIAS_CORRECTION to every hint, which needs a nonzero `oov_hint_bias` at any depth.
        model.config.oov_hint_bias = model.config.oov_hint_bias or LEBertConfig.oov_hint_bias
        labeler = TermLabeler(terms, raw_texts, splits.train, tokenizer.lexicon, seed)
        if not splits.validation:
            splits.validation, splits.validation_kind = labeler.hold_out_terms(), "partial"
            background_texts = labeler.sample_texts(BACKGROUND_SENTENCE_COUNT)
        examples = _add_term_matches(labeler, examples, sources, data_args.max_train_samples)
    model.config.provenance["num_sentences"] = len(examples)
    if kept_labels:
        base = load_base_model(model_args.model_name_or_path, args.device)
        examples = _add_pseudo_labels(base, examples, splits.train, sources)

    trainer: LEBertTrainer
    if sources.partial_labels:
        suppress_new_labels(model, sources.partial_labels.difference(base_labels))
        dataset = PartialDataset(_repeat_labeled(examples, len(splits.train)), tokenizer, model.config, seed)
        schedule = TERM_LIST_SCHEDULE if len(examples) > 2 * len(splits.train) else ()
        trainer = CalibratingTrainer(model, tokenizer, args, dataset, splits.validation, *schedule)
        trainer.partial_labels, trainer.background_texts = sources.partial_labels, background_texts
        trainer.has_term_list = bool(terms)
    elif kept_labels:
        dataset = KeepLabelsDataset(base, examples, tokenizer, model.config, seed)
        trainer = KeepLabelsTrainer(base, model, tokenizer, args, dataset, splits.validation)
    else:
        plain_dataset = TrainingDataset(splits.train, tokenizer, model.config, seed)
        trainer = LEBertTrainer(model, tokenizer, args, plain_dataset, splits.validation)
    trainer.optional_labels = kept_labels | (term_labels - file_labels)
    trainer.configure_validation(splits)
    return trainer


def _to_partial(example: Example, labels: Collection[str], penalty: float) -> PartialExample:
    return PartialExample(example, [penalty] * len(example["spans"]), dict.fromkeys(labels, penalty))


def _add_term_matches(
    labeler: TermLabeler, labeled: Sequence[PartialExample], sources: LabelSources, max_count: int | None
) -> list[PartialExample]:
    """Return `labeled` with the matches of its incomplete labels, and then at most `max_count` raw sentences."""
    matched = labeler.label_texts([each.example["text"] for each in labeled])
    incomplete_labels = sources.term_labels - sources.complete_labels
    examples = [gold.add_spans(each, incomplete_labels) for gold, each in zip(labeled, matched, strict=True)]
    # The list says nothing about the other labels.
    label_penalties = dict.fromkeys(sources.file_labels - sources.term_labels, 0.0)
    return examples + [each._replace(label_penalties=label_penalties) for each in labeler.label_sentences()[:max_count]]


def _repeat_labeled(examples: list[PartialExample], labeled_count: int) -> list[PartialExample]:
    """Return `examples`, and copies of the first `labeled_count` of them if those are few."""
    repeat_count = round(LABELED_SENTENCE_RATIO * (len(examples) - labeled_count) / max(labeled_count, 1))
    return examples + examples[:labeled_count] * (min(repeat_count, MIN_EPOCHS) - 1)


def _add_pseudo_labels(
    base: BaseModel, examples: Sequence[PartialExample], labeled: Sequence[CorpusExample], sources: LabelSources
) -> list[PartialExample]:
    """Add the spans that `base` predicts for the labels that an example's source lacks. `labeled` come first."""
    missing_labels = [sources.kept_labels - example["corpus_labels"] for example in labeled]
    missing_labels += [sources.kept_labels - sources.term_labels] * (len(examples) - len(labeled))
    # Without partial labels, the base model's distribution is the target, and its spans only simulate hints.
    penalty = HARD_PENALTY if sources.partial_labels else 0.0
    # An empty text costs the model no time.
    texts = (each.example["text"] if labels else "" for each, labels in zip(examples, missing_labels, strict=True))
    results = []
    for each, labels, spans in zip(examples, missing_labels, predict_pseudo_labels(base, texts), strict=True):
        predicted = _to_partial(Example(text=each.example["text"], spans=spans), labels, penalty)
        label_penalties = {**each.label_penalties, **predicted.label_penalties}
        results.append(each.add_spans(predicted, labels)._replace(label_penalties=label_penalties))
    return results
