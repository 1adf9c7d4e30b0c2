"""The readers' shared input, `ParseContext`, and their output, `RawExample`."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

from ..files_lebert import MAX_TITLE_LINES, InputError
from .examples import Task

logger = logging.getLogger(__name__)

Tagset = Literal["upos", "xpos"]
OffsetUnit = Literal["codepoint", "utf16", "token"]
# A line number or, for a source without lines, the text that follows its name in a message.
SourceLocation = int | str
TITLE_WARNING = "title or header line{s} skipped"


class RawSpan(NamedTuple):
    """A span before validation. `is_legal` is false if its tag sequence violates the tag scheme."""

    start: int
    end: int
    label: str
    is_legal: bool = True


class RawExample(NamedTuple):
    """`fields` are the record's other fields, such as its id. `scores` has the score of each span that states one."""

    location: SourceLocation
    text: str
    spans: list[RawSpan]
    fields: Mapping[str, object] = {}
    scores: Mapping[RawSpan, float] = {}


@dataclass
class ParseContext:
    """The options and the state of one pass over one source.

    A reader sets `source_task` if the format determines the task; otherwise the task is inferred from the spans.
    """

    name: str
    task: Task | None = None
    tagset: Tagset = "upos"
    simplify: bool = False
    strict: bool = False
    text_field: str | None = None
    spans_field: str | None = None
    end_inclusive: bool = False
    offset_unit: OffsetUnit | None = None
    keeps_metadata: bool = False
    warning_prefix: str = ""
    source_task: Task | None = field(default=None, init=False)
    warning_counts: Counter[str] = field(default_factory=Counter, init=False)
    _first_locations: dict[str, SourceLocation] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        validate_choice("task", self.task, get_args(Task))
        validate_choice("tagset", self.tagset, get_args(Tagset))
        validate_choice("offset_unit", self.offset_unit, get_args(OffsetUnit))

    def _format_message(self, location: SourceLocation, message: str) -> str:
        return f"{format_location(self.name, location)}: {message}"

    def build_error(self, location: SourceLocation, message: str) -> InputError:
        """Return an error that starts with the source's name and `location`."""
        return InputError(self._format_message(location, message))

    def add_warning(self, location: SourceLocation, description: str) -> None:
        """Count one occurrence of `description`, in which `{s}` stands for the plural suffix."""
        self.warning_counts[description] += 1
        self._first_locations.setdefault(description, location)

    def log_warnings(self) -> None:
        """Log each warning once, with its count and its first location."""
        for description, count in self.warning_counts.items():
            text = description.replace("{s}", "s" * (count > 1)) + " (the first is here)" * (count > 1)
            location = self._first_locations[description]
            logger.warning("%s", self._format_message(location, f"{self.warning_prefix}{count:,} {text}"))

    def skip_title(self, lines: Sequence[str], is_title: Callable[[str, str], object]) -> int:
        """Return the index after the title: the leading lines that `is_title(line, next_line)` accepts."""
        indices: list[int] = []
        for index, line in enumerate(lines):
            if not line.strip(" \t,;\u3000"):
                continue
            if len(indices) == MAX_TITLE_LINES or index + 1 == len(lines) or not is_title(line, lines[index + 1]):
                break
            indices.append(index)
            self.add_warning(index + 1, TITLE_WARNING)
        return indices[-1] + 1 if indices else 0


def format_location(name: str, location: SourceLocation) -> str:
    """Return `name:line`, or for a source without lines, the path of a document or the number of a record."""
    return f"{name}{':' * isinstance(location, int)}{location}"


def validate_choice(option: str, value: str | None, choices: Sequence[str]) -> None:
    """Raise `InputError` unless the `value` of the flag `option` is None or one of `choices`."""
    if value is not None and value not in choices:
        raise InputError(f"--{option} must be one of {', '.join(choices)}, not {value!r}")


def format_value(value: object) -> str:
    """Return `repr(value)`, truncated for a one-line message."""
    text = repr(value)
    return text if len(text) <= 50 else f"{text[:49]}…"
