"""A mock Hub on loopback, with branches, pull requests and private repositories, and a client process for it."""

import base64
import hashlib
import json
import os
import re
import threading
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing import get_context
from urllib.parse import parse_qs, unquote, urlsplit

CLIENT_GLOBALS = {}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def send_body(self, body, status=200, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def get_files(self, repo, revision):
        if revision in (None, "main"):
            return self.server.repos[repo]
        return self.server.revisions.get((repo, unquote(revision)))

    def record_commit(self, repo, files):
        commit = hashlib.sha1(repo.encode() + b"".join(files.values())).hexdigest()
        self.server.revisions[repo, commit] = dict(files)
        return commit

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        url, server = urlsplit(self.path), self.server
        if url.path == "/api/repos/create":
            request = json.loads(body)
            repo = f"{request.get('organization') or 'user'}/{request['name']}"
            if repo not in server.repos and (request.get("private") or request.get("visibility") == "private"):
                server.tokens[repo] = self.headers["Authorization"]
            server.repos.setdefault(repo, {})
            self.send_body({"url": f"{server.url}/{repo}"})
        elif "/preupload/" in url.path:
            files = json.loads(body)["files"]
            self.send_body(
                {"files": [{"path": f["path"], "uploadMode": "regular", "shouldIgnore": False} for f in files]}
            )
        elif match := re.fullmatch("/api/models/(.+)/branch/(.+)", url.path):
            server.revisions.setdefault((match[1], unquote(match[2])), dict(server.repos[match[1]]))
            self.send_body({})
        elif match := re.fullmatch("/api/models/(.+)/commit/(.+)", url.path):
            repo, files = match[1], self.get_files(match[1], match[2])
            if "create_pr" in parse_qs(url.query):
                files = server.revisions[repo, "refs/pr/1"] = dict(files)
            for line in map(json.loads, body.splitlines()):
                if line["key"] == "file":
                    files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
                elif line["key"] == "deletedFile":
                    del files[line["value"]["path"]]
            commit = self.record_commit(repo, files)
            urls = {"commitUrl": f"{server.url}/{repo}/commit/{commit}", "pullRequestUrl": f"{repo}/discussions/1"}
            self.send_body({"commitOid": commit, **urls})
        else:
            self.send_body({})

    def do_GET(self):
        pattern = "(?:/api/models)?/([^/]+/[^/]+)(?:/(tree|revision|resolve)/([^/]+)(?:/(.+))?)?"
        if not (match := re.fullmatch(pattern, urlsplit(self.path).path)):
            return self.send_body({}, 404, X_Error_Code="EntryNotFound")
        repo, endpoint, revision, name = match.groups()
        token = self.server.tokens.get(repo)
        if repo not in self.server.repos or token not in (None, self.headers["Authorization"]):
            return self.send_body({}, 404, X_Error_Code="RepoNotFound")
        if (files := self.get_files(repo, revision)) is None:
            return self.send_body({}, 404, X_Error_Code="RevisionNotFound")
        commit = self.record_commit(repo, files)
        if name is not None and name not in files:
            self.send_body({}, 404, X_Error_Code="EntryNotFound")
        elif endpoint == "resolve":
            self.send_body(files[name], ETag=f'"{hashlib.sha1(files[name]).hexdigest()}"', X_Repo_Commit=commit)
        elif endpoint == "tree":
            self.send_body(
                [{"type": "file", "path": n, "size": len(data), "oid": "0" * 40} for n, data in files.items()]
            )
        else:
            siblings = [{"rfilename": name} for name in files]
            self.send_body({"id": repo, "sha": commit, "siblings": siblings, "private": token is not None})

    do_HEAD = do_GET


@contextmanager
def serve():
    """Yield the server. `repos` maps a repository to the files of its main branch, and `revisions` holds the rest."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.repos, server.revisions, server.tokens = defaultdict(dict), {}, {}
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.env = {
            "HF_ENDPOINT": server.url,
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_XET": "1",
            "HF_TOKEN": "hf_none",
        }
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@contextmanager
def start_client(server, directory):
    """Yield a function that runs code in one client process. huggingface_hub reads its endpoint only on import."""
    with ProcessPoolExecutor(1, get_context("spawn"), configure_client, (server.env, directory)) as executor:
        yield lambda code, **variables: executor.submit(run_code, code, variables).result()


def configure_client(env, directory):
    os.environ |= env
    os.chdir(directory)
    from huggingface_hub import constants

    assert env["HF_ENDPOINT"] == constants.ENDPOINT


def run_code(code, variables):
    CLIENT_GLOBALS.update(variables)
    exec(code, CLIENT_GLOBALS)
