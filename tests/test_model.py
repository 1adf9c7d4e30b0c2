"""The loss and the logits, as stock tools use them."""

import json
from random import Random

import pytest
import torch
from datasets import Dataset
from factories import make_model, make_tagger, make_tokenizer, random_text, triples
from seqeval.metrics.sequence_labeling import get_entities
from transformers import (
    AutoModel,
    AutoModelForTokenClassification,
    BertTokenizer,
    DataCollatorForTokenClassification,
    TokenClassificationPipeline,
    Trainer,
    TrainingArguments,
)

from lebert import LEBertConfig, LEBertForTokenClassification, LEBertPipeline

TAGS = {"O": 0, "B-LOC": 1, "I-LOC": 2, "B-ORG": 3, "I-ORG": 4, "B-PER": 5, "I-PER": 6, "?": -100}


def compute_summed_loss(model, text, tags):
    batch = make_tokenizer()(text, is_split_into_words=isinstance(text, list), return_tensors="pt")
    labels = torch.tensor([[-100, *(TAGS[tag] for tag in tags.split()), -100]])
    return model(**batch, labels=labels, num_items_in_batch=1).loss.item()


def decode_argmax_spans(model, tokenizer, text):
    ids = model(**tokenizer(text, return_tensors="pt")).logits[0].argmax(1).tolist()
    assert model.config.id2label[ids[0]] == model.config.id2label[ids[-1]] == "O"
    return [
        (start, last + 1, label) for label, start, last in get_entities([model.config.id2label[i] for i in ids[1:-1]])
    ]


@pytest.mark.parametrize("task", ["ner", "pos"])
@pytest.mark.parametrize("all_tied", [False, True])
def test_argmax_stock_pipeline_and_ours_agree(task, all_tied):
    tagger, random = make_tagger(task=task, fusion="none" if all_tied else "adapter"), Random(0)
    if all_tied:
        for parameter in [*tagger.model.emitter.parameters(), tagger.model.crf.transitions]:
            parameter.data.zero_()
    stock = TokenClassificationPipeline(model=tagger.model, tokenizer=tagger.tokenizer, aggregation_strategy="simple")
    texts = [random_text(random, length) for length in [*range(1, 30), 510]]
    for text, predicted, baseline in zip(texts, tagger(texts), stock(texts, batch_size=4), strict=True):
        assert triples(predicted) == triples(baseline) == decode_argmax_spans(tagger.model, tagger.tokenizer, text)


def test_the_probabilities_of_all_labellings_sum_to_one():
    model = make_model()
    seconds = {first: ["O", "B-LOC", "B-ORG", "B-PER"] + [f"I{first[1:]}"] * (first != "O") for first in TAGS}
    losses = [compute_summed_loss(model, "北京", f"{a} {b}") for a in seconds["O"] for b in seconds[a]]
    assert torch.tensor(losses).neg().exp().sum().item() == pytest.approx(1, abs=1e-4)


def test_an_unknown_label_allows_any():
    model = make_model()
    each = [compute_summed_loss(model, "北京", f"B-LOC {tag}") for tag in ("O", "B-LOC", "I-LOC", "B-ORG", "B-PER")]
    assert compute_summed_loss(model, "北京", "B-LOC ?") == pytest.approx(
        -torch.tensor(each).neg().logsumexp(0).item(), abs=1e-4
    )
    assert compute_summed_loss(model, "北京", "? ?") == pytest.approx(0, abs=1e-5)


def test_an_unknown_label_inside_a_pre_split_word_continues_it():
    model = make_model()
    aligned = compute_summed_loss(model, ["美国", "人民", "的了", "北京"], "B-ORG ? I-ORG ? O ? ? ?")
    assert aligned == pytest.approx(compute_summed_loss(model, "美国人民的了北京", "B-ORG I-ORG I-ORG I-ORG O O ? ?"))


@pytest.mark.parametrize(
    ("task", "text", "tags"),
    [("ner", "北京", "O I-LOC"), ("ner", "北京", "B-PER I-LOC"), ("ner", "北 ", "B-LOC I-LOC"), ("pos", "北", "O")],
)
def test_impossible_labels_are_an_error(task, text, tags):
    with pytest.raises(ValueError, match="allow no path"):
        compute_summed_loss(make_model(task=task), text, tags)


def test_training_decodes_nothing(monkeypatch):
    model = make_model().train()
    monkeypatch.delattr("lebert.crf_lebert.Lattice._backtrack")
    assert compute_summed_loss(model, "北京", "B-LOC I-LOC") > 0


def test_the_stock_trainer_trains_it(backbone, tmp_path):
    tokenizer, words, word_tags = make_tokenizer(), ["甲乙", "在", "北京"], [TAGS["B-PER"], 0, TAGS["B-LOC"]]
    model = LEBertForTokenClassification.from_pretrained(backbone, id2label={i: t for t, i in TAGS.items() if i >= 0})
    rows = []
    for count in (2, 3) * 4:
        encoded = tokenizer(words[:count], is_split_into_words=True)
        owners = encoded.word_ids()
        first_chars = [word if word != owners[at - 1] else None for at, word in enumerate(owners)]
        rows.append({**encoded, "labels": [-100 if word is None else word_tags[word] for word in first_chars]})
    args = TrainingArguments(tmp_path, learning_rate=1e-2, num_train_epochs=30, use_cpu=True, save_strategy="no")
    trainer = Trainer(model, args, DataCollatorForTokenClassification(tokenizer), Dataset.from_list(rows))
    trainer.train()
    assert triples(LEBertPipeline(model, tokenizer)("甲乙在北京")) == [(0, 2, "PER"), (3, 5, "LOC")]
    assert trainer.predict(trainer.train_dataset).predictions.argmax(2)[1].tolist() == [0, 5, 6, 0, 1, 2, 0]


@pytest.mark.parametrize("fusion", ["adapter", "late", "none"])
def test_saving_and_loading_changes_no_output(tmp_path, fusion):
    model, batch = make_model(fusion=fusion), make_tokenizer()("美国人民在北京", return_tensors="pt")
    model.save_pretrained(tmp_path)
    assert AutoModelForTokenClassification.from_pretrained(tmp_path)(**batch).logits.equal(model(**batch).logits)
    assert AutoModel.from_pretrained(tmp_path)(**batch).last_hidden_state.equal(model.bert(**batch).last_hidden_state)


def test_a_newer_format_is_refused(tmp_path):
    make_model().save_pretrained(tmp_path)
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"format_version": 99}))
    with pytest.raises(ValueError, match="format version 99.*upgrade"):
        AutoModelForTokenClassification.from_pretrained(tmp_path)


def test_a_tokenizer_that_does_not_fit_is_refused(backbone):
    model, bert = (
        make_model(tokenizer_fingerprint=make_tokenizer().fingerprint),
        BertTokenizer.from_pretrained(backbone),
    )
    with pytest.raises(ValueError, match="is incompatible"):
        model(**bert("北京", return_tensors="pt"))
    for tokenizer in (bert, make_tokenizer([("北京", "v", 1)]), make_tokenizer(labels=["DRUG"])):
        with pytest.raises(ValueError, match="is incompatible"):
            LEBertPipeline(model, tokenizer)


def test_too_many_tokens_point_to_the_pipeline():
    with pytest.raises(ValueError, match="pipeline takes text of any length"):
        make_model()(**make_tokenizer()("北" * 511, return_tensors="pt"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": "srl"}, "task must be"),
        ({"adapter_layers": [13]}, "from 1 to 12"),
        ({"adapter_type": "plain"}, "vectors"),
    ],
)
def test_a_bad_config_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        LEBertConfig(**settings)


def test_berts_other_arguments_are_obeyed_or_refused():
    model, batch = make_model(), make_tokenizer()("北京", return_tensors="pt")
    (logits,) = model(**batch, return_dict=False)
    assert logits.equal(model(**batch).logits)
    with pytest.raises(TypeError, match="position_ids"):
        model(**batch, position_ids=torch.zeros(1, 4))
