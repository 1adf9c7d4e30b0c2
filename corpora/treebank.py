"""CoNLL-U, the format of Universal Dependencies."""

import re
from collections.abc import Iterator

from .columns import find_text_comment
from .context import ParseContext, RawExample, format_value
from .examples import WORD_LABEL
from .streaming import iter_blocks, iter_lines, sample_lines
from .tokens import Sentence, align_tokens, convert_words

_FIELDS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_ROW_START = re.compile(r"\s*\d+([-.]\d+)?[\t ]")


def is_treebank_row(line: str) -> bool:
    """Return whether `line` has CoNLL-U's ten columns, with a numeric ID and HEAD."""
    cells = _split_cells(line)
    return len(cells) == len(_FIELDS) and bool(_ROW_START.match(line) and re.fullmatch(r"\d+|_", cells[6]))


def _split_cells(line: str) -> list[str]:
    return [cell.strip(" ") or "_" for cell in line.strip().split("\t")] if "\t" in line.strip() else line.split()


def read_treebank(text: str, context: ParseContext) -> Iterator[RawExample]:
    """Read each word as a span, labelled with its tag in `context.tagset`."""
    context.source_task = "pos"
    # Early releases record no spacing, which does not mean that a space follows every word.
    has_spacing = "SpaceAfter=No" in text
    start = context.skip_title(
        sample_lines(text, context), lambda line, _: not (line.lstrip().startswith("#") or _ROW_START.match(line))
    )
    for first_line, block in iter_blocks(iter_lines(text, context), start, context):
        if any(not line.startswith("#") for line in block):
            yield convert_words(_parse_sentence(first_line, block, has_spacing, context))


def _parse_sentence(first_line: int, block: list[str], has_spacing: bool, context: ParseContext) -> Sentence:
    forms: list[str] = []
    labels, parts = [], []
    # The words of a multiword token have no space between them; the token's line says whether one follows it.
    token_end, token_suffix = 0, ""
    for line_number, line in enumerate(block, first_line):
        if line.startswith("#"):
            continue
        word = _parse_word(line_number, line, context)
        suffix = " " * ((word["misc"] or {}).get("SpaceAfter") != "No")
        if isinstance(word_id := word["id"], int):
            forms.append(word["form"])
            labels.append(WORD_LABEL if context.task == "cws" else word[context.tagset])
            parts.append(word["form"] + (suffix if word_id > token_end else token_suffix * (word_id == token_end)))
            if word_id != len(forms):
                advice = "number the words from 1, and put an empty line after each sentence"
                raise context.build_error(line_number, f"expected word ID {len(forms)}, found {word_id}; {advice}")
        elif word_id[1] == "-":
            token_end, token_suffix = word_id[2], suffix
    if (text := find_text_comment(block)) and align_tokens(text, forms) is None:
        context.add_warning(first_line, "sentence{s} rebuilt from the words, which differ from the `# text` line")
        text = None
    if text is None and has_spacing:
        text = "".join(parts).removesuffix(" ")
    return Sentence([first_line], forms, labels, text)


def _parse_word(line_number: int, line: str, context: ParseContext) -> dict:
    from conllu.exceptions import ParseException
    from conllu.parser import parse_line

    if len(cells := _split_cells(line)) != len(_FIELDS):
        cause = f"expected CoNLL-U's 10 columns, found {len(cells)} in {format_value(line)}"
        raise context.build_error(line_number, cause)
    try:
        word = parse_line("\t".join(cells), _FIELDS)
    except ParseException as error:
        raise context.build_error(line_number, str(error)) from None
    if word["id"] is None:
        raise context.build_error(line_number, "the word has no ID; number the words from 1")
    if isinstance(word["id"], int) and context.task in (None, "pos") and word[context.tagset] in (None, "_"):
        cause = f"{format_value(word['form'])} has no {context.tagset.upper()} tag"
        raise context.build_error(line_number, f"{cause}; try the other --tagset, or --task cws")
    return word
