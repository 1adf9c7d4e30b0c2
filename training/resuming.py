"""Finds the checkpoint to resume from, and checks that it belongs to this run."""

import hashlib
import json
import logging
from collections.abc import Sequence
from pathlib import Path

from lebert import LEBertConfig, LEBertTokenizer
from lebert.files_lebert import InputError
from lebert.training.arguments import DataArguments, LEBertTrainingArguments, ModelArguments
from lebert.training.data import Splits
from lebert.training.output import INPUTS_FILE, list_checkpoints, read_json_object, rotate_checkpoints

logger = logging.getLogger(__name__)

# The config fields that must be the same as the checkpoint's, and their names in the error message.
COMPARED_FIELDS = {
    "span_labels": "the labels",
    "tokenizer_fingerprint": "the hash of the vocabulary, --lexicon and --word_vectors",
    "num_tuned_words": "the number of tuned word vectors",
    "hidden_size": "the hidden size",
    **{name: f"--{name}" for name in ("task", "tagset", "num_hidden_layers")},
    **{name: f"--{name}" for name in ("encoder_type", "fusion", "adapter_type", "adapter_layers")},
}


def find_resume_checkpoint(args: LEBertTrainingArguments) -> str | None:
    """Return the checkpoint to resume from, or None. Without `--overwrite_output_dir`, refuse to replace a run."""
    directory, requested = Path(args.output_dir), args.resume_from_checkpoint or "false"
    checkpoints = list_checkpoints(directory)
    if requested.lower() == "true":
        complete = [str(checkpoint) for checkpoint in checkpoints if _is_complete(checkpoint)]
        if not complete:
            logger.warning("%s holds no checkpoint, so training starts from the beginning", directory)
        return complete[-1] if complete else None
    checkpoint = None if requested.lower() == "false" else requested
    if checkpoint is not None and not _is_complete(Path(checkpoint)):
        raise FileNotFoundError(f"{checkpoint}: not a complete checkpoint; try --resume_from_checkpoint true")
    if checkpoints and not _is_in_directory(checkpoint, directory) and not args.overwrite_output_dir:
        raise FileExistsError(
            f"{directory} holds an unfinished run; add --resume_from_checkpoint true, or --overwrite_output_dir"
        )
    return checkpoint


def delete_previous_run(directory: Path, checkpoint: str | None) -> None:
    """Delete the checkpoints in `directory`, unless this run resumes from one of them."""
    if not _is_in_directory(checkpoint, directory):
        rotate_checkpoints(directory, limit=0)


def compute_input_digests(
    splits: Splits, raw_texts: Sequence[str], args: LEBertTrainingArguments, model: ModelArguments, data: DataArguments
) -> dict[str, str]:
    """Return a short value for each input that determines the batches or the best checkpoint, by its name."""
    digests = {"the total batch size": str(args.train_batch_size * args.gradient_accumulation_steps * args.world_size)}
    digests |= {"--keep_labels": str(model.keep_labels), "--partial_labels": str(data.partial_labels)}
    sentences = {"the training data": splits.train, "the validation data": splits.validation}
    contents = {
        name: [(example["text"], [(s["start"], s["end"], s["label"]) for s in example["spans"]]) for example in split]
        for name, split in sentences.items()
    }
    for name, items in (*contents.items(), ("--raw_text", raw_texts)):
        digest = hashlib.sha256()
        for item in items:
            digest.update(json.dumps(item).encode())
        digests[name] = f"{len(items)} texts with hash {digest.hexdigest()[:12]}"
    return digests


def check_checkpoint(
    checkpoint: str, config: LEBertConfig, tokenizer: LEBertTokenizer, input_digests: dict[str, str]
) -> None:
    """Raise InputError, naming each difference, unless `checkpoint` was trained with this run's model and data."""
    saved_config = LEBertConfig.from_pretrained(checkpoint)
    pairs = {title: (getattr(saved_config, name), getattr(config, name)) for name, title in COMPARED_FIELDS.items()}
    saved_digests = read_json_object(Path(checkpoint, INPUTS_FILE))
    pairs |= {name: (saved_digests[name], input_digests[name]) for name in saved_digests if name in input_digests}
    provenance_titles = {"base_model": "the base model"}
    if not saved_digests:  # releases before 0.3.0 recorded only these
        provenance_titles |= {"data": "the training data", "num_sentences": "the number of training sentences"}
    for key, title in provenance_titles.items():
        pairs[title] = saved_config.provenance.get(key), config.provenance.get(key)
    differences = [f"{name}: {old} then, {new} now" for name, (old, new) in pairs.items() if old != new]
    if _collect_words(LEBertTokenizer.from_saved(checkpoint)) != _collect_words(tokenizer):
        differences.append("the words of the lexicon or the user dictionary")
    if differences:
        raise InputError(
            f"cannot resume from {checkpoint}, because these differ: {'; '.join(differences)}. Restore them, or start "
            "a new run with --overwrite_output_dir and without --resume_from_checkpoint"
        )


def _collect_words(tokenizer: LEBertTokenizer) -> tuple[list[str], set[tuple[str, str | None, bool]]]:
    groups = tokenizer.user_dictionary.group_words()
    return tokenizer.lexicon.words, {(word, e.label, e.is_rule) for e, words in groups.items() for word in words}


def _is_in_directory(checkpoint: str | None, directory: Path) -> bool:
    return checkpoint is not None and Path(checkpoint).absolute().parent.resolve() == directory.resolve()


def _is_complete(checkpoint: Path) -> bool:
    # Trainer writes this file last, so it is missing or truncated if the process was killed while saving.
    return bool(read_json_object(checkpoint / "trainer_state.json"))
