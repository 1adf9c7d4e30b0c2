"""Continued training from a trained model."""

import pytest
import torch
from factories import TRAIN_FILE, load_weights, make_tagger

from lebert import LEBertPipeline

FROZEN = ["--learning_rate", 0, "--adapter_learning_rate", 0, "--head_learning_rate", 0, "--max_steps", 1]
TEXT = "美国人民在北京，甲乙丙丁"


def compute_emissions(tagger, labels):
    """The emissions of `labels` relative to O's: (chars, position tags, labels)."""
    inputs = tagger.tokenizer(TEXT, return_tensors="pt")
    names = ("input_ids", "attention_mask", "lexicon_ids", "lexicon_features")
    emissions = tagger.model.emit(*(inputs[name] for name in names))[0].detach()
    return emissions[:, :, get_label_ids(tagger, labels)] - emissions[:, :1, :1]


def get_label_ids(tagger, labels):
    return [0, *(tagger.model.config.span_labels.index(label) + 1 for label in labels)]


@pytest.mark.parametrize(
    ("base_labels", "notice"),
    [
        (["ORG", "PER", "PLACE"], "new labels: LOC; dropped labels: PLACE"),
        (["ORG", "PER"], "new labels: LOC; dropped labels: none"),
        (["PER", "DRUG", "ORG", "LOC"], "new labels: none; dropped labels: DRUG"),
    ],
)
def test_weights_and_words_carry_over_by_label_name(train, tmp_path, caplog, base_labels, notice):
    base = make_tagger(base_labels, adapter_layers=[2])
    base.tokenizer.add_words({"甲乙": "PER", "丙丁": None, "无关": base_labels[-3 % len(base_labels)]})
    base.tokenizer.add_words({"公司": "ORG"}, force=True)
    base.save_pretrained(tmp_path / "base")
    tagger = LEBertPipeline.from_pretrained(train("--model_name_or_path", tmp_path / "base", *FROZEN))
    assert tagger.model.config.span_labels == ["LOC", "ORG", "PER"] and caplog.text.count(notice) == 1
    shared = ["ORG", "PER"]
    torch.testing.assert_close(compute_emissions(tagger, shared), compute_emissions(base, shared))
    old, new = get_label_ids(base, shared), get_label_ids(tagger, shared)
    assert tagger.model.crf.transitions[new][:, new].equal(base.model.crf.transitions[old][:, old])
    assert tagger.model.crf.transitions[1].any() == ("LOC" in base_labels)
    assert ("公司", "ORG") in [(span["word"], span["entity_group"]) for span in tagger("的公司")]


def test_lexicon_and_vectors_carry_over_and_can_grow(train, tmp_path):
    def write_file(name, text):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    def get_vectors(tagger):
        return dict(zip(tagger.tokenizer.lexicon.words, tagger.model.bert.words.vectors[1:].tolist(), strict=False))

    vectors = write_file("vectors.txt", "北京 1 2\n丙丁 3 4\n")
    flags = ["--word_vectors", vectors, "--lexicon", write_file("a.tsv", "甲乙\tdrug\n"), "--min_word_count", 1]
    base = LEBertPipeline.from_pretrained(directory := train(*flags, name="base"))
    assert get_vectors(base)["北京"] != [1, 2]

    def continue_training(*flags, source=directory):
        flags = ["--model_name_or_path", source, "--overwrite_output_dir", *FROZEN, *flags]
        return LEBertPipeline.from_pretrained(train(*flags, data=["--train_file", TRAIN_FILE]))

    write_file("vectors.txt", "无关 5 6\n北京 1 2\n丙丁 3 4\n")
    more = ["--word_vectors", vectors, "--lexicon", write_file("b.tsv", "东西\tfood\n")]
    for tagger in (continue_training(source=next(directory.glob("checkpoint-*"))), continue_training(*more)):
        torch.testing.assert_close(compute_emissions(tagger, ["LOC"]), compute_emissions(base, ["LOC"]))
    assert get_vectors(tagger) == get_vectors(base) | {"无关": [5, 6]}
    assert tagger.tokenizer.lexicon.classes == [*base.tokenizer.lexicon.classes, "food"]
    replaced = continue_training("--word_vectors", write_file("other.txt", "无关 7 8 9\n"))
    assert get_vectors(replaced) == {"无关": [7, 8, 9]} and "甲乙" in replaced.tokenizer.lexicon.words


def test_keep_labels_trains_copied_weights_at_the_backbones_rate(train, tmp_path):
    """Adam's first step moves each weight that has a gradient by its learning rate."""
    make_tagger(["DRUG", "PER"]).save_pretrained(tmp_path / "base")
    flags = ["--model_name_or_path", tmp_path / "base", "--keep_labels", "--warmup_steps", 0, "--weight_decay", 0]
    rates = ["--max_steps", 1, "--learning_rate", 1e-4, "--head_learning_rate", 1e-2]
    before, after = (
        LEBertPipeline.from_pretrained(train(*flags, *extra_flags, name=name))
        for name, extra_flags in {"before": FROZEN, "after": rates}.items()
    )
    changes = {
        name: (weight - before.model.get_parameter(name)).abs() for name, weight in after.model.named_parameters()
    }
    assert after.model.config.span_labels == ["DRUG", "LOC", "ORG", "PER"]
    expected = pytest.approx([1e-4, 1e-4, 1e-2, 1e-2, 1e-4], rel=0.01)
    assert changes["emitter.weight"].unflatten(0, (4, -1)).amax((0, 2)).tolist() == expected
    assert changes["crf.transitions"][0].tolist() == expected
    assert changes["bert.adapters.1.attention.w1.weight"].max().item() == pytest.approx(1e-4, rel=0.01)


def test_resumed_keep_labels_run_has_the_checkpoints_rates(train, tmp_path):
    make_tagger(["DRUG", "PER"]).save_pretrained(tmp_path / "base")
    flags = ["--model_name_or_path", tmp_path / "base", "--keep_labels", "--max_steps", 4, "--save_steps", 2]
    flags += ["--save_total_limit", 2, "--load_best_model_at_end", "false"]
    first = train(*flags, "--learning_rate", 1e-3, "--head_learning_rate", 1e-2)
    second = train(*flags, "--resume_from_checkpoint", first / "checkpoint-2", name="resumed")
    torch.testing.assert_close(*(load_weights(path) for path in (first, second)))
