import json
import pickle
from random import Random

import numpy as np
import pytest
import torch
from datasets import Dataset
from datasets.fingerprint import Hasher
from factories import make_tokenizer, random_text
from transformers import AutoTokenizer, DataCollatorForTokenClassification

from lebert import LEBertTokenizer
from lebert.crf_lebert import BEGIN, END, INSIDE
from lebert.features_lebert import LENGTH, MAX_MATCHES_PER_CHAR, POSITION_TAG
from lebert.lexicon_lebert import TextBatch, WordMatcher

EDGE_CASES = ["  甲\u3000乙\r\n", "İ㈱…㍿", "[CLS]和[SEP][unused1]", "👨‍👩‍👧𠮷", "a\ud800b\x00", "e\u0301\u200b", ""]


@pytest.fixture(scope="module")
def tokenizer():
    return make_tokenizer()


def get_words(tokenizer, lexicon_ids):
    return [{tokenizer.lexicon.words[word_id - 1] for word_id in slots if word_id} for slots in lexicon_ids]


def test_each_character_gets_the_words_that_cover_it(tokenizer):
    encoded = tokenizer("美国人民")
    expected = [set(), {"美国", "美国人"}, {"美国", "美国人", "国人"}, {"美国人", "国人", "人民"}, {"人民"}, set()]
    assert get_words(tokenizer, encoded["lexicon_ids"]) == expected
    features = [(slot[LENGTH], slot[POSITION_TAG]) for slot in encoded["lexicon_features"][2]]
    assert features == [(3, INSIDE), (2, END), (2, BEGIN), (0, 0), (0, 0)]


@pytest.mark.parametrize("seed", range(20))
def test_matcher_equals_a_naive_scan(tokenizer, seed):
    random = Random(seed)
    words = {random_text(random, random.randint(1, 5), "甲乙丙") for _ in range(30)}
    texts = [random_text(random, 20, "甲乙丙"), "", random_text(random, 20, "甲乙丙")]
    text, matcher = "".join(texts), WordMatcher(sorted(words))
    expected = [(i, j, text[i:j]) for i in range(40) for j in range(i + 1, 21 + i // 20 * 20) if text[i:j] in words]
    matches = matcher.find_matches(TextBatch(texts, tokenizer.lexicon))
    assert expected == sorted(
        (i, i + n, matcher.words[w]) for n, *arrays in matches for i, w in zip(*arrays, strict=True)
    )


def test_full_slots_keep_the_longest_words():
    tokenizer = make_tokenizer([("甲乙丙丁的了人民"[:length], "n", 1) for length in range(1, 9)])
    kept = get_words(tokenizer, tokenizer("甲乙丙丁的了人民")["lexicon_ids"])[1]
    assert sorted(map(len, kept)) == list(range(9 - MAX_MATCHES_PER_CHAR, 9))


@pytest.mark.parametrize("text", EDGE_CASES, ids=ascii)
def test_one_token_a_character(tokenizer, text):
    encoded = tokenizer(text, return_offsets_mapping=True)
    assert encoded["offset_mapping"][1:-1] == [(at, at + 1) for at in range(len(text))]
    assert not {tokenizer.cls_token_id, tokenizer.sep_token_id} & set(encoded["input_ids"][1:-1])


def test_normalization(tokenizer):
    assert tokenizer.tokenize("AＢ１“é\t，") == ["a", "b", "1", '"', "e", " ", "，"]
    assert tokenizer.tokenize("美國") == ["美", "國"]
    assert tokenizer("美國人")["lexicon_ids"] == tokenizer("美国人")["lexicon_ids"]


def test_the_array_path_equals_the_tokenizer(tokenizer):
    texts = [*EDGE_CASES, "美国人民在北京"]
    batch = TextBatch(texts, tokenizer.lexicon)
    inputs = tokenizer.build_inputs(tokenizer.encode_chars(batch), batch.text_starts, np.array(list(map(len, texts))))
    np.testing.assert_equal(inputs, dict(tokenizer(texts, padding=True, return_tensors="np")))


@pytest.mark.parametrize("padding_side", ["left", "right"])
@pytest.mark.parametrize("truncation_side", ["left", "right"])
def test_words_follow_their_characters_through_overflow_and_padding(padding_side, truncation_side):
    tokenizer = make_tokenizer(padding_side=padding_side, truncation_side=truncation_side)
    texts = ["美国人民在北京的美国人", "北京"]
    options = {"max_length": 6, "stride": 1, "return_overflowing_tokens": True, "return_offsets_mapping": True}
    batch = tokenizer(texts, truncation=True, padding=True, **options)
    assert len(batch["input_ids"]) > 3
    for row, owner in enumerate(batch["overflow_to_sample_mapping"]):
        complete = tokenizer(texts[owner])
        for name in ("lexicon_ids", "lexicon_features", "char_types"):
            assert batch[name][row] == [complete[name][end] for _, end in batch["offset_mapping"][row]]


def test_words_are_matched_across_pre_split_words(tokenizer):
    encoded = tokenizer(["美国", "", "人", "民 的"], is_split_into_words=True)
    assert encoded.word_ids() == [None, 0, 0, 2, 3, 3, 3, None]
    assert encoded["lexicon_ids"] == tokenizer("美国人民 的")["lexicon_ids"]
    assert encoded["char_types"] == [0, 1, 5, 1, 1, 7, 5, 0]


@pytest.mark.parametrize("side", ["left", "right"])
def test_stock_collator_and_worker_processes(side):
    tokenizer, texts = make_tokenizer(padding_side=side), ["美国人民", "北京", "", "人民的北京啊"]
    rows = Dataset.from_dict({"text": texts}).map(lambda row: tokenizer(row["text"]), num_proc=2, remove_columns="text")
    loader = torch.utils.data.DataLoader(
        rows, 4, collate_fn=DataCollatorForTokenClassification(tokenizer), num_workers=1
    )
    torch.testing.assert_close(dict(next(iter(loader))), dict(tokenizer(texts, padding=True, return_tensors="pt")))


def test_use_does_not_change_the_hash_that_datasets_caches_by():
    tokenizer = make_tokenizer()
    before = Hasher.hash(tokenizer.lexicon)
    tokenizer("美国")
    assert Hasher.hash(tokenizer.lexicon) == before


def test_saving_loading_and_pickling_change_nothing(tokenizer, tmp_path):
    tokenizer.save_pretrained(tmp_path)
    texts = [*EDGE_CASES, "美國人民A"]
    for copy in (AutoTokenizer.from_pretrained(tmp_path), pickle.loads(pickle.dumps(tokenizer))):
        assert copy(texts) == tokenizer(texts)
        assert copy.fingerprint == tokenizer.fingerprint


def test_a_bert_checkpoint_gets_the_default_lexicon(backbone):
    tokenizer = LEBertTokenizer.from_pretrained(backbone)
    assert {"中华", "中华人民共和国"} <= get_words(tokenizer, tokenizer("中華人民共和國")["lexicon_ids"])[1]


@pytest.mark.parametrize("name", ["lexicon.json", "user_words.json"])
def test_a_missing_lexicon_file_is_named(tokenizer, tmp_path, name):
    tokenizer.save_pretrained(tmp_path)
    (tmp_path / name).unlink()
    with pytest.raises(ValueError, match=f"{name} is missing"):
        AutoTokenizer.from_pretrained(tmp_path)


def test_a_newer_format_is_refused(tokenizer, tmp_path):
    tokenizer.save_pretrained(tmp_path)
    settings = tmp_path / "tokenizer_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"format_version": 99}))
    with pytest.raises(ValueError, match="format version 99"):
        LEBertTokenizer.from_pretrained(tmp_path)


@pytest.mark.parametrize("text", [3, b"x", ["甲", None], [["甲"]]])
def test_a_wrong_type_is_refused(tokenizer, text):
    with pytest.raises(TypeError, match="expected a string"):
        tokenizer(text)
