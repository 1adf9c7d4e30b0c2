"""Conversion to simplified script that preserves offsets."""

import re
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opencc import OpenCC


@cache
def _load_converter() -> OpenCC:
    from opencc import OpenCC

    return OpenCC("t2s")


def to_simplified(text: str) -> str:
    """Convert `text` with OpenCC's `t2s`, which maps characters in context and does not replace regional words."""
    # OpenCC reads a NUL as the end of the text.
    return re.sub("[^\0]+", lambda match: _convert_text(match[0]), text)


def _convert_text(text: str) -> str:
    converted: str = _load_converter().convert(text)
    if len(converted) == len(text):
        return converted
    return text if len(text) == 1 else "".join(map(_convert_text, text))
