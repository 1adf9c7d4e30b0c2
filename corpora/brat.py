"""brat's standoff format: each text in a `.txt` file, and its spans in the `.ann` file of the same name."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path

from ..files_lebert import InputError, decode_text, read_bytes, split_lines
from .context import ParseContext, RawExample, RawSpan, format_value
from .inline import detect_markup
from .layouts import parse_offset
from .offsets import build_span
from .streaming import BATCH_LENGTH, MAX_CORPUS_BYTES, MAX_RECORD_LENGTH, build_length_error

_SPAN = re.compile(r"T\S*\s+(?P<label>\S+)\s+(?P<offsets>\d+\s+\d+(?:;\d+\s+\d+)*)(?:[\t ](?P<word>.*))?")
# Relations, events, attributes, normalizations, notes and equivalences.
_OTHER_ANNOTATION = re.compile(r"([REAMN#]\d*|\*)\s")
_ESCAPE = re.compile("_x([0-9A-F]{4,5})_")


def escape_label(label: str) -> str:
    """Return a type name that brat's configuration accepts, with other characters as `_xHHHH_`. Reading reverses it."""
    return re.sub(r"[^a-zA-Z0-9_-]|_(?=x[0-9A-F]{4})|^-", lambda match: f"_x{ord(match[0]):04X}_", label)


def is_brat_file(path: Path) -> bool:
    """Return whether `path` is one of a `.txt` and `.ann` pair, and not YEDDA's output, which has the same suffix."""
    annotations = _find_sibling(path, ".ann") if path.is_file() and _get_suffix(path) in (".ann", ".txt") else None
    if not annotations or not _find_sibling(path, ".txt"):
        return False
    lines = split_lines(read_bytes(annotations, MAX_CORPUS_BYTES)[:BATCH_LENGTH].decode("utf-8-sig", "replace"))
    return any(map(_SPAN.match, lines)) or detect_markup(lines) != "yedda"


def _get_suffix(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).suffix


def _find_sibling(path: Path, suffix: str) -> Path | None:
    name = Path(path.name.removesuffix(".gz")).stem + suffix
    return next((file for file in (path.with_name(name), path.with_name(f"{name}.gz")) if file.is_file()), None)


def read_brat(context: ParseContext, encoding: str | None) -> Iterator[RawExample]:
    """Read the directory `context.name` recursively in natural sort order, or the one document that it names."""
    source = Path(context.name)
    if not source.exists():
        raise FileNotFoundError(f"{source}: No such file or directory")
    paths = source.rglob("*") if source.is_dir() else [_find_sibling(source, ".txt") or source]
    files = [file for file in paths if file.is_file() and not file.name.startswith(".")]
    if not any(_find_sibling(file, ".ann") for file in files):
        raise context.build_error("", "no brat .ann files with their .txt files; for other formats, pass one file")
    for file in sorted(files, key=lambda file: re.sub(r"\d+", lambda number: number[0].zfill(20), str(file))):
        if _get_suffix(file) == ".ann" and not _find_sibling(file, ".txt"):
            raise FileNotFoundError(f"{file}: its text is missing; put the .txt file in the same directory")
        if _get_suffix(file) == ".txt":
            annotations = _find_sibling(file, ".ann")
            path = annotations or file
            location = str(path).removeprefix(str(source)) if source.is_dir() else f" ({path.name})" * (path != source)
            if annotations:
                lines = split_lines(_read_file(annotations, encoding).removeprefix("\ufeff"))
                example = _parse_document(location, _read_file(file, encoding), lines, context)
                yield example._replace(fields={"file": str(file.relative_to(source)) if source.is_dir() else file.name})
            else:
                context.add_warning(location, "text{s} without an .ann file skipped")


def _read_file(path: Path, encoding: str | None) -> str:
    """Return the text with its UTF-8 byte-order mark, if any, which brat counts as a character."""
    data = read_bytes(path, MAX_CORPUS_BYTES)
    text = "\ufeff" * data.startswith(codecs.BOM_UTF8) + decode_text(data, str(path), encoding)
    if len(text) > MAX_RECORD_LENGTH:
        raise build_length_error("", ParseContext(str(path)), "file")
    return text


def _parse_document(location: str, text: str, lines: list[str], context: ParseContext) -> RawExample:
    for line_number, line in enumerate(lines, 1):
        if (match := _SPAN.fullmatch(line)) and ";" in match["offsets"]:
            context.add_warning(f"{location}:{line_number}", "discontinuous span{s} read as one span per fragment")
    errors = []
    # Git and editors change line terminators and byte-order marks after annotation. The quotes select the version.
    unix_text = text.replace("\r\n", "\n")
    for version in dict.fromkeys([text, text.removeprefix("\ufeff"), unix_text, unix_text.removeprefix("\ufeff")]):
        try:
            shift = int(version.startswith("\ufeff"))
            spans = _iter_spans(location, version, lines, context)
            shifted = [RawSpan(max(span.start - shift, 0), span.end - shift, span.label) for span in spans]
            return RawExample(location, version[shift:], shifted)
        except InputError as error:
            errors.append(error)
    raise errors[0]


def _iter_spans(location: str, text: str, lines: list[str], context: ParseContext) -> Iterator[RawSpan]:
    for line_number, line in enumerate(lines, 1):
        if line.strip() and not _OTHER_ANNOTATION.match(line):
            try:
                yield from _parse_fragments(text, line)
            except InputError as error:
                raise context.build_error(f"{location}:{line_number}", str(error)) from None


def _parse_fragments(text: str, line: str) -> list[RawSpan]:
    if not (match := _SPAN.fullmatch(line)):
        raise InputError(f"expected a span such as 'T1<tab>PER 0 3<tab>陈立新', found {format_value(line)}")
    pairs = (fragment.split() for fragment in match["offsets"].split(";"))
    label = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), match["label"])
    spans = [build_span(text, parse_offset(start), parse_offset(end), label) for start, end in pairs]
    covered = " ".join(text[span.start : span.end] for span in spans)
    if match["word"] and "".join(covered.split()) != "".join(match["word"].split()):
        raise InputError(f"the span covers {format_value(covered)}, not {format_value(match['word'])}")
    return spans
