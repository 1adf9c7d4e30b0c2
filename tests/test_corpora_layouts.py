"""JSON layouts, offset conventions, inline markup and other tools' exports."""

import json
import random

import datasets
import pytest

from lebert.cli.main import main
from lebert.corpora import load_corpus, load_hub_corpus
from lebert.files_lebert import InputError

# The first text has no spans, so that its record does not show the layout.
EXPECTED = [("雨停了。", []), ("周敏从杭州到沪。", [(0, 2, "PER"), (3, 5, "LOC"), (6, 7, "LOC")])]


@pytest.fixture
def load(tmp_path):
    def load_content(content, *args, **options):
        if not isinstance(content, str):
            content = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in content)
        (tmp_path / "corpus").write_text(content, encoding="utf-8")
        return to_tuples(load_corpus(tmp_path / "corpus", *args, **options))

    return load_content


def to_tuples(corpus):
    return [(row["text"], [tuple(span.values()) for span in row["spans"]]) for row in corpus.examples]


def build_records(text_field, spans_field, format_span, format_text=str, **other_fields):
    return [
        {
            **other_fields,
            text_field: format_text(text),
            spans_field: [format_span(start, end, label, text[start:end]) for start, end, label in spans],
        }
        for text, spans in EXPECTED
    ]


def build_records_per_label(format_record):
    return [
        format_record(text, label, [(start, end) for start, end, span_label in spans if span_label == label])
        for label in ("PER", "LOC")
        for text, spans in EXPECTED
    ]


def format_triple(start, end, label, word):
    return [start, end, label]


def build_task(text, *results):
    return {"data": {"text": text}, "annotations": [{"result": list(results)}]}


STALE_SPANS = [{"start": 0, "end": 1, "label": "OLD"}]
LAYOUT_RECORDS = {
    "doccano, stale spans": build_records("text", "label", format_triple, spans=STALE_SPANS, Comments=[]),
    "doccano, no comments": build_records("text", "label", format_triple, spans=STALE_SPANS, id=1),
    "doccano, imported tags": build_records("text", "label", format_triple, tags=["news"], id=1),
    "doccano with relations": build_records(
        "text",
        "entities",
        lambda start, end, label, word: {"start_offset": start, "end_offset": end, "label": label},
        spans=STALE_SPANS,
        label=[[0, 1, "OLD"]],
        relations=[],
        Comments=[],
    ),
    "CMeEE": build_records(
        "text",
        "entities",
        lambda start, end, label, word: {"start_idx": start, "end_idx": end - 1, "type": label, "entity": word},
    ),
    "CMeEE-V2": build_records(
        "text",
        "entities",
        lambda start, end, label, word: {"start_idx": start, "end_idx": end, "type": label, "entity": word},
    ),
    "CCKS 2019": build_records(
        "originalText",
        "entities",
        lambda start, end, label, word: {"start_pos": start, "end_pos": end, "label_type": label},
    ),
    "W2NER": build_records(
        "sentence", "ner", lambda start, end, label, word: {"index": list(range(start, end)), "type": label}, list
    ),
    "MRC": build_records_per_label(
        lambda text, label, offsets: {
            "context": " ".join(text),
            "entity_label": label,
            "span_position": [f"{start};{end - 1}" for start, end in offsets],
        }
    ),
    "UIE": build_records_per_label(
        lambda text, label, offsets: {
            "content": text,
            "prompt": label,
            "result_list": [{"text": text[start:end], "start": start, "end": end} for start, end in offsets],
        }
    ),
}


@pytest.mark.parametrize("name", LAYOUT_RECORDS)
def test_layout(load, tmp_path, caplog, name):
    assert load(LAYOUT_RECORDS[name]) == EXPECTED
    assert load(json.dumps(LAYOUT_RECORDS[name], indent=2), "ner") == EXPECTED
    assert not caplog.records


@pytest.mark.parametrize("name", ["CMeEE", "CCKS 2019", "W2NER", "MRC", "UIE"])
def test_layout_in_dataset(tmp_path, name):
    datasets.Dataset.from_list(LAYOUT_RECORDS[name]).save_to_disk(tmp_path / "dataset")
    assert to_tuples(load_hub_corpus(tmp_path / "dataset")["train"]) == EXPECTED


@pytest.mark.parametrize(
    "format_span",
    [
        lambda start, end, label, word: {"begin": start, "end": end - 1, "tag": label},
        lambda start, end, label, word: {"span": [start, end - 1], "category": label},
        lambda start, end, label, word: [label, start, end - 1],
        lambda start, end, label, word: [start, end - 1, label, word],
    ],
)
def test_options_read_unknown_layout(load, format_span):
    records = build_records("正文", "Mentions", format_span, text="a title", label=[], Comments=[])
    assert load(records, text_field="正文", spans_field="Mentions", end_inclusive=True) == EXPECTED


def test_flags_read_unknown_csv_columns(tmp_path, capsys):
    (tmp_path / "corpus").write_text('编号,正文,实体\n7,到杭州,"[[1, 2, ""LOC""]]"\n', encoding="utf-8")
    main(["convert", str(tmp_path / "corpus"), "--text_field", "正文", "--spans_field", "实体", "--end_inclusive"])
    assert json.loads(capsys.readouterr().out) == {"text": "到杭州", "spans": [{"start": 1, "end": 3, "label": "LOC"}]}


def test_token_offsets(load):
    records = [{"tokens": ["到", "New", "York", "了"], "entities": [{"start": 1, "end": 3, "type": "LOC"}]}]
    assert load(records, offset_unit="token") == [("到New York了", [(1, 9, "LOC")])]
    with pytest.raises(InputError, match="corpus:1: .*--offset_unit token"):
        load(records)


def test_discontinuous_span_and_relation_prompt_warn(load, caplog):
    assert load([{"sentence": list("南和北京"), "ner": [{"index": [0, 3], "type": "LOC"}]}]) == [
        ("南和北京", [(0, 1, "LOC"), (3, 4, "LOC")])
    ]
    prompts = {"人名": (0, 2), "周敏的住址": (3, 5)}
    records = [
        {"content": "周敏住杭州", "prompt": prompt, "result_list": [{"start": start, "end": end}]}
        for prompt, (start, end) in prompts.items()
    ]
    assert load(records) == [("周敏住杭州", [(0, 2, "人名")])]
    assert "1 later fragment of discontinuous spans" in caplog.text and "1 span of relation prompts" in caplog.text


AMBIGUOUS_RECORD = {"text": "😀周敏到了", "label": [[2, 4, "PER"]]}


def test_ambiguous_offset_unit_raises_with_both_readings(load):
    with pytest.raises(
        InputError, match="corpus:1: the span 2-4 is '敏到' in code points and '周敏' in .*--offset_unit"
    ):
        load([AMBIGUOUS_RECORD])
    assert load([AMBIGUOUS_RECORD], offset_unit="utf16") == [("😀周敏到了", [(1, 3, "PER")])]
    assert load([AMBIGUOUS_RECORD], offset_unit="codepoint") == [("😀周敏到了", [(2, 4, "PER")])]


@pytest.mark.parametrize(("span", "expected"), [([3, 5, "LOC"], (1, 3, "PER")), ([1, 2, "X"], (2, 4, "PER"))])
def test_later_record_determines_offset_unit(load, span, expected):
    """3-5 is out of range in code points, and 1-2 starts inside a surrogate pair in UTF-16."""
    assert load([AMBIGUOUS_RECORD, {"text": "😀到杭州", "label": [span]}])[0][1] == [expected]


def test_offset_unit_is_not_required_where_readings_agree(load):
    assert load([{"text": "周敏😀到", "label": [[0, 2, "PER"]]}]) == [("周敏😀到", [(0, 2, "PER")])]
    assert load([{"text": "😀周敏到了", "spans": [{"start": 1, "end": 3, "label": "PER"}]}])[0][1] == [(1, 3, "PER")]


@pytest.mark.parametrize("end_inclusive", [False, True])
def test_utf16_offsets_match_codec(load, end_inclusive):
    generator = random.Random(0)
    expected, records = [], []
    for _ in range(200):
        text = "".join(generator.choices("周a😀𠮷", k=8))
        start, end = sorted(generator.sample(range(9), 2))
        first, last = (len(text[:offset].encode("utf-16-le")) // 2 for offset in (start, end))
        expected.append((text, [(start, end, "X")]))
        records.append({"text": text, "label": [[first, last - end_inclusive, "X"]]})
    assert load(records, end_inclusive=end_inclusive) == expected


def test_label_studio_taxonomy(load):
    task = build_task(
        "周敏到杭州了",
        {"id": "a", "type": "labels", "value": {"start": 0, "end": 2, "labels": ["PER"]}},
        {"id": "a", "type": "taxonomy", "value": {"start": 0, "end": 2, "taxonomy": [["性别", "女"]]}},
        {"id": "b", "type": "taxonomy", "value": {"start": 3, "end": 5, "taxonomy": [["地点", "城市"]]}},
        {"id": "c", "type": "taxonomy", "value": {"taxonomy": [["新闻"]]}},
    )
    assert load([task]) == [("周敏到杭州了", [(0, 2, "PER"), (3, 5, "城市")])]


def test_label_studio_text_that_is_a_url(load):
    value = {"start": 8, "end": 15, "text": "example", "labels": ["ORG"]}
    assert load([build_task("https://example.org", {"type": "labels", "value": value})])[0][1] == [(8, 15, "ORG")]


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"tokens": ["周0", "敏1", "10"], "tags": ["B-PER", "I-PER", "O"]}, ("周敏1", [(0, 2, "PER")])),
        ({"tokens": ["下", "雨"], "pos": [" v ", "n"]}, ("下雨", [(0, 1, "v"), (1, 2, "n")])),
        ({"text": "MP3 好", "tokens": ["MP", "3", "好"], "tags": ["B-X", "I-X", "O"]}, ("MP3 好", [(0, 3, "X")])),
        ({"text": "周 敏 到", "tokens": list("周敏到"), "tags": ["B-PER", "I-PER", "O"]}, ("周敏到", [(0, 2, "PER")])),
    ],
)
def test_text_of_token_records(load, record, expected):
    assert load([record]) == [expected]


@pytest.mark.parametrize(
    "content",
    [
        "雨停了。\n\n{{PER:周敏}}从{{LOC:杭州}}到{{LOC:沪}}。\n",
        "雨停了。\n[@周敏#PER*]从[@杭州#LOC*]到[$沪#LOC*]。\n",
        "雨停了。/o\n周敏/PER 从/o 杭州/LOC 到/o 沪/LOC 。/o\n",
        "雨停/O 了/O 。/O\n周敏/PER 从/O 杭州/LOC 到/O 沪/LOC 。/O\n",
        "-DOCSTART- -X- O\n雨 -X- _ O\n停了 -X- _ O\n。 -X- _ O\n\n周敏 -X- _ B-PER\n从 -X- _ O\n杭州 -X- _ B-LOC\n"
        "到 -X- _ O\n沪 -X- _ B-LOC\n。 -X- _ O\n",
    ],
    ids=["boson", "yedda", "chunks", "uppercase chunks", "segmented label studio conll"],
)
def test_text_format(load, caplog, content):
    assert load(content) == load(content, "ner") == EXPECTED
    assert not caplog.records


def test_nested_markup_and_literal_brackets(load):
    assert load("[@[@杭州#LOC*]银行#ORG*][哈哈]#话题#\n") == [("杭州银行[哈哈]#话题#", [(0, 2, "LOC"), (0, 4, "ORG")])]
    assert load("{{PER: 周敏}}}}{{x\n") == [(" 周敏}}{{x", [(1, 3, "PER")])]


def test_yedda_output_beside_its_text_is_not_brat(tmp_path):
    (tmp_path / "news.txt").write_text("到杭州", encoding="utf-8")
    (tmp_path / "news.ann").write_text("到[@杭州#LOC*]", encoding="utf-8")
    assert to_tuples(load_corpus(tmp_path / "news.ann")) == [("到杭州", [(1, 3, "LOC")])]


def test_onomatopoeia_tag_is_not_outside_tag(load):
    assert load("哗啦/o 下雨/v 。/w\n") == [("哗啦下雨。", [(0, 2, "o"), (2, 4, "v"), (4, 5, "w")])]


def test_multiword_token_spacing(load):
    rows = ["1-2 我的 _ _", "1 我 PRON _", "2 的 PART _", "3 伞 NOUN SpaceAfter=No", "4 。 PUNCT _"]
    content = "".join("{}\t{}\t_\t{}\t_\t_\t_\t_\t_\t{}\n".format(*row.split()) for row in rows)
    assert load(content, "cws") == [("我的 伞。", [(start, start + 1, "WORD") for start in (0, 1, 3, 4)])]


@pytest.mark.parametrize("annotation", ["T1\tLOC 2 4\t杭州", "T1\tLOC 1 3\t杭州", "\ufeffT1\tLOC 2 4"])
def test_brat_byte_order_mark(tmp_path, annotation):
    (tmp_path / "1.txt").write_text("到杭州了", encoding="utf-8-sig")
    (tmp_path / "1.ann").write_text(annotation, encoding="utf-8")
    assert to_tuples(load_corpus(tmp_path)) == [("到杭州了", [(1, 3, "LOC")])]


REGION = {"type": "labels", "value": {"start": 0, "end": 2, "labels": ["PER"]}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([build_task("s3://bucket/1.txt", REGION)], ":1: the task's data is the URL"),
        ([build_task("/data/upload/1/1.txt")], ":1: the task's data is the URL"),
        ([{"text": "/data/upload/1.txt", "annotation_id": 1, "label": [REGION["value"]]}], ":1: the task's data is"),
        ([build_task("周敏", REGION | {"type": "hypertextlabels"})], ":1: hypertextlabels regions have no offsets"),
        ("-DOCSTART- -X- O\n周敏到了 -X- _ B-PER\n", ":2: Label Studio's CoNLL export .* JSON export"),
        ("Hi -X- _ O\n周敏到了，很好 -X- _ B-PER\n", ":2: Label Studio's CoNLL export"),
        ("word,label\n周,\n敏,\n", ":1: the column 'label' is empty"),
        ("word\tlabel\n周\t\n敏\t\n", ":1: the column 'label' is empty"),
        ("text,spans\n周敏到了,\n", ":1: the column 'spans' is empty"),
        ("id,text\n1,周敏 到 了\n2,雨 停 了\n", ":1: .* tag column is missing"),
        ("tokens\n\"['周', '敏']\"\n", ":1: .* tag column is missing"),
        ("{{PER:周敏}}到了\n{{LOC:杭州\n", ":2: a boson span is not closed"),
        ("[@周敏#PER*]到杭州#LOC*]\n", ":1: the marker '#LOC.*closes no span"),
        ("周/PER 敏/PER 到/O 了/O 。/O\n", ":1: 'PER' is not a tag"),
        ([{"body": "到沪", "label": [[1, 2, "LOC"]]}], ":1: no text .*--text_field"),
        ([{"text": "到沪", "mentions": [[1, 2, "LOC"]]}], ":1: no labels .*--spans_field"),
        ([{"text": "到沪", "label": [[1, 1, "LOC"]]}], ":1: the span 1-1 is empty.*--end_inclusive"),
        ([{"text": "到沪", "spans": [{"left": 1, "right": 2}]}], ":1: expected a span with the keys start and end"),
        ([{"sentence": ["沪"], "ner": [{"index": [1], "type": "LOC"}]}], ":1: the span 1-1 is invalid"),
    ],
)
def test_invalid_input_raises_with_cause(load, content, message):
    with pytest.raises(InputError, match=f"corpus{message}"):
        load(content)


@pytest.mark.parametrize("source_flag", ["--train_file", "--dataset_name"])
def test_flags_reach_training_data(tmp_path, source_flag):
    from transformers import HfArgumentParser

    from lebert.training.arguments import DataArguments
    from lebert.training.data import load_splits

    def load_training_spans(*flags):
        path = tmp_path / ("train.jsonl" if source_flag == "--train_file" else "dataset")
        [args] = HfArgumentParser(DataArguments).parse_args_into_dataclasses([source_flag, str(path), *flags])
        return load_splits(args, seed=0).train[0]["spans"]

    dataset = datasets.Dataset.from_list(
        [{"body": "😀周敏到了", "mentions": [{"begin": 2, "end": 3, "tag": "PER"}]}] * 2
    )
    dataset.to_json(tmp_path / "train.jsonl")
    dataset.save_to_disk(tmp_path / "dataset")
    flags = ["--text_field", "body", "--spans_field", "mentions", "--end_inclusive", "--offset_unit", "utf16"]
    assert load_training_spans(*flags) == [{"start": 1, "end": 3, "label": "PER"}]
    if source_flag == "--dataset_name":
        with pytest.raises(InputError, match="a local dataset has no revisions"):
            load_training_spans(*flags, "--dataset_revision", "v1")
