"""Each `TrainingArguments` flag works, or is refused before training."""

import signal

import pytest
import torch
from factories import load_weights

from lebert import LEBertForTokenClassification
from lebert.cli.main import handle_cli_errors
from lebert.files_lebert import InputError
from lebert.training.arguments import parse_arguments
from lebert.training.trainer import LEBertTrainer

SMALL = ["--max_train_samples", 16, "--save_strategy", "no", "--eval_strategy", "no"]


@pytest.mark.parametrize(
    "flags",
    [
        *["--label_smoothing_factor 0.1", "--do_train false", "--do_eval false", "--metric_for_best_model loss"],
        *["--fsdp true", "--deepspeed ds.json", "--bf16_full_eval", "--prediction_loss_only", "--use_liger_kernel"],
        *["--auto_find_batch_size", "--optim lomo", "--optim_args momentum=0.9", "--fp16 --use_cpu"],
        *["--hub_strategy checkpoint", "--label_names tags", "--ddp_static_graph true", "--include_for_metrics loss"],
        *["--per_device_train_batch_size 0", "--learning_rate -1", "--num_train_epochs 0", "--report_to nowhere"],
        *["--lr_scheduler_type cosine_with_min_lr", "--optim sgd --optim_args x", "--debug underflow_overflow"],
        "--save_strategy best --eval_strategy no",
        '--accelerator_config {"dispatch_batches":true}',
    ],
)
def test_unsupported_flag_is_refused(flags):
    with pytest.raises(InputError, match=flags.split()[0]):
        parse_arguments(flags.split())


@pytest.mark.parametrize(
    ("name", "value"), [("USE_FSDP", "true"), ("USE_DEEPSPEED", "true"), ("MIXED_PRECISION", "fp8")]
)
def test_unsupported_accelerate_configuration_is_refused(monkeypatch, name, value):
    monkeypatch.setenv(f"ACCELERATE_{name}", value)
    with pytest.raises(InputError, match="accelerate is configured for"):
        parse_arguments([])


def test_flags_that_only_affect_resources_leave_weights_unchanged(train):
    flags = (
        "--activation_checkpointing --include_num_input_tokens_seen true --skip_memory_metrics false --eval_on_start"
    )
    flags += " --torch_empty_cache_steps 1 --eval_accumulation_steps 1 --batch_eval_metrics --do_train --do_eval"
    expected, actual = train(*SMALL, name="expected"), train(*SMALL, *flags.split())
    torch.testing.assert_close(load_weights(actual), load_weights(expected))


@pytest.mark.parametrize(
    "flags",
    [
        "--optim adafactor --neftune_noise_alpha 5 --lr_scheduler_type cosine --save_only_model",
        "--optim adagrad --optim_args lr_decay=0.1 --dataloader_drop_last --save_strategy best",
        "--optim rmsprop --lr_scheduler_type reduce_lr_on_plateau --metric_for_best_model recall",
    ],
)
def test_optimization_flags_train_the_crf(train, flags):
    transitions = load_weights(train("--max_train_samples", 20, *flags.split()))["crf.transitions"]
    assert transitions.isfinite().all() and transitions.any()


def test_eval_batch_size_limits_batches(train, monkeypatch):
    batch_sizes, emit = [], LEBertForTokenClassification.emit

    def record_batch_size(model, input_ids, *args, **kwargs):
        batch_sizes.extend([] if model.training else [len(input_ids)])
        return emit(model, input_ids, *args, **kwargs)

    monkeypatch.setattr(LEBertForTokenClassification, "emit", record_batch_size)
    train(*SMALL, "--per_device_eval_batch_size", 3)
    assert max(batch_sizes) == 3


@pytest.mark.parametrize("average", [True, False])
def test_loss_is_independent_of_data_parallel_replica_count(average):
    trainer = LEBertTrainer.__new__(LEBertTrainer)
    trainer.args = parse_arguments(["--use_cpu", "--average_tokens_across_devices", str(average)])[2]
    trainer.args._n_gpu = 2
    # Two replicas with summed label losses 6 and 4, an additional summed loss of 30, and 20 labelled characters.
    counts = torch.full((2, 1), 20 if average else 10)
    assert trainer.scale_loss(torch.tensor([[6.0], [4.0]]) / counts, 30, counts).item() == pytest.approx(2)


@pytest.mark.parametrize(
    "recipe",
    ["seed: " + "[" * 5000 + "]" * 5000, "seed: &a [*a]", "lr_scheduler_kwargs: &a {x: *a}", "seed: 2024-13-45"],
    ids=["deep", "recursive list", "recursive mapping", "invalid date"],
)
def test_malformed_recipe_is_refused(tmp_path, recipe):
    (tmp_path / "recipe.yaml").write_text(recipe)
    with pytest.raises(InputError, match="recipe.yaml: "):
        parse_arguments([str(tmp_path / "recipe.yaml")])


def test_keyboard_interrupt_exits_with_one_line(capsys):
    with pytest.raises(BaseException) as error, handle_cli_errors("train.py"):
        signal.default_int_handler(signal.SIGINT, None)
    assert error.type is SystemExit and error.value.code == 130
    assert capsys.readouterr().err == "train.py: interrupted\n"
