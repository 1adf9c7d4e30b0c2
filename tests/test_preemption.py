"""With --enable_jit_checkpoint, SIGTERM leaves a run that resumes to the result of an uninterrupted one."""

import json
import signal

import pytest
import torch
from factories import load_weights

from lebert.training.trainer import LEBertTrainer

# Two epochs of 3 steps each.
FLAGS = ("--max_steps", -1, "--max_train_samples", 24, "--num_train_epochs", 2, "--enable_jit_checkpoint")
WEIGHT_NAME = "bert.embeddings.word_embeddings.weight"


def read_evaluated_steps(directory):
    state = json.loads((directory / "checkpoint-6/trainer_state.json").read_text())
    return [entry["step"] for entry in state["log_history"] if "eval_f1" in entry]


@pytest.fixture
def run_until_sigterm(train, tmp_path, monkeypatch):
    """Run `train` with SIGTERM in the trainer's `method` at `global_step`, and return the steps that were saved."""

    def run(method, global_step, *flags):
        original_method, save_checkpoint = getattr(LEBertTrainer, method), LEBertTrainer._save_checkpoint
        previous_handler, saved_steps = signal.getsignal(signal.SIGTERM), []

        def raise_sigterm_and_call(trainer, *args, **kwargs):
            if trainer.state.global_step == global_step:
                signal.raise_signal(signal.SIGTERM)
            return original_method(trainer, *args, **kwargs)

        def record_step_and_save(trainer, *args):
            saved_steps.append(trainer.state.global_step)
            save_checkpoint(trainer, *args)

        with monkeypatch.context() as patch, pytest.raises(SystemExit) as exit_info:
            patch.setattr(LEBertTrainer, method, raise_sigterm_and_call)
            patch.setattr(LEBertTrainer, "_save_checkpoint", record_step_and_save)
            train(*FLAGS, *flags)
        assert exit_info.value.code == 143 and signal.getsignal(signal.SIGTERM) is previous_handler
        names = [path.name for path in (tmp_path / "out").iterdir()]
        assert f"checkpoint-{saved_steps[-1]}" in names and all(name.startswith("checkpoint-") for name in names)
        return saved_steps

    return run


@pytest.mark.parametrize(
    ("method", "global_step", "expected_steps"),
    [("training_step", 2, [3]), ("training_step", 3, [3, 4]), ("evaluate", 6, [3, 6])],
)
def test_terminated_run_resumes_exactly(train, run_until_sigterm, method, global_step, expected_steps):
    assert run_until_sigterm(method, global_step) == expected_steps
    resumed = train(*FLAGS, "--save_total_limit", 0, "--resume_from_checkpoint", "true")
    uninterrupted = train(*FLAGS, "--save_total_limit", 0, name="uninterrupted")
    torch.testing.assert_close(*(load_weights(path) for path in (resumed, uninterrupted)))
    assert read_evaluated_steps(resumed) == read_evaluated_steps(uninterrupted) == [3, 6]


@pytest.mark.parametrize(
    ("flags", "expected_steps"),
    [
        ("--save_strategy no", [6]),
        ("--save_steps 3", [3, 6]),
        # The weights do not change, so the second evaluation is not the best one.
        ("--save_strategy best --learning_rate 0 --adapter_learning_rate 0 --head_learning_rate 0", [3, 6]),
    ],
)
def test_last_step_is_saved_once_with_any_save_strategy(run_until_sigterm, flags, expected_steps):
    assert run_until_sigterm("training_step", 5, *flags.split()) == expected_steps


@pytest.mark.parametrize("is_terminated", [False, True])
def test_best_evaluation_between_save_steps_becomes_the_model(train, run_until_sigterm, monkeypatch, is_terminated):
    evaluate, weights_by_step = LEBertTrainer.evaluate, {}
    f1_by_step = {1: 0.1, 2: 0.2, 3: 0.3, 4: 0.9, 5: 0.4, 6: 0.8}

    def evaluate_with_fixed_f1(trainer, *args, **kwargs):
        step = trainer.state.global_step
        weights_by_step.setdefault(step, trainer.model.state_dict()[WEIGHT_NAME].clone())
        return evaluate(trainer, *args, **kwargs) | {"eval_f1": f1_by_step[step]}

    monkeypatch.setattr(LEBertTrainer, "evaluate", evaluate_with_fixed_f1)
    flags = ["--eval_steps", 1, "--save_steps", 3]
    if is_terminated:
        run_until_sigterm("evaluate", 4, *flags)
    directory = train(*FLAGS, *flags, "--resume_from_checkpoint", "true")
    torch.testing.assert_close(load_weights(directory)[WEIGHT_NAME], weights_by_step[4], atol=0, rtol=0)
    assert [path.name for path in directory.glob("checkpoint-*")] == ["checkpoint-4"]
