"""CPU time and peak memory of each corpus and word-list reader, at a usual size and at ten times that.

The files are generated. Each one is read in a new process, and the imports are not counted.
"""

import argparse
import json
import random
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

WORD_COUNT_RANGE = (5, 43)
SIZE_FACTORS = (1, 10)


def generate_sentences(sentence_count: int):
    """Yield lists of (word, label) pairs. About one word in twelve is an entity; the others have the label None."""
    generator = random.Random(0)
    characters = [chr(0x4E00 + index) for index in range(3000)]
    words = ["".join(generator.choices(characters, k=generator.choice([1, 2, 2, 3]))) for _ in range(30_000)]
    labels = ["PER", "LOC", "ORG", *[None] * 33]
    for _ in range(sentence_count):
        word_count = generator.randint(*WORD_COUNT_RANGE)
        pairs = [(generator.choice(words), generator.choice(labels)) for _ in range(word_count)]
        yield [*pairs, ("。", None)]


def get_text(sentence) -> str:
    return "".join(word for word, _ in sentence)


def get_tags(sentence) -> list[str]:
    return [f"{'BI'[index > 0]}-{label}" if label else "O" for word, label in sentence for index in range(len(word))]


def iter_spans(sentence):
    start = 0
    for word, label in sentence:
        if label:
            yield start, start + len(word), label, word
        start += len(word)


def format_json(**record) -> str:
    return json.dumps(record, ensure_ascii=False) + "\n"


def format_conllu(sentence) -> str:
    row = "{}\t{}\t_\t{}\t_\t_\t0\tdep\t_\tSpaceAfter=No\n"
    return "".join(row.format(number, word, label or "X") for number, (word, label) in enumerate(sentence, 1)) + "\n"


def format_label_studio(sentence) -> str:
    values = [
        {"start": start, "end": end, "text": word, "labels": [label]}
        for start, end, label, word in iter_spans(sentence)
    ]
    results = [{"type": "labels", "value": value} for value in values]
    return format_json(data={"text": get_text(sentence)}, annotations=[{"result": results}])


def format_uie(sentence) -> str:
    results = {label: [] for label in ("PER", "LOC", "ORG")}
    for start, end, label, word in iter_spans(sentence):
        results[label].append({"start": start, "end": end, "text": word})
    return "".join(format_json(content=get_text(sentence), prompt=key, result_list=results[key]) for key in results)


CORPUS_FORMATTERS = {
    "columns": lambda sentence: (
        "".join(map("{}\t{}\n".format, get_text(sentence), get_tags(sentence), strict=True)) + "\n"
    ),
    "conllu": format_conllu,
    "bakeoff": lambda sentence: " ".join(word for word, _ in sentence) + "\n",
    "tagged": lambda sentence: " ".join(f"{word}/{label or 'x'}" for word, label in sentence) + "\n",
    "boson": lambda sentence: "".join(f"{{{{{label}:{word}}}}}" if label else word for word, label in sentence) + "\n",
    "csv": lambda sentence: f"{' '.join(get_text(sentence))},{' '.join(get_tags(sentence))}\n",
    "json tags": lambda sentence: format_json(tokens=list(get_text(sentence)), ner_tags=get_tags(sentence)),
    "doccano": lambda sentence: format_json(text=get_text(sentence), label=[span[:3] for span in iter_spans(sentence)]),
    "label studio": format_label_studio,
    "uie": format_uie,
}
WORD_LIST_TEMPLATES = {
    "jieba list": "{} 12 nz\n",
    "csv list": "{},LOC,12\n",
    "hanlp list": "{} v 12 vn 5\n",
    "lac list": "{}/LOC\n",
    "sogou list": "'ci'hui'biao {}\n",
}
READERS = (*CORPUS_FORMATTERS, *WORD_LIST_TEMPLATES, "xlsx list")


def write_input(path: Path, reader: str, record_count: int) -> None:
    words = ("".join(chr(0x4E00 + row // 1000**digit % 1000) for digit in range(3)) for row in range(record_count))
    if reader == "xlsx list":
        from openpyxl import Workbook

        workbook = Workbook(write_only=True)
        sheet = workbook.create_sheet()
        for word in words:
            sheet.append([word, "LOC", 12])
        return workbook.save(path)
    with path.open("w", encoding="utf-8") as file:
        if reader in WORD_LIST_TEMPLATES:
            file.writelines(map(WORD_LIST_TEMPLATES[reader].format, words))
        else:
            file.write("text,label\n" * (reader == "csv"))
            file.writelines(map(CORPUS_FORMATTERS[reader], generate_sentences(record_count)))


def get_peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def measure_reader(path: Path, reader: str) -> tuple[int, float, int]:
    """Return the number of results, the CPU seconds, and the increase of the peak memory in bytes."""
    from lebert.corpora import load_corpus
    from lebert.wordlists_lebert import read_word_list

    if reader in CORPUS_FORMATTERS:
        import datasets  # noqa: F401
    baseline, start = get_peak_memory(), time.process_time()
    results = load_corpus(path).examples if reader in CORPUS_FORMATTERS else read_word_list(path)
    return len(results), time.process_time() - start, get_peak_memory() - baseline


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sentences", type=int, default=10_000, help="the usual size of a corpus")
    parser.add_argument("--words", type=int, default=50_000, help="the usual size of a word list")
    parser.add_argument("--readers", nargs="+", choices=READERS, default=READERS)
    args = parser.parse_args()
    print("| Reader | Results | File (MB) | CPU time (s) | Peak memory (MB) |\n|---|--:|--:|--:|--:|")
    for reader in args.readers:
        for factor in SIZE_FACTORS:
            # A child process inherits its parent's peak memory, so the parent writes no file either.
            pool = ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
            with tempfile.TemporaryDirectory() as directory, pool:
                path = Path(directory, "input")
                record_count = factor * (args.sentences if reader in CORPUS_FORMATTERS else args.words)
                pool.submit(write_input, path, reader, record_count).result()
                result_count, seconds, memory = pool.submit(measure_reader, path, reader).result()
                size = path.stat().st_size
            print(
                f"| {reader} | {result_count:,} | {size / 1e6:.1f} | {seconds:.2f} | {memory / 1e6:.0f} |", flush=True
            )


if __name__ == "__main__":
    main()
