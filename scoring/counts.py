"""Precision, recall and F1 from span counts."""

from typing import NamedTuple


def compute_ratio(numerator: float, denominator: float) -> float:
    """Return `numerator / denominator`, or 0 if `denominator` is 0, as seqeval and conlleval do."""
    return numerator / denominator if denominator else 0.0


def compute_error_reduction(f1: float, baseline_f1: float) -> float | None:
    """Return the relative reduction of `1 - baseline_f1`, or None if `baseline_f1` is 1."""
    return (f1 - baseline_f1) / (1 - baseline_f1) if baseline_f1 < 1 else None


class SpanCounts(NamedTuple):
    """The number of spans in the gold data, in the predictions, and in both."""

    gold: int
    predicted: int
    correct: int

    def compute_metrics(self) -> dict[str, float]:
        """Return `precision`, `recall` and `f1`, from 0 to 1."""
        return {
            "precision": compute_ratio(self.correct, self.predicted),
            "recall": compute_ratio(self.correct, self.gold),
            "f1": compute_ratio(2 * self.correct, self.gold + self.predicted),
        }

    def to_dict(self) -> dict[str, float]:
        """Return the three metrics and the three counts."""
        return {**self.compute_metrics(), **self._asdict()}
