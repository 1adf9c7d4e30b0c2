"""The `oov_hint_bias` that `train.py` saves."""

import pytest
from factories import save_backbone

from lebert import LEBertConfig

FULL_DEPTH = 12


@pytest.fixture
def train_deep_model(train, tmp_path):
    backbone = save_backbone(tmp_path / "backbone", num_hidden_layers=FULL_DEPTH)
    return lambda *flags, **options: train("--model_name_or_path", backbone, "--max_steps", 1, *flags, **options)


def read_oov_hint_bias(directory):
    return LEBertConfig.from_pretrained(directory).oov_hint_bias


def test_only_deep_entity_model_has_zero_oov_hint_bias(train_deep_model, tmp_path):
    (path := tmp_path / "words.txt").write_text("他 去 美国\n人民 来\n" * 5, encoding="utf-8")
    assert read_oov_hint_bias(base := train_deep_model()) == 0
    assert read_oov_hint_bias(train_deep_model("--num_hidden_layers", FULL_DEPTH - 1, name="shallow")) == 2
    segmenter = train_deep_model("--model_name_or_path", base, "--task", "cws", name="cws", data=("--train_file", path))
    assert read_oov_hint_bias(segmenter) == 2


@pytest.mark.parametrize("source_flag", ["--model_name_or_path", "--teacher"])
def test_derived_model_inherits_bias_only_at_equal_depth(train, train_deep_model, source_flag):
    config = LEBertConfig.from_pretrained(base := train_deep_model())
    config.oov_hint_bias = 0.5
    config.save_pretrained(base)
    flags = [source_flag, base, "--max_steps", 1, "--num_hidden_layers"]
    assert read_oov_hint_bias(train(*flags, FULL_DEPTH, name="deep")) == 0.5
    assert read_oov_hint_bias(train(*flags, 2, name="shallow")) == 2


def test_resumed_run_keeps_bias_of_checkpoint(train_deep_model):
    config = LEBertConfig.from_pretrained(checkpoint := train_deep_model() / "checkpoint-1")
    config.oov_hint_bias = 2.0
    config.save_pretrained(checkpoint)
    resumed = train_deep_model("--resume_from_checkpoint", checkpoint, "--max_steps", 2, name="resumed")
    assert read_oov_hint_bias(resumed) == 2


def test_deep_term_list_model_keeps_bias(train_deep_model, tmp_path):
    names = [f"{first}{second}" for first in "甲乙丙丁" for second in "美国人民北京"]
    (tmp_path / "terms.txt").write_text("\n".join(names), encoding="utf-8")
    (tmp_path / "raw.txt").write_text("".join(f"的{name}了。\n" for name in names), encoding="utf-8")
    flags = ["--lexicon", tmp_path / "terms.txt", "--lexicon_label", "MED", "--raw_text", tmp_path / "raw.txt"]
    assert read_oov_hint_bias(train_deep_model(data=flags)) == 2
