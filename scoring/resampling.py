"""Bootstrap confidence intervals and a paired permutation test for F1.

Every count array has the shape (sentences, 3), with the columns gold, predicted and correct. Sentences with equal
counts are exchangeable, so a resample draws the frequency of each distinct row instead of individual sentences.
"""

from collections.abc import Iterator

import numpy as np

from lebert.files_lebert import InputError

DEFAULT_RESAMPLES = 2000
MAX_RESAMPLES = 1_000_000
MAX_DRAWS_PER_BATCH = 1_000_000
# Mathematically equal F1 differences can differ by rounding error.
TIE_TOLERANCE = 1e-12


def compute_f1_interval(counts: np.ndarray, resamples: int, seed: int) -> list[float]:
    """Return the lower and upper bound of the 95% percentile bootstrap interval of F1."""
    return _compute_interval(_compute_f1(_bootstrap_totals(counts, resamples, seed)))


def compute_difference_interval(system: np.ndarray, baseline: np.ndarray, resamples: int, seed: int) -> list[float]:
    """Return the 95% paired bootstrap interval of the F1 of `system` minus the F1 of `baseline`."""
    totals = _bootstrap_totals(np.hstack([system, baseline]), resamples, seed)
    return _compute_interval(_compute_f1(totals[:, :3]) - _compute_f1(totals[:, 3:]))


def compute_p_value(system: np.ndarray, baseline: np.ndarray, resamples: int, seed: int) -> float:
    """Return the two-sided p-value of a test that swaps random rows between `system` and `baseline`."""
    rng = np.random.default_rng(seed)
    deltas, frequencies = np.unique(baseline - system, axis=0, return_counts=True)
    batch_sizes = _get_batch_sizes(resamples, len(deltas))
    swapped = np.vstack([rng.binomial(frequencies, 0.5, (size, len(deltas))) @ deltas for size in batch_sizes])
    system_total, baseline_total = system.sum(axis=0), baseline.sum(axis=0)
    observed = abs(_compute_f1(system_total) - _compute_f1(baseline_total))
    permuted = abs(_compute_f1(system_total + swapped) - _compute_f1(baseline_total - swapped))
    # The observed assignment counts as one permutation, so the estimate is never 0.
    return (int((permuted >= observed - TIE_TOLERANCE).sum()) + 1) / (resamples + 1)


def validate_resampling(resamples: int, seed: int) -> None:
    """Raise `InputError` if `resamples` or `seed` is out of range."""
    if not 1 <= resamples <= MAX_RESAMPLES:
        raise InputError(f"resamples must be from 1 to {MAX_RESAMPLES:,}, not {resamples}")
    if seed < 0:
        raise InputError(f"seed must be 0 or greater, not {seed}")


def _bootstrap_totals(counts: np.ndarray, resamples: int, seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    rows, frequencies = np.unique(counts, axis=0, return_counts=True)
    batch_sizes = _get_batch_sizes(resamples, len(rows))
    return np.vstack([rng.multinomial(len(counts), frequencies / len(counts), size) @ rows for size in batch_sizes])


def _get_batch_sizes(resamples: int, row_count: int) -> Iterator[int]:
    batch_size = max(1, MAX_DRAWS_PER_BATCH // row_count)
    return (min(batch_size, resamples - start) for start in range(0, resamples, batch_size))


def _compute_f1(totals: np.ndarray) -> np.ndarray:
    gold, predicted, correct = totals.T
    return 2 * correct / np.maximum(gold + predicted, 1)


def _compute_interval(values: np.ndarray) -> list[float]:
    return np.quantile(values, [0.025, 0.975]).tolist()
