"""The documented Ray example, on a local cluster of two workers."""

import json
import re
import select
import socket
from importlib.util import find_spec

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from environments import run_python
from factories import DEV_FILE, ROOT

from lebert.cli.main import main
from lebert.corpora import load_corpus
from lebert.files_lebert import InputError

pytestmark = pytest.mark.skipif(find_spec("ray") is None, reason="needs the ray extra")


def test_example_survives_killed_worker_and_matches_tag_command(trained, tmp_path, capsys):
    model, texts = tmp_path / "model", [None, "", *load_corpus(DEV_FILE).examples["text"]]
    main(["export", str(trained), str(model)])
    (tmp_path / "corpus").mkdir()
    for shard in range(8):
        # The first shard has no span, and must still have the schema of the others.
        rows = [
            {"id": i, "text": texts[i % len(texts)] if shard else ""} for i in range(shard * 600, shard * 600 + 600)
        ]
        pq.write_table(pa.Table.from_pylist(rows), tmp_path / f"corpus/{shard}.parquet")
    page = (ROOT / "docs/integrations.md").read_text(encoding="utf-8")
    code = re.search(r"```python title=\S+\n(.*?)```", page, re.DOTALL)[1].replace("/data/", f"{tmp_path}/")
    code = code.replace('"/models/ner", num_workers=8', f"{str(model)!r}, num_workers=2, num_cpus=0.5, batch_size=300")
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        proxy_url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        environment = {"http_proxy": proxy_url, "https_proxy": proxy_url, "no_proxy": "127.0.0.1,localhost"}
        run_python(ROOT / "tests/ray_failover.py", code, cwd=tmp_path, env=environment)
        assert not select.select([proxy], [], [], 0)[0], f"an outgoing request: {proxy.accept()[0].recv(400)}"

    events = [path.name.split("-") for path in (tmp_path / "events").iterdir()]
    loading_pids = [event[1] for event in events if event[0] == "load"]
    assert ["killed"] in events and 2 <= len(loading_pids) == len(set(loading_pids)) <= 3
    assert sum(event[0] == "batch" for event in events) >= 16
    assert {event[1] for event in events if event[0] == "listen"} == {"127.0.0.1"}

    capsys.readouterr()
    main(["tag", str(model), str(tmp_path / "corpus")])
    expected = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    for span in (span for row in expected for span in row["spans"]):
        span["score"] = pytest.approx(span["score"], abs=1e-4)
    assert any(row["spans"] for row in expected)
    assert pq.read_table(tmp_path / "tagged").sort_by("id").to_pylist() == expected


def test_column_errors(trained):
    from lebert.integrations.ray_data import BatchTagger

    tag_batch = BatchTagger(trained, [], False, "text", "spans")
    with pytest.raises(InputError, match=r"no column 'text' among \['body'\]"):
        tag_batch(pa.table({"body": [""]}))
    with pytest.raises(InputError, match="already has a column named 'spans'"):
        tag_batch(pa.table({"text": [""], "spans": [0]}))


def test_threshold(trained, tagger):
    from lebert.integrations.ray_data import BatchTagger

    text = "林晓雯从青岛辞职，去了一家新的公司。"
    (spans,) = BatchTagger(str(trained), [], False, "text", "spans", 1e-4)(pa.table({"text": [text]}))["spans"]
    assert len(spans) == len(tagger(text, threshold=1e-4)) > len(tagger(text))
