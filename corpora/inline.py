"""Inline markup, one text per line: BosonNLP's `{{label:text}}` and YEDDA's `[@text#label*]`."""

import re
from collections.abc import Iterator

from .context import ParseContext, RawExample, RawSpan
from .streaming import iter_lines

# Each matches an opening or a closing marker, one of which has the label. Markers may nest.
MARKERS = {
    "boson": re.compile(r"(?P<open>\{\{(?P<label>[^\W\d][\w.-]*):)|\}\}"),
    "yedda": re.compile(r"(?P<open>\[[@$])|#(?P<label>[^#\[\]*]+)\*\]"),
}
_SPANS = {
    "boson": re.compile(r"\{\{[^\W\d][\w.-]*:[^{}\n]+\}\}"),
    "yedda": re.compile(r"\[[@$][^\[\n]+#[^#\[\]*\n]+\*\]"),
}


def detect_markup(lines: list[str]) -> str | None:
    """Return the key in `MARKERS` of the first complete span in `lines`, if any."""
    return next((name for line in lines for name, pattern in _SPANS.items() if pattern.search(line)), None)


def read_markup(text: str, context: ParseContext, markup: str) -> Iterator[RawExample]:
    """Read each non-empty line as a text. `markup` is a key in `MARKERS`."""
    context.source_task = "ner" if context.task is None else None
    for line_number, line in enumerate(iter_lines(text, context), 1):
        if line.strip():
            yield _parse_line(line_number, line.strip(), markup, context)


def _parse_line(line_number: int, line: str, markup: str, context: ParseContext) -> RawExample:
    parts, spans = [], []
    open_spans: list[tuple[int, str | None]] = []
    position = length = 0
    for match in MARKERS[markup].finditer(line):
        if not match["open"] and not open_spans:
            if match["label"]:
                raise context.build_error(line_number, f"the marker {match[0]!r} closes no span; correct the markup")
            continue
        parts.append(line[position : match.start()])
        position, length = match.end(), length + len(parts[-1])
        if match["open"]:
            open_spans.append((length, match["label"]))
        else:
            start, label = open_spans.pop()
            spans.append(RawSpan(start, length, (label or match["label"]).strip()))
    if open_spans:
        raise context.build_error(line_number, f"a {markup} span is not closed on this line; correct the markup")
    return RawExample(line_number, "".join(parts) + line[position:], spans)
