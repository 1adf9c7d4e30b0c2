"""`--enable_jit_checkpoint`: on SIGTERM, save a checkpoint and exit."""

import logging
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from accelerate import Accelerator
from transformers import TrainerCallback, TrainerControl, TrainerState

logger = logging.getLogger(__name__)

SIGTERM_EXIT_STATUS = 128 + signal.SIGTERM


class PreemptionCallback(TrainerCallback):
    """Exits on SIGTERM between steps. With Trainer's own handler, `train` would return as if training had finished."""

    def __init__(self, accelerator: Accelerator) -> None:
        self.accelerator = accelerator
        self.has_signal = self.is_epoch_end_pending = self.is_state_saved = False

    @contextmanager
    def handle_sigterm(self) -> Iterator[None]:
        """Defer SIGTERM to `exit_if_terminated`, or at the latest to the end of this context."""
        previous_handler = signal.signal(signal.SIGTERM, lambda *_: setattr(self, "has_signal", True))
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, previous_handler)
        if self.has_signal:
            signal.raise_signal(signal.SIGTERM)

    def on_step_end(self, args: object, state: TrainerState, control: TrainerControl, **kwargs: object) -> None:
        self.is_epoch_end_pending = control.should_training_stop or float(state.epoch).is_integer()
        self.is_state_saved = False

    def on_epoch_end(self, *args: object, **kwargs: object) -> None:
        self.is_epoch_end_pending = False

    def on_evaluate(self, *args: object, **kwargs: object) -> None:
        self.is_state_saved = False

    def on_save(self, *args: object, **kwargs: object) -> None:
        self.is_state_saved = True

    def exit_if_terminated(self, save_checkpoint: Callable[[], None]) -> None:
        """Raise SystemExit on all ranks, with the current state saved, if any rank has received SIGTERM."""
        if self.is_epoch_end_pending:  # a run that resumed from here would skip the epoch's evaluation
            return
        if self.accelerator.reduce(torch.tensor(int(self.has_signal), device=self.accelerator.device), "sum"):
            if not self.is_state_saved:
                save_checkpoint()
            self.accelerator.wait_for_everyone()  # a launcher kills all ranks when one exits
            logger.warning("received SIGTERM and saved a checkpoint; to continue, add --resume_from_checkpoint true")
            raise SystemExit(SIGTERM_EXIT_STATUS)
