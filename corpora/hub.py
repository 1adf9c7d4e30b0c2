"""Entry point for datasets: on the Hub, or written by `save_to_disk`."""

import logging
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..files_lebert import InputError
from .context import OffsetUnit, ParseContext, SourceLocation, Tagset
from .corpus import Corpus, build_corpus
from .examples import Task
from .records import read_records, sample_signatures, select_fields

if TYPE_CHECKING:
    from datasets import Dataset

logger = logging.getLogger(__name__)
PARQUET_REVISION = "refs/convert/parquet"
_SPLITS = {"train": ["train"], "validation": ["validation", "dev", "valid", "val", "eval"], "test": ["test"]}


def load_hub_corpus(
    name: str | os.PathLike[str],
    config_name: str | None = None,
    task: Task | None = None,
    *,
    revision: str | None = None,
    text_column: str | None = None,
    label_column: str | None = None,
    tagset: Tagset = "upos",
    simplify: bool = False,
    strict: bool = False,
    end_inclusive: bool = False,
    offset_unit: OffsetUnit | None = None,
) -> dict[str, Corpus]:
    """Read a dataset from the Hub or from a directory.

    Args:
        name: A Hub ID, a directory written by `save_to_disk`, or a directory of data files.
        config_name: The dataset's configuration.
        revision: A branch, tag or commit. By default `main`, or its Parquet conversion if it has a loading script.
        text_column: The column of texts or tokens; by default selected by name.
        label_column: The column of spans or tags; by default selected by name.

    The other arguments are those of `load_corpus`.

    Returns:
        The labelled splits, under the keys `train`, `validation` and `test`.
    """
    name = os.fspath(name)
    splits = _load_splits(name, config_name, revision)
    options = tagset, simplify, strict, text_column, label_column, end_inclusive, offset_unit
    corpora = {}
    for key, aliases in _SPLITS.items():
        if split := next((alias for alias in aliases if alias in splits), None):
            context = ParseContext(f"{name} ({split})", task, *options)
            rows = splits.pop(split).with_format(None)
            columns = _select_columns(rows, context, key == "test") if len(rows) else None
            if columns and any(_has_labels(row, *columns, _has_spans(rows, columns[1])) for row in rows):
                context.text_field, context.spans_field = columns
                corpora[key] = build_corpus(read_records(partial(_iter_rows, rows, *columns), context), context)
                task = corpora[key].task
            else:
                logger.warning("%s: skipped, since it has no labels", context.name)
    if not corpora:
        raise InputError(f"{name}: no labelled train, validation or test split; other splits: {list(splits)}")
    if splits:
        logger.warning("%s: splits not read: %s", name, ", ".join(splits))
    return corpora


def _load_splits(name: str, config_name: str | None, revision: str | None) -> dict[str, Dataset]:
    import datasets

    if revision and Path(name).exists():
        raise InputError(f"{name}: a local dataset has no revisions; remove --dataset_revision")
    if Path(name, "dataset_dict.json").is_file():
        return dict(datasets.load_from_disk(name))
    if Path(name, "state.json").is_file():
        return {"train": datasets.load_from_disk(name)}
    if Path(name).is_file():
        raise InputError(f"{name}: is a file, not a dataset; pass it as --train_file")
    if name.startswith((".", os.sep)) and not Path(name).exists():
        raise FileNotFoundError(f"{name}: no such directory")
    options = {"path": name, "name": config_name, "revision": revision}
    if revision == PARQUET_REVISION:
        options = _locate_parquet_conversion(name, config_name)
    elif not Path(name).exists() and _has_loading_script(name, revision):
        if revision not in (None, "main"):
            raise InputError(
                f"{name}: revision {revision} is a loading script; set --dataset_revision {PARQUET_REVISION}"
            )
        logger.warning("%s: `datasets` does not run loading scripts; reading the Hub's %s", name, PARQUET_REVISION)
        options = _locate_parquet_conversion(name, config_name)
    try:
        return dict(datasets.load_dataset(**options))
    except (RuntimeError, ValueError, datasets.exceptions.DatasetsError) as error:
        raise InputError(f"{name}: {error.__cause__ or error}") from error


def _has_loading_script(name: str, revision: str | None) -> bool:
    """`load_dataset` cannot answer this: for a script, it falls back to any cached copy of the dataset."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    try:
        hf_hub_download(name, f"{name.rpartition('/')[2]}.py", repo_type="dataset", revision=revision)
    except EntryNotFoundError, OSError, ValueError:
        return False  # `load_dataset` reports a missing repository or connection
    return True


def _locate_parquet_conversion(name: str, config_name: str | None) -> dict[str, str | None]:
    """Return the arguments of `load_dataset`, which would otherwise concatenate all configurations' directories."""
    from huggingface_hub import dataset_info
    from huggingface_hub.errors import RevisionNotFoundError

    try:
        info = dataset_info(name, revision=PARQUET_REVISION)
    except RevisionNotFoundError:
        raise InputError(f"{name}: the Hub has no Parquet conversion; download the data for --train_file") from None
    paths = (file.rfilename for file in info.siblings or ())
    directories = sorted({path.partition("/")[0] for path in paths if path.endswith(".parquet")})
    directory = config_name or (directories[0] if len(directories) == 1 else "default")
    if directory not in directories:
        raise InputError(f"{name}: set --dataset_config_name to one of {', '.join(directories)}")
    # `info.id` has the namespace that an old name such as msra_ner lacks.
    return {"path": info.id, "data_dir": directory, "revision": PARQUET_REVISION}


def _select_columns(split: Dataset, context: ParseContext, may_lack_labels: bool) -> tuple[str, str] | None:
    # A ClassLabel column is represented by strings, like its class names.
    sample = {
        name: list(map(str, value)) if isinstance(value, list) and _get_class_names(split, name) else value
        for name, value in split[0].items()
    }
    text, labels, _ = select_fields(sample, context, sample_signatures(split))
    if text is None:
        cause = f"no column {context.text_field or 'of text'} in {list(sample)}"
        raise context.build_error("", f"{cause}; set --text_column_name")
    if labels is None and not may_lack_labels:
        cause = f"no column {context.spans_field or 'of labels'} in {list(sample)}"
        raise context.build_error("", f"{cause}; set --label_column_name")
    return (text, labels) if labels else None


def _get_class_names(split: Dataset, column: str) -> list[str] | None:
    return getattr(getattr(split.features[column], "feature", None), "names", None)


def _has_spans(split: Dataset, column: str) -> bool:
    return isinstance(getattr(split.features[column], "feature", None), dict)


def _has_labels(row: dict[str, Any], text: str, labels: str, has_spans: bool) -> bool:
    """Benchmarks replace their test labels with -1, empty strings or empty lists."""
    tags = row[labels]
    if isinstance(tags, list) and (tags or (row[text] and isinstance(row[text], list) and not has_spans)):
        return any(tag not in (-1, "", None) for tag in tags)
    return tags is not None and bool(row[text] or tags)


def _iter_rows(
    split: Dataset, text: str, labels: str, context: ParseContext
) -> Iterator[tuple[SourceLocation, dict[str, Any]]]:
    names, has_spans = _get_class_names(split, labels), _has_spans(split, labels)
    for index, row in enumerate(split):
        location = f", row {index}"
        if row[text] and not _has_labels(row, text, labels, has_spans):
            context.add_warning(location, "row{s} without labels skipped")
            continue
        if names:
            if any(tag not in range(len(names)) for tag in row[labels]):
                raise context.build_error(location, "some tags are no class ID (-1); label all tokens or none")
            row[labels] = [names[tag] for tag in row[labels]]
        yield location, row
