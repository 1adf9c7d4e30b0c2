"""LEBERT and its peers as functions from a list of texts to characters a second."""

import time

import torch
from transformers import AutoTokenizer, BertForTokenClassification, pipeline

from lebert import LEBertPipeline
from lebert.exporting.graph import trace_module
from lebert.runtime import import_onnxruntime

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
STRIDE = 64
TUNED_BATCH = 64 if DEVICE == "cuda" else 8


def build_rate_function(tag):
    def measure_rate(work):
        texts, one_by_one = work
        start_time = time.perf_counter()
        for batch in [[text] for text in texts] if one_by_one else [texts]:
            tag(batch)
        return sum(map(len, texts)) / (time.perf_counter() - start_time)

    return measure_rate


def build_lebert(directory, dtype="auto"):
    return build_rate_function(LEBertPipeline.from_pretrained(directory, dtype=dtype))


def load_bert(base, tags, dtype="float32"):
    """An untrained head that always says O, which leaves the peer the least work in building spans."""
    model = BertForTokenClassification.from_pretrained(base, id2label=dict(enumerate(tags)), dtype=dtype).eval()
    model.classifier.bias.data[tags.index("O")] = 100
    return model, AutoTokenizer.from_pretrained(base)


def build_stock_pipeline(base, tags, dtype="float32"):
    model, tokenizer = load_bert(base, tags, dtype)
    default = pipeline("token-classification", model=model, tokenizer=tokenizer)
    strided = pipeline(
        "token-classification", model=model, tokenizer=tokenizer, stride=STRIDE, aggregation_strategy="simple"
    )
    return build_rate_function(lambda texts: (strided if max(map(len, texts)) > 510 else default)(texts))


def build_batched_tagger(tokenizer, compute_logits):
    """What a careful user writes: windows sorted by length, and an argmax. It builds no spans."""

    def tag(texts):
        rows = tokenizer(texts, truncation=True, stride=STRIDE, return_overflowing_tokens=True)["input_ids"]
        rows.sort(key=len)
        for start in range(0, len(rows), TUNED_BATCH):
            batch = tokenizer.pad({"input_ids": rows[start : start + TUNED_BATCH]}, return_tensors="pt")
            compute_logits(batch).argmax(-1).tolist()

    return build_rate_function(tag)


def build_tuned_bert(base, tags, dtype):
    model, tokenizer = load_bert(base, tags, dtype)
    model.to(DEVICE)
    return build_batched_tagger(tokenizer, torch.inference_mode()(lambda batch: model(**batch.to(DEVICE)).logits))


def export_bert(base, tags, path, int8):
    model, tokenizer = load_bert(base, tags)
    example = tokenizer(["北京的秋天很美", "上海", "天津港"], padding=True, return_tensors="pt")
    graph = trace_module(model, {name: example[name] for name in ("input_ids", "attention_mask")})
    if int8:
        from onnxruntime.quantization import quantize_dynamic

        del graph.graph.value_info[:]
        quantize_dynamic(graph, path, ["MatMul"], per_channel=True, reduce_range=True)
    else:
        path.write_bytes(graph.SerializeToString())


def build_onnx_bert(base, path):
    session = import_onnxruntime().InferenceSession(path)

    def compute_logits(batch):
        return session.run(None, {name: value.numpy() for name, value in batch.items()})[0]

    return build_batched_tagger(AutoTokenizer.from_pretrained(base), compute_logits)
