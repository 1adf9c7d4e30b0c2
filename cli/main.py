"""Picks the command, and turns bad input into one line and an exit status."""

import argparse
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module

from lebert.files_lebert import InputError

# Each names a module here with `add_arguments` and `run`, which is imported only if its command is selected.
COMMANDS = {
    "tag": "tag text, records or documents",
    "convert": "turn any corpus into JSON lines, columns or an annotation tool's format",
    "check": "list likely annotation errors, duplicates and overlap between splits",
    "evaluate": "score a model on labelled files",
    "score": "score any system's output",
    "export": "write a faster copy of a model, for ONNX Runtime",
    "serve": "serve a model over HTTP",
    "demo": "try a model and your own words in a browser",
}


@contextmanager
def handle_cli_errors(program: str) -> Iterator[None]:
    """Send the package's notices to standard error, and end with one line there on bad input."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter(f"{program}: %(message)s"))
    logger = logging.getLogger("lebert")
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    except BrokenPipeError:
        # The reader has left (`| head`), and Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        print(f"{program}: interrupted", file=sys.stderr)
        raise SystemExit(130) from None
    except (OSError, InputError) as error:
        raise SystemExit(f"{program}: error: {' '.join(str(error).splitlines())}") from None
    finally:
        logger.removeHandler(handler)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="lebert", description="Chinese entities, word segmentation and POS tags.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary)
        if name in (sys.argv[1:] if argv is None else argv)[:1]:
            module = import_module(f".{name}", __package__)
            command.description = module.__doc__
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    args = parser.parse_args(argv)
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(encoding="utf-8")
    with handle_cli_errors("lebert"):
        args.run(args)
