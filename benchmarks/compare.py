"""Train systems × seeds on the paper's corpora, skip what is finished, and rebuild the tables in docs/accuracy.md.

    python benchmarks/compare.py $DATA --corpora weibo resume --systems lebert bert --seeds 1 2 3
    python benchmarks/compare.py $DATA --corpora weibo --dev_only [-- FLAGS FOR train.py]
    python benchmarks/compare.py $DATA --ablations

A final run scores the test split once and goes to benchmarks/results/. The others go to benchmarks/dev_results/.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
from itertools import product
from pathlib import Path

from accuracy_tables import rewrite_tables
from common import ROOT, predict, read_split, to_examples, train_model
from side_by_side import describe_hardware

from lebert import LEBertPipeline
from lebert.scoring import analyse, score
from lebert.scoring.alignment import align_examples

SYSTEMS = {
    "lebert": [],
    "bert": ["--fusion", "none"],
    "bert+word": ["--fusion", "late"],
    # The paper's learning rate for the new parameters: its unscaled attention saturates at a higher one.
    "lebert-plain": ["--adapter_type", "plain", "--word_vectors", "$VECTORS", "--head_learning_rate", "1e-4"],
}
# Each of these continues from the seed 1 model of another system on TRANSFER_CORPUS.
TRANSFER_SYSTEMS, TRANSFER_CORPUS = {"lebert-transfer": "lebert", "bert-transfer": "bert"}, "cluener"
# Each student has its own teachers: the first has seeds 1 to TEACHER_COUNT of another system, and so on.
ENSEMBLE_SYSTEMS, TEACHER_COUNT = {"lebert-ensemble": "lebert"}, 3
TWO_STAGE_SYSTEMS = TRANSFER_SYSTEMS | ENSEMBLE_SYSTEMS
CORPORA = ["weibo", "resume", "ud1", "ud2", "msra", "cluener"]
ABLATIONS = [("lebert", ["--adapter_layers", *layers.split()]) for layers in ("1", "2", "4", "1 2", "all")]
ABLATIONS += [("lebert", ["--freeze_backbone"]), ("bert", [])]
RUNS_DIRECTORY = Path("runs/compare")


def run_git(*args):
    return subprocess.run(["git", *args], cwd=ROOT, capture_output=True, text=True, check=True).stdout.strip()


def compute_split_metrics(tagger, recipe, split, seed):
    """Return the paper's metrics and the per-sentence counts for the paired test, with no text of the corpus."""
    lenient, strict = (read_split(recipe, split, seed, strict=strict) for strict in (False, True))
    predicted = to_examples(lenient, predict(tagger, lenient))
    metrics = analyse(lenient, predicted)
    return {
        "f1": metrics["f1"],
        "strict_f1": score(strict, predicted)["f1"],
        "span_f1": metrics["span_f1"],
        "type_accuracy": metrics["type_accuracy"],
        "f1_by_length": {name: group["f1"] for name, group in metrics["lengths"].items()},
        "counts": [list(sentence.counts) for sentence in align_examples(lenient, predicted)],
    }


def get_run_name(corpus, system, seed, settings=()):
    return re.sub(r"[^\w.+]+", "-", " ".join([corpus, system, *(Path(flag).name for flag in settings), str(seed)]))


def train_system(args, corpus, system, seed, settings):
    """Return the model's directory, and the commands that train it."""
    name, recipes = get_run_name(corpus, system, seed, settings), [f"recipes/{corpus}.yaml"]
    base_system, base_runs, commands = TWO_STAGE_SYSTEMS.get(system, system), [], []
    flags = [*SYSTEMS[base_system], *settings, "--seed", str(seed)]
    if system in TRANSFER_SYSTEMS:
        base_runs = [(TRANSFER_CORPUS, 1)]
        recipes.append("recipes/weibo-transfer.yaml")
        flags.append("--model_name_or_path")
    elif system in ENSEMBLE_SYSTEMS:
        base_runs = [(corpus, (seed - 1) * TEACHER_COUNT + number) for number in range(1, TEACHER_COUNT + 1)]
        recipes.append("recipes/weibo-ensemble.yaml")
        flags.append("--teacher")
    for base_corpus, base_seed in base_runs:
        base_directory, base_commands = train_system(args, base_corpus, base_system, base_seed, settings)
        flags.append(f"$RUNS/{base_directory.name}")
        commands += base_commands
    train_flags = [*(ROOT / recipe for recipe in recipes), *map(os.path.expandvars, flags), "--do_predict", False]
    command = f"DATA=$DATA accelerate launch train.py {' '.join([*recipes, *flags])} --output_dir $RUNS/{name}"
    return train_model(args.runs / name, *train_flags), [*commands, command]


def record_run(args, corpus, system, seed, settings):
    name = get_run_name(corpus, system, seed, settings)
    path = args.results / ("dev_results" if args.dev_only else "results") / f"{name}.json"
    if path.exists():
        return
    commit, recipe = run_git("rev-parse", "HEAD"), Path("recipes", f"{corpus}.yaml")
    directory, commands = train_system(args, corpus, system, seed, settings)
    tagger = LEBertPipeline.from_pretrained(directory)
    result = {"system": system, "corpus": corpus, "layers": tagger.model.config.num_hidden_layers, "seed": seed}
    result |= {"settings": shlex.join(settings), "commit": commit, "hardware": describe_hardware()}
    result["command"] = " && ".join(commands)
    # CLUENER's test split has no public labels.
    for prefix, split in [("dev", "validation"), ("test", "test")][: 1 if args.dev_only or corpus == "cluener" else 2]:
        metrics = compute_split_metrics(tagger, ROOT / recipe, split, seed)
        result |= {f"{prefix}_{key}": value for key, value in metrics.items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(result, separators=(",", ":")) + "\n", encoding="utf-8")


def split_train_flags(argv):
    """Return the flags before `--`, and those after it, which are for train.py."""
    return (argv[: argv.index("--")], argv[argv.index("--") + 1 :]) if "--" in argv else (argv, [])


def main(argv):
    own_flags, settings = split_train_flags(argv)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--corpora", nargs="*", default=["weibo"], choices=CORPORA)
    parser.add_argument("--systems", nargs="+", default=["lebert", "bert"], choices=[*SYSTEMS, *TWO_STAGE_SYSTEMS])
    parser.add_argument("--seeds", nargs="+", type=int, default=[1])
    parser.add_argument("--vectors", type=Path, help="word vectors, for lebert-plain")
    parser.add_argument("--dev_only", action="store_true", help="do not score the test split")
    parser.add_argument("--ablations", action="store_true", help="the paper's, with 4 layers, on dev")
    parser.add_argument("--runs", type=Path, default=RUNS_DIRECTORY, help="the output directory of the models")
    parser.add_argument("--results", type=Path, default=ROOT / "benchmarks")
    parser.add_argument("--page", type=Path, default=ROOT / "docs/accuracy.md")
    args = parser.parse_args(own_flags)
    if "lebert-plain" in args.systems and args.vectors is None:
        parser.error("lebert-plain needs --vectors")
    if TWO_STAGE_SYSTEMS.keys() & args.systems and args.corpora != ["weibo"]:
        parser.error("the transfer and ensemble systems need --corpora weibo")
    os.environ |= {"DATA": str(args.data), "VECTORS": str(args.vectors), "RUNS": str(args.runs)}
    variants = [(system, []) for system in args.systems]
    if args.ablations:
        args.dev_only = True
        variants = [(system, ["--num_hidden_layers", "4", *flags]) for system, flags in ABLATIONS]
    for corpus, seed, (system, flags) in product(args.corpora, args.seeds, variants):
        record_run(args, corpus, system, seed, [*flags, *settings])
    rewrite_tables(args.page, args.results)


if __name__ == "__main__":
    main(sys.argv[1:])
