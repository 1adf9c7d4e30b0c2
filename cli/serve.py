"""Serve a model over HTTP, with the Hugging Face inference protocol for token classification."""

import argparse
import os
import signal
from contextlib import suppress
from importlib.util import find_spec

from lebert.cli.listener import LOOPBACK_HOST, get_url, open_listener
from lebert.cli.tagger import add_tagger_options, load_base_tagger
from lebert.files_lebert import InputError
from lebert.serving.settings import TOKEN_VARIABLE, ServerSettings, is_loopback


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_tagger_options(parser)
    host_help = f"default: %(default)s; an address other than loopback needs a token in {TOKEN_VARIABLE}"
    parser.add_argument("--host", default=LOOPBACK_HOST, help=host_help)
    parser.add_argument("--port", type=int, default=8000, help="default: %(default)s; 0 selects a free port")
    for name, effect in [("max_body_bytes", "a larger body gets 413"), ("max_open_requests", "one more gets 503")]:
        default = getattr(ServerSettings, name)
        parser.add_argument(f"--{name}", type=int, default=default, metavar="N", help=f"{effect} (default: {default})")


def run(args: argparse.Namespace) -> None:
    settings = ServerSettings(os.environ.get(TOKEN_VARIABLE, "").strip(), args.max_body_bytes, args.max_open_requests)
    if not (settings.token or is_loopback(args.host)):
        problem = f"--host {args.host!r} is not a loopback address, so it needs a bearer token"
        raise InputError(f"{problem}; set the environment variable {TOKEN_VARIABLE}")
    if not all(map(find_spec, ("fastapi", "uvicorn"))):
        raise InputError('the server needs FastAPI and uvicorn; run `pip install ".[serve]"` in the lebert directory')
    from lebert.serving.app import build_app, build_server
    from lebert.serving.word_lists import WordListReloader

    with open_listener(args.host, args.port) as listener, suppress(KeyboardInterrupt):
        tagger = load_base_tagger(args)
        app = build_app(tagger, settings, WordListReloader(tagger.tokenizer, args.words, args.words_label, args.force))
        # uvicorn raises the signal again after its graceful shutdown, and by default that would kill the process.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        print(f"Listening on {get_url(listener)}", flush=True)
        build_server(app).run([listener])
