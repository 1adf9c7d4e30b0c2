"""Renders the HTML report: one self-contained page that makes no network request."""

import os
from base64 import b64encode
from collections import Counter
from collections.abc import Mapping, Sequence
from hashlib import sha256
from importlib.resources import files
from math import ceil, floor
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, StrictUndefined

from lebert.corpora.context import SourceLocation, format_location

from .alignment import SpanKey
from .analyses import Metrics, Sentences
from .errors import ERROR_KIND_NAMES, SpanError, find_errors
from .tables import build_tables, build_threshold_table, format_description, format_percent, get_defined_f1, get_systems

# The cell count of the confusion matrix is the square of this.
MAX_CONFUSION_LABELS = 60


class ScoredFile(NamedTuple):
    """The metrics of one gold file, with `file`, `task` and `mode`, and the sentences that they were computed from.

    `locations` has each sentence's location in that file, and `curve` is a `compute_precision_recall_curve`.
    """

    metrics: Metrics
    sentences: Sentences
    locations: Sequence[SourceLocation] = ()
    curve: Mapping[float, Metrics] = {}


def render_report(scored_files: Sequence[ScoredFile]) -> str:
    """Return an HTML document with one section for each of `scored_files`."""
    template, style, script = (
        files("lebert.scoring").joinpath(f"report.{suffix}").read_text("utf-8") for suffix in ("html", "css", "js")
    )
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    environment.filters.update(percent=format_percent, thousands="{:,}".format)
    names = _remove_common_directory([scored.metrics["file"] for scored in scored_files])
    return environment.from_string(template).render(
        sections=[_build_section(name, scored) for name, scored in zip(names, scored_files, strict=True)],
        kinds=ERROR_KIND_NAMES,
        style=style,
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )


def _remove_common_directory(paths: Sequence[str]) -> list[str]:
    """Reports are shared with other people, so they omit the parent directories that all `paths` have in common."""
    path_parts = [Path(path).absolute().parts for path in paths]
    prefix_length = len(os.path.commonprefix([parts[:-1] for parts in path_parts]))
    return ["/".join(parts[prefix_length:]) for parts in path_parts]


def _build_section(name: str, scored: ScoredFile) -> dict[str, object]:
    metrics, sentences, locations, curve = scored
    labels_by_support = sorted(metrics["labels"], key=lambda label: -metrics["labels"][label]["gold"])
    return {
        "name": name,
        "description": format_description(metrics),
        "metrics": metrics,
        "systems": get_systems(metrics),
        "tables": build_tables(metrics) | {"thresholds": build_threshold_table(curve)},
        "labels_by_support": labels_by_support,
        "length_plot": _build_length_plot(metrics),
        "confusion": _build_confusion_matrix(metrics, labels_by_support[:MAX_CONFUSION_LABELS]),
        "curve": curve,
        "curve_plot": _build_curve_plot([metrics, *curve.values()]),
        "errors": _serialize_errors(sentences, [format_location(name, location) for location in locations]),
    }


def _build_length_plot(metrics: Metrics) -> dict[str, object]:
    """Return each system's (bucket index, F1) points, and the ticks of the y axis."""
    lines = {
        name: [(i, f1) for i, f1 in enumerate(map(get_defined_f1, system["lengths"].values())) if f1 is not None]
        for name, system in get_systems(metrics).items()
    }
    return {"lines": lines, "ticks": _build_ticks([f1 for points in lines.values() for _, f1 in points])}


def _build_curve_plot(points: list[Metrics]) -> dict[str, range]:
    return {name: _build_ticks([point[name] for point in points]) for name in ("precision", "recall")}


def _build_ticks(ratios: list[float]) -> range:
    """Return the ticks of an axis in integer percent that contains `ratios`."""
    values = [100 * ratio for ratio in ratios] or [0, 100]
    step = next(step for step in (1, 2, 5, 10, 25) if max(values) - min(values) <= 4 * step)
    first = max(0, (ceil(min(values) / step) - 1) * step)
    last = min(100, (floor(max(values) / step) + 1) * step)
    return range(first, last + 1, step)


def _build_confusion_matrix(metrics: Metrics, labels: list[str]) -> dict[str, object]:
    counts = {(pair["gold"], pair["predicted"]): pair["count"] for pair in metrics["confusion"]}
    row_totals: Counter[str | None] = Counter()
    for (gold, _), count in counts.items():
        row_totals[gold] += count
    return {"labels": [*labels, None], "counts": counts, "row_totals": row_totals}


def _serialize_errors(sentences: Sentences, locations: list[str]) -> dict[str, object]:
    """Return the input of report.js. Each sentence with an error is stored once, under its 1-based number."""
    errors = list(find_errors(sentences))
    return {
        "texts": {error.sentence_index + 1: sentences[error.sentence_index].text for error in errors},
        "locations": {error.sentence_index + 1: locations[error.sentence_index] for error in errors if locations},
        "errors": [_serialize_error(error, sentences[error.sentence_index].scores) for error in errors],
        "kinds": ERROR_KIND_NAMES,
    }


def _serialize_error(error: SpanError, scores: dict[SpanKey, float]) -> list[object]:
    formatted_scores = [f"{scores[span]:.3f}" for span in error.predicted if span in scores]
    return [error.sentence_index + 1, error.kind, error.gold, error.predicted, error.located_pairs, formatted_scores]
