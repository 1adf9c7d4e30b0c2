"""Threads and forked processes that share a tagger."""

import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from environments import run_python
from factories import make_tagger


@pytest.fixture
def frequent_thread_switches():
    """New threads release the GIL at every function call."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    threading.setprofile(lambda *_: time.sleep(0))
    yield
    threading.setprofile(None)
    sys.setswitchinterval(interval)


def test_a_batch_sees_one_version_of_the_rules(frequent_thread_switches):
    tokenizer = make_tagger().tokenizer
    with ThreadPoolExecutor(1) as pool:
        batches = pool.submit(lambda: [tokenizer(["北京人", "北京"] * 4, padding=True) for _ in range(3)])
        while not batches.done():
            tokenizer.add_words({"北京": "LOC"}, force=True)
            time.sleep(0.001)
            tokenizer.remove_words(["北京"])
            time.sleep(0.001)
    assert all({len(values) for values in batch.values()} == {8} for batch in batches.result())


def test_concurrent_additions_lose_no_entry(frequent_thread_switches):
    tokenizer, words = make_tagger().tokenizer, [f"词{index}" for index in range(100)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda label: tokenizer.add_words(words, label, force=True), tokenizer.labels))
    assert [sorted(group) for group in tokenizer.user_dictionary.group_words().values()] == [sorted(words)] * 3
    assert tokenizer.user_dictionary.rule_count == 300


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_keeps_its_threads_until_it_tags():
    tagger, thread_count = make_tagger(), torch.get_num_threads()
    torch.set_num_threads(2)
    tagger("北京" * 2000)
    if (process_id := os.fork()) == 0:
        try:
            before = torch.get_num_threads()
            tagger("北京" * 2000)
            os._exit(10 * before + torch.get_num_threads())
        finally:
            os._exit(0)
    torch.set_num_threads(thread_count)
    assert os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1]) == 21


REMOTE_MAP_SCRIPT = """
import sys, torch
from datasets import Dataset
from transformers import pipeline

def main():
    torch.set_num_threads(2)
    tagger = pipeline("token-classification", model=sys.argv[1], trust_remote_code=True)
    texts = ["北京" * 900, "美国人"]
    expected = [len(spans) for spans in tagger(texts)]
    rows = Dataset.from_dict({"text": texts}).map(lambda row: {"count": len(tagger(row["text"]))}, num_proc=2)
    print(type(tagger.model).__module__.partition(".")[0], list(rows["count"]) == expected)

main()
"""


def test_datasets_map_can_send_a_remote_code_tagger_to_its_workers(tmp_path):
    make_tagger().save_pretrained(tmp_path / "model")
    assert run_python("-c", REMOTE_MAP_SCRIPT, tmp_path / "model", cwd=tmp_path) == "transformers_modules True\n"
