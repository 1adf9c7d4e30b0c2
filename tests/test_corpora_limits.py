import gzip
import json
import subprocess
import sys

import pytest
from read_corpora import READERS, measure_reader, write_input

from lebert.corpora import load_corpus
from lebert.files_lebert import InputError

MIB = 2**20
RECORD_LIMIT = 3_000_000
# Sets the cap after the imports and a first call, which reserves Arrow's memory pool.
LOAD_WITH_MEMORY_CAP = """
import resource, sys, psutil
from lebert.corpora import load_corpus

headroom, warm_up_path, *paths = sys.argv[1:]
load_corpus(warm_up_path)
resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + int(headroom), resource.RLIM_INFINITY))
for path in paths:
    try:
        print(len(load_corpus(path).examples))
    except ValueError as error:
        print(error)
"""
TOKENS = list("陈立新今天到杭州了" * 3)
TAGS = ["B-PER", "I-PER", "I-PER", "O", "O", "O", "B-LOC", "I-LOC", "O"] * 3
RECORD = json.dumps({"tokens": TOKENS, "ner_tags": TAGS}, ensure_ascii=False)
SENTENCE = "".join(f"{token} {tag}\n" for token, tag in zip(TOKENS, TAGS, strict=True)) + "\n"


def load_with_memory_cap(tmp_path, headroom, paths):
    (tmp_path / "warm-up").write_text(SENTENCE, encoding="utf-8")
    command = [sys.executable, "-c", LOAD_WITH_MEMORY_CAP, str(headroom), tmp_path / "warm-up", *paths]
    return subprocess.check_output(command, text=True, timeout=120).splitlines()


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_DATA limits mmap only on Linux")
def test_reading_and_refusal_under_memory_cap(tmp_path):
    """8 MiB files load in 10 bytes of memory per byte, and a larger file is refused without being read."""
    expected = []
    for name, record in {"columns": SENTENCE, "json": RECORD + "\n"}.items():
        record_count = 8 * MIB // len(record.encode())
        (tmp_path / name).write_text(record * record_count, encoding="utf-8")
        expected.append(str(record_count))
    with (tmp_path / "sparse").open("wb") as file:
        file.truncate(256 * MIB + 1)
    expected.append(f"{tmp_path / 'sparse'}: more than the limit of 256 MiB of text; split the file")
    paths = [tmp_path / name for name in ("columns", "json", "sparse")]
    assert load_with_memory_cap(tmp_path, 80 * MIB, paths) == expected


def test_size_limit_applies_after_decompression(tmp_path):
    (tmp_path / "corpus.gz").write_bytes(gzip.compress(b"a" * MIB) * 1024)
    with pytest.raises(InputError, match="more than the limit of 256 MiB"):
        load_corpus(tmp_path / "corpus.gz")


@pytest.mark.parametrize(
    ("prefix", "unit", "suffix", "message"),
    [
        ("他 好\n", "好 ", "\n", ":2: the line exceeds"),
        ("周 B-PER\n\n", "a O\n", "", ":3: the sentence exceeds"),
        (RECORD + '\n{"text": "', "aaa", '", "spans": []}', ":2: the JSON record exceeds"),
        (RECORD + '\n{"tokens": [', "0,", "0]}", ":2: the JSON record exceeds"),
        ('text,label\n"', "a\n", '",[]\n', ":2: the row exceeds"),
    ],
    ids=["line", "sentence", "json string", "json list", "csv cell"],
)
def test_record_past_limit_raises(tmp_path, prefix, unit, suffix, message):
    (tmp_path / "corpus").write_text(prefix + unit * (RECORD_LIMIT + 1) + suffix, encoding="utf-8")
    with pytest.raises(InputError, match=f"corpus{message} the limit of 3,000,000"):
        load_corpus(tmp_path / "corpus")


@pytest.mark.parametrize("template", ["[{}]", '{{"version": "1", "data": [{}], "name": "a"}}'])
def test_json_array_may_exceed_record_limit(tmp_path, template):
    texts = [f"{index}{'a' * 10_000}" for index in range(700)]
    records = ",".join(json.dumps({"text": text, "spans": []}) for text in texts)
    (tmp_path / "corpus").write_text(template.format(records))
    assert load_corpus(tmp_path / "corpus").examples["text"] == texts


@pytest.mark.parametrize(
    ("record", "invalid_record"),
    [(SENTENCE, "周 X-PER\n"), (RECORD + "\n", RECORD.replace("B-LOC", "LOC"))],
    ids=["columns", "json"],
)
def test_invalid_tag_after_sample_raises_with_line_number(tmp_path, record, invalid_record):
    (tmp_path / "corpus").write_text(record * 8000 + invalid_record, encoding="utf-8")
    with pytest.raises(InputError, match=f"corpus:{record.count('\n') * 8000 + 1}: .* is not a tag"):
        load_corpus(tmp_path / "corpus")


def test_benchmark_inputs_are_read_completely(tmp_path):
    for reader in READERS:
        write_input(tmp_path / "input", reader, 8)
        assert measure_reader(tmp_path / "input", reader)[0] == (16 if reader == "hanlp list" else 8), reader


@pytest.mark.parametrize(("limit_name", "line"), [("MAX_EXAMPLES", 5), ("MAX_SPANS", 2)])
def test_too_many_sentences_or_spans_are_refused(tmp_path, monkeypatch, limit_name, line):
    monkeypatch.setattr(f"lebert.corpora.corpus.{limit_name}", 4)
    (tmp_path / "corpus.txt").write_text("他 去 北京\n" * 6, encoding="utf-8")
    with pytest.raises(InputError, match=f"corpus.txt:{line}: the corpus exceeds the limit"):
        load_corpus(tmp_path / "corpus.txt", format="bakeoff")
