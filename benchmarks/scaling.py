"""Time and memory of each interface at a usual size and at ten times that, and the cost of the lexicon.

    python benchmarks/scaling.py $DATA MODEL

A shallow MODEL hides the least behind its encoder. $DATA holds msra/.
"""

import argparse
import gc
import json
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path
from random import Random
from statistics import median

from common import TRAIN, read_examples
from side_by_side import describe_hardware, read_peak_gigabytes

from lebert import LEBertPipeline

COMMAND = [sys.executable, "-c", "from lebert.cli.main import main; main()"]
LOAD = "import sys; from lebert import LEBertPipeline; tagger = LEBertPipeline.from_pretrained(sys.argv[1]);"
LOAD += "lines = open(sys.argv[2], encoding='utf-8').read().splitlines();"
MODEL_CALLS = """
import torch
for index in range(0, len(lines), 8):
    with torch.inference_mode():
        tagger.model(**tagger.tokenizer(lines[index : index + 8], padding=True, truncation=True, return_tensors="pt"))
"""
TOKENIZER_LOAD = """
import sys, time, psutil
from lebert import LEBertTokenizer
before, start_time = psutil.Process().memory_info().rss, time.perf_counter()
tokenizer = LEBertTokenizer.from_pretrained(sys.argv[1])
tokenizer("北京")
print(f"{time.perf_counter() - start_time:.2f} s, {(psutil.Process().memory_info().rss - before) / 2**20:.0f} MB")
"""


def measure_process(command):
    """Time a complete process: start-up and loading are included."""
    start_time = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    peak = 0
    while process.poll() is None:
        peak = max(peak, read_peak_gigabytes(process.pid))
        time.sleep(0.05)
    if process.returncode:
        raise SystemExit(f"failed: {command}")
    return f"{time.perf_counter() - start_time:.1f} s, {peak:.2f} GB"


def build_commands(model, examples, directory):
    corpus, lines = directory / "corpus.jsonl", directory / "lines.txt"
    corpus.write_text("\n".join(map(json.dumps, examples)), encoding="utf-8")
    lines.write_text("\n".join(example["text"] for example in examples), encoding="utf-8")
    training = [
        "--train_file",
        corpus,
        "--num_hidden_layers",
        2,
        "--num_train_epochs",
        1,
        "--output_dir",
        directory / "m",
    ]
    return {
        "Model and tokenizer": [sys.executable, "-c", LOAD + MODEL_CALLS, model, lines],
        "Pipeline, a list": [sys.executable, "-c", LOAD + "tagger(lines)", model, lines],
        "Pipeline, one text": [sys.executable, "-c", LOAD + "tagger(''.join(lines))", model, lines],
        "`lebert tag`": [*COMMAND, "tag", model, lines],
        "`lebert evaluate`": [*COMMAND, "evaluate", model, corpus],
        "`train.py`, 2 layers, 1 epoch": [sys.executable, TRAIN, *training],
    }


def measure_user_dictionary(model, texts):
    """Made-up words of 2 to 6 characters, drawn as often as the text has them, so that many of them match."""
    plain, with_dictionary = LEBertPipeline.from_pretrained(model), LEBertPipeline.from_pretrained(model)
    random, chars, label = Random(0), "".join("".join(texts).split()), with_dictionary.tokenizer.labels[0]
    for count in (1, 1, 100_000, 1_000_000):
        words = ["".join(random.choices(chars, k=random.randint(2, 6))) for _ in range(count)]
        seconds = timeit.timeit(
            lambda words=words: with_dictionary.tokenizer.add_words(words, label),
            "gc.enable()",
            number=1,
            globals={"gc": gc},
        )
        print(f"Adding {count:,} words: {1000 * seconds:,.2f} ms")
    rounds = [
        [timeit.timeit(lambda t=t: t(texts[-300:]), number=1) for t in (plain, with_dictionary)] for _ in range(5)
    ]
    print(f"Tagging with them: {median(with_words / without for without, with_words in rounds) - 1:+.1%} time")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("model")
    parser.add_argument("--sentences", type=int, default=200, help="the usual size")
    args = parser.parse_args()
    examples, columns = read_examples(args.data / "msra/train.bio.gz"), []
    for count in (args.sentences, 10 * args.sentences):
        with tempfile.TemporaryDirectory() as directory:
            commands = build_commands(args.model, examples[:count], Path(directory))
            columns.append({name: measure_process(command) for name, command in commands.items()})
    print(describe_hardware(), end="\n\n")
    print(f"| Interface | {args.sentences:,} sentences | {10 * args.sentences:,} |\n|---|---|---|")
    for name in columns[0]:
        print(f"| {name} | {columns[0][name]} | {columns[1][name]} |")
    loading = subprocess.run(
        [sys.executable, "-c", TOKENIZER_LOAD, args.model], capture_output=True, text=True, check=True
    )
    print(f"\nLoading the tokenizer, and its first text: {loading.stdout.strip()}")
    measure_user_dictionary(args.model, [example["text"] for example in examples])


if __name__ == "__main__":
    main()
