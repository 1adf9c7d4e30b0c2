"""The spaCy component and tokenizer."""

import configparser
import random

import pytest
from environments import run_python
from factories import ROOT, make_tagger, random_text, triples

from lebert.files_lebert import InputError

spacy = pytest.importorskip("spacy", reason="needs the spacy extra")
pytest.importorskip("lebert.integrations.spacy_pipeline")

TEXTS = ["", " \n", " 北京  美国\n\n人民 ", *(random_text(random.Random(seed), 30) for seed in range(20))]


@pytest.fixture
def taggers(monkeypatch):
    taggers = {"ner-model": make_tagger(), "pos-model": make_tagger(["NOUN", "v"], task="pos")}
    monkeypatch.setattr("lebert.loading.load_tagger", lambda name, threshold: taggers[name])
    return taggers


def get_entities(doc):
    return [(entity.start_char, entity.end_char, entity.label_) for entity in doc.ents]


def create_pipeline(model="pos-model"):
    return spacy.blank("zh", config={"nlp": {"tokenizer": {"@tokenizers": "lebert.Tokenizer.v1", "model": model}}})


@pytest.mark.parametrize("tokenization", ["characters", "whitespace", "lebert"])
def test_entities_match_tagger_for_any_tokenization(taggers, tokenization):
    nlp = create_pipeline() if tokenization == "lebert" else spacy.blank("zh" if tokenization == "characters" else "xx")
    nlp.add_pipe("lebert", config={"model": "ner-model"})
    docs = list(nlp.pipe(TEXTS, batch_size=7))
    assert [doc.text for doc in docs] == TEXTS
    assert list(map(get_entities, docs)) == list(map(triples, taggers["ner-model"](TEXTS)))
    assert get_entities(nlp(TEXTS[-1])) == get_entities(docs[-1]) != []


def test_builtin_models_are_the_defaults():
    nlp = spacy.blank("zh", config={"nlp": {"tokenizer": {"@tokenizers": "lebert.Tokenizer.v1"}}})
    nlp.add_pipe("lebert")
    doc = nlp("他去了北京。")
    assert [(entity.text, entity.label_, entity[0].pos_, len(entity)) for entity in doc.ents] == [
        ("北京", "LOC", "PROPN", 1)
    ]


def test_threshold(trained, tagger):
    nlp, text = spacy.blank("zh"), "林晓雯从青岛辞职，去了一家新的公司。"
    nlp.add_pipe("lebert", config={"model": str(trained), "threshold": 1e-4})
    assert get_entities(nlp(text)) == triples(tagger(text, threshold=1e-4)) != triples(tagger(text))


def test_tokenizer_sets_words_and_tags(taggers):
    nlp, tag_pairs = create_pipeline(), set()
    for text in TEXTS:
        doc = nlp(text)
        assert doc.text == text
        words = [(token.idx, token.idx + len(token), token.tag_) for token in doc if not token.is_space]
        assert words == triples(taggers["pos-model"](text))
        tag_pairs |= {(token.tag_, token.pos_) for token in doc}
    assert tag_pairs == {("NOUN", "NOUN"), ("v", ""), ("_SP", "SPACE")}


def test_existing_entities_stay_unless_overlapped(taggers, monkeypatch):
    nlp = spacy.blank("zh")
    patterns = [{"label": "DATE", "pattern": "今天", "id": "today"}, {"label": "GPE", "pattern": "北京"}]
    nlp.add_pipe("entity_ruler").add_patterns(patterns)
    nlp.add_pipe("lebert", config={"model": "ner-model"}).tagger = lambda texts: [
        [{"entity_group": "ORG", "start": 3, "end": 7}]
    ]
    entities = nlp("今天去北京大学").ents
    assert [(e.text, e.label_, e.id_) for e in entities] == [("今天", "DATE", "today"), ("北京大学", "ORG", "")]


def test_model_of_wrong_task_is_refused(taggers):
    with pytest.raises(InputError, match="pos-model has the task 'pos'; expected 'ner'"):
        spacy.blank("zh").add_pipe("lebert", config={"model": "pos-model"})
    with pytest.raises(InputError, match="expected 'cws' or 'pos'"):
        create_pipeline(model="ner-model")


def test_saved_pipeline_loads_through_entry_points(trained, tmp_path):
    (tmp_path / "words.txt").write_text("了北京 ORG", encoding="utf-8")
    make_tagger(["n"], task="pos").save_pretrained(tmp_path / "pos")
    nlp = create_pipeline(model=str(tmp_path / "pos"))
    nlp.add_pipe("lebert", config={"model": str(trained), "words": [str(tmp_path / "words.txt")], "force": True})
    nlp.to_disk(tmp_path / "pipeline")
    # The metadata that an installation generates from setup.cfg, which an editable one has only after reinstalling.
    (setup := configparser.ConfigParser()).read(ROOT / "setup.cfg")
    (metadata := tmp_path / "entry_points-0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: entry_points\nVersion: 0\n")
    (metadata / "entry_points.txt").write_text("".join(f"[{k}]{v}\n" for k, v in setup["options.entry_points"].items()))
    code = (
        "import spacy; print([(e.start_char, e.end_char, e.label_) for e in spacy.load('pipeline')('他去了北京').ents])"
    )
    assert "(2, 5, 'ORG')" in run_python("-c", code, cwd=tmp_path)
