import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import time
from random import Random

import psutil
import pytest
import torch
import transformers
from datasets import ClassLabel, Dataset, DatasetDict, Features, List, Value
from environments import run_python
from factories import (
    DEV_FILE,
    ROOT,
    TRAIN_FILE,
    bert_vocab,
    load_weights,
    make_model,
    make_tagger,
    make_tokenizer,
    save_backbone,
)

from lebert import LEBertPipeline
from lebert.cli.main import main as lebert
from lebert.corpora import load_corpus
from lebert.features_lebert import HINT
from lebert.hub_lebert import METRICS
from lebert.scoring.metric import SpanMetric
from lebert.train import main
from lebert.training.arguments import parse_arguments
from lebert.training.dataset import TrainingDataset
from lebert.training.optimizer import build_parameter_groups
from lebert.training.sampling import EpochSampler
from lebert.training.trainer import LEBertTrainer

TEXT = "美国人民在北京的 甲乙"
WORDS = "他/r 去/v 北京/ns ，/w\n美国/ns 人民/n 来/v 了/u\n" * 6


def read_results(directory):
    return json.loads((directory / "all_results.json").read_text())


@pytest.fixture
def vectors(tmp_path):
    rows = [f"{word} {n} {-n} 0.5" for n, word in enumerate(["北京", "甲乙丙", "公司", "丁丁丁"], 1)]
    (tmp_path / "vectors.txt").write_text("\n".join(rows), encoding="utf-8")
    return tmp_path / "vectors.txt"


def test_reported_f1_equals_saved_model_f1(trained, capsys):
    lebert(["evaluate", str(trained), str(DEV_FILE), "--json"])
    assert json.loads(capsys.readouterr().out)["f1"] == pytest.approx(read_results(trained)["eval_f1"])
    (checkpoint,) = trained.glob("checkpoint-*")
    assert (
        read_results(trained)["eval_f1"]
        == json.loads((checkpoint / "trainer_state.json").read_text())["best_metric"]
        > 0.3
    )
    assert not (trained / "training_args.bin").exists()


@pytest.mark.parametrize(
    "flags",
    [
        "--fusion none",
        "--fusion late",
        "--fusion late --bf16",
        "--fusion late --adapter_type plain --word_vectors {vectors}",
        "--adapter_type plain --word_vectors {vectors}",
        "--word_vectors {vectors} --bf16",
        "--adapter_layers 2",
        "--adversarial_shift 0.3 --freeze_backbone --bf16",
        "--r_drop 2 --adversarial_shift 0.3 --bf16",
        "--adapter_layers all --max_seq_length 10",
        "--num_hidden_layers 1 --dataloader_num_workers 1",
    ],
)
def test_reloaded_model_has_same_emissions(train, vectors, flags, monkeypatch):
    def compute_emissions(model, tokenizer):
        inputs = tokenizer("美国人民在北京", return_tensors="pt")
        names = ("input_ids", "attention_mask", "lexicon_ids", "lexicon_features")
        return model.eval().emit(*(inputs[name] for name in names))[0].detach()

    def record_emissions(trainer, *args):
        output = run_training(trainer, *args)
        expected.append(compute_emissions(trainer.model, trainer.processing_class))
        return output

    expected, run_training = [], LEBertTrainer.train
    monkeypatch.setattr(LEBertTrainer, "train", record_emissions)
    directory = train("--max_train_samples", 24, *flags.format(vectors=vectors).split())
    tagger = LEBertPipeline.from_pretrained(directory)
    assert expected[0].std() > 0.01
    torch.testing.assert_close(compute_emissions(tagger.model, tagger.tokenizer), expected[0])
    adapters = {name.split(".")[2] for name in load_weights(directory) if name.startswith("bert.adapters.")}
    assert adapters == (
        set() if "fusion" in flags else {"2"} if "s 2" in flags else {"1", "2"} if "all" in flags else {"1"}
    )


def test_ernie_without_unused_token_trains(train, tmp_path):
    vocab = {token: index for index, token in enumerate(t for t in bert_vocab() if t != "[unused1]")}
    classes = transformers.ErnieForMaskedLM, transformers.ErnieConfig
    ernie = save_backbone(tmp_path / "ernie", *classes, vocab, use_task_id=True)
    directory = train("--model_name_or_path", ernie, "--learning_rate", 0)
    name = "embeddings.task_type_embeddings.weight"
    assert load_weights(directory)[f"bert.{name}"].equal(load_weights(ernie)[f"ernie.{name}"])
    tagger = LEBertPipeline.from_pretrained(directory)
    assert tagger.tokenizer(" ")["input_ids"][1] == len(vocab) == tagger.model.config.vocab_size - 1


def test_frozen_backbone_is_unchanged(train, backbone):
    before, after = load_weights(backbone), load_weights(train("--freeze_backbone"))
    assert all(
        after[name].equal(before[name]) for name in after if name.startswith(("bert.embeddings", "bert.encoder"))
    )
    assert after["crf.transitions"].any()


def test_only_vectors_of_training_words_are_tuned(train, vectors):
    directory = train("--adapter_type", "plain", "--word_vectors", vectors, "--max_steps", 40)
    initial = torch.tensor([[n, -n, 0.5] for n in range(1, 5)])
    assert (load_weights(directory)["bert.words.vectors"][1:] != initial).any(1).tolist() == [True, False, True, False]
    assert not any("tuned" in name or "corrections" in name for name in load_weights(directory))
    state = torch.load(next(directory.glob("checkpoint-*/optimizer.pt")))["state"].values()
    assert [tuple(moments["exp_avg"].shape) for moments in state if moments["exp_avg"].shape[-1] == 3] == [
        (3, 3),
        (32, 3),
    ]


@pytest.mark.parametrize("task", ["cws", "pos"])
def test_segmentation_and_pos_train_from_one_file(train, tmp_path, task, caplog):
    (tmp_path / "words.txt").write_text(WORDS, encoding="utf-8")
    directory = train("--task", task, "--max_train_samples", 5, data=["--train_file", tmp_path / "words.txt"])
    assert "holding out 1 of the 12" in caplog.text
    assert (read_results(directory)["train_samples"], read_results(directory)["eval_samples"]) == (5, 1)
    spans = LEBertPipeline.from_pretrained(directory)(TEXT)
    assert "".join(span["word"] for span in spans).replace(" ", "") == TEXT.replace(" ", "")
    assert {span["entity_group"] for span in spans} <= ({"WORD"} if task == "cws" else {"r", "v", "ns", "w", "n", "u"})


def test_unseen_validation_label_counts_as_false_negative(train, tmp_path, caplog):
    features = Features({"tokens": List(Value("string")), "ner_tags": List(ClassLabel(names=["O", "B-LOC", "B-DRUG"]))})
    splits = {"train": [1, 0], "validation": [2, 2]}
    rows = {name: {"tokens": [["北京", "的"]] * 3, "ner_tags": [tags] * 3} for name, tags in splits.items()}
    DatasetDict({name: Dataset.from_dict(rows[name], features) for name in rows}).save_to_disk(tmp_path / "data")
    assert read_results(train(data=["--dataset_name", tmp_path / "data"]))["eval_recall"] == 0
    assert "absent from the training data count as false negatives: DRUG (6)" in caplog.text


def test_overlapping_spans_are_dropped_from_training_but_evaluated(train, tmp_path, caplog):
    spans = [{"start": 0, "end": 4, "label": "ORG"}, {"start": 0, "end": 2, "label": "ORG"}]
    (nested := tmp_path / "nested.jsonl").write_text(json.dumps({"text": "北京大学", "spans": spans}))
    directory = train(
        "--max_steps", 30, "--head_learning_rate", 0.05, data=["--train_file", nested, "--validation_file", nested]
    )
    assert "drops 1" in caplog.text
    assert "the validation split: 1 of 1 texts are also in the training data" in caplog.text
    assert (read_results(directory)["eval_precision"], read_results(directory)["eval_recall"]) == (1, 0.5)


def test_word_lists_are_saved_in_lexicon(train, tmp_path):
    (tmp_path / "mine.tsv").write_text("甲乙\tPER\n丙丁\tdrug\n", encoding="utf-8")
    directory = train("--lexicon", tmp_path / "mine.tsv")
    tokenizer = LEBertPipeline.from_pretrained(directory).tokenizer
    assert [slots[0][HINT] for slots in tokenizer("甲乙丙丁")["lexicon_features"][1:-1]] == [4, 4, 0, 0]
    assert "丙丁" in tokenizer.lexicon.words and "drug" in tokenizer.lexicon.classes
    assert "`mine.tsv`: 2 words" in (directory / "README.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("flags", "min_spans", "expected_step"),
    [
        ([], 200, 3),
        ([], 1, 1),
        (["--validation_file", DEV_FILE], 200, 1),
        (["--load_best_model_at_end"], 200, 1),
        (["--metric_for_best_model", "recall"], 200, 1),
        (["--lr_scheduler_type", "reduce_lr_on_plateau"], 200, 3),
    ],
)
def test_the_saved_checkpoint_depends_on_the_held_out_span_count(train, monkeypatch, flags, min_spans, expected_step):
    scores = itertools.count(1, -0.1)  # each evaluation is worse than the previous one
    monkeypatch.setattr("lebert.training.data.MIN_RANKING_SPANS", min_spans)
    monkeypatch.setattr(SpanMetric, "_compute", lambda *_, **__: dict.fromkeys(METRICS, next(scores)))
    directory = train("--eval_steps", 1, *flags, data=("--train_file", TRAIN_FILE))
    expected = load_weights(directory / f"checkpoint-{expected_step}")
    torch.testing.assert_close(load_weights(directory), expected, atol=0, rtol=0)


@pytest.mark.parametrize(("score_change", "expected_rate"), [(0.1, 1e-3), (-0.1, 1e-4)])
def test_plateau_scheduler_lowers_the_rate_only_if_f1_stops_rising(train, monkeypatch, score_change, expected_rate):
    scores = itertools.count(0.5, score_change)
    monkeypatch.setattr(SpanMetric, "_compute", lambda *_, **__: dict.fromkeys(METRICS, next(scores)))
    flags = ["--lr_scheduler_type", "reduce_lr_on_plateau", "--lr_scheduler_kwargs", '{"patience": 0}']
    directory = train(
        *flags, "--head_learning_rate", 1e-3, "--eval_steps", 1, "--max_steps", 2, "--save_total_limit", 2
    )
    groups = torch.load(directory / "checkpoint-2/optimizer.pt")["param_groups"]
    assert max(group["lr"] for group in groups) == pytest.approx(expected_rate)


def test_replacing_model_requires_overwrite_flag(train):
    before = load_weights(train())
    for flags in ([], ["--resume_from_checkpoint", "true"]):
        with pytest.raises(FileExistsError, match="--overwrite_output_dir"):
            train(*flags)
    assert not load_weights(train("--overwrite_output_dir", "--seed", 1))["emitter.weight"].equal(
        before["emitter.weight"]
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--train_file missing.bio", "missing.bio"),
        ("--model_name_or_path /no/such/model", "no such model"),
        ("--num_hidden_layers 3", "from 1 to 2"),
        ("--adapter_layers 5", "from 1 to 2"),
        ("--adapter_layers first", "layer numbers"),
        ("--adapter_type plain", "--word_vectors"),
        ("--fusion none --word_vectors vectors.txt", "incompatible with --lexicon"),
        ("--resume_from_checkpoint nowhere", "not a complete checkpoint"),
        ("--adversarial_shift -1", "0 or more"),
        ("--r_drop nan", "0 or more"),
        ("--r_drop 2 --teacher runs/mine", "give --r_drop 0"),
        ("--no_such_flag 1", "unknown arguments"),
    ],
)
def test_invalid_flags_are_refused_before_any_write(train, tmp_path, flags, message):
    with pytest.raises((ValueError, OSError), match=message):
        train(*flags.split())
    assert not list(tmp_path.glob("out/*"))


def test_flags_override_a_recipe(tmp_path, monkeypatch):
    monkeypatch.setenv("DATA", "corpora")
    (tmp_path / "r.yaml").write_text("train_file: $DATA/a.bio\nadapter_layers: [1, 2]\nseed: 3\nsave_strategy: no\n")
    model, data, training = parse_arguments([str(tmp_path / "r.yaml"), "--seed", "4"])
    assert (data.train_file, model.adapter_layers) == (["corpora/a.bio"], ["1", "2"])
    assert (training.seed, training.save_strategy) == (4, "no")


def test_accelerate_launch_uses_all_cores(tmp_path):
    probe = "from lebert.training.arguments import *\nprint(get_cpu_thread_count(parse_arguments(['--use_cpu'])[2]))"
    (tmp_path / "probe.py").write_text(probe)
    threads = run_python("-m", "accelerate.commands.launch", "probe.py", cwd=tmp_path, env={"OMP_NUM_THREADS": "1"})
    assert int(threads) == min(psutil.cpu_count(logical=False), len(psutil.Process().cpu_affinity()))


def test_learning_rate_depends_on_module():
    model = make_model()
    args = parse_arguments(["--learning_rate", "1", "--adapter_learning_rate", "2", "--head_learning_rate", "3"])[2]
    rates = {parameter: group["lr"] for group in build_parameter_groups(model, args) for parameter in group["params"]}
    attention = model.bert.adapters["1"].attention
    owners = [model.bert.embeddings, model.bert.encoder, attention.w2, attention.w_attn, attention.w1, model.crf]
    assert [{rates[p] for p in owner.parameters()} for owner in owners] == [{1}, {1}, {2}, {2}, {3}, {3}]
    assert len(rates) == len(list(model.parameters()))


def test_sampler_groups_by_length_and_yields_each_index_once():
    random = Random(0)
    lengths = [random.randint(1, 100) for _ in range(403)]
    order = [index for _, index in EpochSampler(lengths, 4, "group_by_length", 1)]
    assert sorted(order) == list(range(403))
    assert sum(4 * max(lengths[i] for i in order[start : start + 4]) for start in range(0, 403, 4)) < 1.2 * sum(lengths)


def make_training_dataset(examples, **settings):
    tokenizer, config = make_tokenizer(**settings), make_model().config
    config.label2id = {tag: index for index, tag in config.id2label.items()}
    tokenizer.pair_with(config)
    return TrainingDataset(examples, tokenizer, config, 0)


def test_span_across_window_boundary_is_ignored_and_complete_in_another_window():
    spans = [{"start": start, "end": start + 3, "label": "PER"} for start in range(0, 200, 5)]
    rows = make_training_dataset([{"text": "美国人的了" * 40, "spans": spans}], model_max_length=18)
    complete_count = sum(window.tag_ids.tolist().count(5) for window in rows.windows)
    assert complete_count >= 40 and any(-100 in window.tag_ids for window in rows.windows)
    for (text, _), tag_ids in ((window.example.values(), window.tag_ids) for window in rows.windows):
        marked = text.replace("美国人", "BII")
        assert tag_ids.tolist() == [{"B": 5, "I": 6, "的": 0, "了": 0}.get(char, -100) for char in marked]


def test_simulated_hints_vary_by_epoch():
    rows = make_training_dataset(load_corpus(TRAIN_FILE).examples.to_list())
    index, (start, _, _) = next(
        (i, e.example["spans"][0].values()) for i, e in enumerate(rows.windows) if e.example["spans"]
    )

    def list_hint_flags():
        batches = (rows.collate([rows[epoch, index]]) for epoch in range(200))
        return [bool(batch["lexicon_features"][0, start + 1, 0, HINT]) for batch in batches]

    assert list_hint_flags() == list_hint_flags() and 40 < sum(list_hint_flags()) < 140


def test_concatenation_preserves_tags_and_lexicon_features():
    rows = make_training_dataset(load_corpus(TRAIN_FILE).examples.to_list(), model_max_length=64)
    samples = [rows[0, index] for index in range(100)]
    batch = rows.collate(samples)
    assert len(batch["labels"]) < 95 and batch["labels"].shape[1] <= 64

    def list_characters(batch):
        fields = (batch[name][batch["char_types"] != 0] for name in ("input_ids", "labels", "lexicon_features"))
        return list(zip(*(field.tolist() for field in fields), strict=True))

    assert sorted(list_characters(batch)) == sorted(
        char for row in samples for char in list_characters(rows.collate([row]))
    )


def test_killed_run_resumes_to_same_weights(backbone, vectors, tmp_path):
    def build_command(name):
        flags = ["--model_name_or_path", backbone, "--train_file", TRAIN_FILE, "--word_vectors", vectors]
        flags += [
            "--max_train_samples",
            60,
            "--num_train_epochs",
            4,
            "--save_steps",
            5,
            "--load_best_model_at_end",
            "false",
        ]
        return [ROOT / "train.py", *flags, "--output_dir", tmp_path / name, "--resume_from_checkpoint", "true"]

    run_python(*build_command("uninterrupted"), cwd=tmp_path)
    with subprocess.Popen([sys.executable, *map(str, build_command("killed"))], stderr=subprocess.DEVNULL) as process:
        while not (tmp_path / "killed/checkpoint-15").exists() and process.poll() is None:
            time.sleep(0.002)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert "'epoch': '0.625'" not in run_python(*build_command("killed"), cwd=tmp_path)
    torch.testing.assert_close(
        load_weights(tmp_path / "killed"), load_weights(tmp_path / "uninterrupted"), atol=0, rtol=0
    )


@pytest.mark.parametrize("dropout", [0, 0.3])
def test_r_drop_has_effect_only_with_dropout(train, tmp_path, dropout):
    backbone = save_backbone(tmp_path / "backbone", hidden_dropout_prob=dropout, attention_probs_dropout_prob=0)
    flags = ["--model_name_or_path", backbone, "--optim", "sgd", "--learning_rate", 0.1, "--max_steps", 10]
    flags += ["--bf16", "false", "--overwrite_output_dir"]
    # All positive weights sample the same dropout masks. Without dropout, 0 is comparable too.
    baseline, regularized = (load_weights(train(*flags, "--r_drop", weight)) for weight in (1e-9 * bool(dropout), 2))
    assert all(torch.allclose(baseline[name], regularized[name], atol=1e-5) for name in baseline) == (dropout == 0)


@pytest.mark.parametrize(
    "loss",
    [
        "",
        "--adversarial_shift 0.3",
        "--adversarial_shift 0.3 --r_drop 2",
        "--keep_labels --partial_labels --max_steps 4",
    ],
)
def test_two_ranks_equal_one_rank_with_accumulation(tmp_path, loss):
    backbone = save_backbone(tmp_path / "backbone", hidden_dropout_prob=0, attention_probs_dropout_prob=0)
    if "--keep_labels" in loss:
        base = make_tagger(["MED", "PER"], hidden_dropout_prob=0, attention_probs_dropout_prob=0)
        base.save_pretrained(backbone := tmp_path / "base")
    flags = ["--model_name_or_path", backbone, "--train_file", TRAIN_FILE, "--use_cpu", "--bf16", "false"]
    flags += ["--max_train_samples", 64, "--num_train_epochs", 2, "--optim", "sgd", "--learning_rate", 0.1]
    flags += loss.split()
    flags += ["--load_best_model_at_end", "false", "--per_device_train_batch_size", 4, "--data_seed", 5]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = ["-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", 2, "--num_machines", 1]
    launch += ["--main_process_ip", "127.0.0.1", "--main_process_port", port]
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if os.uname().sysname == "Linux" else "lo0"}
    run_python(*launch, ROOT / "train.py", *flags, "--output_dir", "two", cwd=tmp_path, env=loopback)
    main(list(map(str, [*flags, "--gradient_accumulation_steps", 2, "--output_dir", tmp_path / "one"])))
    assert list(tmp_path.glob("two/checkpoint-*/rng_state_1.pth"))
    torch.testing.assert_close(load_weights(tmp_path / "two"), load_weights(tmp_path / "one"), atol=1e-5, rtol=1e-4)
    for name in ("eval_held_out_recall" if "--partial_labels" in loss else "eval_f1", "eval_samples"):
        assert read_results(tmp_path / "two")[name] == pytest.approx(read_results(tmp_path / "one")[name])


@pytest.mark.parametrize(("commas", "is_aliased"), [(",", True), ("，", False), (",，", False)])
def test_full_width_punctuation_shares_the_token_of_the_only_trained_form(train, tmp_path, commas, is_aliased):
    rows = "北 B-LOC\n京 I-LOC\n" + "".join(f"{comma} O\n" for comma in commas)
    (tmp_path / "commas.bio").write_text(f"{rows}\n" * 4, encoding="utf-8")
    tokenizer = LEBertPipeline.from_pretrained(train(data=("--train_file", tmp_path / "commas.bio"))).tokenizer
    assert (tokenizer("，")["input_ids"] == tokenizer(",")["input_ids"]) == is_aliased
