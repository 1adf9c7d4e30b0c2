"""Resuming: with changed inputs, after an interrupted final save, and from earlier releases' checkpoints."""

import io
import shutil
import subprocess
import tarfile

import pytest
import torch
from environments import run_python
from factories import DEV_FILE, ENTRIES, ROOT, TRAIN_FILE, load_weights, save_backbone

from lebert.files_lebert import InputError
from lebert.training.trainer import LEBertTrainer

RESUME = ["--resume_from_checkpoint", "true"]
FLAGS = ["--max_train_samples", 24, "--load_best_model_at_end", "false"]
OLD_RELEASE = f"""
import sys
sys.path.insert(0, "release")
import lebert.lexicons.assembly, lebert.train
assert "release" in lebert.train.__file__
lebert.lexicons.assembly.jieba_entries = lambda: {ENTRIES}
lebert.train.main(sys.argv[1:])
"""


@pytest.fixture
def interrupt(train, monkeypatch):
    """Run `train` up to the final save."""

    def run(*flags):
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(LEBertTrainer, "save_results", lambda *args: 1 / 0)
            train(*flags)

    return run


@pytest.mark.parametrize("has_digests", [True, False])
def test_resume_with_changed_inputs_is_refused(train, interrupt, tmp_path, has_digests):
    text, corpus = TRAIN_FILE.read_text(encoding="utf-8"), shutil.copy(TRAIN_FILE, tmp_path)
    interrupt("--train_file", corpus)
    (tmp_path / "words.txt").write_text("甲乙\tPER\n", encoding="utf-8")
    changes = [
        (
            text.replace("-LOC", "-PLACE"),
            [],
            r"the labels: \['LOC', 'ORG', 'PER'\] then, \['ORG', 'PER', 'PLACE'\] now",
        ),
        (text, ["--max_train_samples", 200], "training .*297.* then, 200"),
        (text, ["--lexicon", tmp_path / "words.txt"], "user dictionary"),
        (text, ["--fusion", "late"], "--fusion: adapter then, late now"),
        (text, ["--freeze_backbone"], "--freeze_backbone"),
    ]
    if has_digests:
        changes += [
            (text.replace("的", "了", 1), [], "the training data: 297 texts"),
            (text, ["--validation_file", TRAIN_FILE], "the validation data"),
            (text, ["--per_device_train_batch_size", 4], "the total batch size: 8 then, 4 now"),
        ]
    else:
        (tmp_path / "out/checkpoint-3/training_inputs.json").unlink()
    for changed_text, flags, message in changes:
        (tmp_path / "train.bio").write_text(changed_text, encoding="utf-8")
        with pytest.raises(InputError, match=message):
            train("--train_file", corpus, *RESUME, *flags)
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["checkpoint-3"]


@pytest.mark.parametrize("is_continued", [False, True])
def test_resume_after_last_step_saves_same_model(train, interrupt, tmp_path, is_continued):
    (vectors := tmp_path / "vectors.txt").write_text("北京 1 2\n公司 3 4\n", encoding="utf-8")
    flags = [*FLAGS, "--max_steps", 4, "--word_vectors", vectors, "--min_word_count", 1]
    if is_continued:
        flags += ["--model_name_or_path", train(*flags, name="base")]
    interrupt(*flags)
    torch.testing.assert_close(
        load_weights(train(*flags, *RESUME)), load_weights(train(*flags, name="x")), atol=0, rtol=0
    )


# An epoch has 3 steps, so each run ends in the second epoch. A linear schedule would end at rate 0 and hide a step.
@pytest.mark.parametrize(
    "schedule", ["--max_steps 4", "--max_steps 5 --save_steps 2", "--max_steps -1 --num_train_epochs 1.5"]
)
def test_every_checkpoint_resumes_to_same_weights(train, tmp_path, schedule):
    flags = [*FLAGS, *schedule.split(), "--lr_scheduler_type", "constant", "--save_total_limit", 0]
    uninterrupted = train(*flags)
    checkpoints = sorted(uninterrupted.glob("checkpoint-*"))
    assert len(checkpoints) >= 2
    for checkpoint in checkpoints:
        resumed = train(*flags, "--resume_from_checkpoint", checkpoint, name=f"from-{checkpoint.name}")
        torch.testing.assert_close(load_weights(resumed), load_weights(uninterrupted), atol=0, rtol=0)


# 0.1.0 simulated other hints, and the plain adapter has none.
@pytest.mark.parametrize(
    ("commit", "flags"), [("a88d7d3", ""), ("7af38f3", "--learning_rate 1e-3 --adapter_type plain")]
)
def test_checkpoint_of_earlier_release_resumes(train, tmp_path, commit, flags):
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs commit {commit}, which this clone's history lacks")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(tmp_path / "release/lebert")
    backbone = save_backbone(tmp_path / "backbone", hidden_dropout_prob=0, attention_probs_dropout_prob=0)
    flags = [
        *flags.split(),
        *FLAGS,
        "--model_name_or_path",
        backbone,
        "--train_file",
        TRAIN_FILE,
        "--validation_file",
        DEV_FILE,
    ]
    (vectors := tmp_path / "vectors.txt").write_text("北京 1 2\n公司 3 4\n", encoding="utf-8")
    flags += [
        "--word_vectors",
        vectors,
        "--max_steps",
        4,
        "--save_steps",
        2,
        "--save_total_limit",
        2,
        "--bf16",
        "false",
    ]
    # Batches of one are the same in every release, as nothing is concatenated.
    flags += ["--per_device_train_batch_size", 1]
    run_python("-c", OLD_RELEASE, *flags, "--output_dir", "old", cwd=tmp_path)
    shutil.copytree(tmp_path / "old/checkpoint-2", tmp_path / "out/checkpoint-2")
    torch.testing.assert_close(load_weights(train(*flags, *RESUME)), load_weights(tmp_path / "old"), atol=1e-4, rtol=0)
    train(*flags, "--output_dir", tmp_path / "old", "--overwrite_output_dir")
    assert not list(tmp_path.glob("old/card_lebert.py")) and not list(tmp_path.glob("old/*/training_args.bin"))
