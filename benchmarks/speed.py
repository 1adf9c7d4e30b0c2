"""LEBERT beside plain BERT, on the same text, in turns.

    python benchmarks/speed.py $DATA MODEL [--student MODEL] [--only training weibo ...]

MODEL has 12 layers. $DATA holds weibo/, cluener/ and msra/. Each round takes other sentences; they come from the ends
of the files, which no profiling uses. On a machine with a GPU, both sides run there and the ONNX rows are left out.
"""

import argparse
import tempfile
from pathlib import Path

import taggers
import trainers
from common import read_examples
from side_by_side import Comparison

from lebert import LEBertConfig
from lebert.exporting.directory import export_model
from lebert.inference_lebert import split_batches
from lebert.layers_lebert import CPU_HAS_BFLOAT16

ON_GPU = taggers.DEVICE == "cuda"
HAS_BFLOAT16 = ON_GPU or CPU_HAS_BFLOAT16
TEXTS = {
    "weibo": "weibo/train.char.bmes",
    "cluener": "cluener/train.json",
    "msra": "msra/train.bio.gz",
    "documents": "msra/train.bio.gz",
    "single": "cluener/train.json",
}
DOCUMENT_CHARS = 2000


def read_last_rounds(path, args):
    examples = read_examples(args.data / path)
    rounds = list(split_batches(reversed(examples), lambda example: len(example["text"]), args.chars, None))
    return rounds[: args.rounds + 1], sorted({span["label"] for example in examples for span in example["spans"]})


def compare_training(args):
    (warm_up, *rounds), labels = read_last_rounds(TEXTS["weibo"], args)
    stock, lebert = (
        (trainers.build_stock_trainer, args.base, labels),
        (trainers.build_lebert_trainer, args.base, labels),
    )
    comparisons = {"batch 4": {"Stock Trainer, float32": (*stock, 4), "LEBERT, float32": (*lebert, 4)}}
    if HAS_BFLOAT16:
        comparisons["batch 8"] = {
            "Stock Trainer, float32": (*stock, 8),
            "LEBERT at its defaults, bfloat16": (*lebert, 8, True),
        }
        if ON_GPU:
            comparisons["batch 8"]["Stock Trainer, bfloat16"] = (*stock, 8, True)
    for title, systems in comparisons.items():
        comparison = Comparison(systems)
        comparison.warm_up(warm_up[:16])
        comparison.run(f"Training on weibo, {title}", rounds)
        comparison.close()


def build_tagging_systems(args, temporary_directory):
    config = LEBertConfig.from_pretrained(args.model)
    bert = args.base, list(config.id2label.values())
    systems = {"Stock pipeline": (taggers.build_stock_pipeline, *bert)}
    for dtype in ["float32", "bfloat16"][: 1 + HAS_BFLOAT16]:
        systems[f"BERT, sorted batches, {dtype}"] = taggers.build_tuned_bert, *bert, dtype
        systems[f"LEBERT, {dtype}"] = taggers.build_lebert, args.model, dtype
    if ON_GPU:
        return systems | {"Stock pipeline, bfloat16": (taggers.build_stock_pipeline, *bert, "bfloat16")}
    for precision in ("float32", "int8"):
        taggers.export_bert(*bert, temporary_directory / f"{precision}.onnx", precision == "int8")
        systems[f"BERT, ONNX {precision}"] = (
            taggers.build_onnx_bert,
            args.base,
            temporary_directory / f"{precision}.onnx",
        )
    for name, directory in {"LEBERT": args.model, "Student": args.student}.items():
        if directory:
            export_model(directory, temporary_directory / name, int8=True)
            systems[f"{name}, ONNX int8"] = taggers.build_lebert, temporary_directory / name
    return systems


def compare_tagging(args, names):
    with tempfile.TemporaryDirectory() as temporary_directory:
        comparison = Comparison(build_tagging_systems(args, Path(temporary_directory)))
        for name in names:
            rounds = [[example["text"] for example in examples] for examples in read_last_rounds(TEXTS[name], args)[0]]
            if name == "documents":
                rounds = [
                    ["".join(part) for part in split_batches(texts, len, DOCUMENT_CHARS, None)] for texts in rounds
                ]
            if name == "single":
                rounds = [texts[:20] for texts in rounds]
            comparison.warm_up((rounds[0][: 1 if name == "documents" else 16], name == "single"))
            comparison.run(f"Tagging {name}", [(texts, name == "single") for texts in rounds[1:]])
        comparison.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("model", nargs="?", help="needed for tagging")
    parser.add_argument("--student", help="a distilled model")
    parser.add_argument("--base", default="google-bert/bert-base-chinese")
    parser.add_argument("--only", nargs="+", choices=["training", *TEXTS], default=["training", *TEXTS])
    parser.add_argument("--chars", type=int, default=18_000 if ON_GPU else 4000, help="characters in a round")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    tagged = [name for name in args.only if name in TEXTS]
    if tagged and args.model is None:
        parser.error("tagging needs a MODEL")
    if "training" in args.only:
        compare_training(args)
    if tagged:
        compare_tagging(args, tagged)


if __name__ == "__main__":
    main()
