"""`lebert tag` on records and documents, and its output formats."""

import csv
import gzip
import io
import json
import random
import sys
import tracemalloc
from datetime import date
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from factories import TRAIN_FILE, make_tagger

from lebert.cli.main import main
from lebert.corpora import load_corpus
from lebert.records.lines import LineReader
from lebert.records.reading import RecordReader, find_input_files

ROWS = [
    {"id": "007", "text": "他去了北京，见了美国人民。", "note": 'a,b;"c"\td'},
    {"id": "1e3", "text": "", "note": " x "},
    {"id": "", "text": "王经理在上海\r\n的一家公司工作\r很多年了\u2028", "note": "一\n二"},
]


@pytest.fixture(scope="module")
def tiny_tagger():
    return make_tagger()


@pytest.fixture
def run_tag(tiny_tagger, tmp_path, monkeypatch, capsys):
    """Runs `lebert tag` in a temporary directory that holds `files`, and returns its standard output."""
    monkeypatch.chdir(tmp_path)

    def run(arguments, files=(), tagger=tiny_tagger):
        monkeypatch.setattr("lebert.loading.load_tagger", lambda *args, **options: tagger)
        for name, content in dict(files).items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        main(["tag", "model", *arguments.split()])
        return capsys.readouterr().out

    return run


def parse_json_lines(output):
    return [json.loads(line) for line in output.split("\n")[:-1]]


def format_table(rows, **dialect):
    output = io.StringIO()
    writer = csv.DictWriter(output, rows[0], **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return output.getvalue()


def format_json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def format_parquet(rows):
    pq.write_table(pa.Table.from_pylist(rows), output := io.BytesIO(), row_group_size=2)
    return output.getvalue()


def get_expected_spans(tagger, text):
    return [
        {"start": s["start"], "end": s["end"], "label": s["entity_group"], "word": s["word"]}
        | {"score": pytest.approx(s["score"], abs=1e-4)}
        for s in tagger(text)
    ]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", format_json_lines(ROWS)),
        ("a.JSON.gz", gzip.compress(("\ufeff\r\n" + format_json_lines(ROWS) + " \n").encode())),
        ("a.csv", format_table(ROWS)),
        ("a.csv", format_table(ROWS, delimiter=";").encode("gb18030")),
        ("a.CSV", "\ufeff评论导出,,\r\n,,\r\n" + format_table(ROWS, quoting=csv.QUOTE_ALL) + ",,\r\n\r\n"),
        ("a.tsv", format_table(ROWS, delimiter="\t").encode("utf-16")),
        ("a.parquet", format_parquet(ROWS)),
    ],
    ids=["jsonl", "gzip", "csv", "semicolons", "title", "tsv", "parquet"],
)
def test_fields_pass_through_and_spans_match_tagger(run_tag, tiny_tagger, name, content):
    expected = [row | {"spans": get_expected_spans(tiny_tagger, row["text"])} for row in ROWS]
    assert expected[0]["spans"] and expected[2]["spans"]
    assert parse_json_lines(run_tag(name, {name: content})) == expected


def test_json_values_are_copied_verbatim(run_tag):
    source = '{"price": 1.10, "big": 1e400, "id": 12345678901234567890.5, "body": "北\\ud83d京", "text": 3'
    output = run_tag("a --input_format jsonl --text_field body", {"a": source + '}\n{"body": null}'})
    assert output.startswith(source + ', "spans": [') and output.endswith('{"body": null, "spans": []}\n')
    assert parse_json_lines(output)[0]["body"] == "北\ud83d京"


def test_parquet_types_become_json_values(run_tag):
    row = {"text": None, "id": 2**60 + 1, "day": date(2024, 1, 2), "price": Decimal("1.10"), "blob": b"\xff"}
    output = run_tag("a.parquet", {"a.parquet": format_parquet([row | {"nested": {"x": [0.5, float("nan")]}}])})
    converted = {"day": "2024-01-02", "price": "1.10", "blob": "/w==", "nested": {"x": [0.5, None]}, "spans": []}
    assert parse_json_lines(output) == [row | converted]


def test_text_column_matches_in_any_letter_case(run_tag):
    (record,) = parse_json_lines(run_tag("a.csv", {"a.csv": ",Text,\n0,北京,\n"}))
    assert list(record.items())[:-1] == [("column_1", "0"), ("Text", "北京")]


def test_unquoted_tsv_keeps_quotation_marks(run_tag):
    (record,) = parse_json_lines(run_tag("a --input_format unquoted_tsv", {"a": 'id\ttext\n1\t"北京"很大\n'}))
    assert record["text"] == '"北京"很大'


def test_directory_and_several_files(run_tag, tiny_tagger, caplog):
    text = ROWS[2]["text"]
    files = {"d/b.TXT": text.encode("gb18030"), "d/a.md": "", "d/sub/c.jsonl": '{"text": ""}', "d/.git/x.txt": "北京"}
    records = parse_json_lines(run_tag("d e.txt", files | {"d/b.ann": "T1", "e.txt": "一\n二"}))
    assert records[1] == {"file": "d/b.TXT", "text": text, "spans": get_expected_spans(tiny_tagger, text)}
    assert [(r.get("file"), r["text"]) for r in records] == [
        *[("d/a.md", ""), ("d/b.TXT", text)],
        *[(None, ""), (None, "一"), (None, "二")],
    ]
    assert "skipped 1 path(s) of unknown format, such as d/b.ann" in caplog.text


def test_output_field_keeps_input_spans(run_tag, tiny_tagger):
    row = {"text": ROWS[0]["text"], "spans": "gold", "removed": 1}
    (record,) = parse_json_lines(run_tag("a.jsonl --output_field new --explain", {"a.jsonl": json.dumps(row)}))
    assert list(record) == [*row, "new", "new_removed"] and record["spans"] == "gold"
    assert [span["word"] for span in record["new"]] == [span["word"] for span in tiny_tagger(row["text"])]


def test_json_lines_read_as_plain_text_log_warning(run_tag, caplog):
    assert parse_json_lines(run_tag("a", {"a": '{"text": "北京"}'}))[0]["text"] == '{"text": "北京"}'
    assert "set --input_format jsonl" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "content", "message"),
    [
        ("a.jsonl", '{"text": "", "spans": []}', "a.jsonl:1: the input already has a field named 'spans'"),
        ("a.jsonl --output_field text", '{"text": ""}', "already has a field named 'text'"),
        ("a.jsonl", '{"text": ""}\n\n{"body": ""}', r"a.jsonl:3: no field 'text' among \['body'\]"),
        ("a.jsonl", '{"text": 7}', "a.jsonl:1: the field 'text' must be a string or null, not 7"),
        ("a.jsonl", '{"text": "北', "a.jsonl:1: expected one JSON object per line"),
        ("a.json", '[{"text": ""}]', "a.json:1: expected one JSON object per line"),
        ("a.json", "[" * 200_000, "a.json:1: expected one JSON object per line"),
        ("a.csv", "id,body\n1,北京", r"a.csv:1: no field 'text' among \['id', 'body'\]"),
        ("a.csv", 'id,text\n1,"北\n京"\n2,北,京', "a.csv:4: 3 cells, but the header has 2"),
        ("a.csv", 'id,text\n1,"北京\n2,上海', "a.csv:2: invalid CSV"),
        ("a.csv", "id,text\n北京", r"a.csv:2: the row has 1 cell\(s\), and ends before column 'text'"),
        ("a.csv", "id,id,text\n", "a.csv:1: two columns are named 'id'"),
        ("a.csv --to csv", "label,text\n1,北京", "already has a field named 'label'; .* --output_field"),
        ("a.jsonl --to csv", '{"text": ""}\n{"text": "", "id": 1}', "a.jsonl:2: the field 'id' has no CSV column"),
        ("a.parquet", "北京", "a.parquet: invalid Parquet file"),
        ("a.parquet", format_parquet([{"text": b"abc"}]), "a.parquet: row 1: the field 'text' must be a string"),
        ("a.txt.gz", gzip.compress(b"abc" * 99)[:-9], "a.txt.gz: corrupt gzip data"),
        ("a.xlsx", b"PK\x03\x04\0", "a.xlsx: a zip archive or a spreadsheet"),
        ("a.txt", "北京\n".encode() * 30_000 + b"\xff\n", "a.txt:30001: bytes that are not valid"),
        ("a.txt --text_field body", "北京", "--text_field applies to records"),
        ("a.txt --explain --to text", "北京", "--explain needs --to jsonl"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value[:24],
)
def test_invalid_input_names_cause_and_location(run_tag, monkeypatch, arguments, content, message):
    monkeypatch.setattr("lebert.cli.tag._tag_records", lambda tagger, records, args: [{"spans": []}] * len(records))
    with pytest.raises(SystemExit, match=f"^lebert: error: .*{message}"):
        run_tag(arguments, {arguments.split()[0]: content})


def test_csv_output_has_one_row_per_span(run_tag, tiny_tagger):
    output = run_tag("a.csv --to csv", {"a.csv": format_table(ROWS)})
    assert output.startswith("\ufeffrecord,id,note,start,end,label,word,score\r\n")
    assert [row[:-1] for row in csv.reader(io.StringIO(output, newline=""))][1:] == [
        [str(number), row["id"], row["note"], str(span["start"]), str(span["end"]), span["entity_group"], span["word"]]
        for number, row in enumerate(ROWS, 1)
        for span in tiny_tagger(row["text"])
    ]


def test_csv_output_escapes_formulas(run_tag):
    row = {"text": "=甲", "=a": " =1+1", "b": "-5", "c": "-5+A1", "d": "@x", "e": {"f": [1.5]}, "label": None}
    files = {"a.jsonl": json.dumps(row), "words.csv": "word,label\n=甲,ORG"}
    output = run_tag("a.jsonl --to csv --output_field s --words words.csv --force", files, make_tagger())
    header, cells = csv.reader(io.StringIO(output[1:], newline=""))
    assert header[:8] == ["s_record", "'=a", "b", "c", "d", "e", "label", "s_start"]
    assert cells[:-1] == ["1", "' =1+1", "-5", "'-5+A1", "'@x", '{"f": [1.5]}', "", "0", "2", "ORG", "'=甲"]


@pytest.mark.parametrize(
    ("task", "labels", "expected"),
    [
        ("cws", ["WORD"], "他 去 New_York"),
        ("pos", ["n"], "他/n 去/n New_York/n"),
        ("ner", ["n"], "他/n 去/n New_York/n"),
    ],
)
def test_text_output(run_tag, task, labels, expected):
    files = {"a.jsonl": format_json_lines([{"text": "他\n去 New York"}, {"text": ""}]), "w": "他\n去\nNew York"}
    assert run_tag("a.jsonl --to text --words w --force", files, make_tagger(labels, task=task)) == f"{expected}\n\n"


def test_progress_bar_only_on_terminal(run_tag, monkeypatch):
    for is_terminal in (False, True):
        monkeypatch.setattr(sys, "stderr", stderr := io.StringIO())
        stderr.isatty = lambda is_terminal=is_terminal: is_terminal
        assert len(parse_json_lines(run_tag("a.csv", {"a.csv": format_table(ROWS)}))) == 3
        assert "100%" in stderr.getvalue() if is_terminal else not stderr.getvalue()


@pytest.mark.parametrize("seed", range(20))
def test_line_reader_matches_universal_newlines_at_any_block_size(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr("lebert.records.lines.BLOCK_BYTES", rng.randint(1, 9))
    text, encoding = "".join(rng.choices("a北😀\r\n\u2028", k=60)), rng.choice(["utf-8-sig", "utf-16", "gb18030"])
    lines = LineReader(io.BufferedReader(io.BytesIO(text.encode(encoding))), "a", encoding)
    assert list(lines) == io.StringIO(text, newline="").readlines()


@pytest.mark.parametrize("line_end", ["\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "gb18030"])
def test_encoding_is_detected_after_long_ascii_prefix(encoding, line_end):
    text = line_end.join(["ascii"] * 30_000 + list(load_corpus(TRAIN_FILE).examples["text"]) * 12)
    assert "".join(LineReader(io.BufferedReader(io.BytesIO(text.encode(encoding))), "a", None)) == text


@pytest.mark.parametrize("name", ["a.txt", "a.jsonl", "a.csv"])
def test_peak_memory_is_independent_of_file_size(name, tmp_path):
    def measure_peak_bytes(row_count):
        rows = [{"id": "007", "text": "北京" * 100}] * row_count
        (tmp_path / name).write_bytes((format_table if name == "a.csv" else format_json_lines)(rows).encode())
        tracemalloc.start()
        assert sum(map(len, RecordReader().read_batches(find_input_files([str(tmp_path / name)], None)))) == row_count
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    assert measure_peak_bytes(10_000) < 1.5 * measure_peak_bytes(1000)
