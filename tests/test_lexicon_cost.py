"""benchmarks/lexicon_cost.py changes only what each system names, and pairs its runs by seed."""

import json

import lexicon_cost
import pytest
import torch
from factories import ENTRIES, make_tagger


def test_bias_only_masks_hints_in_encoder_and_keeps_emission_bias():
    tagger = make_tagger()
    unhinted = tagger.tokenizer(["甲乙在北京"], return_tensors="pt")
    tagger.tokenizer.add_words({"甲乙": "PER"})
    hinted = tagger.tokenizer(["甲乙在北京"], return_tensors="pt")
    encoder = tagger.model.bert
    assert not torch.equal(encoder(**hinted).last_hidden_state, encoder(**unhinted).last_hidden_state)
    with lexicon_cost.mask_hints_in_adapters():
        assert torch.equal(encoder(**hinted).last_hidden_state, encoder(**unhinted).last_hidden_state)
        assert not torch.equal(tagger.model(**hinted).logits, tagger.model(**unhinted).logits)


def test_detached_hints_do_not_change_gradient_of_encoder():
    tagger = make_tagger()
    model = tagger.model.train()

    def compute_gradient(words):
        tagger.tokenizer.add_words(words)
        inputs = tagger.tokenizer(["甲乙在北京"], return_tensors="pt")
        torch.manual_seed(0)
        loss = model(**inputs, labels=torch.tensor([[-100, 5, 6, 0, 1, 2, -100]])).loss
        tagger.tokenizer.remove_words(list(words))
        return torch.autograd.grad(loss, model.get_input_embeddings().weight)[0]

    with lexicon_cost.mask_hints_in_adapters():
        assert not torch.allclose(compute_gradient({}), compute_gradient({"甲乙": "PER"}), atol=1e-6)
    with lexicon_cost.detach_hint_loss():
        unhinted = compute_gradient({})
        assert unhinted.any() and torch.allclose(unhinted, compute_gradient({"甲乙": "PER"}), atol=1e-6)


def test_runs_are_recorded_once(backbone, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("lebert.lexicons.assembly.read_jieba_entries", lambda: list(ENTRIES))
    monkeypatch.setattr(lexicon_cost, "TRAINING_SENTENCE_COUNT", 8)
    (tmp_path / "cluener").mkdir()
    row = '{"text": "去北京", "label": {"address": {"北京": [[1, 2]]}}}\n'
    (tmp_path / "cluener/train.json").write_text(row * 12, encoding="utf-8")
    flags = [tmp_path, "--runs", tmp_path / "runs", "--results", tmp_path / "results", "--seeds", 1]
    flags += ["--systems", "bert", "detached", "--", "--model_name_or_path", backbone, "--num_hidden_layers", 2]
    train_model, adapter_functions = lexicon_cost.train.main, []

    def record_adapter_and_train(argv):
        adapter_functions.append(lexicon_cost.LexiconAdapter.forward.__name__)
        train_model(argv)

    monkeypatch.setattr(lexicon_cost.train, "main", record_adapter_and_train)
    lexicon_cost.main(list(map(str, flags)))
    assert adapter_functions == ["forward", "forward_without_hints"]
    monkeypatch.setattr(lexicon_cost.train, "main", pytest.fail)
    capsys.readouterr()
    lexicon_cost.main(list(map(str, flags)))

    fusions = [json.loads(path.read_text())["fusion"] for path in sorted(tmp_path.glob("runs/*/model/config.json"))]
    assert fusions == ["none", "adapter"]
    assert [row.split()[1] for row in capsys.readouterr().out.splitlines()[2:]] == ["`bert", "`detached"]


def test_difference_is_paired_by_seed():
    runs = [{"seed": 1, "f1": 0.71}, {"seed": 2, "f1": 0.63}, {"seed": 4, "f1": 0.9}]
    baselines = [{"seed": 2, "f1": 0.6}, {"seed": 1, "f1": 0.7}, {"seed": 3, "f1": 0.1}]
    assert lexicon_cost.format_difference(runs, baselines) == "+2.00 ± 1.00"
    assert lexicon_cost.format_difference(runs[:1], baselines) == "+1.00"
    assert lexicon_cost.format_difference(baselines, baselines) == ""
