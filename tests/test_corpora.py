import csv
import gzip
import json
import re

import datasets
import pytest

from lebert.corpora import load_corpus, load_hub_corpus, load_paired_columns
from lebert.files_lebert import InputError

ENTITIES = [("陈立新到杭州了", [(0, 3, "PER"), (4, 6, "LOC")]), ("天气很好", [])]
TAGGED = [
    ("我们去杭州。", [(0, 2, "PN"), (2, 3, "VV"), (3, 5, "NR"), (5, 6, "PU")]),
    ("好啊", [(0, 1, "VA"), (1, 2, "SP")]),
]
WORDS = [(text, [(start, end, "WORD") for start, end, _ in spans]) for text, spans in TAGGED]
BIO = ["B-PER", "I-PER", "I-PER", "O", "B-LOC", "I-LOC", "O"]
ROWS = [(list(ENTITIES[0][0]), BIO), (list(ENTITIES[1][0]), ["O"] * 4)]


@pytest.fixture(autouse=True)
def isolate_datasets_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)


@pytest.fixture
def load(tmp_path):
    def load(content, *args, loader=load_corpus, **options):
        (tmp_path / "corpus").write_bytes(content if isinstance(content, bytes) else content.encode())
        return loader(tmp_path / "corpus", *args, **options)

    return load


def to_tuples(corpus):
    return [(row["text"], [tuple(span.values()) for span in row["spans"]]) for row in corpus.examples]


def format_columns(tags=BIO, row="{} {}"):
    sentences = [(ROWS[0][0], tags), ROWS[1]]
    return "\n".join("".join(row.format(*pair) + "\n" for pair in zip(*pairs, strict=True)) for pairs in sentences)


def format_json_lines(*records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def format_offset_records(field, format_span):
    records = [{"text": text, field: [format_span(*span, text) for span in spans]} for text, spans in ENTITIES]
    return format_json_lines(*records)


def format_treebank(*sentences):
    row = "{}\t{}\t_\t{}\t{}\t_\t0\tdep\t_\t_\n"
    return "\n".join("".join(row.format(n, *w.split("|")) for n, w in enumerate(s.split(), 1)) for s in sentences)


def build_studio_task(text, *annotations):
    def build_result(start, end, label, word):
        return {"type": "labels", "value": {"start": start, "end": end, "text": word, "labels": [label]}}

    items = [
        {"result": [build_result(*span) for span in spans or []], "was_cancelled": spans is None}
        for spans in annotations
    ]
    return {"data": {"text": text}, "annotations": items}


NER_FILES = {
    "bio": format_columns(),
    "iob1": format_columns(["I-PER", "I-PER", "I-PER", "O", "I-LOC", "I-LOC", "O"]),
    "bioes": format_columns(["B-PER", "I-PER", "E-PER", "O", "B-LOC", "E-LOC", "O"], "{}\t{}"),
    "bmes": format_columns(["B-PER", "M-PER", "E-PER", "O", "B-LOC", "E-LOC", "O"]),
    "bilou": format_columns(["B-PER", "I-PER", "L-PER", "O", "B-LOC", "L-LOC", "O"]),
    "underscores": format_columns([tag.replace("-", "_") for tag in BIO]),
    "lowercase": format_columns([tag[0].lower() + tag[1:] for tag in BIO]),
    "suffixes": format_columns(["PER-B", "PER-I", "PER-I", "O", "LOC-B", "LOC-I", "O"]),
    "extra columns": format_columns(row="{}  n  {} 0.9"),
    "numbered": format_columns(row="1\t{}\t{}"),
    "docstart": "-DOCSTART- -X- O\n\n" + format_columns(),
    "comments": "# id = 1\n" + format_columns().replace("\n\n", "\n\n# id = 2\n"),
    "header": "char\ttag\n" + format_columns(row="{}\t{}"),
    "reversed header": "tag\tchar\n" + format_columns(row="{1}\t{0}"),
    "weibo": format_columns(row="{}0\t{}"),
    "words": "陈立新 B-PER\n到 O\n杭州 B-LOC\n了 O\n\n天气 O\n很好 O\n",
    "slashes": "".join(" ".join(map("{}/{}".format, *row, strict=True)) + "\n" for row in ROWS),
    "lebert": format_offset_records("spans", lambda s, e, label, t: {"start": s, "end": e, "label": label}),
    "tagger": format_offset_records(
        "spans", lambda s, e, n, t: {"start": s, "end": e, "label": n, "word": t[s:e], "score": 1}
    ),
    "doccano": format_offset_records("label", lambda s, e, label, t: [s, float(e), label]),
    "doccano 2": format_offset_records("entities", lambda s, e, n, t: {"label": n, "start_offset": s, "end_offset": e}),
    "cluener": format_json_lines(
        {"text": ENTITIES[0][0], "label": {"LOC": {"杭州": [[4, 5]]}, "PER": {"陈立新": [[0, 2]]}}},
        {"text": ENTITIES[1][0], "label": {}},
    ),
    "label studio": json.dumps(
        [build_studio_task(text, [(*span, text[span[0] : span[1]]) for span in spans]) for text, spans in ENTITIES],
        indent=1,
    ),
    "run_ner json": format_json_lines(*({"id": "1", "tokens": tokens, "ner_tags": tags} for tokens, tags in ROWS)),
    "unnamed lists": json.dumps({"data": [{"x": tokens, "y": tags} for tokens, tags in ROWS]}),
    "run_ner csv": "tokens,ner_tags\n" + "".join(f'"{tokens}","{tags}"\n' for tokens, tags in ROWS),
    "numpy csv": "tokens,ner_tags\n"
    + "".join(f"{str(a).replace(',', '')},{str(b).replace(',', '')}\n" for a, b in ROWS),
    "spaced cells": "text\tlabel\n" + "".join(f"{' '.join(tokens)}\t{' '.join(tags)}\n" for tokens, tags in ROWS),
    "token csv": format_columns(row="{},{}").replace("\n\n", "\n,\n"),
    "grouped csv": "Sentence #;Word;Tag\n1" + format_columns(row=";{};{}").replace("\n\n", "\n2"),
}
POS_FILES = {
    "conllu": format_treebank("我们|PN|x 去|VV|x 杭州|NR|x 。|PU|x", "好|VA|x 啊|SP|x"),
    "columns": "我们\tPN\n去\tVV\n杭州\tNR\n。\tPU\n\n好\tVA\n啊\tSP\n",
    "characters": "我 B-PN\n们 E-PN\n去 S-VV\n杭 B-NR\n州 E-NR\n。 S-PU\n\n好 S-VA\n啊 S-SP\n",
    "slashes": "我们/PN  去/VV  杭州/NR  。/PU\n好/VA  啊/SP\n",
    "underscores": "我们_PN 去_VV 杭州_NR 。_PU\n好_VA 啊_SP\n",
    "vertical": "我们/PN\n去/VV\n杭州/NR\n。/PU\n\n好/VA\n啊/SP\n",
    "people's daily": "19980101-01-001-001/m  我们/PN  [去/VV  杭州/NR]nt  。/PU\n好/VA  啊/SP\n",
    "json": format_json_lines(
        {"words": ["我们", "去", "杭州", "。"], "pos_tags": ["PN", "VV", "NR", "PU"]},
        {"words": ["好", "啊"], "pos_tags": ["VA", "SP"]},
    ),
}
CWS_FILES = {
    "bakeoff": "我们  去\u3000杭州  。\n好 啊\n",
    "bmes": "我 B\n们 E\n去 S\n杭 B\n州 E\n。 S\n\n好 S\n啊 S\n",
    "bi": "我 b\n们 i\n去 b\n杭 b\n州 i\n。 b\n\n好 b\n啊 b\n",
}
FILES = [
    pytest.param(content, task, expected, id=f"{task} {name}")
    for files, task, expected in [(NER_FILES, "ner", ENTITIES), (POS_FILES, "pos", TAGGED), (CWS_FILES, "cws", WORDS)]
    for name, content in files.items()
]


@pytest.mark.parametrize(("content", "task", "expected"), FILES)
def test_formats_are_invariant_to_encoding_and_title(load, caplog, content, task, expected):
    irregular = re.sub("(?m)^$", "  ", content).replace("\n", "\r\n").rstrip()
    encodings = [content, irregular.encode("utf-16"), content.replace("\n", "\r").encode("gbk")]
    encodings.append(gzip.compress(content.encode("utf-8-sig")))
    if content != CWS_FILES["bakeoff"]:
        encodings += [f"{title}\n\n{content}" for title in ("第一批标注语料（修订版）", "Training data")]
    for data in encodings:
        corpus = load(data)
        assert (corpus.task, to_tuples(corpus)) == (task, expected)
    assert "illegal" not in caplog.text


@pytest.mark.parametrize("name", POS_FILES)
def test_pos_corpus_loads_as_segmentation(load, name):
    assert to_tuples(load(POS_FILES[name], "cws")) == WORDS


@pytest.mark.parametrize(
    ("content", "task"),
    [(POS_FILES["conllu"], "ner"), (POS_FILES["columns"], "ner"), (format_columns(), "pos"), (format_columns(), "cws")]
    + [(content, task) for content in CWS_FILES.values() for task in ("ner", "pos")],
)
def test_incompatible_task_raises(load, content, task):
    with pytest.raises(InputError, match=f"corpus.*--task {task}"):
        load(content, task)


def test_task_selects_column(load):
    content = "杭州 NR B-LOC\n好 VA O\n"
    assert to_tuples(load(content)) == [("杭州好", [(0, 2, "LOC")])]
    assert to_tuples(load(content, "pos")) == [("杭州好", [(0, 2, "NR"), (2, 3, "VA")])]


@pytest.mark.parametrize("row", ["{}\t{}\n", "{} B-{}\n", "{}/{} ", "{}_{} "])
def test_punctuation_as_pos_tags(load, row):
    pairs = [("好", "VA"), (",", ","), ("/", "/"), ('"', '"'), ("-", "-"), ("#", "SYM"), ("1/2", "CD")]
    [(text, spans)] = to_tuples(load("".join(row.format(*pair) for pair in pairs)))
    assert [(text[start:end], label) for start, end, label in spans] == pairs


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("\ufffd\ufffd O\n👩‍🔬 O\n周 B-PER\n", ("\ufffd\ufffd👩‍🔬周", [(5, 6, "PER")])),
        ("周 B-PER\n  I-PER\n敏 I-PER\n\u3000 O\n\tO\n到 O\n", ("周 敏\u3000 到", [(0, 3, "PER")])),
        ("# O\n周 B-PER\n\u2028 O\n\x85 O\n# O\n", ("#周\u2028\x85#", [(1, 2, "PER")])),
        ("在 O\nNew B-LOC\nYork I-LOC\nOK O\n。 O\n", ("在New York OK。", [(1, 9, "LOC")])),
        ("I B-ORG\nB I-ORG\nM I-ORG\n的 O\n", ("IBM的", [(0, 3, "ORG")])),
        ("New York\tB-Big City\n好\tO\n", ("New York好", [(0, 8, "Big City")])),
        ("周0\tB-PER\n10\tO\n210\tO\n", ("周12", [(0, 1, "PER")])),
        ("周 B\n敏 I\n到 O\n", ("周敏到", [(0, 2, "ENTITY")])),
        ("{ O\n[ O\n", ("{[", [])),
        ("# 话题 # 很 好\n", ("#话题#很好", [(n, m, "WORD") for n, m in [(0, 1), (1, 3), (3, 4), (4, 5), (5, 6)]])),
        ('{"text": "周\u2028敏", "spans": []}', ("周\u2028敏", [])),
        ('{"text": "杭州银行", "label": [[0,4,"B"],[0,2,"A"],[0,2,"A"]]}', ("杭州银行", [(0, 2, "A"), (0, 4, "B")])),
        ('{"text": "到 杭州 了", "label": [[1,5,"LOC"]]}', ("到 杭州 了", [(2, 4, "LOC")])),
        (json.dumps([build_studio_task("😀到杭州了", [(3, 5, "LOC", "杭州")])]), ("😀到杭州了", [(2, 4, "LOC")])),
    ],
)
def test_special_characters(load, content, expected):
    assert to_tuples(load(content)) == [expected]


def test_treebank_text_tagsets_and_script(load):
    content = "# sent_id = 1\n# text = 臺灣 很乾淨\n1-2\t臺灣很" + "\t_" * 8 + "\n"
    content += format_treebank('臺灣|PROPN|NNP 很|ADV|" 乾淨|ADJ|JJ')
    assert to_tuples(load(content)) == [("臺灣 很乾淨", [(0, 2, "PROPN"), (3, 4, "ADV"), (4, 6, "ADJ")])]
    expected = [("台湾 很干净", [(0, 2, "NNP"), (3, 4, '"'), (4, 6, "JJ")])]
    assert to_tuples(load(content, tagset="xpos", simplify=True)) == expected
    assert to_tuples(load(content.encode("big5"))) == to_tuples(load(content))
    spaced = format_treebank("甲|X|x 乙|X|x 丙|X|x").replace("_\n", "SpaceAfter=No\n", 1)
    assert load(spaced).examples[0]["text"] == "甲乙 丙"


def test_illegal_sequences_warn_or_are_dropped(load, caplog):
    content = "周 B-PER\n敏 E-PER\n到 O\n杭 B-LOC\n州 I-LOC\n\n京 E-LOC\n"
    assert to_tuples(load(content)) == [("周敏到杭州", [(0, 2, "PER"), (3, 5, "LOC")]), ("京", [(0, 1, "LOC")])]
    assert "corpus:4: 2 illegal tag sequences" in caplog.text
    assert to_tuples(load(content, strict=True)) == [("周敏到杭州", [(0, 2, "PER")]), ("京", [])]


def test_skipped_label_studio_task_warns(load, caplog):
    assert to_tuples(
        load(json.dumps([build_studio_task("跳过", None), build_studio_task("没有", []), build_studio_task("未标")]))
    ) == [("没有", [])]
    assert "2 skipped or unlabelled tasks" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", ": the file is empty"),
        (" \n\n", ": the file is empty"),
        ("[]", ": contains no labelled text"),
        (format_columns().replace("立 I-PER", "立"), ":2: expected 2 columns, found 1"),
        (format_columns().replace("陈 B-PER", "陈"), ":1: expected 2 columns, found 1"),
        (format_columns().replace("陈 B-PER", "陈 X-PER"), ":1: 'X-PER' is not a tag"),
        (format_columns().replace("气 O", "气 0"), ":10: '0' is not a tag"),
        (CWS_FILES["bmes"].replace("去 S", "去 X"), ":3: 'X' is not a tag"),
        (POS_FILES["slashes"].replace("啊/SP", "啊"), ":2: '啊' has no /TAG"),
        (POS_FILES["conllu"].replace("\tVV\tx", ""), ":2: expected CoNLL-U's 10 columns"),
        (POS_FILES["conllu"].replace("\n\n", "\n"), ":5: expected word ID 5, found 1"),
        (POS_FILES["conllu"].replace("VV", "_"), ":2: '去' has no UPOS tag"),
        (NER_FILES["lebert"] + '{"text": "断\n' + NER_FILES["lebert"], ":3: invalid JSON"),
        (NER_FILES["label studio"][:-1], r":\d+: the file ends inside"),
        (NER_FILES["lebert"].replace('"end": 6', '"end": 8'), ":1: the span 4-8 is out of range for a text of 7"),
        (NER_FILES["cluener"].replace("[4, 5]", "[4, 6]"), ":1: the span 4-7 covers '杭州了', not '杭州'"),
        ('{"id": 0, "text": "没有标签"}', ":1: no labels .*lebert tag"),
        ('{"tokens": ["好"], "ner_tags": [0]}', ":1: the tags are numbers"),
        ('{"tokens": ["很", "好"], "ner_tags": ["O"]}', ":1: tokens and tags differ"),
        ('{"text": "\\ud83d", "spans": []}', ":1: contains an unpaired surrogate"),
        (json.dumps([build_studio_task("杭州", [], [(0, 2, "LOC", "杭州")])]), ":1: this task's annotations disagree"),
        ("tokens,ner_tags\n['很' ... '好'],['O' ... 'O']\n", ":2: .* is not a complete list"),
        ("text,label\n这家店的菜做得真是不错,good\n", ":2: texts with one label"),
        ("今天天气很好。\n我们去杭州。\n", ":1: cannot detect the format: it has no tags"),
        ("我 爱 NBA\n他 看 CBA\n", ":1: cannot detect the format: .* columns or words.*--format"),
        ("杭州\t12\n北京\t30\n", ":1: cannot detect the format"),
        ("杭州 NR PROPN\n" * 5, ":1: columns 2 and 3 could each"),
    ],
)
def test_invalid_input_raises_with_line_number(load, content, message):
    with pytest.raises(InputError, match=f"corpus{message}"):
        load(content)


def test_format_overrides_detection(load):
    assert to_tuples(load("好 S\n", format="bakeoff")) == [("好S", [(0, 1, "WORD"), (1, 2, "WORD")])]
    assert to_tuples(load("杭州 名词\n", format="columns")) == [("杭州", [(0, 2, "名词")])]


def test_brat(tmp_path, caplog):
    files = {
        "10.txt": "周敏\r\n到杭州",
        "10.ann": "T1\tLOC 5 7\t杭州\r\nR1\tIn Arg1:T1 Arg2:T2\r\nT2\tPER 0 2\t周敏\r\n#1\tAnnotatorNotes T1\t注",
        "2.txt": "南和北京",
        "2.ann": "T1\tLOC 0 1;3 4\t南 京\n",
        "3.txt": "未标",
        "4.txt": "到\r\n杭州",
        "4.ann": "T1\tLOC 2 4\t杭州",
    }
    directory = tmp_path / "brat"
    directory.mkdir()
    for name, content in files.items():
        (directory / name).write_bytes(content.encode())
    last = ("周敏\r\n到杭州", [(0, 2, "PER"), (5, 7, "LOC")])
    assert to_tuples(load_corpus(directory)) == [
        ("南和北京", [(0, 1, "LOC"), (3, 4, "LOC")]),
        ("到\n杭州", [(2, 4, "LOC")]),
        last,
    ]
    assert "3.txt: 1 text without an .ann file" in caplog.text and "2.ann:1: 1 discontinuous" in caplog.text
    assert to_tuples(load_corpus(directory / "10.ann")) == [last]
    (directory / "2.ann").write_bytes("\nT1\tLOC 0 2\t北京".encode())
    with pytest.raises(InputError, match="2.ann:2: the span covers '南和', not '北京'"):
        load_corpus(directory)


def test_paired_columns(load):
    content = "周 x B-PER I-PER\n敏 x I-PER I-PER\n到 x O O\n"
    assert [to_tuples(side) for side in load(content, loader=load_paired_columns)] == [
        [("周敏到", [(0, 2, "PER")])]
    ] * 2
    assert to_tuples(load(content, loader=load_paired_columns, strict=True)[1]) == [("周敏到", [])]
    gold, predicted = load("我 B S\n们 E O\n", loader=load_paired_columns)
    assert (gold.task, predicted.task, to_tuples(predicted)) == ("cws", "cws", [("我们", [(0, 1, "WORD")])])
    with pytest.raises(InputError, match="corpus:1: expected a token, a gold tag and a predicted tag"):
        load(format_columns(), loader=load_paired_columns)


def test_fingerprint_depends_on_content(load):
    first, second, changed = (load(content).examples._fingerprint for content in ["周 B-A\n", "周\tB-A", "周 B-B\n"])
    assert first == second != changed


def test_long_csv_cell_leaves_process_field_limit_unchanged(load):
    limit = csv.field_size_limit()
    assert load(f'text,label\n{"长" * (limit + 1)},"[[0, 1, ""A""]]"\n').examples[0]["text"] == "长" * (limit + 1)
    assert csv.field_size_limit() == limit


def build_class_label_dataset(rows):
    names = sorted(set(BIO))
    features = {
        "tokens": datasets.List(datasets.Value("string")),
        "ner_tags": datasets.List(datasets.ClassLabel(names=names)),
    }
    records = [{"tokens": tokens, "ner_tags": [names.index(t) if t else -1 for t in tags]} for tokens, tags in rows]
    return datasets.Dataset.from_list(records, datasets.Features(features))


def test_saved_dataset_with_unlabelled_test_split(tmp_path, caplog):
    splits = {"train": ROWS, "dev": ROWS[:1], "test": [(["好"], [None])]}
    datasets.DatasetDict({name: build_class_label_dataset(rows) for name, rows in splits.items()}).save_to_disk(
        tmp_path / "set"
    )
    corpora = load_hub_corpus(tmp_path / "set")
    assert {name: to_tuples(corpus) for name, corpus in corpora.items()} == {
        "train": ENTITIES,
        "validation": ENTITIES[:1],
    }
    assert "(test): skipped, since it has no labels" in caplog.text
    build_class_label_dataset([*ROWS, (["很", "好"], ["O", None])]).save_to_disk(tmp_path / "partial")
    with pytest.raises(InputError, match="row 2: some tags are no class ID"):
        load_hub_corpus(tmp_path / "partial")


def test_local_dataset_with_string_tags(tmp_path):
    record = {"words": ["杭州", "好"], "upos": ["PROPN", "ADJ"], "ner": ["B-LOC", "O"], "mine": ["O", "B-X"]}
    datasets.Dataset.from_list([record]).to_parquet(tmp_path / "set" / "train.parquet")

    def load_spans(**options):
        return to_tuples(load_hub_corpus(tmp_path / "set", **options)["train"])[0][1]

    assert load_spans() == [(0, 2, "LOC")]
    assert load_spans(task="pos") == [(0, 2, "PROPN"), (2, 3, "ADJ")]
    assert load_spans(task="cws") == [(0, 2, "WORD"), (2, 3, "WORD")]
    assert load_spans(label_column="mine") == [(2, 3, "X")]
    with pytest.raises(InputError, match="no column absent in .*'upos'"):
        load_spans(label_column="absent")


def test_saved_examples_load_as_dataset(load, tmp_path):
    load(format_columns()).examples.save_to_disk(tmp_path / "set")
    assert to_tuples(load_hub_corpus(tmp_path / "set")["train"]) == ENTITIES


def test_universal_ner_comments_and_spacing(load):
    sentence = "# newdoc id = {}\n# text = 周敏 买了MP3\n1\t周敏\tB-PER\t-\ta\n"
    sentence += "2\t买了\tO\t-\t-\n3\tMP\tO\t-\t-\n4\t3\tO\t-\t-\n\n"
    assert to_tuples(load(sentence.format("a") + sentence.format("b"))) == [("周敏 买了MP3", [(0, 2, "PER")])] * 2
