"""Generates more text for distillation, by replacing spans with other words of their kind."""

from collections import defaultdict
from collections.abc import Sequence
from random import Random

from lebert.corpora.examples import Example
from lebert.lexicon_lebert import Lexicon

# The probability that a span is replaced. In segmentation and POS every word is a span.
REPLACEMENT_PROBABILITIES = {"ner": 0.8, "cws": 0.3, "pos": 0.3}
LEXICON_PROBABILITY = 0.5


class SpanReplacer:
    """Draws a span's replacement from the other spans of its label, or from the lexicon's words of a matching class.

    The teacher labels the new text, so a replacement that changes the label does no harm.
    """

    def __init__(self, examples: Sequence[Example], lexicon: Lexicon, task: str) -> None:
        self.probability = REPLACEMENT_PROBABILITIES[task]
        distinct: defaultdict[str, dict[str, None]] = defaultdict(dict)
        for example in examples:
            for span in example["spans"]:
                distinct[span["label"]][example["text"][span["start"] : span["end"]]] = None
        self.span_texts = {label: list(words) for label, words in distinct.items()}
        self.class_ids = dict(zip(lexicon.words, lexicon.class_ids, strict=True))
        self.class_words: defaultdict[int, list[str]] = defaultdict(list)
        for word, class_id in self.class_ids.items():
            self.class_words[class_id].append(word)

    def replace_spans(self, example: Example, random: Random) -> str:
        """Return the text of `example` with some of its spans replaced. Single characters, mostly particles, stay."""
        text, parts, index = example["text"], [], 0
        for span in example["spans"]:
            if span["end"] - span["start"] > 1 and random.random() < self.probability:
                word = random.choice(self.span_texts[span["label"]])
                if word in self.class_ids and random.random() < LEXICON_PROBABILITY:
                    word = random.choice(self.class_words[self.class_ids[word]])
                parts += [text[index : span["start"]], word]
                index = span["end"]
        return "".join(parts) + text[index:]
