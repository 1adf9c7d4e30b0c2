"""Compare BERT and variants of LEBERT's hint training, on unseen training sentences and with no user dictionary.

    python benchmarks/lexicon_cost.py $DATA [--systems bert lebert bias-only] [--seeds 1 2 3] [-- FLAGS FOR train.py]

Each seed shuffles $DATA/cluener/train.json, trains on its first sentences, and scores the next ones. Finished runs are
skipped. Each run is recorded in benchmarks/dev_results/lexicon_cost/, and the table covers all recorded runs.
"""

import argparse
import json
import math
import shlex
import sys
from contextlib import contextmanager, nullcontext
from itertools import product
from pathlib import Path
from random import Random
from statistics import fmean, stdev
from unittest.mock import patch

import torch
from accuracy_tables import compute_mean_percent, format_mean_and_range, format_table, read_runs
from common import ROOT, predict, read_examples, to_examples
from compare import get_run_name, split_train_flags

from lebert import LEBertPipeline, train
from lebert.features_lebert import HINT
from lebert.modeling_lebert import HintEmissionBias, LexiconAdapter
from lebert.scoring import score

TRAINING_SENTENCE_COUNT, HELD_OUT_SENTENCE_COUNT, VALIDATION_SENTENCE_COUNT = 2000, 3000, 20
# The last checkpoint is scored, so the validation file has no effect.
COMMON_FLAGS = shlex.split("--num_hidden_layers 4 --num_train_epochs 2 --save_strategy no --eval_strategy no")


def mask_hints_in_adapters():
    """Return a context in which the adapters ignore hints. A hint still counts towards `MAX_MATCHES_PER_CHAR`."""
    forward = LexiconAdapter.forward

    def forward_without_hints(adapter, hidden, words):
        return forward(adapter, hidden, words._replace(ids=words.ids * (words.features[..., HINT] == 0)))

    return patch.object(LexiconAdapter, "forward", forward_without_hints)


@contextmanager
def detach_hint_loss():
    """As `mask_hints_in_adapters`, and BERT and the emission layer get no gradient from the loss with hints."""
    forward = HintEmissionBias.forward

    def forward_detached(module, hidden, *args):
        return forward(module, hidden.detach(), *args)

    def stack_detached_views(emissions, hint_bias):
        if hint_bias is None:
            return emissions[None]
        unhinted = emissions - hint_bias
        return torch.stack([unhinted.detach() + hint_bias, unhinted])

    with (
        mask_hints_in_adapters(),
        patch.object(HintEmissionBias, "forward", forward_detached),
        patch("lebert.modeling_lebert.stack_training_views", stack_detached_views),
    ):
        yield


# Each system's flags, and the context of its training and scoring.
SYSTEMS = {
    "bert": (["--fusion", "none"], nullcontext),
    "lebert": ([], nullcontext),
    "bias-only": ([], mask_hints_in_adapters),
    "detached": ([], detach_hint_loss),
}


def record_run(args, system, seed, settings):
    name = get_run_name("cluener", system, seed, settings)
    path, directory = args.results / f"{name}.json", args.runs / name
    if path.exists():
        return
    examples = read_examples(args.data / "cluener/train.json")
    Random(seed).shuffle(examples)
    held_out = examples[TRAINING_SENTENCE_COUNT:][:HELD_OUT_SENTENCE_COUNT]
    splits = {"train": examples[:TRAINING_SENTENCE_COUNT], "validation": held_out[:VALIDATION_SENTENCE_COUNT]}
    system_flags, create_context = SYSTEMS[system]
    flags = [*COMMON_FLAGS, *system_flags, *settings, "--seed", seed, "--output_dir", directory / "model"]
    directory.mkdir(parents=True, exist_ok=True)
    for split, rows in splits.items():
        (directory / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        flags += [f"--{split}_file", directory / f"{split}.jsonl"]
    with create_context():
        train.main([*map(str, flags), "--overwrite_output_dir"])
        predictions = predict(LEBertPipeline.from_pretrained(directory / "model"), held_out)
    metrics = score(held_out, to_examples(held_out, predictions))
    result = {"system": system, "seed": seed, "settings": shlex.join(settings)}
    result |= {key: metrics[key] for key in ("precision", "recall", "f1")}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(result) + "\n", encoding="utf-8")


def format_difference(runs, baselines):
    """Return the mean F1 difference on the seeds that both systems have, with its standard error."""
    baseline_f1 = {run["seed"]: run["f1"] for run in baselines}
    differences = [100 * (run["f1"] - baseline_f1[run["seed"]]) for run in runs if run["seed"] in baseline_f1]
    if runs is baselines or not differences:
        return ""
    standard_error = f" ± {stdev(differences) / math.sqrt(len(differences)):.2f}" if len(differences) > 1 else ""
    return f"{fmean(differences):+.2f}{standard_error}"


def build_table(directory):
    groups = read_runs(directory, "settings", "system")
    rows = [
        [f"`{' '.join(filter(None, (system, settings)))}`", len(runs)]
        + [f"{compute_mean_percent(runs, key):.2f}" for key in ("precision", "recall")]
        + [format_mean_and_range(runs, "f1"), format_difference(runs, groups.get((settings, "bert"), []))]
        for (settings, system), runs in groups.items()
    ]
    return format_table(["System", "Runs", "Precision", "Recall", "F1", "Over BERT"], rows)


def main(argv):
    own_flags, settings = split_train_flags(argv)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--systems", nargs="*", default=["bert", "lebert", "bias-only"], choices=SYSTEMS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--runs", type=Path, default=Path("runs/lexicon_cost"), help="the models' output directory")
    parser.add_argument("--results", type=Path, default=ROOT / "benchmarks/dev_results/lexicon_cost")
    args = parser.parse_args(own_flags)
    for seed, system in product(args.seeds, args.systems):
        record_run(args, system, seed, settings)
    print(build_table(args.results))


if __name__ == "__main__":
    main(sys.argv[1:])
