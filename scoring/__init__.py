"""Span metrics, error analysis and the HTML report. `scoring.metric` is not imported here, because it imports torch."""

from .analyses import analyse, paired_test, score

__all__ = ["analyse", "paired_test", "score"]
