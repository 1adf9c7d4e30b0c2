"""Chinese named entities, word segmentation and POS tags: BERT with a live lexicon and a CRF."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .auto import LEBertConfig, LEBertForTokenClassification, LEBertModel, LEBertPipeline, LEBertTokenizer
    from .loading import load_tagger

__version__ = "0.4.4"
__all__ = [
    "LEBertConfig",
    "LEBertForTokenClassification",
    "LEBertModel",
    "LEBertPipeline",
    "LEBertTokenizer",
    "load_tagger",
]


def __getattr__(name: str) -> object:
    # Lazy, so that whatever needs no PyTorch model starts without torch.
    if name in __all__:
        return getattr(import_module(".loading" if name == "load_tagger" else ".auto", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
