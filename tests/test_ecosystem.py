"""The model under other libraries' tools: PEFT, quantization, torch.compile and attention implementations."""

import pytest
import torch
from datasets import Dataset
from factories import make_model, make_tokenizer, triples
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import DataCollatorForTokenClassification, Trainer, TrainingArguments

from lebert import LEBertForTokenClassification, LEBertPipeline

ID2LABEL = dict(enumerate(["O", "B-LOC", "I-LOC", "B-PER", "I-PER"]))
TEXT, TAG_IDS, SPANS = "甲乙在北京", [3, 4, 0, 1, 2], [(0, 2, "PER"), (3, 5, "LOC")]


@pytest.mark.parametrize("target_modules", [["query", "value"], "all-linear"])
def test_lora_trains_and_saves_the_head_crf_and_adapter(backbone, tmp_path, target_modules):
    def load_base(seed):
        torch.manual_seed(seed)
        return LEBertForTokenClassification.from_pretrained(backbone, id2label=ID2LABEL)

    tokenizer = make_tokenizer()
    model = get_peft_model(load_base(0), LoraConfig(task_type="TOKEN_CLS", target_modules=target_modules))
    rows = Dataset.from_list([{**tokenizer(TEXT), "labels": [-100, *TAG_IDS, -100]}] * 4)
    args = TrainingArguments(tmp_path, learning_rate=1e-2, num_train_epochs=30, use_cpu=True, save_strategy="no")
    Trainer(model, args, DataCollatorForTokenClassification(tokenizer), rows).train()
    model.save_pretrained(tmp_path / "lora")

    loaded = PeftModel.from_pretrained(load_base(1), tmp_path / "lora")
    assert LEBertPipeline(loaded, tokenizer)(TEXT) == LEBertPipeline(model, tokenizer)(TEXT)
    merged = loaded.merge_and_unload()
    for name in (
        "emitter.weight",
        "crf.transitions",
        "bert.adapters.1.attention.w2.weight",
        "bert.words.features.3.weight",
    ):
        assert not any(merged.get_parameter(name).equal(load_base(seed).get_parameter(name)) for seed in (0, 1))
    LEBertPipeline(merged, tokenizer).save_pretrained(tmp_path / "merged")
    assert triples(LEBertPipeline.from_pretrained(tmp_path / "merged")(TEXT)) == SPANS


@pytest.mark.filterwarnings("ignore:.*(deprecated|quantiz)")
def test_dynamic_quantization_reaches_every_linear_layer():
    model, batch = make_model(), make_tokenizer()(TEXT, return_tensors="pt")
    quantized = torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear})
    assert not any(isinstance(module, torch.nn.Linear) for module in quantized.modules())
    expected, actual = (each.bert(**batch).last_hidden_state for each in (model, quantized))
    assert 0 < (actual - expected).abs().max() < 0.2


def test_the_number_of_compiled_graphs_does_not_grow_with_the_lengths():
    model, tokenizer, graphs = make_model().train(), make_tokenizer(), []
    compiled, counts = torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph.forward), []
    for lengths in [(3, 5), (4, 7, 9), (6, 8), (2, 11, 11, 12), (13, 15), (3, 5, 7, 9, 17)]:
        batch = tokenizer(["北" * length for length in lengths], padding=True, return_tensors="pt")
        compiled(**batch, labels=torch.zeros_like(batch["input_ids"])).loss.backward()
        counts.append(len(graphs))
    assert 0 < counts[1] == counts[-1]


def test_attn_implementation_is_obeyed_or_refused(tmp_path, monkeypatch):
    make_model().save_pretrained(tmp_path)
    batch = make_tokenizer()(TEXT, return_tensors="pt")
    expected = LEBertForTokenClassification.from_pretrained(tmp_path)(**batch).logits
    monkeypatch.delattr("torch.nn.functional.scaled_dot_product_attention")
    eager = LEBertForTokenClassification.from_pretrained(tmp_path, attn_implementation="eager")
    torch.testing.assert_close(eager(**batch).logits, expected, atol=1e-4, rtol=1e-4)
    with pytest.raises(ValueError, match="'sdpa' or 'eager', not 'flex_attention'"):
        LEBertForTokenClassification.from_pretrained(tmp_path, attn_implementation="flex_attention")
