"""Inference within the stated limits needs bounded memory."""

import sys

import pytest
from environments import run_python
from factories import ROOT

SCRIPT = """
import re, resource
from pathlib import Path
from factories import make_tagger

many_labels, few_labels = make_tagger([f"L{index}" for index in range(500)]), make_tagger()
few_labels.tokenizer.add_words(["的" * length for length in range(1, 65)], "ORG", force=True)
many_labels("北京"), few_labels("北京")
limit = int(re.search(r"VmData:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) * 1024 + 500 * 2**20
resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
print(many_labels("美国人民在北京的，" * 800)[-1]["end"] > 7000, end=" ")
print([len(span["word"]) for span in few_labels("的" * 50_000)[-2:]])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_many_labels_and_nested_rules_fit_under_a_memory_cap():
    assert run_python("-c", SCRIPT, cwd=ROOT / "tests", env={"OMP_NUM_THREADS": "1"}) == "True [64, 16]\n"
