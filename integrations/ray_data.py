"""Tags a Ray dataset. Ray schedules the batches, and retries those of a worker that dies."""

import os
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
from ray.data import ActorPoolStrategy, Dataset

import lebert
from lebert.corpora.examples import to_span_record
from lebert.files_lebert import InputError

# Explicit, because a batch without any span would otherwise infer another schema than the other batches.
SPANS_TYPE = pa.list_(
    pa.struct(
        {"start": pa.int64(), "end": pa.int64(), "label": pa.string(), "word": pa.string(), "score": pa.float64()}
    )
)


class BatchTagger:
    """A Ray actor that loads the model once, and appends a column of spans to each batch. See `tag_dataset`."""

    def __init__(
        self,
        model: str,
        words: Sequence[str],
        force: bool,
        text_field: str,
        output_field: str,
        threshold: float | None = None,
    ) -> None:
        self.text_field, self.output_field = text_field, output_field
        self.tagger = lebert.load_tagger(model, threshold=threshold)
        for path in words:
            self.tagger.tokenizer.add_words(path, force=force)

    def __call__(self, batch: pa.Table) -> pa.Table:
        if self.text_field not in batch.column_names:
            raise InputError(f"no column {self.text_field!r} among {batch.column_names}; set text_field")
        if self.output_field in batch.column_names:
            raise InputError(f"the input already has a column named {self.output_field!r}; set output_field")
        results = self.tagger(["" if text is None else text for text in batch[self.text_field].to_pylist()])
        spans = pa.array([list(map(to_span_record, result)) for result in results], SPANS_TYPE)
        return batch.append_column(self.output_field, spans)


def tag_dataset(
    dataset: Dataset,
    model: str | os.PathLike[str],
    *,
    num_workers: int | None = None,
    words: Sequence[str] = (),
    force: bool = False,
    threshold: float | None = None,
    text_field: str = "text",
    output_field: str = "spans",
    batch_size: int = 1024,
    **ray_options: Any,
) -> Dataset:
    """Return a lazy dataset: `dataset` with the spans of the column `text_field` in the column `output_field`.

    Args:
        model: `zh-ner`, `zh-pos`, a Hub id, or a directory that exists on every node.
        num_workers: The number of actors, each with one copy of the model. By default, Ray scales the pool.
        words, force: Paths of word lists that exist on every node, and whether their words are rules.
        threshold: The minimum probability of a returned entity.
        batch_size: The number of rows in one call of the tagger.
        ray_options: Passed to `Dataset.map_batches`, such as `num_cpus` (1 by default) or `num_gpus` per actor.
    """
    return dataset.map_batches(
        BatchTagger,
        fn_constructor_args=(os.fspath(model), words, force, text_field, output_field, threshold),
        compute=ActorPoolStrategy(size=num_workers),
        batch_format="pyarrow",
        batch_size=batch_size,
        num_cpus=ray_options.pop("num_cpus", 1),
        **ray_options,
    )
