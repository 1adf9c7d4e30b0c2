"""Finds the input files, and reads their records in batches."""

import io
import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, cast

from lebert.files_lebert import InputError, validate_encoding

from .formats import READERS, Record, validate_text_field
from .lines import LineReader

logger = logging.getLogger(__name__)

STDIN = "-"
FORMAT_BY_SUFFIX = {
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "jsonl"),
    **{".csv": "csv", ".tsv": "tsv", ".parquet": "parquet"},
}
DOCUMENT_SUFFIXES = (".txt", ".md")
MAX_BATCH_RECORDS, MAX_BATCH_CHARS = 4096, 1 << 17


class InputFile(NamedTuple):
    name: str
    format: str
    size: int | None  # in bytes; None for a pipe


def find_input_files(names: Sequence[str], input_format: str | None) -> list[InputFile]:
    """Expand directories in `names`, and give each file `input_format`, or by default the format of its extension."""
    files = []
    for name in names:
        path = Path(name)
        if name == STDIN:
            files.append(InputFile(name, input_format or "text", None))
        elif path.is_dir():
            files += _list_directory(path, input_format)
        elif path.exists():
            size = path.stat().st_size if path.is_file() else None
            files.append(InputFile(name, input_format or FORMAT_BY_SUFFIX.get(_get_suffix(path), "text"), size))
        else:
            raise FileNotFoundError(f"{name}: no such file or directory")
    if all(file.size == 0 for file in files):
        raise InputError(f"{files[0].name}: the file is empty")
    return files


def _get_suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _list_directory(directory: Path, input_format: str | None) -> list[InputFile]:
    def raise_error(error: OSError) -> None:
        raise error

    formats = FORMAT_BY_SUFFIX | dict.fromkeys(DOCUMENT_SUFFIXES, "document")
    files, skipped_paths = [], []
    for parent, subdirectories, file_names in directory.walk(on_error=raise_error):
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        for path in (parent / name for name in sorted(file_names) if not name.startswith(".")):
            if path.is_file() and (file_format := input_format or formats.get(_get_suffix(path))):
                files.append(InputFile(str(path), file_format, path.stat().st_size))
            else:
                skipped_paths.append(path)
    if not files:
        raise InputError(f"{directory}: no file has one of the extensions {', '.join(formats)}; set --input_format")
    if skipped_paths:
        logger.warning("skipped %d path(s) of unknown format, such as %s", len(skipped_paths), skipped_paths[0])
    return files


@dataclass
class RecordReader:
    """Reads the text of each record from the field `text_field`. `bytes_read` counts input for a progress bar."""

    text_field: str = "text"
    encoding: str | None = None
    bytes_read: int = 0

    def __post_init__(self) -> None:
        validate_encoding("--encoding", self.encoding)

    def read_batches(self, files: Sequence[InputFile]) -> Iterator[list[Record]]:
        """Yield the records of `files` in order, in batches of bounded size."""
        batch, char_count = [], 0
        for file in files:
            for record in self._read_file(file):
                batch.append(record)
                char_count += len(record.text)
                if record.ends_batch or len(batch) == MAX_BATCH_RECORDS or char_count >= MAX_BATCH_CHARS:
                    yield batch
                    batch, char_count = [], 0
        if batch:
            yield batch

    def _read_file(self, file: InputFile) -> Iterator[Record]:
        if file.size == 0 and file.format != "document":
            return
        name, start = "standard input" if file.name == STDIN else file.name, self.bytes_read
        stdin = cast(io.BufferedReader, getattr(sys.stdin, "buffer", None))
        with nullcontext(stdin) if file.name == STDIN else Path(file.name).open("rb") as stream:
            for record in READERS[file.format](LineReader(stream, name, self.encoding), self.text_field):
                validate_text_field(record)
                if file.size and record.ends_batch:
                    self.bytes_read = start + stream.tell()
                yield record
        self.bytes_read = start + (file.size or 0)
