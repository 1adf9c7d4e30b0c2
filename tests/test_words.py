"""The live lexicon: hints, rules and explanations."""

from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest
from factories import DEV_FILE, make_tagger, random_text, triples
from transformers import AutoTokenizer, TokenClassificationPipeline

from lebert.corpora import load_corpus
from lebert.features_lebert import HINT

TEXT = "美国人民在北京甲乙丙丁"


def get_user_words(tokenizer):
    return {(word, entry.label) for entry, words in tokenizer.user_dictionary.group_words().items() for word in words}


def test_hints_find_names_that_the_model_misses(tagger):
    examples = load_corpus(DEV_FILE).examples.to_list()
    gold = [{(span["start"], span["end"], span["label"]) for span in example["spans"]} for example in examples]
    names = {
        example["text"][s:e]: label for example, spans in zip(examples, gold, strict=True) for s, e, label in spans
    }

    def count_misses():
        found = tagger([example["text"] for example in examples])
        return sum(len(expected - set(triples(spans))) for expected, spans in zip(gold, found, strict=True))

    without = count_misses()
    tagger.tokenizer.add_words(names)
    assert count_misses() < without / 2
    tagger.tokenizer.remove_words(list(names))
    assert count_misses() == without


def test_every_way_to_give_words(tmp_path):
    tokenizer = make_tagger().tokenizer
    (tmp_path / "words.csv").write_bytes("词语,标签\r\n中华人民,ORG\r\n张三丰,per\r\n".encode("gbk"))
    (tmp_path / "jieba.txt").write_text("云计算 5 n\n", encoding="utf-8")
    tokenizer.add_words({"北京": ["LOC", "ORG"], " ＩＢＭ ": "ORG", "甲乙": None})
    tokenizer.add_words(["美國"], label="LOC")
    tokenizer.add_words([("丙丁", "PER")])
    tokenizer.add_words(tmp_path / "words.csv")
    tokenizer.add_words(str(tmp_path / "jieba.txt"))
    tokenizer.remove_words({"北京": "ORG", "甲乙": None, "没有": None})
    expected = {
        "北京": "LOC",
        "ibm": "ORG",
        "美国": "LOC",
        "丙丁": "PER",
        "中华人民": "ORG",
        "张三丰": "PER",
        "云计算": None,
    }
    assert get_user_words(tokenizer) == set(expected.items())


@pytest.mark.parametrize(
    ("words", "error", "message"),
    [
        (
            {"北京": "LOC", "甲": "DRUG"},
            ValueError,
            "word 2: unknown label 'DRUG'; the model's labels are LOC, ORG, PER",
        ),
        (["北京", " "], ValueError, "word 2: a word has 1 to 64 characters"),
        (["北京", "甲" * 65], ValueError, "word 2: .* has 65"),
        (["北京", 5], TypeError, "word 2"),
        ("北京", FileNotFoundError, "put them in a list"),
        (5, TypeError, "a dict, a list or the path"),
    ],
)
def test_a_failed_call_adds_nothing(words, error, message):
    tokenizer = make_tagger().tokenizer
    with pytest.raises(error, match=message):
        tokenizer.add_words(words)
    assert get_user_words(tokenizer) == set()


def test_a_bad_label_in_a_file_is_named_with_its_line(tmp_path):
    (tmp_path / "words.tsv").write_text("北京\tLOC\n\n甲乙\tDRUG\n", encoding="utf-8")
    with pytest.raises(ValueError, match="words.tsv:3: unknown label 'DRUG'"):
        make_tagger()(TEXT, words=tmp_path / "words.tsv")


def test_a_model_without_hints_points_to_rules():
    tagger = make_tagger(fusion="none")
    for give in (tagger.tokenizer.add_words, lambda words: tagger(TEXT, words=words)):
        with pytest.raises(ValueError, match="force=True"):
            give({"北京": "LOC"})
    assert (5, 7, "ORG") in triples(tagger(TEXT, words={"北京": "ORG"}, force=True))


def test_the_users_words_win_the_slots():
    tokenizer = make_tagger().tokenizer
    tokenizer.add_words({"国": ["LOC", "ORG", "PER"], "国人": "PER"})
    assert [slot[HINT] for slot in tokenizer("美国人民")["lexicon_features"][2]] == [4, 2, 3, 4, 0]


def test_a_latin_word_is_not_found_inside_another():
    found = make_tagger().explain("with IT部 it2", words={"IT": "ORG"}, force=True)
    assert {m["start"] for span in found["spans"] for m in span["matches"] if m["kind"] == "rule"} == {5, 9}


@pytest.mark.parametrize("task", ["ner", "pos"])
@pytest.mark.parametrize("seed", range(5))
def test_rules_hold_longer_then_earlier(task, seed):
    random, tagger = Random(seed), make_tagger(task=task)
    tagger.tokenizer.model_max_length = 40
    rules = {random_text(random, random.randint(2, 5), "甲乙丙"): random.choice(["LOC", "PER"]) for _ in range(12)}
    text, expected = random_text(random, 1500, "甲乙丙"), []
    for length in (5, 4, 3, 2):
        for start in range(len(text) - length + 1):
            label = rules.get(text[start : start + length])
            if label and all(end <= start or start + length <= first for first, end, _ in expected):
                expected.append((start, start + length, label))
    assert set(expected) <= set(triples(tagger(text, words=rules, force=True)))


def test_a_rule_without_one_label_leaves_the_choice_to_the_model():
    spans = triples(make_tagger()(TEXT, words={"国人民在": None, "甲乙丙": ["LOC", "PER"]}, force=True))
    assert (1, 5) in [span[:2] for span in spans]
    assert {(7, 10, "LOC"), (7, 10, "PER")} & set(spans)


def test_given_words_outrank_a_rule_that_cuts_them():
    spans = make_tagger(task="pos")(
        ["美国", "人民"], is_split_into_words=True, words={"国人": "LOC", "人民": "ORG"}, force=True
    )
    assert [span["word"] for span in spans] == ["美国", "人民"] and spans[1]["entity_group"] == "ORG"


def test_rules_reach_the_logits_and_survive_truncation():
    tagger = make_tagger()
    tagger.tokenizer.add_words({"人民在北": "ORG"}, force=True)
    stock = TokenClassificationPipeline(model=tagger.model, tokenizer=tagger.tokenizer, aggregation_strategy="simple")
    assert (2, 6, "ORG") in triples(tagger(TEXT)) == triples(stock([TEXT, "北京"], batch_size=2)[0])
    cut = tagger.tokenizer(TEXT, truncation=True, max_length=6, return_tensors="pt")
    assert cut["allowed_states"][0, 1:-1].all()


def test_words_are_saved_with_the_tokenizer(tmp_path):
    tokenizer = make_tagger().tokenizer
    (tmp_path / "mine.txt").write_text("甲乙\n", encoding="utf-8")
    tokenizer.add_words(tmp_path / "mine.txt", "PER")
    tokenizer.add_words({"人民": "ORG"}, force=True)
    tokenizer.save_pretrained(tmp_path / "saved")
    assert AutoTokenizer.from_pretrained(tmp_path / "saved")(TEXT) == tokenizer(TEXT)
    assert str(tmp_path) not in (tmp_path / "saved/user_words.json").read_text(encoding="utf-8")


def test_a_calls_words_stay_in_that_call_across_threads():
    tagger = make_tagger()
    calls = [{}, *({"words": {TEXT[at : at + 3]: "ORG"}, "force": True} for at in range(8))] * 6
    expected = [triples(tagger(TEXT, **options)) for options in calls]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda options: triples(tagger(TEXT, **options)), calls)) == expected
    assert len(set(map(tuple, expected))) > 5 and get_user_words(tagger.tokenizer) == set()


def test_explain_names_the_words_and_what_they_changed():
    tagger = make_tagger()
    options = {"words": {"美国人民": "ORG"}, "force": True}
    found, before, after = tagger.explain(TEXT, **options), triples(tagger(TEXT)), triples(tagger(TEXT, **options))
    assert triples(found["spans"]) == after
    assert [span["changed"] for span in found["spans"]] == [span not in before for span in after]
    assert triples(found["removed"]) == [span for span in before if span not in after] != []
    matches = found["spans"][0]["matches"]
    sources = {"美国人民": "this call", **dict.fromkeys(["美国", "美国人", "国人", "人民"], "lexicon")}
    assert {match["word"]: match["source"] for match in matches} == sources
    # Each of the four characters shares a weight of 1 among its words.
    assert sum(match["weight"] * len(match["word"]) for match in matches) == pytest.approx(4, abs=1e-4)


def test_explain_keeps_its_offsets_in_long_text():
    text = "甲乙丙丁的了" * 200 + "北京"
    last = make_tagger().explain(text, words={"北京": "LOC"}, force=True)["spans"][-1]
    assert [(match["start"], match["kind"]) for match in last["matches"]] == [(1200, "rule"), (1200, "lexicon")]


@pytest.mark.parametrize("seed", range(3))
def test_user_dictionary_equals_a_plain_dict_after_random_changes(seed):
    random, tagger, expected = Random(seed), make_tagger(), {}
    for _ in range(150):
        words = {random_text(random, random.randint(1, 4), "甲乙丙") for _ in range(random.choice([1, 1, 1, 40]))}
        label, force = random.choice([None, "LOC", "PER"]), random.random() < 0.3
        if random.random() < 0.6:
            tagger.tokenizer.add_words(words, label, force=force)
            expected |= {(word, label): force for word in words}
        else:
            tagger.tokenizer.remove_words(words, label)
            expected = {
                key: rule for key, rule in expected.items() if not (key[0] in words and label in (None, key[1]))
            }
        assert get_user_words(tagger.tokenizer) == expected.keys()
        assert tagger.tokenizer.user_dictionary.rule_count == sum(expected.values())
        if random.random() < 0.1:
            rebuilt, text = make_tagger().tokenizer, random_text(random, 30, "甲乙丙")
            for is_rule in (False, True):
                rebuilt.add_words([key for key, rule in expected.items() if rule == is_rule], force=is_rule)
            assert tagger.tokenizer(text) == rebuilt(text)
