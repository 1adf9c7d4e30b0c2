"""Tags the text of one request with its word list, and renders the result as HTML."""

import re
from collections.abc import Iterator

from jinja2 import Environment, PackageLoader, StrictUndefined

from lebert.corpora.examples import Span, to_span_record
from lebert.demo.word_list import LIST_NAME, describe_entries, parse_entries
from lebert.features_lebert import NamedWordList
from lebert.files_lebert import InputError
from lebert.inference_lebert import Tagger

MAX_TEXT_CHARS = 10_000
MAX_LIST_CHARS = 1_000_000
MAX_TABLE_ROWS = 100
GOLDEN_ANGLE = 137.5  # in degrees; gives distinct hues for any number of labels

_templates = Environment(loader=PackageLoader("lebert.demo", "."), autoescape=True, undefined=StrictUndefined)


def render_result(tagger: Tagger, text: str | None, words: str | None, label: str | None, force: bool) -> str:
    """Return the HTML fragment for `text`, or for an input error. `label` and `force` apply to all of `words`."""
    text, word_list, notices = text or "", words or "", list[str]()  # Gradio sends None for an untouched box
    try:
        _validate_length("The text", text, MAX_TEXT_CHARS, "shorten it, or use lebert tag")
        _validate_length("The word list", word_list, MAX_LIST_CHARS, "shorten it, or start the demo with --words")
        entries = parse_entries(word_list, tagger.tokenizer.labels, notices)
        explanation = tagger.explain(text, words=NamedWordList(LIST_NAME, entries), label=label or None, force=force)
    except InputError as error:
        return _render_template(error=_format_message(str(error)))
    spans, removed = (list(map(to_span_record, explanation[key])) for key in ("spans", "removed"))
    lines = describe_entries(tagger, text, entries, label)
    return _render_template(
        text=text,
        spans=spans,
        removed=removed,
        notices=map(_format_message, notices),
        segments=_split_at_spans(text, spans),
        line_count=len(lines),
        occurring_count=sum(line.occurs for line in lines),
        lines=sorted(sorted(lines, key=lambda line: not line.occurs)[:MAX_TABLE_ROWS], key=lambda line: line.line),
        force=force,
        task=tagger.config.task,
        hues={name: (210 + index * GOLDEN_ANGLE) % 360 for index, name in enumerate(tagger.tokenizer.labels)},
    )


def _validate_length(subject: str, text: str, max_length: int, advice: str) -> None:
    if len(text) > max_length:
        raise InputError(f"{subject} has {len(text):,} characters, and the limit is {max_length:,}; {advice}")


def _format_message(message: str) -> str:
    return re.sub(rf"^{LIST_NAME}:(\d+)", rf"{LIST_NAME}, line \1", message)


def _split_at_spans(text: str, spans: list[Span]) -> Iterator[tuple[str, Span | None]]:
    """Yield each span with the untagged text before it, and then the remaining text with None."""
    for offset, span in zip([0, *(span["end"] for span in spans)], [*spans, None], strict=True):
        yield text[offset : span["start"] if span else None], span


def _render_template(error: str | None = None, **context: object) -> str:
    html = _templates.get_template("result.html").render(context, error=error)
    # A lone surrogate, such as a truncated emoji, has no UTF-8 encoding, so the response would never be sent.
    return html.encode(errors="xmlcharrefreplace").decode()
