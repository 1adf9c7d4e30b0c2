"""Dataset revisions and Parquet conversions, with the real `datasets` client and a mock Hub on loopback."""

import hashlib
import io
import json
import os
import re
import subprocess
import sys
import threading
from http.server import ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import datasets
import pytest
from hub import Handler

PARQUET_REVISION = "refs/convert/parquet"
LOAD_DATASETS = """
import json, sys
from lebert.corpora import load_hub_corpus
from lebert.files_lebert import InputError

for name, config_name, revision in json.loads(sys.argv[1]):
    try:
        corpora = load_hub_corpus(name, config_name, revision=revision)
        print(json.dumps({split: corpus.examples.to_list() for split, corpus in corpora.items()}))
    except InputError as error:
        print(json.dumps(str(error)))
"""


def encode_parquet(text):
    tags = datasets.List(datasets.ClassLabel(names=["O", "B-LOC"]))
    features = datasets.Features(tokens=datasets.List(datasets.Value("string")), ner_tags=tags)
    buffer = io.BytesIO()
    datasets.Dataset.from_list([{"tokens": list(text), "ner_tags": [0, 1]}], features).to_parquet(buffer)
    return buffer.getvalue()


def compute_commit(revision):
    return hashlib.sha1(revision.encode()).hexdigest()


class DatasetHandler(Handler):
    def do_GET(self):
        url = urlsplit(self.path)
        if not (match := re.fullmatch(r"(?:/api)?/datasets/(user/\w+|single)(?:/([\w-]+)/([^/]+)/?(.*))?", url.path)):
            return self.send_body({}, 404)
        name, action, revision, path = (unquote(group or "") for group in match.groups())
        name = "user/" + name.removeprefix("user/")
        revisions = {compute_commit(key): files for key, files in self.server.repositories[name].items()}
        commit = revision if revision in revisions else compute_commit(revision or "main")
        if (files := revisions.get(commit)) is None:
            return self.send_body({}, 404, X_Error_Code="RevisionNotFound")
        entries = {
            "/".join(file.split("/")[:depth]): {"type": "directory"}
            for file in files
            for depth in range(1, file.count("/") + 1)
        } | {file: {"type": "file", "size": len(data)} for file, data in files.items()}
        if action in ("", "revision"):
            return self.send_body({"id": name, "sha": commit, "siblings": [{"rfilename": file} for file in files]})
        if action == "paths-info":
            paths = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
            return self.send_body([{"path": key, "oid": commit} | entries[key] for key in paths if key in entries])
        if action == "tree" and (not path or entries.get(path) == {"type": "directory"}):
            pattern = re.escape(path + "/" * bool(path)) + (".+" if "recursive=true" in url.query.lower() else "[^/]+")
            keys = [key for key in entries if re.fullmatch(pattern, key)]
            return self.send_body([{"path": key, "oid": commit} | entries[key] for key in keys])
        if action == "resolve" and path in files:
            return self.send_body(files[path], ETag=f'"{hashlib.sha1(files[path]).hexdigest()}"', X_Repo_Commit=commit)
        self.send_body({}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=commit)

    do_HEAD = do_POST = do_GET


@pytest.fixture
def hub_url():
    repositories = {
        "user/single": {
            "main": {"single.py": b"raise SystemExit"},
            "v1": {"single.py": b"raise SystemExit"},
            PARQUET_REVISION: {
                "ner/train/0000.parquet": encode_parquet("到京"),
                "ner/test/0000.parquet": encode_parquet("到沪"),
            },
        },
        "user/multiple": {
            "main": {"multiple.py": b"raise SystemExit"},
            PARQUET_REVISION: {
                "news/train/0000.parquet": encode_parquet("到津"),
                "weibo/train/0000.parquet": encode_parquet("到渝"),
            },
        },
        "user/unconverted": {"main": {"unconverted.py": b"raise SystemExit"}},
        "user/versioned": {
            "main": {"train.parquet": encode_parquet("到港")},
            "v1": {"train.parquet": encode_parquet("到澳")},
        },
    }
    with ThreadingHTTPServer(("127.0.0.1", 0), DatasetHandler) as server:
        server.repositories = repositories
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_revisions_and_parquet_conversions(hub_url, tmp_path):
    cases = {
        ("user/single", None, None): {"train": "到京", "test": "到沪"},
        ("single", None, None): {"train": "到京", "test": "到沪"},
        ("user/single", None, PARQUET_REVISION): {"train": "到京", "test": "到沪"},
        ("user/single", None, "v1"): f"revision v1 is a loading script; set --dataset_revision {PARQUET_REVISION}",
        ("user/multiple", "weibo", None): {"train": "到渝"},
        ("user/multiple", None, None): "set --dataset_config_name to one of news, weibo",
        ("user/unconverted", None, None): "the Hub has no Parquet conversion",
        ("user/versioned", None, "v1"): {"train": "到澳"},
    }
    # The endpoint is read at import. The last three variables keep the clients from contacting any other host.
    env = os.environ | {"HF_ENDPOINT": hub_url, "HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "0"}
    env |= {"HF_UPDATE_DOWNLOAD_COUNTS": "0", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_XET": "1"}
    output = subprocess.check_output(
        [sys.executable, "-c", LOAD_DATASETS, json.dumps(list(cases))], env=env, timeout=90
    )
    spans = [{"start": 1, "end": 2, "label": "LOC"}]
    for expected, actual in zip(cases.values(), map(json.loads, output.splitlines()), strict=True):
        if isinstance(expected, str):
            assert expected in actual
        else:
            assert actual == {split: [{"text": text, "spans": spans}] for split, text in expected.items()}
