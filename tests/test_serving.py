"""`lebert serve`, through real sockets on the loopback interface."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from importlib.util import find_spec

import psutil
import pytest
from factories import make_tagger, triples

from lebert.cli.listener import open_listener
from lebert.cli.main import main
from lebert.serving.settings import ServerSettings
from lebert.serving.word_lists import WordListReloader

TEXT = "张海燕在南京的甲乙丙上班。"
pytestmark = pytest.mark.skipif(not (find_spec("fastapi") and find_spec("uvicorn")), reason="needs the serve extra")


@pytest.fixture
def start_server():
    """Starts a server in this process, and returns its port."""
    from lebert.serving.app import build_app, build_server

    @contextmanager
    def run_server(tagger, reloader=None, **settings):
        reloader = reloader or WordListReloader(tagger.tokenizer, [], None, False)
        server = build_server(build_app(tagger, ServerSettings(**settings), reloader))
        with open_listener("127.0.0.1", 0) as listener:
            port, thread = listener.getsockname()[1], threading.Thread(target=server.run, args=([listener],))
            thread.start()
            yield port
            server.should_exit = True
            thread.join()

    with ExitStack() as stack:
        yield lambda *args, **settings: stack.enter_context(run_server(*args, **settings))


class GatedTagger:
    """Records the texts of each call, blocks until `gate` is set, and raises on the text `fail`."""

    def __init__(self):
        self.tagger, self.gate, self.calls = make_tagger(), threading.Event(), []
        self.tokenizer = self.tagger.tokenizer

    def __call__(self, texts, **options):
        self.calls.append(texts := list(texts))
        assert self.gate.wait(30)
        if "fail" in texts:
            raise RuntimeError(TEXT)
        return self.tagger(iter(texts), **options)


def send_request(port, body=None, headers=(), path="/"):
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        payload = json.dumps(body).encode() if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, payload, dict(headers))
        response = connection.getresponse()
        return response.status, json.loads(response.read())


def wait_until(condition, timeout=30):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} s"
        time.sleep(0.02)


def test_huggingface_inference_client(start_server, monkeypatch):
    from huggingface_hub import InferenceClient
    from huggingface_hub.errors import HfHubHTTPError

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    tagger = make_tagger()
    url = f"http://127.0.0.1:{start_server(tagger, token='secret')}"
    client = InferenceClient(model=url, token="secret")
    spans = client.token_classification(TEXT)
    assert spans and [(s.entity_group, s.word, s.start, s.end, s.score) for s in spans] == [
        tuple(span.values()) for span in tagger(TEXT)
    ]
    label = spans[0].entity_group
    filtered = client.token_classification(TEXT, aggregation_strategy="simple", ignore_labels=[label], stride=8)
    assert filtered == [span for span in spans if span.entity_group != label]
    with pytest.raises(HfHubHTTPError, match="401"):
        InferenceClient(model=url, token="other").token_classification(TEXT)


def test_parameters_match_tagger_options(start_server):
    tagger = make_tagger()
    port = start_server(tagger)
    for inputs, parameters in [
        ([TEXT, "", "北京"], {}),
        ([], {}),
        ("", {}),
        (TEXT, {"threshold": 0.01}),
        (TEXT, {"threshold": 1}),
        (TEXT, {"words": {"甲乙丙": "ORG", "南京": None}, "force": True}),
        (TEXT, {"words": ["甲乙"], "label": "PER"}),
        (["张海燕", "在"], {"is_split_into_words": True, "delimiter": " "}),
        ([["张海燕", "在"], ["北京"]], {"is_split_into_words": True}),
        ([], {"is_split_into_words": True}),
    ]:
        assert send_request(port, {"inputs": inputs, "parameters": parameters}) == (200, tagger(inputs, **parameters))


def test_invalid_requests_get_400(start_server, tmp_path):
    (tmp_path / "private.txt").write_text("甲乙丙 ORG", encoding="utf-8")
    port = start_server(make_tagger())
    for body, message in [
        (b"{", "request body: Invalid JSON"),
        (b"\xff", "request body: Invalid JSON"),
        (b"[" * 100_000, "request body: Invalid JSON"),
        ({"text": TEXT}, "(inputs|text): "),
        ({"inputs": TEXT, "parameters": {"threshold": 2}}, "threshold must be a probability"),
        ({"inputs": [TEXT, 1]}, "inputs: "),
        ({"inputs": [[TEXT]]}, "inputs: .*is_split_into_words"),
        ({"inputs": TEXT, "parameters": {"is_split_into_words": True}}, "inputs: .*is_split_into_words"),
        ({"inputs": TEXT, "parameters": {"words": str(tmp_path / "private.txt")}}, "parameters.words: "),
        ({"inputs": TEXT, "parameters": {"force": "false"}}, "parameters.force: "),
        ({"inputs": TEXT, "parameters": {"word": []}}, "parameters.word: "),
        ({"inputs": TEXT, "parameters": {"words": {"甲": "SHOP"}}}, "word 1: unknown label 'SHOP'"),
    ]:
        status, response = send_request(port, body)
        assert status == 400 and re.match(message, response["error"]), response


def test_concurrent_requests_are_batched_and_isolated(start_server, monkeypatch, caplog):
    from lebert.serving import app

    tagger, parsed_bodies, parse_request = GatedTagger(), [], app.parse_request
    monkeypatch.setattr(app, "parse_request", lambda body: (parsed_bodies.append(body), parse_request(body))[1])
    port = start_server(tagger)
    options = [{}, {"words": {"在南": "ORG"}, "force": True}]
    bodies = [{"inputs": TEXT + "北京" * index, "parameters": options[index % 2]} for index in range(17)]
    invalid_bodies = [{"inputs": TEXT, "parameters": {"words": [""]}}, {"inputs": "fail"}]
    with ThreadPoolExecutor(19) as pool:
        futures = [pool.submit(send_request, port, bodies[0])]
        wait_until(lambda: tagger.calls)
        futures += [pool.submit(send_request, port, body) for body in bodies[1:] + invalid_bodies]
        wait_until(lambda: len(parsed_bodies) == 19)
        assert send_request(port, path="/health") == (200, {"status": "ok", "words_current": True})
        tagger.gate.set()
        responses = [future.result() for future in futures]
    assert [status for status, _ in responses] == [200] * 17 + [400, 500]
    for body, (_, spans) in zip(bodies, responses, strict=False):
        assert triples(spans) == triples(tagger.tagger(body["inputs"], **body["parameters"]))
    assert sorted(map(len, tagger.calls))[-2:] == [8, 9]
    assert "RuntimeError" in caplog.text and TEXT not in caplog.text + str(responses[-1])


def test_overload_gets_503(start_server):
    tagger = GatedTagger()
    port = start_server(tagger, max_open_requests=1)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(send_request, port, {"inputs": TEXT})
        wait_until(lambda: tagger.calls)
        assert send_request(port, {"inputs": TEXT})[0] == 503
        tagger.gate.set()
        assert first.result()[0] == send_request(port, {"inputs": TEXT})[0] == 200


def test_body_size_limit_and_timeout(start_server):
    port = start_server(make_tagger(), max_body_bytes=100, max_open_requests=1, body_timeout_seconds=0.5)
    body = b'{"inputs": ""}'.ljust(100)
    assert send_request(port, body + b" ")[0] == 413
    assert send_request(port, body, {"Content-Length": "101"})[0] == 408
    assert send_request(port, iter([body, b" "]))[0] == 413
    assert send_request(port, body) == (200, [])
    assert send_request(port, b"\xef\xbb\xbf" + body.strip()) == (200, [])


def test_token_and_host_header(start_server):
    tagger, body = make_tagger(), {"inputs": ""}
    port = start_server(tagger, token="secret")
    for value, status in [("", 401), ("secret", 401), ("Bearer é", 401), ("bearer secret", 200)]:
        assert send_request(port, body, {"Authorization": value, "Host": "example.test"})[0] == status
    assert send_request(port, path="/health")[0] == 200
    port = start_server(tagger)
    for host, status in [("example.test", 403), ("127.0.0.1.example.test", 403), ("localhost:1", 200), ("[::1]", 200)]:
        assert send_request(port, body, {"Host": host})[0] == status


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "example.test"])
def test_other_address_requires_token(host, monkeypatch):
    def refuse_to_listen(host, port):
        raise OSError("reached open_listener")

    monkeypatch.setattr("lebert.cli.serve.open_listener", refuse_to_listen)
    for token, message in [(" ", "needs a bearer token"), ("secret", "reached open_listener")]:
        monkeypatch.setenv("LEBERT_API_TOKEN", token)
        with pytest.raises(SystemExit, match=message):
            main(["serve", "model", "--host", host])


def test_word_list_reload(start_server, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("lebert.serving.app.POLL_INTERVAL_SECONDS", 0.02)
    tagger, reference, path = make_tagger(), make_tagger(), tmp_path / "words.txt"
    tagger.tokenizer.add_words({"张海": "PER"}, force=True)
    path.write_text("甲乙丙 ORG", encoding="utf-8")
    port = start_server(tagger, WordListReloader(tagger.tokenizer, [str(path)], None, True))

    def has_rules(words):
        return send_request(port, {"inputs": TEXT})[1] == reference(TEXT, words={"张海": "PER"} | words, force=True)

    def is_current():
        return send_request(port, path="/health")[1]["words_current"]

    assert has_rules({"甲乙丙": "ORG"})
    for index, make_invalid in enumerate([lambda: path.write_text("京的 SHOP", encoding="utf-8"), path.unlink]):
        word = ["在南", "上班"][index]
        path.write_text(f"{word} LOC", encoding="utf-8")
        wait_until(lambda word=word: has_rules({word: "LOC"}) and is_current())
        make_invalid()
        wait_until(lambda: not is_current())
        assert has_rules({word: "LOC"})
    assert "words.txt:1: unknown label 'SHOP'" in caplog.text


def test_command_finishes_open_request_on_sigterm_and_logs_no_text(trained, tagger):
    command = [sys.executable, "-c", "from lebert.cli.main import main; main()", "serve", trained, "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(command, env=os.environ | {"LEBERT_API_TOKEN": ""}, **pipes) as process:
        try:
            port = int(re.search(r":(\d+)/", process.stdout.readline())[1])

            def get_listening_addresses():
                connections = psutil.Process(process.pid).net_connections()
                return {connection.laddr.ip for connection in connections if connection.status == "LISTEN"}

            assert send_request(port, {"inputs": [TEXT, 1]}, path="/?private")[0] == 400
            assert get_listening_addresses() == {"127.0.0.1"}
            body = json.dumps({"inputs": TEXT}).encode()
            with socket.create_connection(("127.0.0.1", port), 30) as client, client.makefile("rb") as response:
                head = f"POST / HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length: {len(body)}"
                client.sendall(f"{head}\r\n\r\n".encode())
                assert b"100" in response.readline()
                process.send_signal(signal.SIGTERM)
                wait_until(lambda: not get_listening_addresses())
                client.sendall(body)
                assert triples(json.loads(response.read().rpartition(b"\r\n")[2])) == triples(tagger(TEXT))
            assert process.communicate(timeout=30) == ("", "") and process.returncode == 0
        finally:
            process.kill()
