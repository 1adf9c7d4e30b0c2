"""An equivalent form of the adapter that is faster in an exported graph, where weights are constants."""

import math

import torch
from torch import Tensor, nn

from lebert import LEBertForTokenClassification
from lebert.features_lebert import COUNT, HINT, LENGTH, OVERLAP_STATUS, POSITION_TAG, WORD_CLASS
from lebert.modeling_lebert import MatchedWords, WordAttention, WordEmbeddings

FEATURE_GROUPS = ((WORD_CLASS, COUNT), (HINT, OVERLAP_STATUS, LENGTH, POSITION_TAG))


class FoldedWordAttention(WordAttention):
    """Applies W1 to the embedding tables, and has one table of sums for each of FEATURE_GROUPS.

    ONNX Runtime computes those tables once, when it loads the graph, so a word costs three look-ups and no product.
    """

    words: WordEmbeddings

    def project_words(self, words: MatchedWords) -> Tensor:
        assert self.words.features is not None and words.features is not None
        tables = [table.get_parameter("weight") @ self.w1.weight.T for table in self.words.features]
        tables[HINT] = tables[HINT] + self.w1.bias
        strides, parts = torch.zeros(len(tables), len(FEATURE_GROUPS)), []
        for column, group in enumerate(FEATURE_GROUPS):
            sizes = [len(tables[index]) for index in group]
            strides[list(group), column] = torch.tensor([float(math.prod(sizes[n + 1 :])) for n in range(len(group))])
        # Exact, since the indices are far below 2²⁴.
        indices = (words.features.flatten(0, 1).float() @ strides).long().T
        for (first, *others), group_indices in zip(FEATURE_GROUPS, indices, strict=True):
            sums = tables[first]
            for index in others:
                sums = (sums[:, None] + tables[index]).flatten(0, 1)
            parts.append(nn.functional.embedding(group_indices.view_as(words.ids), sums))
        if (vectors := self.words.vectors) is not None:
            parts.append(nn.functional.embedding(words.ids * (words.ids < len(vectors)), vectors @ self.w1.weight.T))
        return sum(parts[1:], parts[0])


def fold_word_tables(model: LEBertForTokenClassification) -> None:
    """Rewrite the adapters of a compact `model` in place. Next to BERT's layers, their time does not matter."""
    words = model.bert.words
    if model.config.encoder_type == "conv" and words is not None and words.features and words.corrections is None:
        for adapter in model.bert.adapters.values():
            attention = adapter.get_submodule("attention")
            attention.__class__ = FoldedWordAttention
            # Not a submodule: if a module has two parents, the exporter replaces all modules by proxies.
            vars(attention)["words"] = words
