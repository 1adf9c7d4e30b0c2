"""Reads labelled files and datasets as texts with spans."""

from .corpus import Corpus
from .hub import load_hub_corpus
from .loading import load_corpus, load_paired_columns

__all__ = ["Corpus", "load_corpus", "load_hub_corpus", "load_paired_columns"]
