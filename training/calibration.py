"""Calibrates a model from partial labels, which cannot tell it how many entities a text has.

The one free parameter is the span bias, which is added to the score of each entity. It ends up in the emission
layer's own bias, so a saved model needs no extra code or config field.
"""

import hashlib
import logging
from collections.abc import Collection, Iterable, Sequence

import numpy as np
import torch
from transformers.trainer_utils import TrainOutput

from lebert import LEBertForTokenClassification
from lebert.corpora.examples import Span
from lebert.crf_lebert import BEGIN, END, INSIDE, NUM_POSITION_TAGS, SINGLE
from lebert.pipeline_lebert import TorchEncoder
from lebert.training.data import CorpusExample
from lebert.training.partial_labels import PartialLabelTrainer

logger = logging.getLogger(__name__)

# At random weights nearly every character is in an entity, and partial labels push only weakly towards O.
# These make entities rare, with a geometric distribution of lengths.
INITIAL_START_BIAS, INITIAL_CONTINUATION_BIAS = -6.0, -0.7
# Training treats each match as an entity, so a model trusts its hints more than a real match deserves.
HINT_BIAS_CORRECTION = -2.0
START_TAGS = [SINGLE, BEGIN]
SPAN_BIASES = np.arange(-8, 7)
SMOOTHING_KERNEL = np.array([1, 2, 1]) / 4
# recall² / predicted count is proportional to precision × recall (Lee and Liu, 2003). Held-out terms are mostly rare
# names, which are found at a lower bias than frequent unlisted ones, and a larger exponent compensates.
RECALL_EXPONENT = 3
MIN_CALIBRATION_SPANS, PSEUDO_COUNT = 20, 5


def _build_state_mask(
    model: LEBertForTokenClassification, labels: Collection[str], position_tags: list[int]
) -> np.ndarray:
    """Return 1 for the states that have one of `labels` and one of `position_tags`: (position tags, labels)."""
    mask = np.zeros((NUM_POSITION_TAGS, len(model.config.span_labels) + 1), np.float32)
    mask[position_tags, 1:] = [name in labels for name in model.config.span_labels]
    return mask


@torch.no_grad()
def _add_emission_bias(model: LEBertForTokenClassification, bias: np.ndarray) -> None:
    model.emitter.bias.add_(torch.from_numpy(bias).flatten().to(model.emitter.bias))


def suppress_new_labels(model: LEBertForTokenClassification, labels: Collection[str]) -> None:
    """Initialize `model` so that it predicts O rather than one of the untrained `labels`."""
    _add_emission_bias(model, INITIAL_START_BIAS * _build_state_mask(model, labels, START_TAGS))
    _add_emission_bias(model, INITIAL_CONTINUATION_BIAS * _build_state_mask(model, labels, [END, INSIDE]))


class BiasedEncoder(TorchEncoder):
    """Adds `bias` (position tags, labels) to the emissions, and runs the model only once for each batch."""

    def __init__(self, model: LEBertForTokenClassification) -> None:
        super().__init__(model)
        self.bias, self.cache = np.zeros(()), dict[bytes, np.ndarray]()

    def compute_emissions(self, inputs: dict[str, np.ndarray]) -> tuple[np.ndarray, None]:
        key = hashlib.sha256(b"".join(values.tobytes() for values in inputs.values())).digest()
        if key not in self.cache:
            self.cache[key] = super().compute_emissions(inputs)[0]
        return self.cache[key] + self.bias, None


def select_span_bias(scores: Sequence[float]) -> int:
    """Return the one of SPAN_BIASES with the best of the smoothed `scores`, and of equal ones the nearest to 0."""
    smoothed = np.convolve(np.pad(scores, 1, "edge"), SMOOTHING_KERNEL, "valid")
    return min(SPAN_BIASES[np.isclose(smoothed, smoothed.max(), atol=0)].tolist(), key=abs)


class CalibratingTrainer(PartialLabelTrainer):
    """Evaluates each checkpoint at its best span bias, and adds that bias to the final model's weights."""

    partial_labels: Collection[str]  # the labels that the bias applies to
    background_texts: Sequence[str]  # a random sample of the text, for counting predictions without gold labels
    has_term_list: bool

    def train(self, checkpoint: str | None = None) -> TrainOutput:
        output = super().train(checkpoint)
        return output._replace(metrics=output.metrics | {"span_bias": self._calibrate_model()})

    def evaluate(
        self,
        eval_dataset: Sequence[CorpusExample] | None = None,
        ignore_keys: object = None,
        metric_key_prefix: str = "eval",
    ) -> dict[str, float]:
        biases = {each: each.detach().clone() for each in self.model.parameters() if each.ndim == 1}
        if self.is_in_train and self.validation_kind == "gold":
            self._calibrate_model()
        metrics = super().evaluate(eval_dataset, ignore_keys, metric_key_prefix)
        for parameter, original in biases.items():
            parameter.data.copy_(original)
        return metrics

    def _calibrate_model(self) -> int:
        """Add the best span bias to the model's weights, and return it."""
        if self.has_term_list:
            self.model.votes.strength.bias.data += HINT_BIAS_CORRECTION / self.model.config.hint_bias_scale
        spans = [span for example in self.eval_dataset for span in example["spans"]]
        if (span_count := sum(span["label"] in self.partial_labels for span in spans)) < MIN_CALIBRATION_SPANS:
            message = (
                "the model is not calibrated: that needs %d held-out spans of its partial labels, and there are %d"
            )
            logger.warning(message, MIN_CALIBRATION_SPANS, span_count)
            return 0
        encoder, scores = BiasedEncoder(self.model.eval()), []
        mask = _build_state_mask(self.model, self.partial_labels, START_TAGS)
        for bias in SPAN_BIASES.tolist():
            encoder.bias = bias * mask
            scores.append(self._compute_score(encoder))
        best_bias = select_span_bias(scores)
        _add_emission_bias(self.model, best_bias * mask)
        return best_bias

    def _compute_score(self, encoder: BiasedEncoder) -> float:
        """Return the F1 of `partial_labels`, or without gold labels a score that peaks near the same bias."""
        is_gold = self.validation_kind == "gold"
        expected = self._index_spans(example["spans"] for example in self.eval_dataset)
        predicted = self._index_spans(self.predict_spans(self.eval_dataset, encoder, use_dictionary=is_gold))
        if is_gold:
            return 2 * len(expected & predicted) / (len(expected) + len(predicted))
        background = [CorpusExample(text=text, spans=[]) for text in self.background_texts]
        predicted_count = len(self._index_spans(self.predict_spans(background, encoder, use_dictionary=False)))
        # The pseudo-count keeps a few lucky predictions from getting the best score.
        return (len(expected & predicted) / len(expected)) ** RECALL_EXPONENT / (predicted_count + PSEUDO_COUNT)

    def _index_spans(self, span_lists: Iterable[Sequence[Span]]) -> set[tuple[int, int, int, str]]:
        return {
            (index, span["start"], span["end"], span["label"])
            for index, spans in enumerate(span_lists)
            for span in spans
            if span["label"] in self.partial_labels
        }
