"""Continued training: carries a trained model's weights and words over to a model with other labels."""

import logging
from dataclasses import replace

import torch
from torch import Tensor

from lebert import LEBertConfig, LEBertForTokenClassification
from lebert.crf_lebert import NUM_POSITION_TAGS
from lebert.features_lebert import HINT, UNLABELED_HINT
from lebert.files_lebert import InputError
from lebert.lexicon_lebert import MAX_WORD_CLASSES, Lexicon, UserDictionary

logger = logging.getLogger(__name__)

HINT_EMBEDDINGS = f"words.features.{HINT}.weight"
VECTORS_SOURCE = "the word vectors "


@torch.no_grad()
def transfer_weights(base: LEBertForTokenClassification, model: LEBertForTokenClassification) -> None:
    """Copy the weights of `base` to `model` by parameter name, and those that are indexed by label by label name.

    A new label's rows, and parameters that `base` lacks, keep their initial values. Word vectors are not copied.
    """
    old_labels, new_labels = base.config.span_labels, model.config.span_labels
    base_weights, reinitialized = dict(base.named_parameters()), []
    for name, target in model.named_parameters():
        if name not in base_weights or name.endswith("words.vectors"):
            continue
        if not copy_weight(name, base_weights[name], target, old_labels, new_labels):
            reinitialized.append(name)
    if old_labels != new_labels:
        added = ", ".join(label for label in new_labels if label not in old_labels)
        dropped = ", ".join(label for label in old_labels if label not in new_labels)
        logger.warning("new labels: %s; dropped labels: %s", added or "none", dropped or "none")
    if reinitialized:
        logger.warning("these weights have a new shape, and are reinitialized: %s", ", ".join(reinitialized))


def copy_weight(name: str, source: Tensor, target: Tensor, old_labels: list[str], new_labels: list[str]) -> bool:
    """Copy `source` to `target`, two versions of the parameter `name`. Return False if their shapes do not match."""
    # Index 0 is O.
    pairs = [(0, 0), *((old_labels.index(each) + 1, n) for n, each in enumerate(new_labels, 1) if each in old_labels)]
    old, new = torch.tensor(pairs).T
    if name.startswith("emitter."):
        target.unflatten(0, (NUM_POSITION_TAGS, -1))[:, new] = source.unflatten(0, (NUM_POSITION_TAGS, -1))[:, old]
    elif name == "crf.transitions":
        target[new[:, None], new] = source[old[:, None], old]
    elif name.endswith(HINT_EMBEDDINGS) and source.shape[1] == target.shape[1]:
        # Row 0 is for words that are not hints. Then come the unlabelled hint, in O's position, and the labels.
        target[0], target[new + UNLABELED_HINT] = source[0], source[old + UNLABELED_HINT]
    elif source.shape == target.shape:
        target.copy_(source)
    else:
        return False
    return True


def merge_user_dictionaries(base: UserDictionary, added: UserDictionary, config: LEBertConfig) -> UserDictionary:
    """Return the union of two user dictionaries, without the entries that the model of `config` cannot use."""
    labels = {None, *config.span_labels}
    groups = [*added.group_words().items(), *base.group_words().items()]  # a rule of `base` overrides an added hint
    entries = [(word, entry) for entry, words in groups for word in words]
    kept = [(word, e) for word, e in entries if e.label in labels and (config.accepts_hints or e.is_rule)]
    if dropped_count := len(entries) - len(kept):
        logger.warning("dropping %d user dictionary entries that the new model cannot use", dropped_count)
    return UserDictionary().with_entries(kept)


def merge_lexicons(
    base: Lexicon, base_vectors: Tensor | None, added: Lexicon, added_vectors: Tensor | None
) -> tuple[Lexicon, Tensor | None]:
    """Return the union of two lexicons, and the vectors (words, size) of its first words.

    The word classes of `base` keep their ids. Vectors from another file than its own replace all of its vectors,
    because two files do not share a vector space.
    """
    entries, sources = _index_entries(base), base.sources
    if base_vectors is not None and added_vectors is not None:
        is_same_file = added.sources[-1] in sources and base_vectors.shape[1] == added_vectors.shape[1]
        base_vectors = base_vectors if is_same_file else None
    if base_vectors is None:
        vector_only = {word for word in base.words[: base.num_vectors] if entries[word][0] is None}
        entries = {word: entry for word, entry in entries.items() if word not in vector_only}
        sources = [source for source in sources if not source.startswith(VECTORS_SOURCE)]
    for word, (word_class, count) in _index_entries(added).items():
        old_class, old_count = entries.get(word, (None, 0))
        entries[word] = word_class or old_class, count or old_count

    vector_words = [] if base_vectors is None else base.words[: base.num_vectors]
    vectors = base_vectors
    if added_vectors is not None:
        known = set(vector_words)
        rows = [row for row, word in enumerate(added.words[: added.num_vectors]) if word not in known]
        vector_words += [added.words[row] for row in rows]
        vectors = added_vectors[rows] if vectors is None else torch.cat([vectors, added_vectors[rows]])
    words = list(dict.fromkeys([*vector_words, *entries]))
    classes = list(dict.fromkeys(base.classes + added.classes))
    if len(classes) >= MAX_WORD_CLASSES:
        raise InputError(f"the lexicon would have {len(classes)} word classes; the limit is {MAX_WORD_CLASSES - 1}")
    class_ids = {name: index for index, name in enumerate([None, *classes])}
    return replace(
        base,
        words=words,
        class_ids=[class_ids[entries[word][0]] for word in words],
        counts=[entries[word][1] for word in words],
        classes=classes,
        num_vectors=len(vector_words),
        sources=list(dict.fromkeys(sources + added.sources)),
        user_list_sizes=base.user_list_sizes | added.user_list_sizes,
    ), vectors


def _index_entries(lexicon: Lexicon) -> dict[str, tuple[str | None, int]]:
    """Return each word's class and count."""
    classes = [None, *lexicon.classes]
    rows = zip(lexicon.words, lexicon.class_ids, lexicon.counts, strict=True)
    return {word: (classes[class_id], count) for word, class_id, count in rows}
