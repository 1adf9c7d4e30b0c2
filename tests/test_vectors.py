import gzip
import io
import struct
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest

from lebert.files_lebert import InputError
from lebert.lexicons.vectors import BATCH_ROWS, read_word_vectors

WORDS = ["</s>", "北京", "2024", "#", "\u3000", '"', "nan", "a\u00a0b"]


def encode_text(words, vectors, header=True):
    rows = [" ".join([word, *map(repr, vector.tolist())]) for word, vector in zip(words, vectors, strict=True)]
    return "\n".join([f"{len(words)} {vectors.shape[1]}"] * header + rows + [""]).encode()


def encode_binary(words, vectors, header=True, end=b"\n"):
    dim = vectors.shape[1]
    rows = [f"{word} ".encode() + struct.pack(f"<{dim}f", *row) + end for word, row in zip(words, vectors, strict=True)]
    return f"{len(words)} {dim}\n".encode() * header + b"".join(rows)


def encode_gensim_binary(words, vectors, header=True):
    return encode_binary(words, vectors, header, end=b"")


def build_archive(data=None):
    members = {"v/README.txt": b"2 2\nexample 0.1 0.2\n", "v/._v.txt": b"\0\5\26\7", "v/terms": b"Free to use.\n"}
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=1) as tar:
        for name, content in (members | ({"v/v.txt": data} if data else {})).items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def generate_table(rows, dim, seed=0):
    words = (WORDS + [f"词{row}" for row in range(rows)])[:rows]
    return words, np.random.default_rng(seed).normal(size=(rows, dim)).astype(np.float32)


@pytest.fixture
def read_vectors(tmp_path):
    def read_vectors(data, **options):
        (tmp_path / "vectors").write_bytes(data.encode() if isinstance(data, str) else data)
        return read_word_vectors(tmp_path / "vectors", **options)

    return read_vectors


@pytest.mark.parametrize("encode", [encode_text, encode_binary, encode_gensim_binary])
@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("compress", [bytes, gzip.compress, build_archive])
def test_round_trip(read_vectors, caplog, encode, header, compress):
    for seed, (rows, dim) in enumerate([(3, 2), (8, 5), (40, 200), (BATCH_ROWS + 1, 3)]):
        words, vectors = generate_table(rows, dim, seed)
        table = read_vectors(compress(encode(words, vectors, header)))
        assert table.words == words
        np.testing.assert_array_equal(table.vectors, vectors, strict=True)
        assert table.vectors.flags.writeable
    assert not caplog.records


@pytest.mark.parametrize("encode", [encode_binary, encode_gensim_binary])
@pytest.mark.parametrize("dim", [2, 3, 10, 50, 300])
def test_dimension_of_headerless_binary_is_detected(read_vectors, encode, dim):
    for seed in range(40):
        words, vectors = generate_table(1 + seed, dim, seed)
        np.testing.assert_array_equal(read_vectors(encode(words, vectors, header=False)).vectors, vectors)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("2 2\r\n北京 1 -0.5 \r\nNew York 2e-1 4 \r\n", "utf-8-sig"),
        ("\n2 2\r北京 1 -0.5\r\r New York 0.2 4", "utf-8"),
        ("北京\t1\t-0.5\n  \nNew York\t.2  +4\n\n", "utf-8-sig"),
        ("1 2\n北京 1 -0.5\nNew York 0.2 4\n", "gb18030"),
        ("2 2\n北京 1 -0.5\nNew York 0.2 4\n", "utf-16"),
    ],
)
def test_text_variants(read_vectors, text, encoding):
    table = read_vectors(text.encode(encoding), encoding=encoding.removesuffix("-sig"))
    assert table.words == ["北京", "New York"]
    np.testing.assert_allclose(table.vectors, [[1, -0.5], [0.2, 4]])


@pytest.mark.parametrize("encode", [encode_text, encode_binary])
def test_duplicate_word_keeps_first_row(read_vectors, encode):
    words, vectors = generate_table(BATCH_ROWS + 2, 2)
    words[2] = words[-1] = words[1]
    table = read_vectors(encode(words, vectors))
    assert table.words == words[:2] + words[3:-1]
    np.testing.assert_array_equal(table.vectors, np.delete(vectors, [2, -1], axis=0))


@pytest.mark.parametrize("encode", [encode_text, encode_binary])
def test_rows_past_the_limit_are_not_parsed(read_vectors, caplog, encode):
    words, vectors = generate_table(8, 4)
    assert read_vectors(encode(words, vectors)[:-30] + b"\xff", limit=3).words == words[:3]
    assert read_vectors(encode(words, vectors), limit=None).words == words
    assert not caplog.records


@pytest.mark.parametrize("encode", [encode_text, encode_binary])
def test_word_truncated_inside_character_is_skipped(read_vectors, caplog, encode):
    vectors = generate_table(4, 3)[1]
    data = encode(["北京", "长" * 33, "a长", "上海"], vectors).replace("长 ".encode(), "长".encode()[:2] + b" ")
    table = read_vectors(data)
    assert table.words == ["北京", "上海"]
    np.testing.assert_array_equal(table.vectors, vectors[[0, 3]])
    assert "vectors:3: skipped 2 row(s) whose word ends inside a character" in caplog.text


def test_space_is_valid_word(read_vectors):
    assert read_vectors("2 2\n  1 2\n北京 3 4\n").words == [" ", "北京"]


def test_fewer_rows_than_header_warns(read_vectors, caplog):
    assert read_vectors("999999999999 2\n北京 1 2\n", limit=None).words == ["北京"]
    assert "vectors:2: the file ends after 1 rows, and its header says 999999999999" in caplog.text


@pytest.mark.parametrize("line", [2, 3, BATCH_ROWS + 2])
@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (b"x 1 2", "expected 3 numbers after 'x', found 2"),
        (b"x 1 2 3 4", "expected 3 numbers after 'x', found 4"),
        (b"x", "expected 3 numbers after 'x', found 0"),
        (b"x one 2 3", "'one' is not a number"),
        (b"x 1 2,5 3", "'2,5' is not a number"),
        (b"x 1 2 3\0", r"'3\\x00' is not a number"),
        (b"x 1 NaN 3", "the vector of 'x' contains NaN"),
        (b"x 1 1e99 3", "the vector of 'x' contains NaN or infinity"),
        (b"\xb1\xb1 1 2 3", "bytes that are not valid utf-8"),
        (b"x 1 \xff 3", "bytes that are not valid utf-8"),
    ],
)
def test_corrupt_text_row_raises(read_vectors, line, row, cause):
    lines = encode_text(*generate_table(line + 1, 3)).split(b"\n")
    lines[line - 1] = row
    with pytest.raises(InputError, match=f"vectors:{line}: {cause}"):
        read_vectors(b"\n".join(lines))


BINARY = encode_binary(["a", "b", "c"], np.full((3, 4), 0.5))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "1: the file has no vectors"),
        (b"5 200\n", "1: the file has no vectors"),
        ("北京\n上海\n", "1: expected a word and 1 to 4096 numbers, not 0"),
        ("1 5000\n", "1: expected a word and 1 to 4096 numbers, not 5000"),
        ("a 1 2\n" + "b" * 300_000, "2: the line has 262144 characters or more"),
        ("a" + " 0.125" * 10 + "\nb" + " 0.125" * 9 + " 0.1", "2: the file is truncated inside this row"),
        ("北京 1 2\n".encode("utf-16"), "1: bytes that are not valid utf-8"),
        (BINARY[:-5], "4: expected a word and 4 binary numbers"),
        (BINARY.replace(b"b ", b"\xe5\x8c "), "3: bytes that are not valid utf-8"),
        (BINARY.replace(b"3 4", b"3 3"), "3: this word is corrupt, or the row before it does not have 3 numbers"),
        (encode_binary(["a", "b"], np.array([[1, 2], [3, np.nan]])), "3: the vector of 'b' contains NaN"),
        (bytes(range(256)), "1: this is neither word2vec text nor word2vec binary"),
        (b"PK\x03\x04", "1: only gzip and tar archives can be read"),
        (build_archive(), "1: the archive contains no word2vec file"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_corrupt_file_raises(read_vectors, data, message):
    with pytest.raises(InputError, match=f"vectors:{message}"):
        read_vectors(data)


@pytest.mark.parametrize("encode", [encode_text, encode_binary])
@pytest.mark.parametrize("compress", [gzip.compress, build_archive])
def test_truncated_archive_raises(read_vectors, encode, compress):
    data = compress(encode(*generate_table(1000, 200)))
    with pytest.raises(InputError, match=r"vectors:[89]\d\d: the archive is truncated"):
        read_vectors(data[: len(data) * 9 // 10])


@pytest.mark.parametrize(
    ("options", "message"), [({"limit": 0}, "at least 1"), ({"encoding": "x"}, "unknown encoding")]
)
def test_invalid_arguments(read_vectors, options, message):
    with pytest.raises(InputError, match=message):
        read_vectors("a 1 2\n", **options)


def test_tencent_sample(shared, read_vectors):
    data = (shared / "samples" / "vectors" / "Tencent_AILab_ChineseEmbedding_sample.txt").read_bytes()
    rows = [line.split() for line in data.decode().splitlines()[1:]]
    for table in read_vectors(data), read_vectors(build_archive(data)):
        assert table.words == [row[0] for row in rows]
        assert table.vectors.shape == (9, 200)
        np.testing.assert_array_equal(table.vectors, np.float32([list(map(float, row[1:])) for row in rows]))


def test_benchmark_runs():
    script = Path(__file__).parent.parent / "benchmarks" / "read_vectors.py"
    output = subprocess.check_output([sys.executable, script, "--rows", "50", "--form", "tar.gz"], text=True)
    assert "50 rows of 200" in output and "peak memory" in output
