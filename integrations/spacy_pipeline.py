"""A spaCy entity recognizer and tokenizer. spaCy finds both through the package's entry points."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched, pairwise

from spacy.language import Language
from spacy.parts_of_speech import IDS as UNIVERSAL_POS_IDS
from spacy.tokens import Doc
from spacy.util import DummyTokenizer, registry
from spacy.vocab import Vocab

import lebert
from lebert.corpora.examples import Span, to_span_record
from lebert.files_lebert import InputError
from lebert.inference_lebert import Tagger


def _load_tagger(
    model: str, words: Sequence[str], force: bool, tasks: tuple[str, ...], threshold: float | None = None
) -> Tagger:
    tagger = lebert.load_tagger(model, threshold=threshold)
    if tagger.config.task not in tasks:
        raise InputError(f"{model} has the task {tagger.config.task!r}; expected {' or '.join(map(repr, tasks))}")
    for path in words:
        tagger.tokenizer.add_words(path, force=force)
    return tagger


class EntityRecognizer:
    """Adds the entities of `tagger` to `doc.ents`. An existing entity stays unless it overlaps a new one."""

    def __init__(self, tagger: Tagger) -> None:
        self.tagger = tagger

    def __call__(self, doc: Doc) -> Doc:
        return next(self.pipe([doc]))

    def pipe(self, docs: Iterable[Doc], batch_size: int = 1000) -> Iterator[Doc]:
        """Annotate `docs` in place, `batch_size` at a time, and yield them."""
        for batch in batched(docs, batch_size, strict=False):
            for doc, spans in zip(batch, self.tagger([doc.text for doc in batch]), strict=True):
                _set_entities(doc, list(map(to_span_record, spans)))
                yield doc


def _set_entities(doc: Doc, spans: list[Span]) -> None:
    covered = {offset for span in spans for offset in range(span["start"], span["end"])}
    existing = [(entity.start_char, entity.end_char, entity.label_, entity.kb_id_, entity.id_) for entity in doc.ents]
    kept = [entity for entity in existing if covered.isdisjoint(range(*entity[:2]))]
    _split_tokens(doc, {offset for span in spans for offset in (span["start"], span["end"])})
    entities = [doc.char_span(span["start"], span["end"], span["label"]) for span in spans]
    entities += [doc.char_span(start, end, label, kb_id, span_id=id_) for start, end, label, kb_id, id_ in kept]
    doc.set_ents(entities)  # type: ignore[arg-type]


def _split_tokens(doc: Doc, boundaries: set[int]) -> None:
    """Split tokens at the character offsets `boundaries`, because a spaCy entity consists of complete tokens."""
    with doc.retokenize() as retokenizer:
        for token in doc:
            if cuts := [index for index in range(1, len(token)) if token.idx + index in boundaries]:
                parts = [token.text[start:end] for start, end in pairwise([0, *cuts, len(token)])]
                last_part = (token, len(parts) - 1)
                heads = [last_part] * len(cuts) + [last_part if token.head == token else token.head]
                attributes = {"TAG": [token.tag] * len(parts), "POS": [token.pos] * len(parts)}
                retokenizer.split(token, parts, heads, attributes)  # type: ignore[arg-type]


@Language.factory(
    "lebert",
    default_config={"model": "zh-ner", "words": [], "force": False, "threshold": None},
    assigns=["doc.ents", "token.ent_iob", "token.ent_type"],
    retokenizes=True,
)
def create_entity_recognizer(
    nlp: Language, name: str, model: str, words: list[str], force: bool, threshold: float | None
) -> EntityRecognizer:
    """Build the `lebert` component from an NER `model`. `words` are word-list paths, and `force` makes them rules."""
    return EntityRecognizer(_load_tagger(model, words, force, ("ner",), threshold))


class WordTokenizer(DummyTokenizer):
    """Makes one token of each word that `tagger` finds. A POS model also sets `tag_`, and `pos_` for a UPOS tag."""

    def __init__(self, vocab: Vocab, tagger: Tagger) -> None:
        self.vocab, self.tagger = vocab, tagger

    def __call__(self, text: str) -> Doc:
        tokens: list[tuple[str, bool, str]] = []  # the text, whether one space follows, and the tag
        offset = 0
        for span in map(to_span_record, self.tagger(text)):
            if offset < span["start"]:
                tokens.append((text[offset : span["start"]], False, ""))
            has_space = text.startswith(" ", span["end"])
            tokens.append((text[span["start"] : span["end"]], has_space, span["label"]))
            offset = span["end"] + has_space
        if offset < len(text):
            tokens.append((text[offset:], False, ""))
        doc = Doc(self.vocab, [word for word, _, _ in tokens], [has_space for _, has_space, _ in tokens])
        if self.tagger.config.task == "pos":
            for token, (_, _, tag) in zip(doc, tokens, strict=True):
                token.tag_ = tag or "_SP"
                token.pos_ = (tag if tag in UNIVERSAL_POS_IDS else "") if tag else "SPACE"
        return doc


@registry.tokenizers("lebert.Tokenizer.v1")
def create_tokenizer_factory(
    model: str = "zh-pos", words: Sequence[str] = (), force: bool = False
) -> Callable[[Language], WordTokenizer]:
    """Build the tokenizer from a segmentation or POS `model`. `words` and `force` are as for the component."""
    return lambda nlp: WordTokenizer(nlp.vocab, _load_tagger(model, words, force, ("cws", "pos")))
