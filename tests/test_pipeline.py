import json
from itertools import count, islice, pairwise
from random import Random

import pytest
import torch
from datasets import Dataset
from factories import make_model, make_tagger, make_tokenizer, random_text, triples
from transformers import pipeline
from transformers.pipelines.pt_utils import KeyDataset

from lebert import LEBertPipeline, inference_lebert
from lebert.inference_lebert import EmissionBuffer, split_windows
from lebert.modeling_lebert import EncoderOutput

TEXTS = ["美国人民在北京", "", "北京", " \n\u3000", "甲乙丙丁的美国人。" * 80, "人"]


def assert_exact(text, spans, task="ner"):
    assert all(text[span["start"] : span["end"]] == span["word"] == span["word"].strip() != "" for span in spans)
    assert all(0 <= span["score"] <= 1 for span in spans)
    assert all(first["end"] <= second["start"] for first, second in pairwise(spans))
    if task != "ner":
        assert "".join("".join(span["word"] for span in spans).split()) == "".join(text.split())


@pytest.mark.parametrize("task", ["token-classification", "ner"])
def test_stock_pipeline_function_loads_the_custom_pipeline(trained, tagger, task):
    loaded = pipeline(task, model=str(trained), trust_remote_code=True, aggregation_strategy="simple")
    assert type(loaded).__name__ == "LEBertPipeline"
    assert loaded(TEXTS) == tagger(TEXTS)


def test_every_kind_of_input_gives_the_same_spans_in_order():
    tagger, rows = make_tagger(), Dataset.from_dict({"text": TEXTS})
    alone = [triples(tagger(text)) for text in TEXTS]
    assert alone[0] and alone[1] == alone[3] == []
    for inputs in (TEXTS, tuple(TEXTS), rows, rows["text"], KeyDataset(rows, "text"), rows.to_iterable_dataset()):
        assert list(map(triples, tagger(inputs))) == alone
    assert list(map(triples, tagger(iter(TEXTS), batch_size=2))) == alone
    assert tagger([]) == []


def test_an_infinite_generator_is_tagged_lazily():
    assert len(list(islice(make_tagger()(f"北京{n}" * 20 for n in count()), 3))) == 3


def test_datasets_map_with_several_processes():
    tagger = make_tagger()
    rows = Dataset.from_dict({"text": TEXTS}).map(lambda b: {"spans": tagger(b["text"])}, batched=True, num_proc=2)
    assert [triples(spans) for spans in rows["spans"]] == list(map(triples, tagger(TEXTS)))


@pytest.mark.parametrize("inputs", [None, 7, b"x", ["北京", None], [["北", "京"]], {"body": "北京"}])
def test_a_wrong_type_is_refused(inputs):
    with pytest.raises(TypeError, match="string|a text"):
        make_tagger()(inputs)


def test_a_mistyped_option_is_refused():
    with pytest.raises(TypeError, match="unknown option 'word'"):
        make_tagger()("北京", word=["北京"])


@pytest.mark.parametrize("task", ["ner", "cws", "pos"])
def test_offsets_are_exact_on_awkward_text(task):
    tagger, random = make_tagger(["WORD"] if task == "cws" else ["n", ",", "v"], task=task), Random(0)
    for length in [*range(12), 509, 510, 511, 3000]:
        text = random_text(random, length, "北京人。  \n\u3000İ㈱𠮷A\u200b\ud800[")
        assert_exact(text, tagger(text), task)


def test_hard_texts(shared, tagger):
    for text in json.loads((shared / "samples/hard_texts.json").read_text(encoding="utf-8")).values():
        assert_exact(text, tagger(text))
        assert_exact(text, make_tagger(task="pos")(text), "pos")


def test_a_score_is_the_spans_probability():
    tagger = make_tagger()
    span = next(span for span in tagger("美国人民在北京") if span["end"] < 7)
    tags, label = tagger.model.config.id2label, span["entity_group"]
    ids = {tag: index for index, tag in tags.items()}
    inside = [ids[f"B-{label}"], *[ids[f"I-{label}"]] * (span["end"] - span["start"] - 1)]
    batch, probability = tagger.tokenizer("美国人民在北京", return_tensors="pt"), 0
    for following in (index for tag, index in ids.items() if tag[0] != "I"):
        labels = torch.full((1, 9), -100)
        labels[0, span["start"] + 1 : span["end"] + 2] = torch.tensor([*inside, following])
        probability += tagger.model(**batch, labels=labels, num_items_in_batch=1).loss.neg().exp().item()
    assert span["score"] == pytest.approx(probability, abs=1e-4)


@pytest.mark.parametrize("size", [6, 30, 510])
@pytest.mark.parametrize("alphabet", ["甲乙", "甲乙丙丁" * 9 + "。”", "甲" * 400 + "！", "。"])
def test_windows_cover_the_text_once(size, alphabet):
    for length in (size, size + 1, 2000):
        windows = list(split_windows(random_text(Random(length), length, alphabet), size))
        assert all(start <= first < last <= end <= start + size for start, end, first, last in windows)
        assert [0, *(window.keep_end for window in windows)] == [*(window.keep_start for window in windows), length]


def test_windows_end_with_a_sentence_and_overlap_without_one():
    assert [window.end for window in split_windows("甲乙丙。”" * 6, 12)] == [10, 20, 30]
    first, second, *_ = split_windows("甲" * 30, 12)
    assert second.start < first.keep_end < first.end


def make_word_detector(max_length):
    """A model that scores 美国人 as a PER wherever its characters get that lexicon word, and all else as O."""
    model = make_model()

    def emit(input_ids, attention_mask, lexicon_ids, lexicon_features):
        real = attention_mask.bool()
        is_name, position_tags = lexicon_ids[real][:, 0] == 2, lexicon_features[real][:, 0, -1]
        emissions = torch.zeros(len(position_tags), 4, 4)
        emissions[torch.arange(len(position_tags)), position_tags * is_name, 3 * is_name] = 20
        return emissions, EncoderOutput(None, [], None, None)

    model.emit = emit
    return LEBertPipeline(model, make_tokenizer(model_max_length=max_length))


@pytest.mark.parametrize("filler", ["甲", "甲乙丙丁甲乙。"])
def test_an_entity_is_found_wherever_it_falls(filler):
    padding = filler * 700
    texts = [padding[:at] + "美国人" + padding[: 330 - at] for at in range(330)]
    assert [triples(spans) for spans in make_word_detector(32)(texts)] == [[(at, at + 3, "PER")] for at in range(330)]


def test_a_trained_model_finds_a_name_at_every_window_edge(tagger):
    tagger.tokenizer.model_max_length = 32
    texts = ["的" * at + "他去了北京" + "的" * (70 - at) for at in range(70)]
    assert all((at + 3, at + 5, "LOC") in triples(spans) for at, spans in enumerate(tagger(texts)))


@pytest.mark.parametrize("task", ["ner", "pos"])
def test_chunked_decoding_equals_unchunked_decoding(monkeypatch, task):
    tagger, text = make_tagger(task=task), random_text(Random(1), 5000)
    # As sure of some spans as a trained model is: the chunks end at those.
    for parameter in (tagger.model.emitter.weight, tagger.model.crf.transitions):
        parameter.data *= 5
    # Summed over the unchunked text, float32 would settle near-ties by its rounding.
    tagger.model.crf.double()
    monkeypatch.setattr(inference_lebert, "MAX_GROUP_TOKENS", 700)
    chunked = tagger(text)
    monkeypatch.setattr(inference_lebert, "CHUNK_SIZE", 10**9)
    unchunked = tagger(text)
    assert triples(chunked) == triples(unchunked)
    assert [span["score"] for span in chunked] == pytest.approx([span["score"] for span in unchunked], abs=0.05)


def test_the_emissions_in_memory_do_not_grow_with_the_text(monkeypatch):
    tagger, sizes, take_chunks = make_word_detector(512), [], EmissionBuffer.take_chunks

    def record_size(buffer, emissions, *args):
        sizes.append(len(emissions) + (0 if buffer.remainder is None else len(buffer.remainder)))
        return take_chunks(buffer, emissions, *args)

    monkeypatch.setattr(EmissionBuffer, "take_chunks", record_size)
    assert len(tagger("甲乙丙丁的了，美国人" * 20_000)) == 20_000
    assert max(sizes) < 40_000


def test_a_pos_model_tags_the_given_words():
    tagger, words = make_tagger(task="pos"), ["美国人", "民", " ", "在北", "京 甲乙丙丁"] * 120
    assert [span["word"] for span in tagger(words, is_split_into_words=True)] == [w for w in words if w != " "]
    spaced = tagger([["美国", "人"]], is_split_into_words=True, delimiter=" ")
    assert [(span["start"], span["end"]) for span in spaced[0]] == [(0, 2), (3, 4)]


def test_no_entity_cuts_a_given_word():
    spans = make_tagger()(["美国人", "民在北", "京甲乙"] * 90, is_split_into_words=True)
    assert spans and all(span["start"] % 3 == span["end"] % 3 == 0 for span in spans)


def test_bfloat16_finds_the_same_spans(trained, tagger):
    text = "他去了北京。"
    assert triples(LEBertPipeline.from_pretrained(trained, dtype="bfloat16")(text)) == triples(tagger(text)) != []


def test_full_batches_come_in_few_sizes_and_change_no_span(monkeypatch):
    tagger, random, sizes = make_tagger(), Random(0), []
    texts = [random_text(random, random.randint(1, 60)) for _ in range(600)]
    alone = [triples(tagger(text)) for text in texts[:60]]
    emit = tagger.model.emit
    monkeypatch.setattr(tagger.model, "emit", lambda **x: sizes.append(int(x["attention_mask"].sum())) or emit(**x))
    assert [triples(spans) for spans in tagger(texts)[:60]] == alone
    assert len(sizes) > 15 and len(set(sizes)) <= 6
