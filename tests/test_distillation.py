import json

import pytest
from factories import DEV_FILE, TRAIN_FILE, load_weights

from lebert import LEBertPipeline
from lebert.corpora import load_corpus
from lebert.training.arguments import DataArguments
from lebert.training.data import Splits
from lebert.training.raw_text import read_raw_text


def test_a_student_starts_from_the_chosen_layers(train, trained):
    student = load_weights(train("--teacher", trained, "--teacher_layers", 2, "--learning_rate", 0, "--bf16"))
    name, teacher = "bert.encoder.layer.{}.output.dense.weight", load_weights(trained)
    assert student[name.format(0)].equal(teacher[name.format(1)]) and name.format(1) not in student


def test_a_student_learns_from_raw_text_and_never_from_dev_text(train, trained, tmp_path, caplog):
    texts = [*load_corpus(TRAIN_FILE).examples["text"], *load_corpus(DEV_FILE).examples["text"][:3]]
    (tmp_path / "raw.txt").write_text("\n".join(texts), encoding="utf-8")
    flags = [
        "--teacher",
        trained,
        "--num_hidden_layers",
        1,
        "--max_train_samples",
        1,
        "--raw_text",
        tmp_path / "raw.txt",
    ]
    directory = train(*flags, "--max_steps", 100, "--learning_rate", 3e-3)
    assert "dropping 3 lines" in caplog.text
    student, teacher = (json.loads((each / "all_results.json").read_text())["eval_f1"] for each in (directory, trained))
    assert student > teacher - 0.1
    assert LEBertPipeline.from_pretrained(directory).tokenizer.accepts_hints


def test_ensemble_loss_equals_that_of_one_teacher_with_the_mean_head(train, trained, tmp_path):
    def save_teacher(name, shift):
        tagger = LEBertPipeline.from_pretrained(trained)
        tagger.model.emitter.bias.data[1::4] += shift
        tagger.model.crf.transitions.data[0, 1:] -= shift / 2
        tagger.save_pretrained(tmp_path / name)
        return tmp_path / name

    def compute_loss(*teachers):
        rates = [flag for name in ("", "head_", "adapter_") for flag in (f"--{name}learning_rate", 0)]
        directory = train("--teacher", *teachers, *rates, "--overwrite_output_dir")
        return json.loads((directory / "all_results.json").read_text())["train_loss"]

    # The student is a copy of the first teacher in each case.
    ensemble_loss = compute_loss(trained, save_teacher("far", 6), save_teacher("opposite", -6))
    assert ensemble_loss == pytest.approx(compute_loss(trained), rel=1e-4)
    assert compute_loss(trained, tmp_path / "far") > 1.05 * ensemble_loss


def test_teachers_with_different_lexicons_are_refused(train, trained):
    with pytest.raises(ValueError, match="the same vocabulary, lexicon and --fusion"):
        train("--teacher", trained, train(name="other"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--teacher_layers 2 1", "in order"), ("--num_hidden_layers 5", "1 to 2"), ("--lexicon x", "lexicon")],
)
def test_bad_flags(train, trained, flags, message):
    with pytest.raises(ValueError, match=message):
        train("--teacher", trained, *flags.split())


def test_raw_text_drops_lines_that_quote_dev_text_in_either_script(tmp_path):
    sentence = "这座桥建于清朝乾隆年间，位于台南市区以北约三公里处。"
    lines = [
        "據記載，這座橋建於清朝乾隆年間, 位於台南市區以北約三公里處，至今完好。",
        "他去了北京",
        "他去了北京的学校。",
    ]
    (tmp_path / "raw.txt").write_text("\n".join(lines), encoding="utf-8")
    dev, test = ([{"text": text, "spans": []}] for text in (sentence, "他去了 北京。"))
    splits = Splits([], dev, test, [], "", None)
    assert read_raw_text(DataArguments(raw_text=[str(tmp_path / "raw.txt")]), splits) == lines[2:]
