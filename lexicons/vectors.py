"""Streams word2vec files, text or binary, into one float32 table."""

import codecs
import gzip
import io
import logging
import os
import re
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from lebert.files_lebert import InputError, build_encoding_error, validate_encoding

logger = logging.getLogger(__name__)

MAX_DIMENSIONS = 4096
MAX_LINE_LENGTH = 1 << 18
MAX_WORD_BYTES = 1024
BATCH_ROWS = 1024
TRUNCATED_WORD = ""  # marks a row to skip

NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
HEADER = re.compile(r"[\ufeff\s]*(\d{1,18})[ \t]+(\d{1,18})[ \t]*(?:\r\n|[\r\n]|\Z)")
TEXT_ROW = re.compile(rf"[^\x00-\x08]{{1,{MAX_WORD_BYTES}}}?[ \t]{NUMBER}[ \t]+{NUMBER}(?!\S)")
WORD_AND_REST = re.compile(r"[ \t]*([^ \t\n]+)(.*)")
NOT_TEXT = re.compile(r"[\x00-\x08\x0e-\x1f\ufffd]")
UNDECODED_BYTE = re.compile(r"[\udc80-\udcff]")

# A row's line, its word, and its numbers as text or as little-endian float32.
Row = tuple[int, str, Any]


@dataclass
class WordVectors:
    words: list[str]
    vectors: np.ndarray  # (words, dim) float32


def read_word_vectors(
    path: str | os.PathLike[str], limit: int | None = 1_000_000, encoding: str = "utf-8"
) -> WordVectors:
    """Read a word2vec file, which may be gzipped or in a tar archive.

    Args:
        path: The file, in text or binary format, with or without a header.
        limit: The maximum number of rows, or None for all. Later rows are not parsed.
        encoding: The encoding of the words.

    Returns:
        The words and their vectors. A duplicate word keeps its first row.
    """
    if limit is not None and limit < 1:
        raise InputError(f"{path}: the row limit must be at least 1, not {limit}")
    validate_encoding(str(path), encoding)
    reader = _VectorReader(path, encoding)
    try:
        with ExitStack() as files:
            return reader.read_vectors(reader.open_stream(files), limit)
    except (EOFError, zlib.error, gzip.BadGzipFile, tarfile.TarError) as error:
        raise reader.build_error(f"the archive is truncated or corrupt ({error}); download it again") from None
    except UnicodeError:
        raise reader.build_decode_error() from None


class _PeekableStream(io.RawIOBase):
    """A stream whose `prefix` can be inspected without seeking, which pipes and streamed archives do not support."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream
        self.prefix: bytes = stream.read(MAX_LINE_LENGTH)
        self.unread = io.BytesIO(self.prefix)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self.unread.readinto(buffer) or self.stream.readinto1(buffer)


class _VectorReader:
    """Parses one file. In a binary file, the header and each row count as a line."""

    def __init__(self, path: str | os.PathLike[str], encoding: str) -> None:
        self.path, self.encoding = path, encoding
        self.line = 1
        self.dim = 0
        self.truncated_word_lines: list[int] = []

    def build_error(self, message: str, line: int | None = None) -> InputError:
        return InputError(f"{self.path}:{line or self.line}: {message}")

    def build_decode_error(self) -> InputError:
        return build_encoding_error(str(self.path), self.encoding, None, self.line, "--word_vectors_encoding")

    def open_stream(self, files: ExitStack) -> _PeekableStream:
        stream = _PeekableStream(files.enter_context(Path(self.path).open("rb")))  # noqa: SIM115
        if stream.prefix.startswith(b"\x1f\x8b"):
            stream = _PeekableStream(files.enter_context(gzip.GzipFile(fileobj=stream)))
        if re.match(rb"PK\x03\x04|BZh\d1AY|\xfd7zXZ|7z\xbc\xaf|Rar!\x1a", stream.prefix):
            raise self.build_error("only gzip and tar archives can be read; extract this one first")
        if stream.prefix[257:262] != b"ustar":
            return stream
        archive = files.enter_context(tarfile.open(fileobj=stream, mode="r|"))  # noqa: SIM115
        for member in archive:
            if member.isfile() and not PurePosixPath(member.name.lower()).name.startswith(("readme", ".")):
                stream = _PeekableStream(archive.extractfile(member))
                line = stream.prefix.decode(self.encoding, "replace").lstrip().partition("\n")[0]
                if HEADER.match(line) or TEXT_ROW.match(line) or self.detect_binary_dimension(stream.prefix):
                    return stream
        raise self.build_error("the archive contains no word2vec file")

    def read_vectors(self, stream: _PeekableStream, limit: int | None) -> WordVectors:
        prefix = stream.prefix.decode(self.encoding, "replace")
        if prefix.startswith("\ufffd\ufffd") and stream.prefix.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise self.build_decode_error()
        header = HEADER.match(prefix)
        if header:
            self.set_dimension(int(header[2]))
        first_lines = prefix[header.end() if header else 0 :].split("\n", 5)[:5]
        is_binary = not any(map(TEXT_ROW.match, first_lines)) and bool(NOT_TEXT.search(prefix))
        rows = self.iter_binary_rows(stream, bool(header)) if is_binary else self.iter_text_rows(stream, bool(header))
        table, row_count = self.build_table(islice(rows, limit), is_binary)
        if header and row_count != limit and row_count < int(header[1]):
            message = "%s:%d: the file ends after %d rows, and its header says %s; it may be truncated"
            logger.warning(message, self.path, self.line - 1, row_count, header[1])
        if lines := self.truncated_word_lines:
            message = "%s:%d: skipped %d row(s) whose word ends inside a character (the first is here)"
            logger.warning(message, self.path, lines[0], len(lines))
        return table

    def decode_word(self, data: bytes) -> str:
        """Return `TRUNCATED_WORD` if `data` ends inside a character: the original tool cuts words at a byte count."""
        with suppress(UnicodeDecodeError):
            return data.decode(self.encoding)
        # An incremental decoder raises for invalid bytes, but not for an incomplete last character.
        if not codecs.getincrementaldecoder(self.encoding)().decode(data):
            raise self.build_decode_error()
        self.truncated_word_lines.append(self.line)
        return TRUNCATED_WORD

    def set_dimension(self, dim: int) -> None:
        if not 0 < dim <= MAX_DIMENSIONS:
            raise self.build_error(f"expected a word and 1 to {MAX_DIMENSIONS} numbers, not {dim}")
        self.dim = dim

    def build_table(self, rows: Iterator[Row], is_binary: bool) -> tuple[WordVectors, int]:
        words: dict[str, None] = {}
        # Grows in place, so the table is never copied and the header's row count is not needed.
        table = bytearray()
        row_count = 0
        while batch := list(islice(rows, BATCH_ROWS)):
            if is_binary:
                values = np.frombuffer(b"".join(row[2] for row in batch), "<f4").reshape(-1, self.dim)
            else:
                values = self.parse_batch(batch)
            is_finite = np.isfinite(values).all(axis=1)
            if not is_finite.all():
                line, word, _ = batch[int(is_finite.argmin())]
                raise self.build_error(
                    f"the vector of {word!r} contains NaN or infinity; correct or delete the row", line
                )
            is_new = []
            for _, word, _ in batch:
                is_new.append(word != TRUNCATED_WORD and word not in words)
                words[word] = None
            table += values[is_new].astype(np.float32, copy=False).tobytes()
            row_count += len(batch)
        words.pop(TRUNCATED_WORD, None)
        if not words:
            raise self.build_error("the file has no vectors", 1)
        return WordVectors(list(words), np.frombuffer(table, np.float32).reshape(-1, self.dim)), row_count

    def iter_text_rows(self, stream: _PeekableStream, skip_header: bool) -> Iterator[Row]:
        with io.TextIOWrapper(io.BufferedReader(stream), self.encoding, "surrogateescape") as lines:
            while text := lines.readline(MAX_LINE_LENGTH):
                if len(text) == MAX_LINE_LENGTH:
                    raise self.build_error(f"the line has {MAX_LINE_LENGTH} characters or more")
                if row := WORD_AND_REST.match(text.removeprefix("\ufeff") if self.line == 1 else text):
                    if text.startswith("  ") and not skip_header and len(text.split()) == self.dim:
                        yield self.build_text_row(" ", text, is_terminated=text.endswith("\n"))
                    elif not skip_header:
                        yield self.build_text_row(row[1], row[2], is_terminated=text.endswith("\n"))
                    skip_header = False
                self.line += 1

    def build_text_row(self, word: str, numbers: str, is_terminated: bool) -> Row:
        if UNDECODED_BYTE.search(word):
            word = self.decode_word(word.encode(self.encoding, "surrogateescape"))
        if not self.dim:
            self.set_dimension(len(_split_off_word(word, numbers)[1]))
        if not is_terminated and _is_last_number_truncated(numbers.split()):
            raise self.build_error("the file is truncated inside this row; download it again")
        return self.line, word, numbers

    def parse_batch(self, batch: list[Row]) -> np.ndarray:
        """Parse all rows at once, or else one by one, which also completes the words with spaces in `batch`."""
        values = _parse_numbers([row[2] for row in batch])
        if values is not None and values.shape == (len(batch), self.dim):
            return values
        vectors = []
        for index, (line, start, rest) in enumerate(batch):
            word, numbers = _split_off_word(start, rest, self.dim)
            if UNDECODED_BYTE.search(word + rest):
                self.line = line
                raise self.build_decode_error()
            if len(numbers) != self.dim:
                cause = f"expected {self.dim} numbers after {word[:20]!r}, found {len(numbers)}"
                raise self.build_error(f"{cause}; the row is corrupt or truncated, so correct or delete it", line)
            if (vector := _parse_numbers([" ".join(numbers)])) is None:
                invalid = next(number for number in numbers if _parse_numbers([number]) is None)
                raise self.build_error(f"{invalid[:20]!r} is not a number; correct or delete the row", line)
            batch[index] = line, word, rest
            vectors.append(vector)
        return np.concatenate(vectors)

    def iter_binary_rows(self, source: _PeekableStream, skip_header: bool) -> Iterator[Row]:
        stream = io.BufferedReader(source)
        if skip_header:
            stream.readline()
            self.line += 1
        elif dimension := self.detect_binary_dimension(source.prefix):
            self.set_dimension(dimension)
        else:
            raise self.build_error("this is neither word2vec text nor word2vec binary; convert the vectors")
        size, data = 4 * self.dim, b""
        while data := data + stream.read(max(MAX_WORD_BYTES + size + 2 - len(data), 0)):
            # The original tool ends each row with a line feed, and gensim does not.
            word, space, rest = data.lstrip(b"\n").partition(b" ")
            if not word and not space:
                data = b""
                continue
            if len(word) > MAX_WORD_BYTES or not word or len(rest) < size:
                raise self.build_error(f"expected a word and {self.dim} binary numbers")
            text = self.decode_word(word)
            if "\0" in text:
                raise self.build_error(f"this word is corrupt, or the row before it does not have {self.dim} numbers")
            yield self.line, text, rest[:size]
            data = rest[size:]
            self.line += 1

    def detect_binary_dimension(self, prefix: bytes) -> int | None:
        """Return the smallest dimension at which each of the first rows starts with a valid word."""

        def is_valid_row_size(size: int) -> bool:
            index = 0
            for _ in range(12):
                space = prefix.find(b" ", index, index + MAX_WORD_BYTES)
                if space <= index or NOT_TEXT.search(prefix[index:space].decode(self.encoding, "replace")):
                    return False
                index = space + 1 + size
                index += prefix[index : index + 1] == b"\n"
                if index == len(prefix):
                    break
            return index <= len(prefix)

        is_binary = NOT_TEXT.search(prefix.decode(self.encoding, "replace")[:-1])
        return next((dim for dim in range(1, MAX_DIMENSIONS + 1) if is_binary and is_valid_row_size(4 * dim)), None)


def _parse_numbers(rows: list[str]) -> np.ndarray | None:
    try:
        return np.loadtxt(rows, np.float32, comments=None, ndmin=2) if rows[0].strip() else None
    except ValueError:
        return None


def _split_off_word(start: str, rest: str, dim: int = 0) -> tuple[str, list[str]]:
    """Return the word and the numbers. Leading non-numeric tokens are part of the word, as in `New York`."""
    tokens = rest.split()
    index = 0
    while index < len(tokens) - max(dim, 1) and _parse_numbers([tokens[index]]) is None:
        index += 1
    return " ".join([start, *tokens[:index]]), tokens[index:]


def _is_last_number_truncated(numbers: list[str]) -> bool:
    """Most tools write a fixed number of decimals, which distinguishes truncation from a missing final line feed."""
    decimals = [len(number.partition(".")[2]) for number in numbers]
    return len(decimals) >= 10 and len(set(decimals[:-1])) == 1 and decimals[-1] < decimals[0]
