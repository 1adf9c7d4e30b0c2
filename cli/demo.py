"""Serve an interactive page for a model and a user dictionary, on the loopback interface."""

import argparse
import os
from contextlib import suppress
from importlib.util import find_spec

from lebert.cli.listener import LOOPBACK_HOST, get_url, open_listener
from lebert.cli.tagger import add_tagger_options, load_tagger
from lebert.files_lebert import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_tagger_options(parser)
    parser.add_argument("--port", type=int, default=7860, help="default: %(default)s; 0 selects a free port")


def run(args: argparse.Namespace) -> None:
    if find_spec("gradio") is None:
        raise InputError('the demo needs Gradio; run `pip install ".[demo]"` in the lebert directory')
    with open_listener(LOOPBACK_HOST, args.port) as listener, suppress(KeyboardInterrupt):
        tagger = load_tagger(args)
        _clear_gradio_environment()
        from lebert.demo.server import build_app, run_server

        app = build_app(tagger, args.model)
        print(f"Open {get_url(listener)} in a browser; Ctrl+C stops the demo.", flush=True)
        run_server(app, listener)


def _clear_gradio_environment() -> None:
    """Gradio reads some `GRADIO_*` variables on import, and they can expose directories, ports and a code editor."""
    for name in [name for name in os.environ if name.startswith("GRADIO_")]:
        del os.environ[name]
    os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
