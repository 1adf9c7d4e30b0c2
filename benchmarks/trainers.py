"""LEBERT's trainer and the stock one as functions from a list of examples to characters a second."""

import tempfile
import time

from datasets import Dataset
from transformers import (
    AutoTokenizer,
    BertForTokenClassification,
    DataCollatorForTokenClassification,
    PrinterCallback,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)

from lebert.crf_lebert import build_bio_tags
from lebert.training.arguments import parse_arguments
from lebert.training.building import build_model
from lebert.training.data import Splits
from lebert.training.dataset import TrainingDataset
from lebert.training.trainer import LEBertTrainer


class EpochTimer(TrainerCallback):
    def on_epoch_begin(self, *args, **kwargs):
        self.start_time = time.perf_counter()

    def on_epoch_end(self, *args, **kwargs):
        self.seconds = time.perf_counter() - self.start_time


def build_rate_function(create_trainer):
    """One epoch, from drawing the first batch to the last update. The optimiser's state stays, as in a long run."""
    optimizers = []

    def measure_rate(examples):
        with tempfile.TemporaryDirectory() as directory:
            trainer, timer = create_trainer(examples, directory), EpochTimer()
            trainer.optimizer = optimizers.pop() if optimizers else None
            trainer.remove_callback(PrinterCallback)
            trainer.add_callback(timer)
            trainer.train()
            optimizers.append(trainer.optimizer.optimizer)
        return sum(len(example["text"]) for example in examples) / timer.seconds

    return measure_rate


def build_stock_trainer(base, labels, batch_size, bf16=False):
    tags, tokenizer = build_bio_tags(labels), AutoTokenizer.from_pretrained(base)
    model = BertForTokenClassification.from_pretrained(base, num_labels=len(tags))

    def encode(example):
        encoded = tokenizer(example["text"], truncation=True)
        tag_ids = [-100 if word is None else 0 for word in encoded.word_ids()]
        for span in example["spans"]:
            tokens = sorted({encoded.char_to_token(index) for index in range(span["start"], span["end"])} - {None})
            for token in tokens:
                tag_ids[token] = tags.index(f"{'B' if token == tokens[0] else 'I'}-{span['label']}")
        return {**encoded, "labels": tag_ids}

    def create_trainer(examples, directory):
        settings = {"num_train_epochs": 1, "save_strategy": "no", "disable_tqdm": True, "bf16": bf16}
        args = TrainingArguments(directory, per_device_train_batch_size=batch_size, **settings)
        rows = Dataset.from_list([encode(example) for example in examples])
        return Trainer(model, args, DataCollatorForTokenClassification(tokenizer), rows)

    return build_rate_function(create_trainer)


def build_lebert_trainer(base, labels, batch_size, bf16=False):
    flags = f"--per_device_train_batch_size {batch_size} --num_train_epochs 1 --bf16 {bf16} --disable_tqdm true"
    flags = [*flags.split(), "--model_name_or_path", base, "--save_strategy", "no", "--eval_strategy", "no"]
    model_args, data_args, _ = parse_arguments(flags)
    model, tokenizer = build_model(model_args, data_args, Splits([], [], None, labels, "benchmark", None))

    def create_trainer(examples, directory):
        args = parse_arguments([*flags, "--output_dir", directory])[2]
        return LEBertTrainer(model, tokenizer, args, TrainingDataset(examples, tokenizer, model.config, 0), [])

    return build_rate_function(create_trainer)
