"""The F1 gain from a user dictionary: as hints, and as dictionary post-processing of a model with no lexicon.

    python benchmarks/live_lexicon.py $DATA --places THUOCL_diming.txt [--layers 12 --seeds 1] [--task cws|pos]

$DATA holds cluener/train.json and dev.json, or for --task, ud-gsd/zh-ud-train.conllu and zh-ud-dev.conllu.
"""

import argparse
import math
from collections import Counter, defaultdict
from pathlib import Path
from random import Random
from statistics import fmean

from common import compute_f1, predict, read_examples, train_model

from lebert import LEBertPipeline
from lebert.lexicon_lebert import Lexicon, TextBatch, WordMatcher, select_longest_spans
from lebert.training.arguments import DataArguments
from lebert.training.data import load_splits
from lebert.wordlists_lebert import read_word_list

TRAINING_SENTENCES = 2000
FORCED = "All gold names, force=True"


def collect_names(examples):
    """Each name with its commonest label."""
    labels = defaultdict(Counter)
    for example in examples:
        for span in example["spans"]:
            labels[example["text"][span["start"] : span["end"]]][span["label"]] += 1
    return {word: counts.most_common(1)[0][0] for word, counts in labels.items()}


def sample_half(names):
    return dict(Random(0).sample(sorted(names.items()), len(names) // 2))


def override(match, overlapped):
    return True


def unless_inside(match, overlapped):
    return not any(s <= match[0] and match[1] <= e and e - s > match[1] - match[0] for s, e, _ in overlapped)


def fill_gaps(match, overlapped):
    return not overlapped


def apply_dictionary(examples, predictions, names, rule):
    matcher, no_normalization = WordMatcher(list(names)), Lexicon([], [], [], [], 0, [], {}, {})
    for example, spans in zip(examples, predictions, strict=True):
        text = example["text"]
        matches = matcher.find_matches(TextBatch([text], no_normalization))
        labels = {(s, s + n): names[text[s : s + n]] for n, starts, _ in matches for s in starts.tolist()}
        for start, end in select_longest_spans(labels):
            overlapped = {span for span in spans if span[0] < end and start < span[1]}
            if rule((start, end), overlapped):
                spans = spans - overlapped | {(start, end, labels[start, end])}
        yield spans


def count_misses(names, examples, predictions):
    return sum(
        example["text"][span["start"] : span["end"]] in names
        and (span["start"], span["end"], span["label"]) not in spans
        for example, spans in zip(examples, predictions, strict=True)
        for span in example["spans"]
    )


def measure_entities(args, seed):
    """Yield each list's size, its F1 as hints and as post-processing, and the misses without and with it."""
    train_file = args.data / "cluener/train.json"
    flags = ["--train_file", train_file, "--num_hidden_layers", args.layers, "--seed", seed]
    flags += ["--max_train_samples", TRAINING_SENTENCES, "--num_train_epochs", 3]

    def train_tagger(system, *system_flags):
        directory = args.runs / f"cluener-{system}-{args.layers}-{seed}"
        return LEBertPipeline.from_pretrained(train_model(directory, *flags, *system_flags))

    tagger = train_tagger("lebert")
    splits = load_splits(DataArguments(train_file=[str(train_file)]), seed)
    unused = splits.train[TRAINING_SENTENCES:]
    scored = splits.validation if args.held_out else read_examples(args.data / "cluener/dev.json")
    others, gold = collect_names(unused if args.held_out else unused + splits.validation), collect_names(scored)
    lists = {
        "None": {},
        "Names in other training sentences": others,
        "Half of the gold names": sample_half(gold),
        "Both of those": others | sample_half(gold),
        FORCED: gold,
        "Places, as address": {entry.word: "address" for entry in read_word_list(args.places)},
    }
    unhinted = predict(tagger, scored)
    baseline_spans = None if args.no_baseline else predict(train_tagger("bert", "--fusion", "none"), scored)
    for title, names in lists.items():
        hinted = predict(tagger, scored, words=names, force=title == FORCED) if names else unhinted
        postprocessed = [
            compute_f1(scored, apply_dictionary(scored, baseline_spans, names, rule))
            for rule in (override, unless_inside, fill_gaps)
            if baseline_spans is not None
        ]
        misses = [count_misses(names, scored, predictions) for predictions in (unhinted, hinted)]
        yield title, [len(names), compute_f1(scored, hinted), max(postprocessed, default=math.nan), *misses]


def measure_words(args, seed):
    """Segmentation or POS, with half of the dev words that training never saw."""
    train_file, dev_file = (args.data / f"ud-gsd/zh-ud-{split}.conllu" for split in ("train", "dev"))
    flags = ["--task", args.task, "--train_file", train_file, "--validation_file", dev_file, "--seed", seed]
    flags += ["--num_hidden_layers", args.layers, "--num_train_epochs", 2]
    directory = train_model(args.runs / f"ud-{args.task}-{args.layers}-{seed}", *flags)
    tagger, scored = LEBertPipeline.from_pretrained(directory), read_examples(dev_file, args.task)
    seen = collect_names(read_examples(train_file, args.task))
    names = sample_half({word: label for word, label in collect_names(scored).items() if word not in seen})
    unhinted = predict(tagger, scored)
    for title, words in {"None": {}, "Half of the unseen words": names}.items():
        hinted = predict(tagger, scored, words=words)
        misses = [count_misses(words, scored, predictions) for predictions in (unhinted, hinted)]
        yield title, [len(words), compute_f1(scored, hinted), math.nan, *misses]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--places", type=Path, help="THUOCL's list of places; needed for ner")
    parser.add_argument("--task", choices=["ner", "cws", "pos"], default="ner")
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--held_out", action="store_true", help="for tuning: score held-out training sentences")
    parser.add_argument("--no_baseline", action="store_true", help="skip post-processing, and the model that it needs")
    parser.add_argument("--runs", type=Path, default=Path("runs/live_lexicon"))
    args = parser.parse_args()
    if args.task == "ner" and args.places is None:
        parser.error("--places is needed for ner")
    runs = [dict((measure_entities if args.task == "ner" else measure_words)(args, seed)) for seed in args.seeds]
    print(
        "| List | Words | F1 | Best post-processing | Misses on listed names | F1 by seed |\n|---|---|---|---|---|---|"
    )
    for title in runs[0]:
        words, f1, postprocessed, before, after = map(fmean, zip(*(run[title] for run in runs), strict=True))
        by_seed = ", ".join(f"{run[title][1]:.2f}" for run in runs)
        postprocessed = "" if math.isnan(postprocessed) else f"{postprocessed:.2f}"
        print(f"| {title} | {words:,.0f} | {f1:.2f} | {postprocessed} | {before:.0f} → {after:.0f} | {by_seed} |")


if __name__ == "__main__":
    main()
