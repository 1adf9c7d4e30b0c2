"""The built-in models, or other exports, beside jieba and spaCy, on one core, from raw text to spans.

    python benchmarks/peers.py $DATA --spacy_python PYTHON [--split validation|test] [--ner MODEL...] [--pos MODEL...]

$DATA holds cluener/, msra/, uner-gsd/ and ud-gsd/. PYTHON has spaCy and zh_core_web_md. Without --split, only speed
and start-up are measured. MSRA's validation data is the end of its training file. --plot draws F1 against speed.
"""

import argparse
import json
import os
import subprocess
import sys
import sysconfig
import time
from functools import cache
from pathlib import Path
from statistics import median

from common import compute_f1, read_examples
from side_by_side import describe_hardware

WORKER = Path(__file__).with_name("peer_worker.py")
ROUND_COUNT, LIST_SIZE, SINGLE_COUNT, DOCUMENT_CHARS, MSRA_VALIDATION_SIZE = 3, 1500, 200, 1_000_000, 3000
FIRST_SENTENCE = "他去了北京"


class Worker:
    def __init__(self, python, *arguments):
        self.command = [python, WORKER, *arguments]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(self.command, text=True, **pipes)
        self.request([[FIRST_SENTENCE]])

    def request(self, batches, return_spans=False):
        print(json.dumps({"batches": batches, "return_spans": return_spans}), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def measure_rate(self, batches):
        return sum(len(text) for batch in batches for text in batch) / self.request(batches)["seconds"]


def time_process(command, stdin):
    start_time = time.perf_counter()
    subprocess.run(command, input=stdin, text=True, check=True, capture_output=True)
    return time.perf_counter() - start_time


def measure_start_up(worker):
    """Return the seconds and the peak megabytes of a complete process that tags one sentence."""
    request = json.dumps({"batches": [[FIRST_SENTENCE]], "return_spans": False})
    peak = json.loads(subprocess.check_output(worker.command, input=request, text=True, stderr=subprocess.DEVNULL))[
        "peak"
    ]
    command = worker.command
    if command[2] == "lebert":
        command, request = [Path(sysconfig.get_path("scripts"), "lebert"), "tag", command[3]], FIRST_SENTENCE
    return median(time_process(command, request) for _ in range(ROUND_COUNT)), peak


def print_speeds(workers, data):
    texts = [example["text"] for example in read_examples(data / "cluener/train.json")]
    rounds = [texts[-LIST_SIZE * (index + 1) :][:LIST_SIZE] for index in range(ROUND_COUNT)]
    lists = [{name: worker.measure_rate([part]) for name, worker in workers.items()} for part in rounds]
    calls = [[[text] for text in texts[index::ROUND_COUNT][:SINGLE_COUNT]] for index in range(ROUND_COUNT)]
    singles = [{name: worker.measure_rate(part) for name, worker in workers.items()} for part in calls]
    document = "".join(example["text"] for example in read_examples(data / "msra/train.bio.gz"))[-DOCUMENT_CHARS:]
    print("| System | List, characters a second | × jieba (range) | One sentence a call | Document | Start-up |")
    print("|---|---|---|---|---|---|")
    for name, worker in workers.items():
        ratios = [rates[name] / rates["jieba.posseg"] for rates in lists]
        list_rate, single_rate = (median(rates[name] for rates in each) for each in (lists, singles))
        document_cell = ""
        if worker.command[2] == "lebert":
            response = worker.request([[document]])
            document_cell = f"{len(document) / response['seconds']:,.0f}, {response['peak']:.0f} MB"
        spread, (seconds, peak) = (
            f"{median(ratios):.2f} ({min(ratios):.2f}–{max(ratios):.2f})",
            measure_start_up(worker),
        )
        start_up = f"{seconds:.2f} s, {peak:.0f} MB"
        print(f"| {name} | {list_rate:,.0f} | {spread} | {single_rate:,.0f} | {document_cell} | {start_up} |")
    return {name: median(rates[name] for rates in lists) for name in workers}


def rename_conjunction(label):
    return "CCONJ" if label == "CONJ" else label


def read_treebank(path, **options):
    """Return the examples with UD v2's name for CONJ."""
    return relabel(read_examples(path, "pos", **options), [], rename_conjunction)[0]


@cache
def read_scored_corpora(task, data, split):
    name = "dev" if split == "validation" else "test"
    if task == "pos":
        path = data / f"ud-gsd/zh-ud-{name}.conllu"
        return {"UD1": read_treebank(path, simplify=True), "UD1, traditional": read_treebank(path)}
    msra = read_examples(data / f"msra/{'train' if split == 'validation' else 'test'}.bio.gz")
    msra = msra[-MSRA_VALIDATION_SIZE:] if split == "validation" else msra
    return {"UNER GSD": read_examples(data / f"uner-gsd/{name}.iob2"), "MSRA": msra}


def relabel(examples, results, rename):
    gold = [e | {"spans": [span | {"label": rename(span["label"])} for span in e["spans"]]} for e in examples]
    return gold, [{(start, end, rename(label)) for start, end, label in spans} for spans in results]


def print_scores(workers, task, data, split):
    """Return the F1 that all systems can be compared on: of MSRA's entities, or of UD1's words."""
    comparable = {}
    print(f"\n| System | {split} data | F1 | Without labels |\n|---|---|---|---|")
    for corpus, examples in read_scored_corpora(task, data, split).items():
        for name, worker in workers.items():
            results = worker.request([[example["text"] for example in examples]], True)["spans"]
            labeled = compute_f1(*relabel(examples, results, rename_conjunction))
            unlabeled = compute_f1(*relabel(examples, results, lambda label: "WORD"))
            if corpus in ("MSRA", "UD1"):
                comparable[name] = labeled if task == "ner" else unlabeled
            # jieba has another tag set.
            labeled = "" if task == "pos" and name == "jieba.posseg" else f"{labeled:.2f}"
            print(f"| {name} | {corpus} | {labeled} | {unlabeled:.2f} |", flush=True)
    return comparable


def draw_plot(points, path):
    """`points` maps each task to the list speeds and the F1 of its systems."""
    from matplotlib.figure import Figure

    figure = Figure((6 * len(points), 4), layout="constrained")
    for axes, (task, (rates, scores)) in zip(
        figure.subplots(1, len(points), squeeze=False)[0], points.items(), strict=True
    ):
        widths = sorted((name for name in rates if "-width-" in name), key=rates.get)
        axes.plot([rates[name] / 1000 for name in widths], [scores[name] for name in widths], color="lightgrey")
        for name, rate in rates.items():
            is_builtin, point = name.startswith("zh-"), (rate / 1000, scores[name])
            axes.plot(*point, "o", color="crimson" if is_builtin else "grey" if name in widths else "steelblue")
            offset = (0, -14 if name in widths else 7)
            axes.annotate(name.removeprefix(f"{task}-"), point, offset, textcoords="offset points", ha="center")
        axes.margins(0.15)
        axes.set(xlabel="Thousand characters a second", ylabel="Entity F1, MSRA" if task == "ner" else "Word F1, UD1")
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--ner", nargs="*", default=["zh-ner"], metavar="MODEL")
    parser.add_argument("--pos", nargs="*", default=["zh-pos"], metavar="MODEL")
    parser.add_argument("--spacy_python", required=True)
    parser.add_argument("--split", choices=["validation", "test"])
    parser.add_argument("--untimed", action="store_true")
    parser.add_argument("--plot", metavar="PNG")
    args, points = parser.parse_args(), {}
    if args.plot and (args.untimed or not args.split):
        parser.error("--plot needs --split, and is incompatible with --untimed")
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    os.environ["OMP_NUM_THREADS"] = "1"
    for task in filter(vars(args).get, ("ner", "pos")):
        print(f"\n{task}; {describe_hardware().rpartition(',')[0]}, one core\n")
        workers = {
            "jieba.posseg": Worker(sys.executable, "jieba", task),
            "spaCy": Worker(args.spacy_python, "spacy", task),
        }
        workers |= {Path(model).name: Worker(sys.executable, "lebert", model) for model in getattr(args, task)}
        rates = None if args.untimed else print_speeds(workers, args.data)
        points[task] = rates, args.split and print_scores(workers, task, args.data, args.split)
        for worker in workers.values():
            worker.process.communicate()
    if args.plot:
        draw_plot(points, args.plot)


if __name__ == "__main__":
    main()
