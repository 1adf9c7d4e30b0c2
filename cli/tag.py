"""Tag plain text, JSON lines, CSV, TSV, Parquet or a directory of documents, and print each record with its spans."""

import argparse
import re
import sys
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain, islice
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING

from lebert.cli.annotation_tools import add_output_options, create_writer
from lebert.cli.tagger import add_tagger_options, load_tagger
from lebert.corpora.examples import Example, to_span_record
from lebert.files_lebert import InputError
from lebert.records.formats import READERS, Record
from lebert.records.reading import STDIN, InputFile, RecordReader, find_input_files
from lebert.records.writing import DEFAULT_OUTPUT_FIELD, CsvFormatter, JsonLinesFormatter, TaggerResult, TextFormatter

if TYPE_CHECKING:
    from lebert.annotation.writers import AnnotationWriter
    from lebert.inference_lebert import Tagger


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_tagger_options(parser)
    parser.add_argument("files", metavar="FILE", nargs="*", help="files or directories; by default, standard input")
    parser.add_argument("--input_format", choices=READERS, help="default: by extension, otherwise one text per line")
    parser.add_argument("--encoding", help="of the input; a file's is detected, and a pipe's default is UTF-8")
    parser.add_argument("--text_field", metavar="NAME", help="the field or column that has the text (default: text)")
    parser.add_argument("--output_field", metavar="NAME", default=DEFAULT_OUTPUT_FIELD, help="default: spans")
    add_output_options(parser, ("jsonl", "csv", "text"))
    parser.add_argument("--select", type=int, metavar="N", help="write only the N texts that are most worth labelling")
    parser.add_argument("--split", action="store_true", help="each text is already split into words by whitespace")
    parser.add_argument("--explain", action="store_true", help="add each span's words, and what --words changed")


def run(args: argparse.Namespace) -> None:
    if args.explain and args.to != "jsonl":
        raise InputError(f"--explain needs --to jsonl, not --to {args.to}")
    writer = create_writer(args, Path(args.model).name or "lebert")
    files = find_input_files(args.files or [STDIN], args.input_format)
    if args.text_field and all(file.format in ("text", "document") for file in files):
        raise InputError("--text_field applies to records, and the input is plain text; set --input_format")
    with closing(_read_with_progress(RecordReader(args.text_field or "text", args.encoding), files)) as batches:
        # An invalid file is reported before the model is loaded. A pipe is not read yet, because that could block.
        first_batch = [] if files[0].size is None else list(islice(batches, 1))
        tagger = load_tagger(args)
        if writer:
            writer.labels.update(tagger.config.span_labels)
        formatters: dict[str, JsonLinesFormatter | CsvFormatter | TextFormatter] = {
            "jsonl": JsonLinesFormatter(args.output_field),
            "csv": CsvFormatter(args.output_field),
            "text": TextFormatter(with_labels=tagger.config.task != "cws"),
        }
        format_record = partial(_write_for_annotation, writer) if writer else formatters[args.to].format_record
        selected = chain(first_batch, batches)
        for records in selected if args.select is None else [_select_records(tagger, selected, args.select)]:
            output = "".join(map(format_record, records, _tag_records(tagger, records, args), strict=True))
            # A lone surrogate, which JSON input can contain, has no UTF-8 form, and is written as its JSON escape.
            sys.stdout.write(output.encode(errors="backslashreplace").decode())
            sys.stdout.flush()
    if writer:
        sys.stdout.writelines(writer.finish_output())


def _write_for_annotation(writer: AnnotationWriter, record: Record, result: TaggerResult) -> str:
    fields = {name: value for name, value in record.fields.items() if name != record.text_field}
    return writer.write_example(Example(text=record.text, spans=list(map(to_span_record, result["spans"]))), fields)


def _select_records(tagger: Tagger, batches: Iterable[list[Record]], count: int) -> list[Record]:
    from lebert.annotation.selection import select_texts

    return select_texts(tagger, chain.from_iterable(batches), count, attrgetter("text"))


def _tag_records(tagger: Tagger, records: list[Record], args: argparse.Namespace) -> Iterator[TaggerResult]:
    texts = (re.findall(r"\s+|\S+", record.text) if args.split else record.text for record in records)
    if args.explain:
        return tagger.explain(texts, is_split_into_words=args.split)
    return ({"spans": spans} for spans in tagger(texts, is_split_into_words=args.split))


def _read_with_progress(reader: RecordReader, files: Sequence[InputFile]) -> Generator[list[Record]]:
    # A bar would be mixed with the text that is typed at the terminal or printed to it.
    if not sys.stderr.isatty() or sys.stdout.isatty() or (files[0].name == STDIN and sys.stdin.isatty()):
        yield from reader.read_batches(files)
        return
    from tqdm import tqdm

    total_bytes = None if any(file.size is None for file in files) else sum(file.size or 0 for file in files)
    with tqdm(total=total_bytes, unit="B" if total_bytes else " records", unit_scale=True) as bar:
        for records in reader.read_batches(files):
            yield records
            bar.update(reader.bytes_read - bar.n if total_bytes else len(records))
        bar.update((total_bytes or bar.n) - bar.n)
