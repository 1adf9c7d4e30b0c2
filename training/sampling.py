"""The order of the training samples."""

from collections.abc import Iterator, Sequence
from random import Random

from torch.utils.data import Sampler
from transformers import TrainerCallback, TrainerState

from lebert.files_lebert import InputError

STRATEGIES = ("group_by_length", "random", "sequential")
BATCHES_PER_POOL = 8


class EpochSampler(Sampler[tuple[int, int]], TrainerCallback):
    """Yields (epoch, index), in an order that depends only on `seed` and the epoch.

    A callback supplies the epoch, because accelerate's `set_epoch` does not reach a sampler through every wrapper.
    """

    def __init__(self, lengths: Sequence[int], batch_size: int, strategy: str, seed: int) -> None:
        if strategy not in STRATEGIES:
            raise InputError(f"--train_sampling_strategy must be one of {', '.join(STRATEGIES)}, not {strategy!r}")
        self.lengths, self.batch_size, self.strategy, self.seed = lengths, batch_size, strategy, seed
        self.epoch = 0

    def on_epoch_begin(self, args: object, state: TrainerState, control: object, **kwargs: object) -> None:
        self.epoch = int(state.epoch or 0)

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[tuple[int, int]]:
        order, random = list(range(len(self))), Random(f"{self.seed} {self.epoch}")
        if self.strategy != "sequential":
            random.shuffle(order)
        if self.strategy == "group_by_length":
            # The incomplete batch stays last; elsewhere it would shift the boundaries of all later batches.
            full_length = len(order) - len(order) % self.batch_size
            pools = _split_into_chunks(order[:full_length], self.batch_size * BATCHES_PER_POOL)
            by_length = [index for pool in pools for index in sorted(pool, key=self.lengths.__getitem__)]
            batches = _split_into_chunks(by_length, self.batch_size)
            random.shuffle(batches)
            order[:full_length] = [index for batch in batches for index in batch]
        return ((self.epoch, index) for index in order)


def _split_into_chunks(items: list[int], size: int) -> list[list[int]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
