"""A `Trainer` with LEBERT's learning rates, sampling, losses, evaluation and upload."""

import math
import time
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import gather_object
from huggingface_hub import CommitInfo
from torch import Tensor, nn
from transformers import Trainer, TrainerControl
from transformers.trainer import OPTIMIZER_NAME
from transformers.trainer_utils import TrainOutput, speed_metrics

from lebert import LEBertForTokenClassification, LEBertTokenizer
from lebert.corpora.examples import Example, Span, to_span_record
from lebert.files_lebert import InputError
from lebert.hub_lebert import METRICS, create_repository, handle_write_errors, push_model, replace_files
from lebert.inference_lebert import Encoder, InferenceState, SpanPredictor
from lebert.layers_lebert import PackedBatch
from lebert.pipeline_lebert import TorchEncoder
from lebert.scoring.metric import SpanMetric
from lebert.training.adversary import run_fgm_step
from lebert.training.arguments import METRIC_SCHEDULERS, LEBertTrainingArguments
from lebert.training.data import CorpusExample, Splits, ValidationKind
from lebert.training.dataset import TrainingDataset
from lebert.training.gradients import GradientBufferCallback
from lebert.training.optimizer import build_parameter_groups, restore_parameter_groups
from lebert.training.output import INPUTS_FILE, rotate_checkpoints, save_final_model, save_json
from lebert.training.path_losses import compute_r_drop_loss
from lebert.training.preemption import PreemptionCallback
from lebert.training.sampling import EpochSampler

BASE_LAYER_COUNT, BASE_LEARNING_RATE = 12, 5e-5
COMPACT_LEARNING_RATE = 1e-3
MIN_EPOCHS, MAX_EPOCHS, TARGET_STEPS = 4, 20, 600
# Without gold labels, only one metric has a meaning: its name in `SpanMetric`, and the name that it is reported under.
PROXY_METRICS = {"partial": ("recall", "held_out_recall"), "teacher": ("f1", "teacher_agreement")}


class LEBertTrainer(Trainer):
    """Trains `model` on `train` and evaluates it on `validation`. Sets the defaults that `args` leaves as None."""

    validation_kind: ValidationKind = "gold"
    ranks_checkpoints = True
    # Labels from a term list or a starting model. They are not scored on a file that has no span of theirs.
    optional_labels: Collection[str] = ()

    def __init__(
        self,
        model: LEBertForTokenClassification,
        tokenizer: LEBertTokenizer,
        args: LEBertTrainingArguments,
        train: TrainingDataset,
        validation: Sequence[Example],
        min_epochs: int = MIN_EPOCHS,
        target_steps: int = TARGET_STEPS,
    ) -> None:
        if args.learning_rate is None and model.config.encoder_type == "conv":
            args.learning_rate = COMPACT_LEARNING_RATE
        elif args.learning_rate is None:
            args.learning_rate = BASE_LEARNING_RATE * math.sqrt(BASE_LAYER_COUNT / model.config.num_hidden_layers)
        if args.num_train_epochs is None:
            samples_per_step = args.train_batch_size * args.gradient_accumulation_steps * args.world_size
            epoch_count = math.ceil(target_steps * samples_per_step / len(train))
            args.num_train_epochs = min(max(epoch_count, min_epochs), MAX_EPOCHS)
        if args.dataloader_drop_last and len(train) < args.train_batch_size * args.world_size:
            raise InputError(f"--dataloader_drop_last would drop all {len(train)} samples; reduce the batch size")
        args.remove_unused_columns = False
        # Trainer's rotation deletes any directory named checkpoint-*, with the user's files in it.
        self.checkpoint_limit, args.save_total_limit = args.save_total_limit or 0, None
        handles_sigterm, args.enable_jit_checkpoint = args.enable_jit_checkpoint, False  # see PreemptionCallback
        self.input_digests: dict[str, str] = {}  # saved with each checkpoint, and compared on resuming
        self.sampler = EpochSampler(train.lengths, args.train_batch_size, args.train_sampling_strategy, train.seed)
        super().__init__(model, args, train.collate, train, validation, tokenizer, callbacks=[self.sampler])
        if args.device.type == "cpu" and args.world_size == 1:
            self.add_callback(GradientBufferCallback)
        self.preemption_callback = PreemptionCallback(self.accelerator) if handles_sigterm else None

    def configure_validation(self, splits: Splits) -> None:
        """Choose the metrics of the validation split, and the one that ranks checkpoints, if any."""
        args, kind = self.args, splits.validation_kind
        if kind == "teacher":
            args.metric_for_best_model, args.greater_is_better = PROXY_METRICS[kind][1], True
        elif kind == "partial":
            for name in ("save_strategy", "lr_scheduler_type"):
                if (value := getattr(args, name).value) in ("best", *METRIC_SCHEDULERS):
                    raise InputError(f"--{name} {value} requires a --validation_file: recall cannot rank checkpoints")
            args.metric_for_best_model = None
        self.validation_kind = kind
        self.ranks_checkpoints = kind != "partial" and (splits.can_rank_checkpoints or args.requests_ranking)
        args.load_best_model_at_end = args.load_best_model_at_end and self.ranks_checkpoints

    def _get_train_sampler(self, train_dataset: object = None) -> EpochSampler:
        return self.sampler

    def train(self, checkpoint: str | None = None) -> TrainOutput:
        """Train from the start, or resume from the directory `checkpoint`."""
        if checkpoint is not None and (path := Path(checkpoint, OPTIMIZER_NAME)).exists():
            self.optimizer = self._build_optimizer(restore_parameter_groups(self.model, path))
        if self.preemption_callback is None:
            return super().train(checkpoint)
        self.add_callback(self.preemption_callback)
        with self.preemption_callback.handle_sigterm():
            return super().train(checkpoint)

    def _run_epoch(self, *args: object, **kwargs: object) -> None:
        # Trainer checks `max_steps` only after a step, so the last checkpoint of a partial epoch would get another one.
        if self.state.global_step < self.state.max_steps:
            super()._run_epoch(*args, **kwargs)

    def _determine_best_metric(self, metrics: dict[str, float], trial: object) -> bool:
        # Trainer records a best step between `save_steps` without its weights, and then loads an earlier checkpoint.
        is_best = super()._determine_best_metric(metrics, trial)
        self.control.should_save |= is_best and self.args.load_best_model_at_end
        return is_best

    def _maybe_log_save_evaluate(self, *args: object, **kwargs: object) -> None:
        super()._maybe_log_save_evaluate(*args, **kwargs)
        if self.preemption_callback is not None:
            self.preemption_callback.exit_if_terminated(partial(self._save_checkpoint, self.model_wrapped, None))

    def create_optimizer(self, model: object = None) -> torch.optim.Optimizer:
        if self.optimizer is None:
            self.optimizer = self._build_optimizer(build_parameter_groups(self.model, self.args))
        return self.optimizer

    def _build_optimizer(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        optimizer_class, settings = self.get_optimizer_cls_and_kwargs(self.args, self.model)
        return optimizer_class(groups, **settings)

    def training_step(self, *args: object, **kwargs: object) -> Tensor:
        step, shift = partial(super().training_step, *args, **kwargs), self.args.adversarial_shift
        return run_fgm_step(step, self.model.bert.embeddings, shift) if shift else step()

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Tensor], num_items_in_batch: Tensor, **kwargs: object
    ) -> Tensor:
        if not self.args.r_drop:
            return self.scale_loss(model(**inputs, num_items_in_batch=num_items_in_batch).loss, 0, num_items_in_batch)
        # One doubled batch: each row gets its own dropout mask, and one backward pass serves both copies.
        doubled = {name: torch.cat([values, values]) for name, values in inputs.items()}
        output = model(**doubled, num_items_in_batch=2 * num_items_in_batch)
        text_indices = PackedBatch(doubled["attention_mask"]).get_text_indices(doubled["char_types"])
        r_drop_loss = compute_r_drop_loss(self.model.crf, output.emissions, text_indices)
        return self.scale_loss(output.loss, self.args.r_drop * r_drop_loss, 2 * num_items_in_batch)

    def scale_loss(self, model_loss: Tensor, summed_loss: Tensor | float, num_items_in_batch: Tensor) -> Tensor:
        """Return the scalar loss whose gradient is the same for any number of ranks and DataParallel replicas.

        Args:
            model_loss: The model's `loss`, already divided by `num_items_in_batch`; one value per replica.
            summed_loss: An additional loss, summed over this process's whole batch.
            num_items_in_batch: The value passed to the model; Trainer repeats it for each replica.
        """
        loss = model_loss.sum() + summed_loss / num_items_in_batch.max().clamp(min=1)
        if self.args.average_tokens_across_devices:
            return loss * self.args.world_size  # the count covers all ranks, and DDP averages over them again
        return loss / max(self.args.n_gpu, 1)  # Trainer has divided the count by the number of replicas

    def evaluate(
        self,
        eval_dataset: Sequence[CorpusExample] | None = None,
        ignore_keys: object = None,
        metric_key_prefix: str = "eval",
    ) -> dict[str, float]:
        """Return span metrics from the pipeline's inference path: untruncated text, the same windows, float32."""
        examples = self.eval_dataset if eval_dataset is None else eval_dataset
        start_time = time.time()
        kind = self.validation_kind if examples is self.eval_dataset else "gold"
        shard = examples[self.args.process_index :: self.args.world_size]
        predictions = self.predict_spans(shard, TorchEncoder(self.model.eval()), use_dictionary=kind != "partial")
        pairs = gather_object([_convert_to_tags(*pair) for pair in zip(shard, predictions, strict=True)])
        scores = SpanMetric().compute(references=[pair[0] for pair in pairs], predictions=[pair[1] for pair in pairs])
        if kind != "gold":
            scores = {PROXY_METRICS[kind][1]: scores[PROXY_METRICS[kind][0]]}
        metrics = {f"{metric_key_prefix}_{name}": value for name, value in (scores | {"samples": len(pairs)}).items()}
        metrics |= speed_metrics(metric_key_prefix, start_time, num_samples=len(pairs))
        self.log(metrics)
        self.control: TrainerControl = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def predict_spans(
        self, examples: Sequence[CorpusExample], encoder: Encoder, use_dictionary: bool
    ) -> list[list[Span]]:
        """Return the predicted spans of each example, without the `optional_labels` that its file lacks."""
        tokenizer, batch_size = self.processing_class, self.args.per_device_eval_batch_size
        dictionaries = [tokenizer.user_dictionary] if use_dictionary else []
        predictor = SpanPredictor(encoder, self.model.config, tokenizer, dictionaries, batch_size)
        states, predictions = predictor.predict(InferenceState(example["text"]) for example in examples), []
        for example, state in zip(examples, states, strict=True):
            ignored = set(self.optional_labels).difference(example.get("corpus_labels", self.optional_labels))
            predictions.append([to_span_record(span) for span in state.spans if span["entity_group"] not in ignored])
        return predictions

    def _save(self, output_dir: str, state_dict: object = None) -> None:
        # Trainer would also pickle the arguments, which hold --hub_token and local paths.
        if self.args.should_save:
            with replace_files(Path(output_dir)) as staging:
                self.model.save_pretrained(staging)
                self.processing_class.save_pretrained(staging)
                save_json(staging / INPUTS_FILE, self.input_digests)

    def _save_checkpoint(self, model: nn.Module, trial: object) -> None:
        with handle_write_errors(Path(self.args.output_dir)):
            super()._save_checkpoint(model, trial)
        self._rotate_checkpoints(keep_last=True)

    def _rotate_checkpoints(self, keep_last: bool) -> None:
        if self.args.should_save and self.checkpoint_limit > 0:
            best = self.state.best_model_checkpoint if self.ranks_checkpoints else None
            last = f"checkpoint-{self.state.global_step}"
            protected = {Path(name).name for name in (best, last if keep_last or not best else None) if name}
            rotate_checkpoints(Path(self.args.output_dir), self.checkpoint_limit, protected)

    def save_results(self, results: dict[str, dict[str, float]]) -> None:
        """Save the final model, its card and `results` (the metrics by prefix: train, eval, test) atomically."""
        self.model.config.provenance["scores"] = {
            split: {name: results[prefix][f"{prefix}_{name}"] for name in METRICS}
            for split, prefix in {"validation": "eval", "test": "test"}.items()
            if f"{prefix}_f1" in results.get(prefix, ())
        }
        if self.args.should_save:
            directory = Path(self.args.output_dir)
            save_final_model(directory, self.model, self.processing_class, results, self.hub_model_id)
        self._rotate_checkpoints(keep_last=False)

    def init_hf_repo(self, token: object = None, private: object = None) -> None:
        """Create the repository before training, so that a public one is refused early under --hub_private_repo."""
        self.push_in_progress = None
        if self.is_world_process_zero():
            repo_id = self.args.hub_model_id or Path(self.args.output_dir).resolve().name
            self.hub_model_id = create_repository(repo_id, self.args.hub_private_repo, self.args.hub_token)

    def push_to_hub(self, commit_message: str | None = "End of training", **kwargs: Any) -> CommitInfo | None:
        if not self.is_world_process_zero():
            return None
        args = self.args
        options = {"private": args.hub_private_repo, "token": args.hub_token, "revision": args.hub_revision} | kwargs
        repo_id = self.hub_model_id or args.hub_model_id or Path(args.output_dir).resolve().name
        return push_model(self.model, self.processing_class, repo_id, commit_message=commit_message, **options)

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        """Upload nothing: Trainer would upload the entire output directory, including pickles."""


def _convert_to_tags(example: Example, spans: Sequence[Span]) -> tuple[list[str], list[str]]:
    """Return gold and predicted tags with one token per span, so that seqeval also counts overlapping spans."""
    gold, predicted = ({(s["start"], s["end"], s["label"]) for s in side} for side in (example["spans"], spans))
    all_spans = sorted(gold | predicted)
    gold_tags, predicted_tags = ([f"B-{s[2]}" if s in side else "O" for s in all_spans] for side in (gold, predicted))
    return gold_tags, predicted_tags
