"""Training from a simulated term list, and the rest of the annotation loop. It prints docs/term-lists.md's table.

    python benchmarks/term_list.py $DATA [--runs list-30 keep-labels ...] [--seeds 1 2 3] [--work_dir DIRECTORY]

$DATA holds cluener/ and msra/. Each run's figures go to benchmarks/results/term_list/, and a run that has its file
there is skipped. `--runs` with no name only prints the table. Other flags go to train.py.
"""

import argparse
import json
from collections import Counter, defaultdict
from functools import cache, partial
from pathlib import Path
from random import Random
from statistics import mean

from common import ROOT, compute_f1, predict, read_examples, train_model

from lebert import LEBertPipeline
from lebert.annotation.checking import check_examples
from lebert.annotation.selection import select_texts
from lebert.corpora.examples import drop_overlaps
from lebert.lexicon_lebert import select_longest_spans

CORPORA = {"cluener": ("cluener/train.json", "cluener/dev.json"), "msra": ("msra/train.bio.gz", "msra/test.bio.gz")}
MAX_SENTENCES = 10_748  # CLUENER's training split; MSRA's is sampled down to it
LABELED_COUNT, SELECTED_COUNT, POOL_SIZE, BASE_MODEL_SIZE, NEW_LABEL_FILE_SIZE = 200, 400, 3000, 3000, 500
NEW_LABEL, CORRUPTION_RATIO, FINDING_COUNT = "company", 0.05, 100


@cache
def read_corpus(directory, corpus):
    return [read_examples(directory / path) for path in CORPORA[corpus]]


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def filter_spans(examples, predicate):
    return [each | {"spans": [span for span in each["spans"] if predicate(span["label"])]} for each in examples]


class Experiment:
    """The data and the models of one seed. `train` is shuffled, so any slice of it is a random sample."""

    def __init__(self, args, train_flags, seed, corpus="cluener"):
        train, self.dev = read_corpus(args.data, corpus)
        self.train = Random(seed).sample(train, MAX_SENTENCES)
        self.directory, self.seed = args.work_dir / f"{corpus}-{seed}", seed
        self.flags = ["--seed", seed, "--num_hidden_layers", 2, *train_flags]

    def train_tagger(self, name, *flags, labeled=None):
        if labeled is not None:
            flags += ("--train_file", write_lines(self.directory / f"{name}.jsonl", map(json.dumps, labeled)))
        return LEBertPipeline.from_pretrained(train_model(self.directory / name, *self.flags, *flags))

    def train_from_list(self, name, terms, *flags, labeled=None, epoch_count=None):
        rows = ["word\tlabel", *(f"{word}\t{label}" for word, label in terms.items())]
        raw_text = write_lines(self.directory / f"{name}.txt", (example["text"] for example in self.train))
        flags += ("--lexicon", write_lines(self.directory / f"{name}.tsv", rows), "--raw_text", raw_text)
        flags += ("--num_train_epochs", epoch_count) if epoch_count else ()
        return self.train_tagger(name, *flags, labeled=labeled)

    def score_tagger(self, tagger):
        return compute_f1(self.dev, predict(tagger, self.dev))

    def sample_terms(self, coverage, error_ratio=0.0):
        """Sample the distinct names, each under its commonest label, and make `error_ratio` of them wrong."""
        counts, random = defaultdict(Counter), Random(self.seed)
        for example in self.train:
            for span in example["spans"]:
                counts[example["text"][span["start"] : span["end"]]][span["label"]] += 1
        words = random.sample(sorted(counts), round(coverage * len(counts)))
        terms = {word: counts[word].most_common(1)[0][0] for word in words}
        labels = sorted(set(terms.values()))
        for index, word in enumerate(words[: round(error_ratio * len(words))]):
            if index % 2:
                terms[word] = random.choice([label for label in labels if label != terms[word]])
                continue
            label = terms.pop(word)
            while word in counts or word in terms or not word.isalpha():  # a piece of the text that is no name
                text = random.choice(self.train)["text"]
                word = text[(start := random.randrange(len(text))) : start + random.randint(2, 4)]
            terms[word] = label
        return terms


def match_terms(text, terms, max_length):
    ranges = (
        (start, start + n) for start in range(len(text)) for n in range(1, min(max_length, len(text) - start) + 1)
    )
    longest = select_longest_spans((start, end) for start, end in ranges if text[start:end] in terms)
    return {(start, end, terms[text[start:end]]) for start, end in longest}


def measure_list(experiment, name, coverage, error_ratio=0.0, layer_count=2, labeled_count=0, epoch_count=None):
    terms, labeled = experiment.sample_terms(coverage, error_ratio), experiment.train[:labeled_count] or None
    tagger = experiment.train_from_list(
        name, terms, "--num_hidden_layers", layer_count, labeled=labeled, epoch_count=epoch_count
    )
    max_length = max(map(len, terms))
    matches = [match_terms(example["text"], terms, max_length) for example in experiment.dev]
    results = json.loads((experiment.directory / name / "all_results.json").read_text())
    return {
        "f1": experiment.score_tagger(tagger),
        "matching_f1": compute_f1(experiment.dev, matches),
        "term_count": len(terms),
        **{key: results[key] for key in ("train_samples", "span_bias", "eval_held_out_recall")},
    }


def measure_labeled(experiment, name):
    return {"f1": experiment.score_tagger(experiment.train_tagger(name, labeled=experiment.train[:LABELED_COUNT]))}


def measure_selection(experiment, name):
    """The 30% list's model chooses sentences, and continues on their gold labels."""
    tagger, pool = experiment.train_from_list("list-30", experiment.sample_terms(0.3)), experiment.train[:POOL_SIZE]
    selected = select_texts(tagger, pool, SELECTED_COUNT, lambda example: example["text"])
    flags = "--model_name_or_path", experiment.directory / "list-30", "--num_train_epochs", 3
    return {
        f"{kind}_f1": experiment.score_tagger(experiment.train_tagger(f"{name}-{kind}", *flags, labeled=labeled))
        for kind, labeled in {"selected": selected, "random": pool[:SELECTED_COUNT]}.items()
    }


def measure_keep_labels(experiment, name):
    old_data, old_dev = (filter_spans(each, NEW_LABEL.__ne__) for each in (experiment.train, experiment.dev))
    base = experiment.train_tagger(f"{name}-base", "--num_train_epochs", 1, labeled=old_data[:BASE_MODEL_SIZE])
    new_data = filter_spans(experiment.train[-NEW_LABEL_FILE_SIZE:], NEW_LABEL.__eq__)
    flags = "--model_name_or_path", experiment.directory / f"{name}-base", "--keep_labels", "--num_train_epochs", 3
    predictions = predict(experiment.train_tagger(name, *flags, labeled=new_data), experiment.dev)
    new_spans = [{span for span in spans if span[2] == NEW_LABEL} for spans in predictions]
    return {
        "before_f1": compute_f1(old_dev, predict(base, old_dev)),
        "after_f1": compute_f1(old_dev, [spans - new for spans, new in zip(predictions, new_spans, strict=True)]),
        "new_label_f1": compute_f1(filter_spans(experiment.dev, NEW_LABEL.__eq__), new_spans),
    }


def corrupt_labels(examples, random):
    """Delete, relabel or shorten spans. Return the examples, and the (example, character) indices of those spans."""
    examples = [each | {"spans": [dict(span) for span in drop_overlaps(each["spans"])]} for each in examples]
    spans = [(index, span) for index, example in enumerate(examples) for span in example["spans"]]
    labels, corrupted = sorted({span["label"] for _, span in spans}), set()
    for number, (index, span) in enumerate(random.sample(spans, round(CORRUPTION_RATIO * len(spans)))):
        corrupted.update((index, char_index) for char_index in range(span["start"], span["end"]))
        if number % 3 == 0:
            examples[index]["spans"].remove(span)
        elif number % 3 == 1 or span["end"] - span["start"] == 1:
            span["label"] = random.choice([label for label in labels if label != span["label"]])
        else:
            span |= random.choice([{"start": span["start"] + 1}, {"end": span["end"] - 1}])
    return examples, corrupted


def measure_check(experiment, name):
    """The model is trained on the corrupted file itself, as a user's would be."""
    examples, corrupted = corrupt_labels(experiment.train[:BASE_MODEL_SIZE], Random(experiment.seed))
    tagger = experiment.train_tagger(name, "--num_train_epochs", 1, labeled=examples)
    findings = check_examples(examples, tagger)[:FINDING_COUNT]
    hits = [any((index, i) in corrupted for i in range(start, end)) for _, index, start, end, *_ in findings]
    return {"precision": 100 * mean(hits), "finding_count": len(findings)}


RUNS = {
    "list-30": partial(measure_list, coverage=0.3),
    "list-30-2-epochs": partial(measure_list, coverage=0.3, epoch_count=2),
    "list-10": partial(measure_list, coverage=0.1),
    "list-70": partial(measure_list, coverage=0.7),
    "list-30-noisy": partial(measure_list, coverage=0.3, error_ratio=0.1),
    "list-30-labeled": partial(measure_list, coverage=0.3, labeled_count=LABELED_COUNT),
    "labeled": measure_labeled,
    "msra": partial(measure_list, coverage=0.3),
    "select": measure_selection,
    "keep-labels": measure_keep_labels,
    "check": measure_check,
    "list-30-12-layers": partial(measure_list, coverage=0.3, layer_count=12),
}
# Each row's title, its figure, and the figures that it is compared with; a figure is `run.key`.
ROWS = [
    ("30% list", "list-30.f1", ["list-30.matching_f1"]),
    ("30% list, 2 epochs", "list-30-2-epochs.f1", ["list-30-2-epochs.matching_f1"]),
    ("30% list, 12 layers", "list-30-12-layers.f1", ["list-30-12-layers.matching_f1"]),
    ("10% list", "list-10.f1", ["list-10.matching_f1"]),
    ("70% list", "list-70.f1", ["list-70.matching_f1"]),
    ("30% list, a tenth wrong", "list-30-noisy.f1", ["list-30.f1"]),
    ("30% list and 200 labelled sentences", "list-30-labeled.f1", ["list-30.f1", "labeled.f1"]),
    ("MSRA, 30% list", "msra.f1", ["msra.matching_f1"]),
    ("400 sentences from --select", "select.selected_f1", ["select.random_f1"]),
    ("Old labels after --keep_labels", "keep-labels.after_f1", ["keep-labels.before_f1"]),
    ("check --model", "check.precision", []),
]


def print_table(directory):
    """Print each row's means, over the seeds for which all of its figures exist."""
    figures = defaultdict(dict)
    for path in directory.glob("*.json"):
        run, _, seed = path.stem.rpartition("-")
        for key, value in json.loads(path.read_text()).items():
            figures[f"{run}.{key}"][seed] = value
    print("| | Result | Baselines | Seeds |\n|---|---|---|---|")
    for title, figure, baselines in ROWS:
        seeds = set(figures[figure]).intersection(*(figures[name] for name in baselines))
        means = [f"{mean(map(figures[name].get, seeds)):.1f}" if seeds else "not run" for name in [figure, *baselines]]
        print(f"| {title} | {means[0]} | {', '.join(means[1:])} | {len(seeds)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--runs", nargs="*", choices=RUNS, default=list(RUNS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--work_dir", type=Path, default=ROOT / "runs/term_list")
    parser.add_argument("--results_dir", type=Path, default=ROOT / "benchmarks/results/term_list")
    args, train_flags = parser.parse_known_args()
    for seed in args.seeds:
        for name in args.runs:
            if not (path := args.results_dir / f"{name}-{seed}.json").exists():
                experiment = Experiment(args, train_flags, seed, "msra" if name == "msra" else "cluener")
                write_lines(path, [json.dumps(RUNS[name](experiment, name))])
    print_table(args.results_dir)


if __name__ == "__main__":
    main()
