"""Variants of the built-in models on a short schedule: the lexicon's gain, and other widths for peers.py.

    python benchmarks/students.py $DATA [--tasks ner pos] [--seeds 1 2 3] [--widths 64 192] [--teachers runs]

--teachers holds zh-ner-teacher and zh-pos-teacher. Each run's dev counts go to benchmarks/results/students/, and a run
that has its file there is skipped. Each width is exported into --work_dir. Other flags go to train.py.
"""

import argparse
import json
import os
from itertools import product
from pathlib import Path

from accuracy_tables import compare_with_baseline, format_mean_and_range
from common import ROOT, predict, to_examples, train_model
from live_lexicon import collect_names, count_misses, sample_half
from peers import read_scored_corpora

from lebert import load_tagger
from lebert.exporting.directory import export_model
from lebert.scoring import score
from lebert.scoring.alignment import align_examples
from lebert.training.arguments import parse_arguments
from lebert.training.compact import HIDDEN_SIZE
from lebert.training.data import load_splits

EPOCH_COUNT = 1


def train_student(args, train_flags, task, fusion, width, seed):
    flags = ["--teacher", args.teachers / f"zh-{task}-teacher", "--raw_text", args.data / "raw/common-voice.txt.gz"]
    flags += ["--num_train_epochs", EPOCH_COUNT, "--fusion", fusion, "--hidden_size", width, "--seed", seed]
    directory = args.work_dir / f"{task}-{fusion}-{width}-{seed}"
    return train_model(directory, ROOT / f"recipes/zh-{task}.yaml", *flags, "--do_predict", False, *train_flags)


def record_run(args, train_flags, task, fusion, seed):
    """Return the F1 and the per-sentence counts on each dev corpus. Train and score only if they are not recorded."""
    if not (path := args.results_dir / f"{task}-{fusion}-{seed}.json").exists():
        tagger, results = load_tagger(train_student(args, train_flags, task, fusion, HIDDEN_SIZE, seed)), {}
        for corpus, gold in read_scored_corpora(task, args.data, "validation").items():
            predicted = to_examples(gold, predict(tagger, gold))
            counts = [list(sentence.counts) for sentence in align_examples(gold, predicted)]
            results[corpus] = {"seed": seed, "dev_f1": score(gold, predicted)["f1"], "dev_counts": counts}
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(results, separators=(",", ":")) + "\n", encoding="utf-8")
    return json.loads(path.read_bytes())


def print_lexicon_gain(args, train_flags, task):
    pairs = product(args.seeds, ("none", "adapter"))
    runs = [record_run(args, train_flags, task, fusion, seed) for seed, fusion in pairs]
    print(f"\n| {task}, dev | No lexicon | Lexicon | Gain | p |\n|---|---|---|---|---|")
    for corpus in runs[0]:
        without_lexicon, with_lexicon = ([run[corpus] for run in runs[start::2]] for start in (0, 1))
        gain, _, p_value = compare_with_baseline(with_lexicon, without_lexicon, "dev")
        means = " | ".join(format_mean_and_range(side, "dev_f1") for side in (without_lexicon, with_lexicon))
        print(f"| {corpus} | {means} | {gain} | {p_value} |", flush=True)


def print_hint_gain(task):
    """The built-in model, with half of the dev names that its labelled data lacks as hints."""
    splits = load_splits(parse_arguments([str(ROOT / f"recipes/zh-{task}.yaml")])[1], 0)
    seen, tagger = collect_names(splits.train), load_tagger(f"zh-{task}")
    names = sample_half({word: label for word, label in collect_names(splits.validation).items() if word not in seen})
    results = (predict(tagger, splits.validation, words=words) for words in ({}, names))
    before, after = (count_misses(names, splits.validation, predictions) for predictions in results)
    print(f"\nzh-{task} with {len(names)} hints: the misses on those names fall from {before} to {after}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tasks", nargs="+", choices=["ner", "pos"], default=["ner", "pos"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--widths", nargs="*", type=int, default=[64, HIDDEN_SIZE, 192])
    parser.add_argument("--teachers", type=Path, default=ROOT / "runs")
    parser.add_argument("--work_dir", type=Path, default=ROOT / "runs/students")
    parser.add_argument("--results_dir", type=Path, default=ROOT / "benchmarks/results/students")
    args, train_flags = parser.parse_known_args()
    os.environ["DATA"] = str(args.data)
    for task in args.tasks:
        print_lexicon_gain(args, train_flags, task)
        for width in args.widths:
            if not (directory := args.work_dir / f"{task}-width-{width}").exists():
                export_model(train_student(args, train_flags, task, "adapter", width, 1), directory)
        print_hint_gain(task)


if __name__ == "__main__":
    main()
