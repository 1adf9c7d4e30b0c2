"""What the benchmarks share: training through `train.py`, and scoring a tagger."""

import subprocess
import sys
from pathlib import Path

from lebert.corpora import load_corpus
from lebert.scoring import score
from lebert.training.arguments import parse_arguments
from lebert.training.data import split_validation

ROOT = Path(__file__).resolve().parent.parent
TRAIN = ROOT / "train.py"


def train_model(directory, *flags):
    """Train into `directory` unless that is done, and resume if it was interrupted."""
    if not Path(directory, "all_results.json").exists():
        flags = [*flags, "--output_dir", directory, "--resume_from_checkpoint", "true", "--enable_jit_checkpoint"]
        subprocess.run([sys.executable, TRAIN, *map(str, flags)], check=True, stdout=sys.stderr)
    return Path(directory)


def read_examples(path, task="ner", **options):
    return load_corpus(path, task, **options).examples.select_columns(["text", "spans"]).to_list()


def read_split(recipe, split, seed=None, **options):
    """The examples of a recipe's split. Without a validation file, those are the sentences that `seed` holds out."""
    data = parse_arguments([str(recipe)])[1]
    if (path := data.train_file[0] if split == "train" else getattr(data, f"{split}_file")) is None:
        if seed is None:
            raise SystemExit(f"{recipe} has no validation file, and this benchmark needs one")
        return split_validation(read_split(recipe, "train", **options), seed, recipe)[1]
    return read_examples(path, data.task, tagset=data.tagset, simplify=data.simplify, **options)


def predict(tagger, examples, **options):
    """Each example's predicted spans, as a set of (start, end, label)."""
    results = tagger([example["text"] for example in examples], **options)
    return [{(span["start"], span["end"], span["entity_group"]) for span in spans} for spans in results]


def to_examples(examples, predictions):
    return [
        {"text": example["text"], "spans": [{"start": s, "end": e, "label": label} for s, e, label in sorted(spans)]}
        for example, spans in zip(examples, predictions, strict=True)
    ]


def compute_f1(examples, predictions):
    return 100 * score(examples, to_examples(examples, predictions))["f1"]
