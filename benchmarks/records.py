"""Time and peak memory of each interface for records, at one input size and at ten times that size.

    python benchmarks/records.py MODEL --pos_model POS_MODEL
    python benchmarks/records.py MODEL --rows 200 --interfaces jsonl csv    # a short run

Each run is a new process, so its time includes start-up. Memory is the peak resident size of the process and its
children, sampled every 50 ms; for Ray, that sum counts shared pages once per process.
"""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import batched, cycle, islice
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from serving import LEBERT_COMMAND, read_sentences

SENTENCES_PER_DOCUMENT, PARQUET_SHARDS = 50, 8
TAG_ARGUMENTS = {
    "text": ["rows.txt"],
    "jsonl": ["rows.jsonl"],
    "csv": ["rows.csv"],
    "tsv": ["rows.tsv"],
    "parquet": ["shards"],
    "documents": ["documents"],
    "to_csv": ["rows.jsonl", "--to", "csv"],
    "to_text": ["rows.jsonl", "--to", "text"],
}
# Each script has the arguments MODEL, POS_MODEL, the input directory, and the row count.
SPACY_SCRIPT = """
import sys, spacy, lebert.integrations.spacy_pipeline
{}
assert sum(1 for _ in nlp.pipe(map(str.strip, open(sys.argv[3] + "/rows.txt", encoding="utf-8")))) == int(sys.argv[4])
"""
SCRIPTS = {
    "spacy_component": SPACY_SCRIPT.format(
        'nlp = spacy.blank("zh"); nlp.add_pipe("lebert", config={"model": sys.argv[1]})'
    ),
    "spacy_tokenizer": SPACY_SCRIPT.format(
        'tokenizer = {"@tokenizers": "lebert.Tokenizer.v1", "model": sys.argv[2]}\n'
        'nlp = spacy.blank("zh", config={"nlp": {"tokenizer": tokenizer}})'
    ),
    "ray": """
import sys, ray_job, pyarrow.dataset
with ray_job.start_local_cluster():
    ray_job.tag_parquet(sys.argv[1], sys.argv[3] + "/shards", sys.argv[3] + "/tagged")
assert pyarrow.dataset.dataset(sys.argv[3] + "/tagged").count_rows() == int(sys.argv[4])
""",
    "serve": """
import asyncio, sys, serving
requests = list(map(serving.encode_request, serving.read_sentences(sys.argv[3] + "/sentences.txt")))
with serving.start_server("lebert serve", sys.argv[1]) as port:
    counts = asyncio.run(serving.send_requests(port, requests, iter(range(int(sys.argv[4]))), 32))
assert counts == [int(sys.argv[4]), 0]
""",
}


def write_inputs(directory, sentences, row_count):
    rows = [{"id": f"{index:09}", "text": text} for index, text in enumerate(islice(cycle(sentences), row_count))]
    files = {
        "sentences.txt": sentences[:2000],
        "rows.txt": (row["text"] for row in rows),
        "rows.jsonl": (json.dumps(row, ensure_ascii=False) for row in rows),
    }
    for name in ("documents", "shards"):
        (directory / name).mkdir()
    for index, document in enumerate(batched(rows, SENTENCES_PER_DOCUMENT, strict=False)):
        files[f"documents/{index}.txt"] = [row["text"] for row in document]
    for name, lines in files.items():
        (directory / name).write_text("\n".join(lines), encoding="utf-8")
    for name, delimiter in [("rows.csv", ","), ("rows.tsv", "\t")]:
        with (directory / name).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter=delimiter).writerows([rows[0].keys(), *(row.values() for row in rows)])
    for index in range(PARQUET_SHARDS):
        pq.write_table(pa.Table.from_pylist(rows[index::PARQUET_SHARDS]), directory / f"shards/{index}.parquet")


def measure_command(command, timeout):
    """Return the wall time in seconds, and the peak resident bytes of the process tree."""
    start, peak_bytes = time.perf_counter(), 0
    with psutil.Popen(command, cwd=Path(__file__).parent, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                tree = [process, *process.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in tree))
                for member in tree if time.perf_counter() > start + timeout else ():
                    member.kill()
            time.sleep(0.05)
        assert process.wait() == 0, f"failed, or exceeded --timeout: {command}"
    return time.perf_counter() - start, peak_bytes


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", metavar="MODEL", help="an NER model")
    parser.add_argument("--pos_model", required=True, help="for spacy_tokenizer")
    parser.add_argument("--texts", metavar="FILE", help="one sentence per line; by default those of examples/train.bio")
    parser.add_argument("--rows", type=int, default=10_000, help="the smaller size, in sentences")
    parser.add_argument("--interfaces", nargs="+", choices=TAG_ARGUMENTS | SCRIPTS, default=[*TAG_ARGUMENTS, *SCRIPTS])
    parser.add_argument("--timeout", type=float, default=600, help="of one run, in seconds")
    args = parser.parse_args()
    models = [str(Path(name).absolute()) if Path(name).is_dir() else name for name in (args.model, args.pos_model)]
    sentences = read_sentences(args.texts)
    print("| Interface | Sentences | Seconds | Peak MB |\n|---|---|---|---|")
    for row_count in (args.rows, 10 * args.rows):
        with tempfile.TemporaryDirectory() as directory:
            write_inputs(Path(directory), sentences, row_count)
            for name in args.interfaces:
                if name in SCRIPTS:
                    command = [sys.executable, "-c", SCRIPTS[name], *models, directory, str(row_count)]
                else:
                    input_name, *flags = TAG_ARGUMENTS[name]
                    command = [*LEBERT_COMMAND, "tag", models[0], f"{directory}/{input_name}", *flags]
                seconds, peak_bytes = measure_command(command, args.timeout)
                print(f"| {name} | {row_count:,} | {seconds:.1f} | {peak_bytes / 1e6:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
