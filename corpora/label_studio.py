"""Label Studio's JSON export."""

import re
from collections.abc import Mapping
from typing import Any

from ..files_lebert import InputError
from .context import ParseContext, format_value
from .fields import find_field, get_text_fields
from .layouts import Record, SpanFields, iter_span_fields

_UPLOAD_PATH = re.compile(r"/data/(upload|local-files)/")
_URL = re.compile(r"[a-z][a-z0-9-]*://\S+")


def parse_task(task: Record, context: ParseContext) -> tuple[str, list[SpanFields]] | None:
    """Return the name of the text field and the spans of `task`, or None if it is unlabelled."""
    texts = {name: value for name, value in task["data"].items() if isinstance(value, str)}
    name = find_field(texts, [context.text_field or "text", *get_text_fields(context)])
    if name is None and (len(texts) != 1 or context.text_field):
        raise InputError(f"no text among the data fields {format_value(list(texts))}; set --text_field")
    try:
        submitted = [
            item for item in task.get("annotations", task.get("completions", [])) if not item.get("was_cancelled")
        ]
        annotations = [item for item in submitted if item.get("ground_truth")] or submitted
        versions = [_parse_results(annotation["result"]) for annotation in annotations]
        version_count = len({frozenset(span[:3] for span in spans) for spans in versions})
    except AttributeError, IndexError, KeyError, TypeError:
        raise InputError("expected Label Studio's `annotations`, each with a `result` list") from None
    if version_count > 1:
        raise InputError("this task's annotations disagree; keep one, or mark one as the ground truth")
    return (name or next(iter(texts)), versions[0]) if versions else None


def _parse_results(results: list[Mapping[str, Any]]) -> list[SpanFields]:
    spans: list[SpanFields] = []
    labelled_ids = {result.get("id") for result in results if result["type"] == "labels"} - {None}
    for result in results:
        if result["type"] == "labels":
            spans += iter_span_fields(result["value"])
        elif result["type"].endswith("labels"):
            raise InputError(f"{result['type']} regions have no offsets in a plain text; annotate with the Text tag")
        # A taxonomy without offsets classifies the text, and one on a labelled region is that region's attribute.
        elif result["type"] == "taxonomy" and "start" in result["value"] and result.get("id") not in labelled_ids:
            spans += iter_span_fields(result["value"], [path[-1] for path in result["value"]["taxonomy"]])
    return spans


def reject_linked_text(text: str, spans: list[SpanFields]) -> None:
    """Raise `InputError` if `text` is the link of a `valueType="url"` project, and not a text that is a URL."""
    if _UPLOAD_PATH.match(text) or (
        _URL.fullmatch(text) and any(not span.word or span.word not in text for span in spans)
    ):
        cause = f"the task's data is the URL {format_value(text)}, and the export lacks the linked text"
        raise InputError(f"{cause} that the offsets refer to; replace each URL with its text")
