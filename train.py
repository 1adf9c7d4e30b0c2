"""Train a LEBERT model: `accelerate launch train.py [RECIPE.yaml] --train_file FILE --output_dir DIRECTORY`."""

from collections.abc import Sequence
from pathlib import Path

from lebert.cli.main import handle_cli_errors


def main(argv: Sequence[str] | None = None) -> None:
    """Train, evaluate and save a model as `argv` (default: the command line) specifies."""
    # Imported here, so that Ctrl-C during these seconds also ends without a traceback.
    import torch
    from transformers import set_seed

    from lebert.lexicons.assembly import read_word_lists
    from lebert.training.arguments import get_cpu_thread_count, parse_arguments, uses_term_list
    from lebert.training.compact import build_compact_trainer
    from lebert.training.data import MIN_GOLD_VALIDATION_SIZE, load_splits, warn_unseen_labels
    from lebert.training.dataset import TrainingDataset
    from lebert.training.distillation import DistillingTrainer, build_student
    from lebert.training.output import add_card_fields, check_output_directory
    from lebert.training.pseudo_labels import hold_out_raw_text
    from lebert.training.raw_text import read_raw_text
    from lebert.training.resuming import (
        check_checkpoint,
        compute_input_digests,
        delete_previous_run,
        find_resume_checkpoint,
    )
    from lebert.training.supervision import build_trainer

    model_args, data_args, args = parse_arguments(argv)
    torch.set_num_threads(get_cpu_thread_count(args))
    check_output_directory(Path(args.output_dir), args.overwrite_output_dir)
    checkpoint = find_resume_checkpoint(args)
    data_seed = args.seed if args.data_seed is None else args.data_seed

    with args.main_process_first(desc="reading the data"):
        min_validation_size = MIN_GOLD_VALIDATION_SIZE if uses_term_list(model_args, data_args) else 0
        splits = load_splits(data_args, data_seed, min_validation_size)
    word_lists = read_word_lists(model_args.lexicon or (), model_args.lexicon_label)
    raw_texts = read_raw_text(data_args, splits) if data_args.raw_text else []

    set_seed(args.seed)
    if model_args.teacher is None:
        trainer = build_trainer(model_args, data_args, args, splits, word_lists, raw_texts, checkpoint, data_seed)
    else:
        if splits.train:
            warn_unseen_labels(splits)
        elif not splits.validation:
            splits, raw_texts = hold_out_raw_text(model_args.teacher[0], splits, raw_texts, data_seed, args.device)
            # Agreement with the first teacher cannot rank the students of an ensemble.
            splits.can_rank_checkpoints = len(model_args.teacher) == 1
        if model_args.encoder_type == "conv":
            trainer = build_compact_trainer(model_args, data_args, args, splits, raw_texts, data_seed)
        else:
            student, tokenizer, teachers = build_student(model_args, data_args, splits)
            train_dataset = TrainingDataset(splits.train, tokenizer, student.config, data_seed, raw_texts)
            trainer = DistillingTrainer(teachers, student, tokenizer, args, train_dataset, splits.validation)
        trainer.model.config.provenance["num_sentences"] = len(splits.train or raw_texts)
        trainer.configure_validation(splits)
    model, tokenizer = trainer.model, trainer.processing_class
    add_card_fields(model.config.provenance, model_args)

    trainer.input_digests = compute_input_digests(splits, raw_texts, args, model_args, data_args)
    if checkpoint is not None:
        check_checkpoint(checkpoint, model.config, tokenizer, trainer.input_digests)
    if args.should_save:
        delete_previous_run(Path(args.output_dir), checkpoint)
    results = {"train": trainer.train(checkpoint).metrics | {"train_samples": model.config.provenance["num_sentences"]}}
    model.merge_word_corrections()

    results["eval"] = trainer.evaluate()
    if splits.test is not None and args.do_predict:
        results["test"] = trainer.evaluate(splits.test, metric_key_prefix="test")

    trainer.save_results(results)
    if args.push_to_hub:
        trainer.push_to_hub()


if __name__ == "__main__":
    with handle_cli_errors("train.py"):
        main()
