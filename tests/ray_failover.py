"""Runs the Ray example of docs/integrations.md in the current directory, and kills one worker during its batch.

Usage: ray_failover.py CODE. The workers record their events as files in `events/`.
"""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import psutil

sys.path.append(str(Path(__file__).resolve().parent.parent / "benchmarks"))
from ray_job import start_local_cluster  # noqa: E402

with start_local_cluster():
    from lebert.integrations import ray_data

    (events := Path("events").absolute()).mkdir()

    class FailingBatchTagger(ray_data.BatchTagger):
        def __init__(self, *args):
            super().__init__(*args)
            (events / f"load-{os.getpid()}-{uuid4().hex}").touch()

        def __call__(self, batch):
            result = super().__call__(batch)
            if 700 in batch["id"].to_pylist():
                with suppress(FileExistsError):
                    (events / "killed").touch(exist_ok=False)
                    os.kill(os.getpid(), signal.SIGKILL)
            (events / f"batch-{os.getpid()}-{uuid4().hex}").touch()
            return result

    ray_data.BatchTagger = FailingBatchTagger
    exec(sys.argv[1])
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            for connection in process.net_connections():
                if connection.status == "LISTEN":
                    (events / f"listen-{connection.laddr.ip.removeprefix('::ffff:')}").touch()
