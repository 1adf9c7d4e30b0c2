"""The encoder against transformers' own classes and the paper's authors' numbers."""

import pytest
import torch
import transformers
from factories import make_model, make_tokenizer, save_backbone
from safetensors.torch import load_file, save_file

from lebert import LEBertConfig, LEBertModel, layers_lebert
from lebert.layers_lebert import PackedBatch, apply_dropout

TEXTS = ["美国人民在北京", "北京", "", "美国", "人民 甲乙丙丁的美国人"]


def encode(texts=TEXTS, **options):
    return make_tokenizer()(texts, padding=True, return_tensors="pt", **options)


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [("Bert", {}), ("Ernie", {"hidden_act": "relu"}), ("Ernie", {"use_task_id": True, "type_vocab_size": 4})],
)
@pytest.mark.parametrize("head", ["Model", "ForMaskedLM"])
def test_without_words_it_is_the_backbone(tmp_path, architecture, settings, head):
    classes = (getattr(transformers, architecture + name) for name in (head, "Config"))
    save_backbone(tmp_path, *classes, initializer_range=0.3, **settings)
    batch = encode()
    inputs = {name: batch[name] for name in ("input_ids", "attention_mask")} | {"output_hidden_states": True}
    expected = transformers.AutoModel.from_pretrained(tmp_path)(**inputs).hidden_states
    model = LEBertModel.from_pretrained(tmp_path)
    real = batch["attention_mask"].bool()
    for words in ({}, {name: torch.zeros_like(batch[name]) for name in ("lexicon_ids", "lexicon_features")}):
        for actual, expected_state in zip(model(**inputs, **words).hidden_states, expected, strict=True):
            torch.testing.assert_close(actual[real], expected_state[real], atol=2e-5, rtol=1e-4)


def test_a_new_default_adapter_is_nearly_the_identity(backbone):
    model, batch = LEBertModel.from_pretrained(backbone), encode()
    change = model(**batch).last_hidden_state - model(batch["input_ids"], batch["attention_mask"]).last_hidden_state
    assert 0 < change.abs().max() < 0.1


def test_other_architectures_are_refused(tmp_path):
    transformers.RobertaConfig().save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="'roberta' model; LEBERT starts from a BERT or ERNIE"):
        LEBertModel.from_pretrained(tmp_path)


def test_old_layer_norm_names_load_and_are_not_written_back(tmp_path):
    weights_file = save_backbone(tmp_path / "old") / "model.safetensors"
    weights = {name: torch.randn_like(value) for name, value in load_file(weights_file).items()}
    old_names = {name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): name for name in weights}
    save_file({old: weights[name] for old, name in old_names.items()}, weights_file, {"format": "pt"})
    LEBertModel.from_pretrained(tmp_path / "old").save_pretrained(tmp_path / "new")
    saved = load_file(tmp_path / "new/model.safetensors")
    assert saved["embeddings.LayerNorm.weight"].equal(weights["bert.embeddings.LayerNorm.weight"])


def test_plain_adapter_gives_the_authors_numbers(shared):
    reference = load_file(shared / "reference/authors_encoder.safetensors")
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 32, "max_position_embeddings": 16}
    words = {"adapter_type": "plain", "num_word_vectors": 19, "word_embedding_size": 6}
    model = LEBertModel(LEBertConfig(num_hidden_layers=3, vocab_size=30, **sizes, **words)).eval()
    renamed = {
        "bert.encoder.layer.0.word_transform": "adapters.1.attention.w1",
        "bert.encoder.layer.0.word_word_weight": "adapters.1.attention.w2",
        "bert.encoder.layer.0.fuse_layernorm": "adapters.1.norm",
        "bert.": "",
    }
    reference_weights = {
        name.removeprefix("weights/"): value for name, value in reference.items() if name.startswith("weights/")
    }
    weights = {
        "words.vectors": reference_weights.pop("word_embeddings.weight"),
        "adapters.1.attention.w_attn.weight": reference_weights.pop("bert.encoder.layer.0.attn_W").T,
    }
    for name, value in reference_weights.items():
        old = next(old for old in renamed if name.startswith(old))
        weights[name.replace(old, renamed[old], 1)] = value
    model.load_state_dict(weights)
    actual = model(
        reference["input/input_ids"], reference["input/attention_mask"], lexicon_ids=reference["input/word_ids"]
    )
    torch.testing.assert_close(actual.last_hidden_state, reference["output/last_hidden_state"], atol=1e-5, rtol=0)


def test_plain_adapter_follows_the_equations():
    encoder = make_model(adapter_type="plain", accepts_hints=False, num_word_vectors=4, word_embedding_size=6).bert
    adapter, hidden, ids = encoder.adapters["1"], torch.randn(3, 32), torch.tensor([[1, 4, 0], [0, 0, 0], [2, 0, 0]])
    actual, _ = adapter(hidden, encoder.words(ids, None))
    w1, w2, w_attn = adapter.attention.w1, adapter.attention.w2, adapter.attention.w_attn.weight.T
    for h, word_ids, row in zip(hidden, ids, actual, strict=True):
        x = encoder.words.vectors[word_ids[word_ids > 0]]
        v = torch.tanh(x @ w1.weight.T + w1.bias) @ w2.weight.T + w2.bias
        torch.testing.assert_close(row, adapter.norm(h + (h @ w_attn @ v.T).softmax(0) @ v), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("fusion", ["adapter", "late", "none"])
@pytest.mark.parametrize("side", ["left", "right"])
def test_a_batch_equals_its_rows_alone(fusion, side):
    model, batch = make_model(fusion=fusion, adapter_layers=[1, 2]), encode(padding_side=side, pad_to_multiple_of=8)
    for text, logits, mask in zip(TEXTS, model(**batch).logits, batch["attention_mask"].bool(), strict=True):
        torch.testing.assert_close(logits[mask], model(**encode([text])).logits[0], atol=1e-4, rtol=1e-4)


def test_no_padding_is_computed():
    model, batch, rows = make_model(), encode(), []
    model.bert.encoder["layer"][1].intermediate.dense.register_forward_hook(
        lambda _, given, __: rows.append(len(given[0]))
    )
    model(**batch)
    assert rows == [batch["attention_mask"].sum()]


@pytest.mark.parametrize("max_rows", [0, 1000], ids=["padded", "block-diagonal"])
@pytest.mark.parametrize("eager", [False, True])
def test_the_accelerators_attention_equals_the_cpus(monkeypatch, max_rows, eager):
    monkeypatch.setattr(layers_lebert, "MAX_BLOCK_DIAGONAL_ROWS", max_rows)
    batch = PackedBatch(encode(padding_side="left")["attention_mask"])
    heads = torch.randn(3, len(batch.indices), 2, 8)
    by_groups = batch.attend(*heads, 0.0)
    batch.length_groups = None
    torch.testing.assert_close(batch.attend(*heads, 0.0, eager), by_groups)


def compute_gradients(model):
    torch.manual_seed(0)
    batch = encode()
    model.train()(**batch, labels=torch.zeros_like(batch["input_ids"])).loss.backward()
    return {name: parameter.grad for name, parameter in model.named_parameters()}


def test_activation_checkpointing_recomputes_and_changes_no_gradient():
    model, calls = make_model(), []
    model.activation_checkpointing_enable()
    model.bert.encoder["layer"][1].attention.self.query.register_forward_hook(lambda *_: calls.append(1))
    torch.testing.assert_close(compute_gradients(model), compute_gradients(make_model()))
    assert len(calls) == 2


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_both_matrix_products_give_the_same_compute_gradients(monkeypatch):
    actual = []
    for prefers_onednn in (True, False):
        monkeypatch.setattr(layers_lebert, "PREFERS_ONEDNN", prefers_onednn)
        actual.append(compute_gradients(make_model()))
    torch.testing.assert_close(*actual, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("probability", [0.1, 0.5])
def test_dropout_drops_its_probability_independently_and_keeps_the_mean(probability):
    torch.manual_seed(0)
    rows = apply_dropout(torch.ones(100_001, 5), probability)
    dropped = (rows == 0).double()
    assert rows.unique().tolist() == [0, pytest.approx(1 / (1 - probability))]
    assert dropped.mean(0).tolist() == pytest.approx([probability] * 5, abs=0.006)
    assert (dropped.T.corrcoef() - torch.eye(5)).abs().max() < 0.02
    assert apply_dropout(rows, 0) is rows


def test_attention_with_dropout_averages_to_attention_without():
    torch.manual_seed(0)
    query, key, value = torch.randn(3, 7, 1, 4).expand(-1, -1, 20_000, -1)
    batch = PackedBatch(torch.tensor([[1, 1, 1], [1, 1, 0], [1, 1, 0]]))
    dropped, complete = (batch.attend(query, key, value, probability) for probability in (0.2, 0.0))
    assert dropped.std(1).min() > 0.01
    torch.testing.assert_close(dropped.mean(1), complete[:, 0], atol=0.03, rtol=0)
