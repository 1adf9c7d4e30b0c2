"""Tiny models, and a lexicon small enough to check by eye."""

import string
from pathlib import Path

import torch
from safetensors.torch import load_file
from transformers import BertConfig, BertForMaskedLM, BertTokenizer

from lebert import LEBertConfig, LEBertForTokenClassification, LEBertPipeline, LEBertTokenizer
from lebert.crf_lebert import build_bio_tags
from lebert.tokenization_lebert import build_char_vocabulary, build_lexicon

ROOT = Path(__file__).resolve().parent.parent
TRAIN_FILE, DEV_FILE = ROOT / "examples/train.bio", ROOT / "examples/dev.bio"
SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
ENTRIES = [("美国", "ns", 900), ("美国人", "n", 40), ("国人", "n", 7), ("人民", "n", 5000), ("北京", "ns", 3000)]
LABELS = ["LOC", "ORG", "PER"]


def bert_vocab():
    chars = set(TRAIN_FILE.read_text(encoding="utf-8") + "美国人民國甲乙丙丁") - set(string.printable)
    tokens = ["[PAD]", "[unused1]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.ascii_lowercase, *string.digits]
    return {token: index for index, token in enumerate([*tokens, *'",.', *sorted(chars - set("“”"))])}


def load_weights(directory):
    return load_file(directory / "model.safetensors")


def save_backbone(directory, model_class=BertForMaskedLM, config_class=BertConfig, vocab=None, **settings):
    torch.manual_seed(0)
    vocab = vocab or bert_vocab()
    model_class(config_class(vocab_size=len(vocab), **SIZES | settings)).save_pretrained(directory)
    BertTokenizer(vocab).save_pretrained(directory)
    return directory


def make_tokenizer(entries=ENTRIES, **settings):
    vocabulary = build_char_vocabulary(bert_vocab())
    return LEBertTokenizer(vocabulary, build_lexicon(vocabulary, entries, ["a test list"])[0], **settings)


def make_model(labels=LABELS, seed=0, **settings):
    """Random weights, large enough that spans of all kinds come out and that words matter."""
    torch.manual_seed(seed)
    defaults = {"vocab_size": len(bert_vocab()), "accepts_hints": settings.get("fusion") != "none", **SIZES}
    model = LEBertForTokenClassification(
        LEBertConfig(id2label=dict(enumerate(build_bio_tags(labels))), **defaults | settings)
    )
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if not name.startswith(("bert.encoder", "bert.embeddings")):
                parameter.normal_(std=0.4)
    return model.eval()


def make_tagger(labels=LABELS, **settings):
    return LEBertPipeline(make_model(labels, **settings), make_tokenizer())


def triples(spans):
    return [(span["start"], span["end"], span["entity_group"]) for span in spans]


def random_text(random, length, alphabet="美国人民北京甲乙丙丁的了 ，"):
    return "".join(random.choices(alphabet, k=length))
