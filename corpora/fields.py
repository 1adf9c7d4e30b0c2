"""The names that tools and datasets give to their fields."""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache

from .context import ParseContext

RAW_TEXT_FIELDS = ["text", "sentence", "content", "data"]
TEXT_FIELDS = ["tokens", "words", "chars", "characters", *RAW_TEXT_FIELDS, "text_a"]
TOKEN_FIELDS = ["token", "word", "char", "character", "form", "字", "词", "詞", "字符", "词语", "詞語", "文本"]
SENTENCE_ID_FIELDS = ["sentence_id", "sent_id", "sentence", "句子", "句号"]
_ANY_TASK = ["spans", "entities", "tags", "labels", "label", "tag", "annotations", "标签", "標籤", "标注", "標註"]
_NER = ["ner_tags", "ner", "ner_labels", "ner_tag", "bio"]
_CWS = ["cws_tags", "seg_tags", "cws", "seg"]
_POS = ["pos_tags", "pos", "pos_tag", "词性", "詞性"]
_LABEL_FIELDS = {*_ANY_TASK, *_NER, *_CWS, *_POS, "upos", "xpos", "gold", "pred", "predicted", "prediction"}


@lru_cache(maxsize=4096)
def _normalize_name(name: str) -> str:
    """Normalize `Sentence #` and `NER Tags` to `sentence` and `ner_tags`."""
    return "_".join(re.findall(r"\w+", name.lower()))


def find_field(names: Collection[str], candidates: Sequence[str]) -> str | None:
    """Return the item of `names` that matches the earliest of `candidates`, if any. An exact match has priority."""
    aliases = {_normalize_name(name): name for name in names} | {name: name for name in names}
    return next((aliases[name] for name in candidates if name in aliases), None)


def get_text_fields(context: ParseContext) -> list[str]:
    """Return the candidate names of the text field, in order of priority."""
    return [context.text_field] if context.text_field else TEXT_FIELDS + TOKEN_FIELDS


def get_label_fields(context: ParseContext) -> list[str]:
    """Return the candidate names of the label field, in order of priority for the task."""
    if context.spans_field:
        return [context.spans_field]
    pos = [context.tagset, f"{context.tagset}_tags", *_POS]
    if context.task == "cws":
        return [*_CWS, *pos, *_ANY_TASK, *_NER]
    return [*pos, *_ANY_TASK, *_CWS, *_NER] if context.task == "pos" else [*_NER, *_ANY_TASK, *pos, *_CWS]


def is_header(cells: Sequence[str]) -> bool:
    """Return whether `cells` are the usual names of a text column and a label column."""
    names = set(map(_normalize_name, cells))
    return not names.isdisjoint(TEXT_FIELDS + TOKEN_FIELDS) and not names.isdisjoint(_LABEL_FIELDS)
