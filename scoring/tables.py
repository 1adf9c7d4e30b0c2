"""Formats metrics as tables of strings, for both the terminal and the HTML report."""

from collections.abc import Mapping
from typing import NamedTuple
from unicodedata import east_asian_width

from .analyses import Metrics
from .errors import ERROR_KIND_NAMES

MODE_DESCRIPTIONS = {
    "lenient": "spans with an illegal tag sequence count",
    "strict": "spans with an illegal tag sequence are excluded",
}


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]


def format_percent(ratio: float | None, sign: str = "") -> str:
    """Format `ratio` as a percentage with two decimals, or None as `n/a`. `sign` is a format specification's sign."""
    return "n/a" if ratio is None else f"{100 * ratio:{sign}.2f}"


def format_description(metrics: Metrics) -> str:
    """Return one line with the task, the sentence count and the scoring mode."""
    count, mode = metrics["sentences"], metrics["mode"]
    return f"{metrics['task']}, {count:,} sentence{'s' * (count != 1)}, {mode} ({MODE_DESCRIPTIONS[mode]})"


def get_systems(metrics: Metrics) -> dict[str, Metrics]:
    """Return the metrics of `system` and, if there is one, of `baseline`, under those keys."""
    return {"system": metrics} | ({"baseline": metrics["baseline"]} if "baseline" in metrics else {})


def get_defined_f1(group: Metrics | None) -> float | None:
    """Return the F1 of `group`, or None if it has neither a gold nor a predicted span."""
    return group["f1"] if group and group["gold"] + group["predicted"] else None


def build_tables(metrics: Metrics) -> dict[str, Table]:
    """Return the tables `labels`, `lengths`, `summary` and, with a baseline, `comparison`."""
    builders = {"labels": _build_label_table, "lengths": _build_length_table, "summary": _build_summary_table}
    comparison = {"comparison": _build_comparison_table(metrics["comparison"])} if "comparison" in metrics else {}
    return {name: build(metrics) for name, build in builders.items()} | comparison


def build_threshold_table(curve: Mapping[float, Metrics]) -> Table:
    """Return one row for each threshold of a precision-recall `curve`."""
    rows = [
        [
            str(threshold),
            *(format_percent(point[key]) for key in ("precision", "recall", "f1")),
            f"{point['predicted']:,}",
        ]
        for threshold, point in curve.items()
    ]
    return Table(["threshold", "precision", "recall", "F1", "predicted"], rows)


def format_metrics(metrics: Metrics) -> str:
    """Return a heading and all tables as aligned plain text."""
    heading = f"{metrics['file']}: {format_description(metrics)}"
    return "\n\n".join([heading, *map(_format_table, build_tables(metrics).values())])


def _build_label_table(metrics: Metrics) -> Table:
    ratio_keys, count_keys = ["precision", "recall", "f1"], ["gold", "predicted", "correct"]
    rows = [
        [label, *(format_percent(group[key]) for key in ratio_keys), *(f"{group[key]:,}" for key in count_keys)]
        for label, group in [*metrics["labels"].items(), ("overall", metrics)]
    ]
    table = Table(["label", "precision", "recall", "F1", *count_keys], rows)
    if baseline := metrics.get("baseline"):
        _add_baseline_column(table, [*map(baseline["labels"].get, metrics["labels"]), baseline])
    return table


def _build_length_table(metrics: Metrics) -> Table:
    rows = [
        [name, f"{group['sentences']:,}", f"{group['gold']:,}", format_percent(get_defined_f1(group))]
        for name, group in metrics["lengths"].items()
    ]
    table = Table(["characters", "sentences", "gold", "F1"], rows)
    if baseline := metrics.get("baseline"):
        _add_baseline_column(table, list(baseline["lengths"].values()))
    return table


def _add_baseline_column(table: Table, groups: list[Metrics | None]) -> None:
    table.header.append("baseline F1")
    for row, group in zip(table.rows, groups, strict=True):
        row.append(format_percent(get_defined_f1(group)))


def _build_summary_table(metrics: Metrics) -> Table:
    columns = {name: _build_summary_column(system) for name, system in get_systems(metrics).items()}
    rows = [[metric, *(column[metric] for column in columns.values())] for metric in columns["system"]]
    return Table(["metric", *columns], rows)


def _build_summary_column(metrics: Metrics) -> dict[str, str]:
    cells = {
        "F1": format_percent(metrics["f1"]),
        "F1, 95% interval": " to ".join(map(format_percent, metrics["f1_interval"])),
        "Span F1": format_percent(metrics["span_f1"]),
        "Type Acc": format_percent(metrics["type_accuracy"]),
    }
    for name in ("seen", "unseen"):
        if group := metrics.get(name):
            cells[f"recall, {group['gold']:,} {name} in training"] = format_percent(group["recall"])
    return cells | {f"errors: {ERROR_KIND_NAMES[kind]}": f"{count:,}" for kind, count in metrics["errors"].items()}


def _build_comparison_table(comparison: Metrics) -> Table:
    rows = [
        ["F1 difference", format_percent(comparison["f1_difference"], "+")],
        ["difference, 95% interval", " to ".join(format_percent(x, "+") for x in comparison["difference_interval"])],
        ["error reduction", format_percent(comparison["error_reduction"])],
        ["p, paired permutation test", f"{comparison['p_value']:.2g}"],
    ]
    return Table(["against the baseline", "system"], rows)


def _format_table(table: Table) -> str:
    # A label can contain control characters, which a terminal would interpret.
    rows = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(map(_get_display_width, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        padding = [" " * (width - _get_display_width(cell)) for cell, width in zip(row, widths, strict=True)]
        lines.append("  ".join([row[0] + padding[0], *map(str.__add__, padding[1:], row[1:], strict=True)]))
    return "\n".join(lines)


def _get_display_width(text: str) -> int:
    return sum(2 if east_asian_width(character) in "WF" else 1 for character in text)
