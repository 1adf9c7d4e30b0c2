"""Reads the lines of a file or a pipe in constant memory."""

import codecs
import gzip
import io
import zlib
from collections import deque
from collections.abc import Iterator

from lebert.files_lebert import MAX_BYTES, InputError, build_encoding_error, detect_encoding

BLOCK_BYTES = 1 << 17


class LineReader:
    """Iterates over the decoded lines of `file`, with their terminators (LF, CRLF or CR).

    Args:
        file: A binary stream, which may be gzipped.
        name: The source, for error messages.
        encoding: A codec name. By default, it is detected for a seekable file, and is UTF-8 for a pipe.
    """

    def __init__(self, file: io.BufferedReader, name: str, encoding: str | None) -> None:
        self.file, self.name, self.encoding = file, name, encoding
        self._buffered_lines: deque[str] = deque()

    @property
    def may_block(self) -> bool:
        """Whether the next line requires another read, which blocks on a pipe until its writer sends more."""
        return not self._buffered_lines

    def __iter__(self) -> Iterator[str]:
        try:
            for lines in self._read_blocks():
                self._buffered_lines.extend(lines)
                while self._buffered_lines:
                    yield self._buffered_lines.popleft()
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{self.name}: corrupt gzip data ({error}); copy or download the file again") from None

    def _read_blocks(self) -> Iterator[list[str]]:
        stream = gzip.GzipFile(fileobj=self.file) if self.file.peek(2).startswith(b"\x1f\x8b") else self.file
        encoding = self.encoding or (self._detect_encoding(stream) if self.file.seekable() else "utf-8")
        # This decoder withholds a final CR until it knows whether LF follows.
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=False)
        partial_line, line_count, is_last = io.StringIO(newline=""), 0, False
        while not is_last:
            is_last = not (block := stream.read1(BLOCK_BYTES))
            try:
                text = decoder.decode(block, is_last)
            except UnicodeError as error:
                raise build_encoding_error(self.name, encoding, error, line_count + 1) from None
            partial_line.write(text if line_count or partial_line.tell() else text.removeprefix("\ufeff"))
            if partial_line.tell() > MAX_BYTES:
                raise InputError(f"{self.name}:{line_count + 1}: the line exceeds {MAX_BYTES:,} characters; split it")
            if is_last or "\n" in text or "\r" in text:
                partial_line.seek(0)
                lines, partial_line = partial_line.readlines(), io.StringIO(newline="")
                if not is_last and not lines[-1].endswith(("\n", "\r")):
                    partial_line.write(lines.pop())
                line_count += len(lines)
                yield lines

    def _detect_encoding(self, stream: io.BufferedIOBase) -> str:
        """Detect the encoding from the first block that is not plain ASCII, and rewind `stream`."""
        start, first_line = stream.tell(), 1
        while (block := stream.read(BLOCK_BYTES)) and block.isascii() and b"\0" not in block:
            first_line += block.count(b"\n")
        if block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            encoding = "utf-16"
        else:
            # The sample ends at a line terminator, so that it does not end within a character.
            while len(block) < MAX_BYTES and (rest := stream.readline(BLOCK_BYTES)):
                end = rest.find(b"\r") + 1
                block += rest[: end or None]
                if end or rest.endswith(b"\n"):
                    break
            encoding = detect_encoding(block, self.name, first_line)
        stream.seek(start)
        return encoding
