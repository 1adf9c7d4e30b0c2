"""Writes to `--output_dir`. A run replaces or deletes only files that a run has written."""

import json
import re
import tempfile
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from lebert.hub_lebert import (
    CARD_SUMMARY,
    CODE_FILE,
    WEIGHT_FILE,
    finish_interrupted_save,
    render_card,
    replace_files,
    save_card,
)
from lebert.training.arguments import ModelArguments

INPUTS_FILE = "training_inputs.json"
DATA_FILE = re.compile(r"(config|tokenizer|tokenizer_config|lexicon|user_words)\.json")
RESULTS_FILE = re.compile(r"(all|train|eval|test)_results\.json")
STATE_FILE = re.compile(r"(trainer_state|training_inputs)\.json|(optimizer|scheduler|scaler)\.pt|training_args\.bin")
# Other ranks write these before the model is saved, as did Trainer's SIGTERM handler before 0.4.3.
EARLY_STATE_FILE = re.compile(r"rng_state(_\d+)?\.pth|checkpoint-is-incomplete\.txt")
MODEL_FILES = (DATA_FILE, WEIGHT_FILE, CODE_FILE)


def check_output_directory(directory: Path, overwrite: bool) -> None:
    """Raise an OSError if a run in `directory` would replace a user's file or, without `overwrite`, a model."""
    if directory.exists() and not directory.is_dir():
        raise NotADirectoryError(f"--output_dir {directory} is a file")
    finish_interrupted_save(directory)
    conflicts = _list_conflicting_files(directory)
    for checkpoint in _list_checkpoint_directories(directory):
        finish_interrupted_save(checkpoint)
        conflicts += set(_list_files(checkpoint, *MODEL_FILES, STATE_FILE)) - set(_list_checkpoint_files(checkpoint))
    if conflicts:
        raise FileExistsError(
            f"{min(conflicts)} was not written by train.py, and a run could replace it; "
            "move it, or choose another --output_dir"
        )
    if _has_model(directory) and not overwrite:
        raise FileExistsError(f"{directory} holds a model; choose another --output_dir, or add --overwrite_output_dir")


def list_checkpoints(directory: Path) -> list[Path]:
    """Return the complete and incomplete checkpoints that runs have written in `directory`, by ascending step."""
    return [path for path in _list_checkpoint_directories(directory) if _list_checkpoint_files(path)]


def rotate_checkpoints(directory: Path, limit: int, protected: Collection[str] = ()) -> None:
    """Delete the oldest checkpoints until `limit` remain, except those whose directory name is in `protected`."""
    checkpoints = list_checkpoints(directory)
    deletable = [checkpoint for checkpoint in checkpoints if checkpoint.name not in protected]
    for checkpoint in deletable[: max(len(checkpoints) - limit, 0)]:
        # In this order, an interrupted deletion leaves an incomplete checkpoint that is still recognized as ours.
        order = {"trainer_state.json": -1, "config.json": 1}
        for path in sorted(_list_checkpoint_files(checkpoint), key=lambda path: order.get(path.name, 0)):
            path.unlink(missing_ok=True)
        with suppress(OSError):  # the directory also holds the user's files
            checkpoint.rmdir()


def add_card_fields(provenance: dict[str, Any], args: ModelArguments) -> None:
    """Add `--license`, `--credits` and `--limitations` to `provenance`, which may hold those of the base model."""
    credits = list(dict.fromkeys([*provenance.get("credits", ()), *(args.credits or ())]))
    fields = {"license": args.license, "credits": credits, "limitations": args.limitations}
    provenance |= {key: value for key, value in fields.items() if value}


def save_final_model(
    directory: Path,
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    results: dict[str, dict[str, float]],
    repo_id: str | None,
) -> None:
    """Save the model, its card and `results` (metrics by split prefix) in `directory`, in one atomic step."""
    if conflicts := _list_conflicting_files(directory):
        subdirectory = Path(tempfile.mkdtemp(prefix="model-", dir=directory))
        save_final_model(subdirectory, model, tokenizer, results, repo_id)
        raise FileExistsError(f"{min(conflicts)} appeared during training, so the model is in {subdirectory} instead")
    card = render_card(model.config, tokenizer, repo_id or directory.resolve().name)
    previous_card = directory / "README.md"
    all_results = {name: value for metrics in results.values() for name, value in metrics.items()}
    with replace_files(directory, [path.name for path in _list_files(directory, RESULTS_FILE)]) as staging:
        model.save_pretrained(staging)
        tokenizer.save_pretrained(staging)
        save_card(card, staging / "README.md", previous_card if previous_card.exists() else None)
        for prefix, metrics in (results | {"all": all_results}).items():
            save_json(staging / f"{prefix}_results.json", metrics)


def save_json(path: Path, value: object) -> None:
    """Write `value` as indented JSON with sorted keys."""
    path.write_text(json.dumps(value, indent=4, sort_keys=True), encoding="utf-8")


def read_json_object(path: Path) -> dict[str, Any]:
    """Return the JSON object in `path`, or an empty dict if the file is missing or holds anything else."""
    with suppress(OSError, ValueError, RecursionError):
        if isinstance(value := json.loads(path.read_bytes()), dict):
            return value
    return {}


def _list_conflicting_files(directory: Path) -> list[Path]:
    """Return the files in `directory` that the final save would replace, and that no run has written."""
    conflicts = [] if _has_model(directory) else _list_files(directory, *MODEL_FILES)
    card = directory / "README.md"
    if card.exists() and not CARD_SUMMARY.search(card.read_text(encoding="utf-8", errors="replace")):
        conflicts.append(card)
    # A run's all_results.json is the union of its other results files.
    all_results = read_json_object(directory / "all_results.json") if _has_model(directory) else {}
    for path in _list_files(directory, RESULTS_FILE):
        results = read_json_object(path)
        if not ("train_samples" in all_results and results and results.items() <= all_results.items()):
            conflicts.append(path)
    return conflicts


def _list_checkpoint_directories(directory: Path) -> list[Path]:
    paths = [path for path in directory.glob("checkpoint-*/") if re.fullmatch(r"checkpoint-\d+", path.name)]
    return sorted(paths, key=lambda path: int(path.name.removeprefix("checkpoint-")))


def _list_checkpoint_files(checkpoint: Path) -> list[Path]:
    """Return the files that a run has written in `checkpoint`. A save killed before config.json wrote no others."""
    patterns = [*MODEL_FILES, STATE_FILE] if _has_model(checkpoint) else [CODE_FILE]
    return _list_files(checkpoint, *patterns, EARLY_STATE_FILE)


def _list_files(directory: Path, *patterns: re.Pattern[str]) -> list[Path]:
    return [path for path in directory.glob("*") if any(pattern.fullmatch(path.name) for pattern in patterns)]


def _has_model(directory: Path) -> bool:
    return read_json_object(directory / "config.json").get("model_type") == "lebert"
