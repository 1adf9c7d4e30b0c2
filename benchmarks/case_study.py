"""The differences between LEBERT and BERT on a corpus's dev split, from the models that compare.py trained.

python benchmarks/case_study.py $DATA weibo --seeds 1 2 3
"""

import argparse
import os
from collections import Counter, defaultdict
from pathlib import Path

from accuracy_tables import format_table
from common import ROOT, predict, read_split
from compare import RUNS_DIRECTORY, get_run_name

from lebert import LEBertPipeline
from lebert.scoring.alignment import remove_whitespace
from lebert.scoring.analyses import collect_span_texts

CONTEXT_LENGTH = 3


def iterate_gold_spans(examples):
    for index, example in enumerate(examples):
        for span in example["spans"]:
            start, end = span["start"], span["end"]
            yield index, (start, end, span["label"]), example["text"][start:end]


def format_recall_table(dev, train_vocabulary, lexicon, predictions):
    groups, lexicon_words = defaultdict(list), set(lexicon.words)
    for index, span, word in iterate_gold_spans(dev):
        is_in_lexicon = lexicon.normalize_for_matching(word) in lexicon_words
        groups[remove_whitespace(word) in train_vocabulary, is_in_lexicon].append((index, span))
    rows = []
    for key, members in sorted(groups.items(), reverse=True):
        hit_counts = (
            sum(span in run[n] for run in runs for n, span in members) / len(runs) for runs in predictions.values()
        )
        recalls = (f"{100 * count / len(members):.1f}" for count in hit_counts)
        rows.append([*("yes" if flag else "no" for flag in key), len(members), *recalls])
    return format_table(["In training", "In the lexicon", "Spans", *(f"Recall, {name}" for name in predictions)], rows)


def find_disagreements(dev, system_runs, other_runs):
    """Yield the gold spans on which `system_runs` lead by over half of the seeds, with the other's modal error."""
    for index, span, word in iterate_gold_spans(dev):
        missing = [run for run in other_runs if span not in run[index]]
        if len(missing) - sum(span not in run[index] for run in system_runs) > len(system_runs) / 2:
            text, (start, end, label) = dev[index]["text"], span
            error_counts = Counter(
                " ".join(f"{text[s:e]}/{tag}" for s, e, tag in sorted(run[index]) if s < end and start < e)
                for run in missing
            )
            excerpt = f"{text[max(start - CONTEXT_LENGTH, 0) : start]}[{word}]{text[end : end + CONTEXT_LENGTH]}"
            yield [excerpt, label, error_counts.most_common(1)[0][0] or "nothing"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("corpus")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1])
    parser.add_argument("--runs", type=Path, default=RUNS_DIRECTORY, help="the directory of the trained models")
    args = parser.parse_args()
    os.environ["DATA"] = args.data
    train, dev = (read_split(ROOT / f"recipes/{args.corpus}.yaml", split) for split in ("train", "validation"))
    predictions = defaultdict(list)
    for system in ("bert", "lebert"):
        for seed in args.seeds:
            tagger = LEBertPipeline.from_pretrained(args.runs / get_run_name(args.corpus, system, seed))
            predictions[system].append(predict(tagger, dev))
    print(format_recall_table(dev, collect_span_texts(train), tagger.tokenizer.lexicon, predictions))
    for system, other in (("lebert", "bert"), ("bert", "lebert")):
        rows = list(find_disagreements(dev, predictions[system], predictions[other]))
        table = format_table(["Text", "Gold", other], rows) if rows else ""
        print(f"\n{system} leads on {len(rows)} spans\n\n{table}")


if __name__ == "__main__":
    main()
