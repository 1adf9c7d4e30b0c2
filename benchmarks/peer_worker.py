"""Runs one tagger for peers.py, in an environment of its own if necessary: a JSON request in, a JSON response out."""

import json
import re
import sys
import time
from pathlib import Path

JIEBA_LABELS = {"nr": "PER", "nrfg": "PER", "nrt": "PER", "ns": "LOC", "nt": "ORG"}
SPACY_LABELS = {"PERSON": "PER", "GPE": "LOC", "LOC": "LOC", "FAC": "LOC", "ORG": "ORG"}


def load_jieba(task):
    from jieba import posseg

    def tag(text):
        spans, start = [], 0
        for word, flag in posseg.cut(text):
            if label := JIEBA_LABELS.get(flag) if task == "ner" else word.strip() and flag:
                spans.append((start, start + len(word), label))
            start += len(word)
        return spans

    return lambda texts: [tag(text) for text in texts]


def load_spacy(task):
    import spacy

    # Only the components that the task needs.
    unused = ["tok2vec", "tagger", "attribute_ruler"] if task == "ner" else ["ner"]
    nlp = spacy.load("zh_core_web_md", exclude=["parser", *unused])

    def get_spans(doc):
        if task == "ner":
            return [(e.start_char, e.end_char, SPACY_LABELS[e.label_]) for e in doc.ents if e.label_ in SPACY_LABELS]
        return [(token.idx, token.idx + len(token), token.pos_) for token in doc if not token.is_space]

    return lambda texts: [get_spans(doc) for doc in nlp.pipe(texts)]


def load_lebert(model):
    from lebert import load_tagger

    return load_tagger(model)


def main():
    system, argument = sys.argv[1:]
    tag = {"jieba": load_jieba, "spacy": load_spacy, "lebert": load_lebert}[system](argument)
    for request in map(json.loads, sys.stdin):
        start_time = time.perf_counter()
        results = [spans for batch in request["batches"] for spans in tag(batch)]
        seconds = time.perf_counter() - start_time
        peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
        if system == "lebert" and request["return_spans"]:
            results = [[(span["start"], span["end"], span["entity_group"]) for span in spans] for spans in results]
        print(json.dumps({"seconds": seconds, "peak": peak, "spans": request["return_spans"] and results}), flush=True)
        del results


if __name__ == "__main__":
    main()
