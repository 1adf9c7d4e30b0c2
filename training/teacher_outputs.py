"""Computes teachers' outputs once for each text, and keeps them on disk for every epoch and every later run."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import BinaryIO, Literal

import numpy as np
import torch
from filelock import FileLock, Timeout
from tqdm.auto import tqdm

from lebert.corpora.examples import Example, Span
from lebert.crf_lebert import NUM_POSITION_TAGS, Lattice, build_char_constraints, mask_emissions
from lebert.exporting.quantization import EagerQuantizedLinear, quantize_linear_layers
from lebert.inference_lebert import split_batches
from lebert.layers_lebert import to_numpy
from lebert.lexicon_lebert import TextBatch
from lebert.pipeline_lebert import TorchEncoder
from lebert.training.distillation import build_mean_crf
from lebert.training.pseudo_labels import BaseModel

SHARD_CHARS = 32_768
# The hidden states are stored as this many principal components, in float16.
COMPONENT_COUNT = 192

type Precision = Literal["float32", "bfloat16", "int8"]


class TeacherOutputs:
    """For each text, an array (chars, emissions + components) in the order in which the texts were added."""

    def __init__(self) -> None:
        self.locations: list[tuple[Path, int, int]] = []
        self._shards: dict[Path, np.ndarray] = {}

    def __getitem__(self, index: int) -> np.ndarray:
        path, start, end = self.locations[index]
        if path not in self._shards:
            # A memory map holds a file descriptor, of which a process has about a thousand.
            self._shards = self._shards if len(self._shards) < 512 else {}
            self._shards[path] = np.load(path, mmap_mode="r").view(np.ndarray)
        return self._shards[path][start:end]

    def __getstate__(self) -> dict[str, object]:
        return {"locations": self.locations, "_shards": {}}


class TeacherEnsemble:
    """The mean of the `teachers`' emissions and transitions, with the first one's hidden states.

    A shard's file is named by the hash of the teachers and of its texts, so a cached one is never stale. Ranks, and
    runs that share `cache_directory`, divide the missing shards among them through file locks.
    """

    def __init__(
        self, teachers: Sequence[BaseModel], cache_directory: Path, device: torch.device, precision: Precision
    ) -> None:
        self.teachers, self.device, self.precision = teachers, device, precision
        self.config = teachers[0].model.config
        self.transitions = to_numpy(build_mean_crf(teachers).transitions)
        self.emission_count = NUM_POSITION_TAGS * len(self.transitions)
        digest = hashlib.sha256(repr((COMPONENT_COUNT, precision)).encode())
        for model, tokenizer in teachers:
            words = tokenizer.lexicon.__getstate__(), list(tokenizer.user_dictionary.group_words().items())
            digest.update(json.dumps([model.config.to_json_string(), words]).encode())
            for weight in model.state_dict().values():
                digest.update(weight.contiguous().numpy())
            if precision == "int8":
                quantize_linear_layers(model.bert.encoder, EagerQuantizedLinear)
        self.directory = cache_directory / digest.hexdigest()[:32]
        # The outputs are derived from the user's text.
        self.directory.mkdir(0o700, parents=True, exist_ok=True)
        self.outputs = TeacherOutputs()
        self._sample_texts: list[str] = []

    def add_texts(self, texts: Sequence[str]) -> list[Example]:
        """Append the outputs for `texts`, which each fit a window, to `outputs`. Return the teachers' spans."""
        if not (shards := list(split_batches(texts, len, SHARD_CHARS))):
            return []
        self._sample_texts = self._sample_texts or shards[0]
        names = (hashlib.sha256(json.dumps([self._sample_texts, shard]).encode()).hexdigest() for shard in shards)
        paths = [self.directory / f"{name[:32]}.npy" for name in names]
        for timeout in (0, -1):
            missing = [(path, shard) for path, shard in zip(paths, shards, strict=True) if not path.exists()]
            for path, shard in tqdm(missing, "teacher outputs", unit="shard", disable=None if missing else True):
                with suppress(Timeout), FileLock(path.with_suffix(".lock"), timeout):
                    if not path.exists():
                        self._write_shard(path, shard)
        examples: list[Example] = []
        for path, shard in zip(paths, shards, strict=True):
            ends = list(accumulate(map(len, shard)))
            self.outputs.locations += [(path, end - len(text), end) for text, end in zip(shard, ends, strict=True)]
            examples += self._decode_shard(np.load(path, mmap_mode="r"), shard)
        return examples

    def _write_shard(self, path: Path, texts: list[str]) -> None:
        emissions, hidden = self._run_teacher(self.teachers[0], texts)
        emissions = np.mean([emissions, *(self._run_teacher(teacher, texts)[0] for teacher in self.teachers[1:])], 0)
        mean, projection = self._principal_components
        components = to_numpy((hidden - mean) @ projection)
        with _open_atomically(path) as file:
            np.save(file, np.concatenate([emissions, components], 1, dtype=np.float16))

    @cached_property
    def _principal_components(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The hidden states' mean, and a projection to components with a mean variance of 1. All shards share them."""
        # Stored, since the sign of an eigenvector depends on the machine that computes it.
        path = self.directory / f"{hashlib.sha256(json.dumps(self._sample_texts).encode()).hexdigest()[:32]}.npz"
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                hidden = self._run_teacher(self.teachers[0], self._sample_texts)[1]
                projection = fit_principal_components(hidden, COMPONENT_COUNT)
                with _open_atomically(path) as file:
                    np.savez(file, mean=to_numpy(hidden.mean(0)), projection=to_numpy(projection))
        with np.load(path) as saved:
            mean, projection = (torch.from_numpy(saved[name]).to(self.device) for name in ("mean", "projection"))
        return mean, projection

    @torch.inference_mode()
    def _run_teacher(self, teacher: BaseModel, texts: list[str]) -> tuple[np.ndarray, torch.Tensor]:
        """Return the emissions (chars, states) and the last hidden states (chars, hidden) of the packed `texts`."""
        model, tokenizer = teacher.model.to(self.device), teacher.tokenizer
        batch, lengths = TextBatch(texts, tokenizer.lexicon), np.array([len(text) for text in texts])
        features = tokenizer.encode_chars(batch, [tokenizer.user_dictionary])
        outputs = torch.empty(len(batch.original), self.emission_count + model.config.hidden_size, device=self.device)
        order = np.argsort(lengths, kind="stable").tolist()
        for indices in split_batches(order, lambda index: len(texts[index]) + 2, TorchEncoder(model).batch_tokens):
            starts = batch.text_starts[indices]
            inputs = tokenizer.build_inputs(features, starts, lengths[indices])
            is_char = inputs.pop("char_types") != 0
            rows = (starts[:, None] + np.arange(-1, is_char.shape[1] - 1))[is_char]
            with torch.autocast(self.device.type, torch.bfloat16, self.precision == "bfloat16"):
                emissions, output = model.emit(**{k: torch.from_numpy(v).to(self.device) for k, v in inputs.items()})
            tokens = torch.cat([emissions.flatten(1), output.hidden.float()], 1)
            outputs[torch.from_numpy(rows)] = tokens[torch.from_numpy(is_char[inputs["attention_mask"] != 0])]
        return to_numpy(outputs[:, : self.emission_count]), outputs[:, self.emission_count :]

    def _decode_shard(self, shard: np.ndarray, texts: list[str]) -> Iterator[Example]:
        labels, batch = self.config.span_labels, TextBatch(texts, self.teachers[0].tokenizer.lexicon)
        emissions = shard[:, : self.emission_count].astype(np.float32).reshape(len(shard), NUM_POSITION_TAGS, -1)
        allowed = build_char_constraints(len(labels), self.config.task != "ner", False)[batch.char_types]
        lengths = np.array([len(text) for text in texts])
        starts, ends, label_ids, _ = Lattice(
            mask_emissions(emissions, allowed), lengths, self.transitions
        ).decode_spans()
        spans = np.split(np.stack([starts, ends, label_ids], 1), starts.searchsorted(batch.text_starts[1:]))
        for text, offset, rows in zip(texts, batch.text_starts.tolist(), spans, strict=True):
            records: list[Span] = [
                {"start": start - offset, "end": end - offset, "label": labels[label - 1]}
                for start, end, label in rows.tolist()
            ]
            yield Example(text=text, spans=records)


@contextmanager
def _open_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that becomes `path` once it is complete."""
    with path.with_suffix(".partial").open("wb") as file:
        yield file
    path.with_suffix(".partial").replace(path)


def fit_principal_components(rows: torch.Tensor, count: int) -> torch.Tensor:
    """Return the projection (size, count) of centered `rows` (rows, size) to components with a mean variance of 1.

    It has fewer columns if `count` is more than `size`.
    """
    variances, directions = torch.linalg.eigh(rows.float().T.cov(correction=0).cpu())
    return (directions.flip(1)[:, :count] / variances[-count:].mean().clamp(min=1e-12).sqrt()).to(rows.device)
