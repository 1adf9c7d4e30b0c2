"""Files shaped like public corpora and word lists, against their recorded results."""

import json

import pytest

from lebert.corpora import load_corpus
from lebert.files_lebert import InputError
from lebert.wordlists_lebert import read_word_list

EXPECTED_CAUSES = {
    "label-studio-url.json": "is the URL .* lacks the linked text",
    "csv-empty-tags.csv": "the column 'tag' is empty",
    "csv-tokens-only.csv": "its tag column is missing",
}


def test_shared_cases(shared, subtests):
    cases = json.loads((shared / "cases" / "expected.json").read_bytes())
    assert cases
    for name, case in cases.items():
        path = shared / "cases" / name
        with subtests.test(name):
            if case["expected"] is None:
                with pytest.raises(InputError, match=EXPECTED_CAUSES[name]):
                    load_corpus(path, case["task"])
            elif case["reader"] == "word_list":
                assert [[entry.word, entry.label] for entry in read_word_list(path)] == case["expected"]
            else:
                for task in case["task"], None:
                    corpus = load_corpus(path, task)
                    assert (corpus.task, corpus.examples.to_list()) == (case["task"], case["expected"])
