"""The code paths that only a GPU takes: emulated on the CPU, and on a real GPU where there is one."""

import warnings
from random import Random

import pytest
import torch
from factories import make_model, make_tokenizer, random_text, triples
from torch.utils._python_dispatch import TorchDispatchMode

from lebert import LEBertPipeline

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
ENCODERS = [{}, {"encoder_type": "conv", "adapter_layers": [0]}]


def make_batch(text_count):
    random, tokenizer = Random(0), make_tokenizer()
    texts = [random_text(random, random.randint(0, 60)) for _ in range(text_count)]
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    return {**batch, "labels": torch.where(batch["char_types"] != 0, 0, -100)}


@needs_gpu
@pytest.mark.parametrize("settings", ENCODERS)
@pytest.mark.parametrize("text_count", [5, 100])
def test_loss_and_gradients_equal_the_cpus(settings, text_count):
    results = [compute_gradients(settings, text_count, device) for device in ("cpu", "cuda")]
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)


@needs_gpu
@pytest.mark.parametrize("settings", ENCODERS)
def test_spans_equal_the_cpus(settings):
    texts = [random_text(Random(length), length) for length in [*range(40), 2000]]
    on_cpu, on_gpu = (LEBertPipeline(make_model(**settings), make_tokenizer(), device=d) for d in ("cpu", "cuda"))
    assert list(map(triples, on_gpu(texts))) == list(map(triples, on_cpu(texts)))


@needs_gpu
def test_a_training_step_synchronizes_once():
    model, batch = make_model().cuda().train(), {name: value.cuda() for name, value in make_batch(8).items()}
    model(**batch).loss.backward()
    torch.cuda.set_sync_debug_mode("warn")
    with warnings.catch_warnings(record=True, action="always") as caught:
        model(**batch).loss.backward()
    torch.cuda.set_sync_debug_mode("default")
    assert sum("synchronizing" in str(warning.message) for warning in caught) == 1


def compute_gradients(settings, text_count, device="cpu"):
    model = make_model(hidden_dropout_prob=0, attention_probs_dropout_prob=0, **settings).to(device).train()
    loss = model(**{name: value.to(device) for name, value in make_batch(text_count).items()}).loss
    loss.backward()
    return loss.cpu(), {name: weight.grad.cpu() for name, weight in model.named_parameters()}


def emulate_gpu(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_cuda", True, raising=False)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False, raising=False)
    monkeypatch.delattr("lebert.layers_lebert.Lattice")  # the loss must not fall back to the host


class OperationCounter(TorchDispatchMode):
    """Counts dispatched operations, and those for which a host would wait for its GPU."""

    def __init__(self):
        super().__init__()
        self.operation_count = self.synchronization_count = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name = operation.__name__.partition(".")[0]
        has_mask = name in ("index", "index_put", "index_put_") and any(
            index is not None and index.dtype == torch.bool for index in args[1]
        )
        self.operation_count += 1
        self.synchronization_count += has_mask or name in ("nonzero", "_local_scalar_dense", "masked_select")
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize("settings", ENCODERS)
@pytest.mark.parametrize("text_count", [5, 100])
def test_emulated_gpu_path_gives_the_cpus_loss_and_gradients(settings, text_count, monkeypatch):
    expected = compute_gradients(settings, text_count)
    emulate_gpu(monkeypatch)
    torch.testing.assert_close(compute_gradients(settings, text_count), expected, atol=1e-3, rtol=1e-3)


def test_emulated_training_forward_synchronizes_once_and_has_logarithmic_depth(monkeypatch):
    model, tokenizer, counters = make_model().train(), make_tokenizer(), []
    emulate_gpu(monkeypatch)
    for length in (30, 510):
        batch = tokenizer(["北" * length] * 2, return_tensors="pt")
        with OperationCounter() as counter:
            model(**batch, labels=torch.zeros_like(batch["input_ids"]))
        counters.append(counter)
    assert [counter.synchronization_count for counter in counters] == [1, 1]
    assert counters[1].operation_count < 1.25 * counters[0].operation_count
