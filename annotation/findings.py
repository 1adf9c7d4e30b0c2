"""The result type of the label checks."""

from typing import Literal, NamedTuple

FindingKind = Literal["disagreement", "conflict", "omission", "overlap", "duplicate"]


class Finding(NamedTuple):
    """One likely annotation error.

    Attributes:
        example_index: The index of its example.
        start, end: The range of that example's text.
        message: The evidence.
        related_index: The index of another example that shows the usual label or the same text, if any.
    """

    kind: FindingKind
    example_index: int
    start: int
    end: int
    message: str
    related_index: int | None = None
