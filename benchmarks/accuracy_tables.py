"""Formats the recorded runs as the tables of docs/accuracy.md."""

import json
import re
from collections import defaultdict
from statistics import fmean

import numpy as np

from lebert.scoring.counts import compute_error_reduction
from lebert.scoring.resampling import DEFAULT_RESAMPLES, compute_p_value

PAPER_F1 = {
    "weibo": {"bert": 67.27, "bert+word": 68.32, "lebert": 70.75, "lebert-plain": 70.75},
    "msra": {"bert": 94.71, "bert+word": 95.32, "lebert": 95.70, "lebert-plain": 95.70},
    "resume": {"bert": 95.33, "bert+word": 95.46, "lebert": 96.08, "lebert-plain": 96.08},
    "ud1": {"bert": 94.83, "bert+word": 95.39, "lebert": 96.06, "lebert-plain": 96.06},
    "ud2": {"bert": 94.73, "bert+word": 95.41, "lebert": 95.74, "lebert-plain": 95.74},
}


def read_runs(directory, *keys):
    """Return the runs in `directory`, grouped by their values of `keys`, each group sorted by seed."""
    groups = defaultdict(list)
    for run in sorted(
        (json.loads(path.read_bytes()) for path in directory.glob("*.json")), key=lambda run: run["seed"]
    ):
        groups[tuple(run[key] for key in keys)].append(run)
    return dict(sorted(groups.items()))


def compute_mean_percent(runs, key):
    return 100 * fmean(run[key] for run in runs)


def format_mean_and_range(runs, key):
    values = [100 * run[key] for run in runs]
    return f"{fmean(values):.2f}" + f" ({min(values):.2f}–{max(values):.2f})" * (len(runs) > 1)


def compare_with_baseline(runs, baselines, split):
    """Return the F1 difference, the error reduction and the p-value, on the seeds that both systems have."""
    by_seed = {run["seed"]: run for run in baselines}
    pairs = [(run, by_seed[run["seed"]]) for run in runs if run["seed"] in by_seed and run is not by_seed[run["seed"]]]
    if not pairs:
        return ["", "", ""]
    sides = list(zip(*pairs, strict=True))
    system_f1, baseline_f1 = (compute_mean_percent(side, f"{split}_f1") for side in sides)
    # A sentence is swapped with all of its seeds at once, since they are not independent.
    counts = (np.sum([run[f"{split}_counts"] for run in side], 0) for side in sides)
    reduction_ratio = compute_error_reduction(system_f1 / 100, baseline_f1 / 100)
    reduction = "" if reduction_ratio is None else f"{reduction_ratio:+.1%}"
    return [f"{system_f1 - baseline_f1:+.2f}", reduction, f"{compute_p_value(*counts, DEFAULT_RESAMPLES, 0):.2f}"]


def get_baseline_system(system):
    return "bert-transfer" if system.endswith("-transfer") else "bert"


def get_final_split(runs):
    """A corpus without test labels is reported on dev."""
    return "test" if "test_f1" in runs[0] else "dev"


def get_baseline_flags(flags):
    """Remove `--adapter_layers`: BERT has no adapter, so one run is the baseline of every adapter position."""
    return re.sub(r"--adapter_layers( \w+)+", "", flags).replace("  ", " ").strip()


def format_table(header, rows):
    if not rows:
        return "No run is recorded."
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [header, ["---"] * len(header), *rows])


def format_metric_cells(runs, baselines, split):
    other_metrics = (
        f"{compute_mean_percent(runs, f'{split}_{key}'):.2f}" for key in ("strict_f1", "span_f1", "type_accuracy")
    )
    return [
        len(runs),
        format_mean_and_range(runs, f"{split}_f1"),
        *other_metrics,
        *compare_with_baseline(runs, baselines, split),
    ]


def build_tables(directory):
    columns = ["Runs", "F1", "Strict", "Span F1", "Type Acc", "Over BERT", "Error reduction", "p"]
    test_runs = read_runs(directory / "results", "corpus", "system", "layers")
    dev = read_runs(directory / "dev_results", "corpus", "settings", "system", "layers")
    test_rows = [
        [corpus + " (dev)" * (get_final_split(runs) == "dev"), system, layers]
        + [f"{compute_mean_percent(runs, 'dev_f1'):.2f}", PAPER_F1.get(corpus, {}).get(system, "")]
        + format_metric_cells(
            runs, test_runs.get((corpus, get_baseline_system(system), layers), []), get_final_split(runs)
        )
        for (corpus, system, layers), runs in test_runs.items()
    ]
    dev_rows = [
        [corpus, system, layers, f"`{flags}`" if flags else ""]
        + format_metric_cells(
            runs, dev.get((corpus, get_baseline_flags(flags), get_baseline_system(system), layers), []), "dev"
        )
        for (corpus, flags, system, layers), runs in dev.items()
    ]
    test = format_table(["Corpus", "System", "Layers", "Dev F1", "Paper", *columns], test_rows)
    if test_runs:
        test += "\n\nF1 by sentence length, in characters:\n\n" + format_length_table(test_runs)
    return {"test": test, "dev": format_table(["Corpus", "System", "Layers", "Flags", *columns], dev_rows)}


def format_length_table(test_runs):
    lengths = {name for runs in test_runs.values() for name in runs[0][f"{get_final_split(runs)}_f1_by_length"]}
    lengths = sorted(lengths, key=lambda name: int(re.match(r"\d+", name)[0]))
    rows = []
    for (corpus, system, _), runs in test_runs.items():
        groups = [run[f"{get_final_split(runs)}_f1_by_length"] for run in runs]
        cells = (f"{compute_mean_percent(groups, name):.1f}" if name in groups[0] else "" for name in lengths)
        rows.append([corpus, system, *cells])
    return format_table(["Corpus", "System", *lengths], rows)


def rewrite_tables(page, directory):
    tables = build_tables(directory)
    pattern = r"(<!-- (\w+) table -->\n).*?(<!-- end -->)"
    text = page.read_text(encoding="utf-8")
    text = re.sub(pattern, lambda m: f"{m[1]}{tables[m[2]]}\n{m[3]}", text, flags=re.S)
    page.write_text(text, encoding="utf-8")
