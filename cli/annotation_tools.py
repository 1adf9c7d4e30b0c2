"""The options that write an annotation tool's import format, shared by `tag` and `convert`."""

import argparse
from pathlib import Path

from lebert.annotation.writers import AnnotationWriter, BratWriter, DoccanoWriter, LabelStudioWriter
from lebert.files_lebert import InputError

ANNOTATION_TOOLS = ("doccano", "label-studio", "brat")


def add_output_options(parser: argparse.ArgumentParser, formats: tuple[str, ...]) -> None:
    """Add --to, which takes `formats` and the annotation tools, and --output_dir."""
    parser.add_argument("--to", choices=(*formats, *ANNOTATION_TOOLS), default=formats[0], help="default: %(default)s")
    parser.add_argument("--output_dir", metavar="DIRECTORY", help="for --to brat: a new or empty directory")


def create_writer(args: argparse.Namespace, model_version: str | None) -> AnnotationWriter | None:
    """Return the writer for `args.to`, or None if it is no annotation tool. Gold spans have no `model_version`."""
    if (args.to == "brat") != (args.output_dir is not None):
        raise InputError("--to brat needs --output_dir, and every other format is written to standard output")
    match args.to:
        case "brat":
            return BratWriter(Path(args.output_dir))
        case "label-studio":
            return LabelStudioWriter(model_version)
    return DoccanoWriter() if args.to == "doccano" else None
