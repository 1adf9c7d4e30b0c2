"""Text file input shared by all readers: decoding, line splitting, CSV rows and header detection."""

import csv
import gzip
import io
import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.util import find_spec, module_from_spec
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

FORMAT_VERSION = 2
# Applies after decompression too, so that a small gzip file cannot exhaust memory.
MAX_BYTES = 512 * 2**20
MAX_TITLE_LINES = 10
ZIP_SIGNATURE = b"PK\x03\x04"
DETECTED_ENCODINGS = ["utf_16", "gb18030", "cp950"]


class InputError(ValueError):
    """Invalid user input: a file, an option or a saved model. Commands print it as one line, without a traceback."""


def check_format_version(version: int) -> None:
    """Refuse a saved model or tokenizer whose `version` is newer than this code."""
    if version > FORMAT_VERSION:
        problem = f"this model was saved in format version {version}, and this code reads up to {FORMAT_VERSION}"
        raise InputError(f"{problem}; upgrade lebert")


def read_text(path: str | os.PathLike[str], encoding: str | None = None) -> str:
    """Read a text file, which may be gzipped.

    Args:
        path: The file, of at most `MAX_BYTES` after decompression.
        encoding: A codec name. By default UTF-8, UTF-16, GB18030 or Big5, detected from the content.

    Returns:
        The text without its byte-order mark. Line terminators are unchanged.
    """
    return decode_text(read_bytes(path), str(path), encoding)


def read_bytes(path: str | os.PathLike[str], max_bytes: int | None = None) -> bytes:
    """Return the content of `path`, decompressed if it is gzipped. `max_bytes` replaces the limit `MAX_BYTES`."""
    max_bytes = max_bytes or MAX_BYTES
    buffer = io.BytesIO()
    try:
        with Path(os.fspath(path)).open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
            size = os.fstat(file.fileno()).st_size
            while max(size, buffer.tell()) <= max_bytes:
                if not buffer.write(stream.read(1 << 20)):
                    return buffer.getvalue()
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path}: corrupt gzip data ({error}); copy or download the file again") from None
    except OSError as error:
        raise type(error)(f"{path}: {error.strerror}") from None
    raise InputError(f"{path}: more than the limit of {max_bytes // 2**20} MiB of text; split the file")


def decode_text(data: bytes, name: str, encoding: str | None = None) -> str:
    """Decode `data` as `read_text` does. `name` identifies the source in error messages."""
    validate_encoding(name, encoding)
    try:
        return data.decode(encoding or detect_encoding(data, name)).removeprefix("\ufeff")
    except UnicodeError as error:
        raise build_encoding_error(name, encoding, error) from None


def detect_encoding(data: bytes, name: str, first_line: int = 1) -> str:
    """Return the codec of `data`, which starts at line `first_line` of the source `name`, or raise `InputError`."""
    if data.startswith(ZIP_SIGNATURE):
        raise InputError(f"{name}: a zip archive or a spreadsheet, not text; extract it, or save it as CSV")
    try:
        data.decode()
        return "utf-8"
    except UnicodeError as error:
        encoding_error = build_encoding_error(name, None, error, first_line)
    # In a try block, so that transformers loads a saved model on a machine without the library.
    try:
        from charset_normalizer import from_bytes
    except ImportError:
        raise InputError(f"{encoding_error}, or run `pip install charset-normalizer`") from None
    # The library counts markup and tags as decoding noise, so the threshold is above its default.
    best, second, *_ = *from_bytes(data, cp_isolation=DETECTED_ENCODINGS, threshold=0.5), None, None
    if best is None:
        raise InputError(f"{encoding_error} (the file is not UTF-16, GB18030 or Big5 either)")
    if second and abs(best.chaos - second.chaos) < 0.01 and abs(best.coherence - second.coherence) < 0.02:
        raise InputError(f"{encoding_error} (the file is too short to distinguish gbk from big5)")
    return best.encoding


def validate_encoding(name: str, encoding: str | None) -> None:
    """Raise `InputError` for the source `name` unless `encoding` is None or a text encoding."""
    try:
        "".encode(encoding or "utf-8")
    except LookupError:
        raise InputError(f"{name}: unknown encoding {encoding!r}; try utf-8, utf-16, gb18030 or big5") from None


def build_encoding_error(
    name: str, encoding: str | None, error: UnicodeError | None = None, first_line: int = 1, option: str = "--encoding"
) -> InputError:
    """Build the error for bytes that `encoding` (by default UTF-8) cannot decode.

    Args:
        name: The file or stream.
        encoding: The encoding that the user set, if any.
        error: The decoder's exception. The line terminators before its position are added to `first_line`.
        first_line: The line number at which the decoder's input starts.
        option: The flag that sets the encoding.
    """
    if isinstance(error, UnicodeDecodeError):
        prefix = error.object[: error.start].decode(encoding or "utf-8", "replace")
        first_line += normalize_line_ends(prefix).count("\n")
    cause = f"bytes that are not valid {encoding or 'UTF-8'}"
    return InputError(f"{name}:{first_line}: {cause}; correct the line, or set the encoding with {option}")


def normalize_line_ends(text: str) -> str:
    """Replace CRLF and CR with LF."""
    # CR CR LF is what Python's csv module writes on Windows without newline="".
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def split_lines(text: str) -> list[str]:
    """Split `text` at LF, CRLF and CR. A final line terminator adds no empty line.

    Unlike in `str.splitlines`, U+2028, U+0085 and form feeds are ordinary characters.
    """
    lines = normalize_line_ends(text).split("\n")
    if not lines[-1]:
        lines.pop()
    return lines


@cache
def _load_private_csv_module() -> ModuleType:
    """Load a second instance of the csv module's parser, whose field size limit is not the process-wide one."""
    spec = find_spec("_csv")
    assert spec and spec.loader
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(MAX_BYTES)
    return module


def iter_csv_rows(
    lines: Iterable[str], name: str, first_line: int = 1, **dialect: str | int | None
) -> Iterator[tuple[int, list[str]]]:
    """Parse CSV strictly, with cells of any length.

    Args:
        lines: The lines, with or without terminators.
        name: The source, for error messages.
        first_line: The line number of the first item of `lines`.
        dialect: Formatting parameters of `csv.reader`, such as `delimiter`.

    Yields:
        The line number at which each row starts, and its cells.
    """
    module = _load_private_csv_module()
    terminated_lines = (text if text.endswith(("\r", "\n")) else text + "\n" for text in lines)
    reader = module.reader(terminated_lines, strict=True, **dialect)
    line = first_line
    try:
        for cells in reader:
            yield line, cells
            line = first_line + reader.line_num
    except module.Error as error:
        raise InputError(f"{name}:{line}: invalid CSV ({error}); check the quotation marks") from None


def convert_workbook(data: bytes, name: str) -> str:
    """Return the one visible, non-empty sheet of the .xlsx file `data` as TSV. `name` is for error messages."""
    # In a try block, so that transformers loads a saved model on a machine without the library.
    try:
        from openpyxl import load_workbook
    except ImportError:
        raise InputError(f"{name}: reading .xlsx needs `pip install openpyxl`; or save the sheet as CSV") from None
    sheets = {}
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise ValueError(f"more than the limit of {MAX_BYTES // 2**20} MiB after decompression")
        for sheet in load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # some programs store wrong ones, and openpyxl would stop there
            output = io.StringIO()
            if sheet.sheet_state == "visible":
                csv.writer(output, delimiter="\t").writerows(sheet.iter_rows(values_only=True))
            if output.getvalue().strip('\t\r\n "'):
                sheets[sheet.title] = output.getvalue()
    # XML parsers raise subclasses of SyntaxError.
    except (zipfile.BadZipFile, zlib.error, KeyError, OSError, SyntaxError, TypeError, ValueError) as error:
        raise InputError(f"{name}: cannot be read as an .xlsx workbook ({error}); save it as .xlsx or CSV") from None
    if len(sheets) > 1:
        raise InputError(f"{name}: several sheets have content ({', '.join(sheets)}); hide or delete all but one")
    return next(iter(sheets.values()), "")


class Header(NamedTuple):
    """A line that may name the columns of a table. The lines above it are then the title."""

    line: int
    delimiter: str
    names: list[str]
    next_lines: list[str]  # the first non-empty lines below it
    starts_block: bool  # no line, or an empty one, precedes it


def iter_header_candidates(lines: Iterable[str], delimiters: str) -> Iterator[Header]:
    """Yield the non-empty lines that at most `MAX_TITLE_LINES` others precede.

    Each is split at the first of `delimiters` that it contains. A space stands for any run of whitespace.
    """
    top = list(islice((item for item in enumerate(lines, 1) if item[1].strip(" \t,;")), MAX_TITLE_LINES + 1))
    for index, (line, text) in enumerate(top):
        delimiter = next(filter(text.strip().__contains__, delimiters), delimiters[0])
        names = [cell.strip().strip('"').strip() for cell in text.split(None if delimiter == " " else delimiter)]
        starts_block = index == 0 or line > top[index - 1][0] + 1
        yield Header(line, delimiter, names, [text for _, text in top[index + 1 :]], starts_block)
