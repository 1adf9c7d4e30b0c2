"""Requests per second of `lebert serve`, against a one-route FastAPI app that calls the tagger once per request.

    python benchmarks/serving.py MODEL
    python benchmarks/serving.py MODEL --seconds 2 --rounds 1 --check_requests 0    # a short run

Each request has one sentence. The servers run one at a time on the loopback interface, with the same uvicorn settings,
and share the machine with the client. `no model` is `lebert serve` with a tagger that returns at once.
"""

import argparse
import asyncio
import json
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import count, takewhile
from pathlib import Path
from statistics import median

import lebert
from lebert.corpora import load_corpus
from lebert.files_lebert import read_text, split_lines

EXAMPLE_FILE = Path(__file__).resolve().parent.parent / "examples/train.bio"
LEBERT_COMMAND = [sys.executable, "-c", "from lebert.cli.main import main; main()"]
SERVERS = ["lebert serve", "def route", "async def route", "no model"]
RESPONSE_TIMEOUT_SECONDS = 60


def read_sentences(path=None):
    if path is None:
        return list(load_corpus(EXAMPLE_FILE).examples["text"])
    return [line for line in split_lines(read_text(path)) if line.strip()]


def run_reference_server(name, model):
    from fastapi import Body, FastAPI

    from lebert.cli.listener import LOOPBACK_HOST, get_url, open_listener
    from lebert.serving.app import build_app, build_server
    from lebert.serving.settings import ServerSettings
    from lebert.serving.word_lists import WordListReloader

    tagger, app = lebert.load_tagger(model), FastAPI()

    def tag_in_thread(inputs: str = Body(embed=True)):
        return tagger(inputs)

    async def tag_in_event_loop(inputs: str = Body(embed=True)):
        return tagger(inputs)

    if name == "no model":
        reloader = WordListReloader(tagger.tokenizer, [], None, False)
        app = build_app(lambda texts: ([] for _ in texts), ServerSettings(), reloader)
    else:
        app.post("/")(tag_in_thread if name == "def route" else tag_in_event_loop)
    with open_listener(LOOPBACK_HOST, 0) as listener:
        print(get_url(listener), flush=True)
        build_server(app).run([listener])


@contextmanager
def start_server(name, model):
    """Yield the port of the server `name`, which runs in a subprocess."""
    command = [sys.executable, __file__, model, "--reference_server", name]
    command = [*LEBERT_COMMAND, "serve", model, "--port", "0"] if name == "lebert serve" else command
    environment = os.environ | {"LEBERT_API_TOKEN": ""}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            yield int(re.search(r":(\d+)/", process.stdout.readline())[1])
        finally:
            process.kill()


def encode_request(text, **parameters):
    body = json.dumps({"inputs": text} | ({"parameters": parameters} if parameters else {})).encode()
    head = (
        f"POST / HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    return head.encode() + body


async def send_requests(port, requests, indices, client_count, is_correct=lambda index, body: True):
    """Send `requests[i % len(requests)]` for each i of the iterator `indices`. Return the response and error counts."""

    async def run_client():
        # Raw sockets, because an HTTP client library would use more CPU time than the server.
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        response_count = error_count = 0
        for index in indices:
            writer.write(requests[index % len(requests)])
            async with asyncio.timeout(RESPONSE_TIMEOUT_SECONDS):
                head = await reader.readuntil(b"\r\n\r\n")
                body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            response_count += 1
            error_count += not (head.startswith(b"HTTP/1.1 200") and is_correct(index % len(requests), body))
        writer.close()
        return response_count, error_count

    return [
        sum(column) for column in zip(*await asyncio.gather(*(run_client() for _ in range(client_count))), strict=True)
    ]


def measure_rate(port, requests, client_count, seconds):
    start = time.perf_counter()
    indices = takewhile(lambda _: time.perf_counter() < start + seconds, count())
    response_count, error_count = asyncio.run(send_requests(port, requests, indices, client_count))
    assert not error_count, f"{error_count} of {response_count} requests failed"
    return response_count / (time.perf_counter() - start)


def check_responses(args, sentences):
    """Compare each response with the tagger's result for that request alone. Every 16th case has its own words."""

    def get_key(spans):
        return tuple((span["start"], span["end"], span["entity_group"], span["word"]) for span in spans)

    tagger, requests_by_key = lebert.load_tagger(args.model), {}
    for index, text in enumerate(sentences[:2000]):
        parameters = {} if index % 16 else {"words": [text.strip()[:3]], "force": True}
        # Only cases with distinct results are kept, so that every mixed-up response is detected.
        requests_by_key[get_key(tagger(text, **parameters))] = encode_request(text, **parameters)
    keys, requests = list(requests_by_key), list(requests_by_key.values())
    with start_server("lebert serve", args.model) as port:
        indices = iter(range(args.check_requests))
        job = send_requests(port, requests, indices, args.clients, lambda i, body: get_key(json.loads(body)) == keys[i])
        response_count, error_count = asyncio.run(job)
    print(f"{error_count} failed or wrong responses in {response_count:,}, over {len(keys):,} distinct results")
    return error_count


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("--texts", metavar="FILE", help="one sentence per line; by default those of examples/train.bio")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=5, help="of each round")
    parser.add_argument("--rounds", type=int, default=3, help="per server, after a warm-up; 0 skips the comparison")
    parser.add_argument("--check_requests", type=int, default=100_000, help="0 skips the check of the responses")
    parser.add_argument("--reference_server", choices=SERVERS[1:], help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.reference_server:
        return run_reference_server(args.reference_server, args.model)
    sentences = read_sentences(args.texts)
    requests, rates = list(map(encode_request, sentences)), {}
    for name in SERVERS if args.rounds else ():
        with start_server(name, args.model) as port:
            asyncio.run(send_requests(port, requests, iter(range(2 * args.clients)), args.clients))
            rounds = [measure_rate(port, requests, args.clients, args.seconds) for _ in range(args.rounds)]
        rates[name] = median(rounds)
        print(f"{name}: {rates[name]:,.1f} requests/s ({min(rounds):,.1f} to {max(rounds):,.1f})", flush=True)
    if rates:
        speedup = rates["lebert serve"] / max(rates["def route"], rates["async def route"])
        print(f"lebert serve is {speedup:.2f} times as fast as the faster one-route app")
        print(f"HTTP, with the client, takes {rates['lebert serve'] / rates['no model']:.1%} of its time per request")
    return int(bool(args.check_requests and check_responses(args, sentences)))


if __name__ == "__main__":
    sys.exit(main())
