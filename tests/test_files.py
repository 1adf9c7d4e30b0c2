import csv
import gzip
import sys

import pytest

from lebert import files_lebert
from lebert.files_lebert import InputError, build_encoding_error, iter_csv_rows, read_text

SIMPLIFIED = "陈 B-PER\r\n立 I-PER\r新 I-PER\n到 O\n杭 B-LOC\n州 I-LOC"
TRADITIONAL = "陳 B-PER\r\n立 I-PER\r新 I-PER\n到 O\n臺 B-LOC\n灣 I-LOC"


@pytest.fixture
def write_file(tmp_path):
    def write(data):
        (tmp_path / "file").write_bytes(data)
        return tmp_path / "file"

    return write


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("text", "encoding"),
    [(SIMPLIFIED, name) for name in ("utf-8", "utf-8-sig", "utf-16", "gbk", "gb18030")]
    + [(TRADITIONAL, "big5"), (TRADITIONAL, "gbk"), ("\ufffd\ufffd O", "utf-8")],
)
def test_encoding_is_detected_and_line_ends_are_preserved(write_file, text, encoding, compress):
    assert read_text(write_file(compress(text.encode(encoding)))) == text


@pytest.mark.parametrize(
    ("text", "encoding"),
    [(word, "gbk") for word in ("北京大学", "中国银行", "内蒙古自治区")]
    + [(word, "big5") for word in ("臺北市", "高雄市政府", "國立清華大學")],
)
def test_encoding_of_single_word_is_detected(write_file, text, encoding):
    assert read_text(write_file(f"{text}\n".encode(encoding))) == f"{text}\n"


@pytest.mark.parametrize(("text", "encoding"), [("北京", "gbk"), ("呼伦贝尔盟", "gbk"), ("中華電信", "big5")])
def test_ambiguous_encoding_raises(write_file, text, encoding):
    path = write_file(text.encode(encoding))
    with pytest.raises(InputError, match="--encoding .*too short"):
        read_text(path)
    assert read_text(path, encoding) == text


@pytest.mark.parametrize(
    ("data", "encoding", "message"),
    [
        # Both of the first two are valid GB18030.
        ("北京大学\n中国银行\n".encode() + b"\xe4\xb8", None, "file:3: bytes that are not valid UTF-8"),
        ("北京大学\r中国".encode() + "银行".encode("gbk"), None, "file:2: bytes that are not valid UTF-8"),
        ("北京\n大学".encode("gbk") + b"\xff", "gbk", "file:2: bytes that are not valid gbk"),
        (SIMPLIFIED.encode("gbk") + b"\xff", None, "not valid UTF-8.* not UTF-16, GB18030 or Big5"),
        (SIMPLIFIED.encode("utf-16")[:-1], None, "not valid UTF-8.* not UTF-16, GB18030 or Big5"),
        (SIMPLIFIED.encode("utf-16-le"), None, "not valid UTF-8.* not UTF-16, GB18030 or Big5"),
        (bytes(range(256)) * 4, None, "not valid UTF-8.* not UTF-16, GB18030 or Big5"),
        (gzip.compress(SIMPLIFIED.encode())[:-12], None, "corrupt gzip"),
        (b"PK\x03\x04rest", None, "zip archive"),
        (b"text", "klingon", "unknown encoding 'klingon'"),
    ],
)
def test_invalid_bytes_raise(write_file, data, encoding, message):
    with pytest.raises(InputError, match=message):
        read_text(write_file(data), encoding)


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_size_limit(write_file, monkeypatch, compress):
    monkeypatch.setattr(files_lebert, "MAX_BYTES", 2**20)
    assert len(read_text(write_file(compress(b"a" * 2**20)))) == 2**20
    with pytest.raises(InputError, match="limit of 1 MiB"):
        read_text(write_file(compress(b"a" * (2**20 + 1))))


def test_without_charset_normalizer(write_file, monkeypatch):
    from transformers.dynamic_module_utils import get_imports

    assert set(get_imports(files_lebert.__file__)) <= sys.stdlib_module_names
    monkeypatch.setitem(sys.modules, "charset_normalizer", None)
    assert read_text(write_file(SIMPLIFIED.encode("utf-8-sig"))) == SIMPLIFIED
    assert read_text(write_file(SIMPLIFIED.encode("gbk")), "gbk") == SIMPLIFIED
    with pytest.raises(InputError, match="pip install charset-normalizer"):
        read_text(write_file(SIMPLIFIED.encode("gbk")))


def test_missing_file_and_wrong_type(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent: No such file"):
        read_text(tmp_path / "absent")
    with pytest.raises(TypeError):
        read_text(3)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", []),
        ("\n", [""]),
        ("a\r\nb\rc\n\nd\r\r\n", ["a", "b", "c", "", "d"]),
        ("a\u2028\x85\fb", ["a\u2028\x85\fb"]),
    ],
)
def test_split_lines(text, expected):
    assert files_lebert.split_lines(text) == expected


def test_encoding_error_counts_lines_from_first_line():
    with pytest.raises(UnicodeDecodeError) as raised:
        b"a\r\nb\r\xff".decode()
    assert str(build_encoding_error("stdin", None, raised.value, 10)).startswith("stdin:12: bytes that are not valid")


def test_long_csv_cell_leaves_process_field_limit_unchanged():
    limit = csv.field_size_limit()
    cell = "长" * (limit + 1)
    assert list(iter_csv_rows([f'"{cell}', '",a', "b"], "table")) == [(1, [f"{cell}\n", "a"]), (3, ["b"])]
    assert csv.field_size_limit() == limit
