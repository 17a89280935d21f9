"""The training loop, for any `DocumentNetwork`.

A step never waits for the device: batches are prepared in the background, and the loss is read
only every few seconds.
"""

import math
import time
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, Protocol

import numpy as np
import torch
from accelerate import PartialState
from accelerate.utils import reduce
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from longfold.errors import InputError
from longfold.neural.batches import TokenizedExamples, generate_epochs, make_token_batches
from longfold.neural.checkpoints import Checkpoint, CheckpointLocation, defer_interrupt
from longfold.neural.network import DocumentNetwork, NetworkOutput
from longfold.neural.optimizers import ScheduledOptimizer, SparseEmbedding
from longfold.neural.runtime import is_bfloat16_faster, select_device
from longfold.neural.sequences import copy_to_device
from longfold.ragged import Array
from longfold.settings.parts import TrainingSettings
from longfold.system.progress import log, track_progress
from longfold.system.threads import get_process_count, parallel_map
from longfold.tasks.task import Task

_CHECKPOINT_SECONDS = 30.0
_LOSS_REPORT_SECONDS = 2.0
_SORTED_BATCHES = 20


class TrainerContext(Protocol):
    """The members of the engines' `FitContext` that the trainer reads."""

    @property
    def task(self) -> Task: ...
    @property
    def seed(self) -> int: ...
    @property
    def device(self) -> str | None: ...
    @property
    def checkpoints(self) -> CheckpointLocation | None: ...
    def check_deadline(self) -> None: ...


def _get_process_group(device: str | None) -> PartialState:
    # An `Accelerator` would also apply the user's configuration, such as fp16 loss scaling, which
    # `ScheduledOptimizer` does not undo.
    on_cpu = not torch.cuda.is_available() or (device == "cpu" and get_process_count() > 1)
    return PartialState(cpu=on_cpu)


def get_training_device(name: str | None) -> torch.device:
    """Return the named device or, under `accelerate launch`, the one assigned to this process."""
    if get_process_count() > 1:
        return torch.device(_get_process_group(name).device)
    return select_device(name)


@dataclass
class TrainingState:
    step: int = 0
    evaluations_since_best: int = 0
    best_score: tuple[float, ...] = (-math.inf,)
    best_weights: dict[str, Tensor] = field(default_factory=dict)


@dataclass(frozen=True)
class Schedule:
    """A run of `step_count` steps. It is compressed if it would not end by `end_time`."""

    step_count: int
    end_time: float  # by `time.monotonic`
    start_time: float = field(default_factory=time.monotonic)

    def get_progress(self, step: int) -> float:
        """Return the fraction of the run that is done, by steps or by time."""
        time_limit = max(self.end_time - self.start_time, 1e-9)
        return max(step / self.step_count, (time.monotonic() - self.start_time) / time_limit)


class Trainer:
    """`learning_rates` overrides `settings.learning_rate` for some of the network's modules."""

    def __init__(
        self,
        network: DocumentNetwork,
        settings: TrainingSettings,
        context: TrainerContext,
        learning_rates: dict[nn.Module, float] | None = None,
    ) -> None:
        self.network, self.settings, self.context = network, settings, context
        self.device = get_training_device(context.device)
        self._process_group = _get_process_group(context.device)
        self._process_count = self._process_group.num_processes
        self._uses_bfloat16 = settings.mixed_precision and is_bfloat16_faster(network, self.device)
        for module in network.modules():
            if isinstance(module, SparseEmbedding):
                module.sparse = self._process_count == 1  # GPUs cannot reduce sparse gradients.
        network.to(self.device)
        self._optimizer = ScheduledOptimizer(network, settings, learning_rates or {})
        self._state = TrainingState()
        self._validation_note = ""

    @property
    def best_score(self) -> float:
        """The validation accuracy, or negative loss, of the weights that `fit` kept."""
        return self._state.best_score[0]

    def _forward(self, module: nn.Module, batch: TokenizedExamples) -> NetworkOutput:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self._uses_bfloat16):
            logits, auxiliary_losses = module(batch)
        return NetworkOutput(logits.float(), auxiliary_losses)

    def _compute_losses(self, logits: Tensor, targets: Array) -> Tensor:
        """Return each document's classification loss."""
        y_true = copy_to_device(targets.astype(np.float32), self.device)
        if self.context.task.is_single_label:
            return nn.functional.cross_entropy(logits, y_true, reduction="none")
        losses = nn.functional.binary_cross_entropy_with_logits(logits, y_true, reduction="none")
        return losses.sum(dim=1)

    @torch.no_grad()
    def predict_logits(self, examples: TokenizedExamples) -> Tensor:
        """Return `[documents, classes]`, computed in evaluation mode."""
        self.network.eval()
        token_counts = examples.token_counts
        order = np.argsort(token_counts, kind="stable")
        batches = make_token_batches(order, token_counts, len(order), self.settings.batch_tokens)
        logits = [self._forward(self.network, examples.take(batch)).logits for batch in batches]
        return torch.cat(logits)[np.argsort(order)]

    def _evaluate(self, valid: TokenizedExamples) -> None:
        """Score `valid`, and keep a copy of the weights if they are the best so far."""
        logits, state = self.predict_logits(valid), self._state
        self.network.train()
        y_pred = self.context.task.select_classes(logits.cpu().numpy())
        is_correct = (y_pred == valid.targets).all(axis=1)
        metrics = torch.tensor(
            [self._compute_losses(logits, valid.targets).mean(), is_correct.mean()]
        )
        if self._process_count > 1:  # All processes must agree on when to stop.
            metrics = reduce(metrics.to(self.device), "mean")
        loss, accuracy = _read_finite_loss(metrics[0]), float(metrics[1])
        self._optimizer.record_validation_loss(loss)
        score = (accuracy, -loss) if self.settings.keep_best == "accuracy" else (-loss,)
        state.evaluations_since_best += 1
        if score > state.best_score:
            weights = self.network.state_dict()
            state.best_weights = {key: value.to("cpu", copy=True) for key, value in weights.items()}
            state.best_score, state.evaluations_since_best = score, 0
        log.debug(f"Step {state.step}: validation loss {loss:.4f}, accuracy {accuracy:.4f}")
        self._validation_note = f", validation {accuracy:.1%}"

    def _accumulate_gradients(self, module: Any, batch: TokenizedExamples, scale: float) -> Tensor:
        """Backpropagate `scale` times the summed loss, in micro-batches. Return the mean loss."""
        token_counts, total = batch.token_counts, torch.zeros((), device=self.device)
        parts = make_token_batches(
            np.arange(len(batch)), token_counts, len(batch), self.network.max_tokens
        )
        for indices in parts:
            micro_batch = batch if len(parts) == 1 else batch.take(indices)
            defers_reduction = self._process_count > 1 and indices is not parts[-1]
            with module.no_sync() if defers_reduction else nullcontext():
                logits, auxiliary_losses = self._forward(module, micro_batch)
                losses = self._compute_losses(logits, micro_batch.targets)
                if auxiliary_losses is not None:
                    losses = losses + auxiliary_losses
                if micro_batch.weights is not None:
                    losses = losses * copy_to_device(micro_batch.weights, self.device)
                torch.autograd.backward(losses.sum() * scale)
            total += losses.detach().sum()
        return total / len(batch)

    def _compute_gradients(
        self, module: nn.Module, batch: TokenizedExamples, scale: float
    ) -> Tensor:
        """As `_accumulate_gradients`, but out of GPU memory, halve the micro-batch and retry."""
        # Seeding each step makes a resumed run equal to an uninterrupted one.
        seed = hash((self.context.seed, self._state.step, self._process_group.process_index))
        generator = torch.cuda if self.device.type == "cuda" else torch.default_generator
        while True:
            generator.manual_seed(seed % 2**63)
            try:
                return self._accumulate_gradients(module, batch, scale)
            except torch.OutOfMemoryError:
                max_tokens = min(self.network.max_tokens, int(batch.token_counts.sum())) // 2
                # Other processes would wait for ever for this one's gradients.
                if self._process_count > 1 or max_tokens < batch.tokens.segments.lengths.max():
                    raise
            self.network.zero_grad()
            self.network.max_tokens = max_tokens
            log.info(f"Out of GPU memory. Continuing with micro-batches of {max_tokens:,} tokens.")

    def _plan_batches(
        self, train: TokenizedExamples, sort_by_length: bool
    ) -> tuple[list[Array], int]:
        """Return this process's document indices for every step, and the steps per epoch."""
        settings = self.settings
        limits = settings.batch_documents, settings.batch_tokens
        sorted_batches = _SORTED_BATCHES if sort_by_length else 0
        epochs = generate_epochs(train.token_counts, *limits, self.context.seed, sorted_batches)
        first_epoch = next(epochs)
        steps_per_epoch = math.ceil(len(first_epoch) / self._process_count)
        batches = chain(first_epoch, chain.from_iterable(epochs))
        local = islice(batches, self._process_group.process_index, None, self._process_count)
        return list(islice(local, settings.get_step_count(steps_per_epoch))), steps_per_epoch

    def _load_batches(
        self, train: TokenizedExamples, plan: list[Array]
    ) -> Iterator[TokenizedExamples]:
        def load_batch(step: int) -> TokenizedExamples:
            return train.make_training_batch(plan[step], step)

        steps = range(self._state.step, len(plan))
        # On a CPU, a loader thread would only compete with the step for the same cores.
        return parallel_map(load_batch, steps, max_workers=1 if self.device.type == "cpu" else 2)

    def _save_checkpoint(self, checkpoint: Checkpoint) -> float:
        """Return the time of the next save, which is later if saving is slow."""
        start_time = time.monotonic()
        if self._process_group.is_main_process:
            weights, optimizer = self.network.state_dict(), self._optimizer.state_dict()
            checkpoint.save(
                {"weights": weights, "optimizer": optimizer, "state": vars(self._state)}
            )
        return time.monotonic() + _CHECKPOINT_SECONDS * max(time.monotonic() - start_time, 1)

    def _load_checkpoint(self, checkpoint: Checkpoint) -> None:
        if (saved := checkpoint.load()) is not None:
            self.network.load_state_dict(saved["weights"])
            self._optimizer.load_state_dict(saved["optimizer"])
            self._state = TrainingState(**saved["state"])
            log.info(f"Resuming from step {self._state.step:,}.")

    def _run_steps(
        self, train: TokenizedExamples, plan: list[Array], loss_scale: float, end_time: float
    ) -> Iterator[Tensor]:
        """Yield each step's mean loss, once the step has been applied."""
        module: nn.Module = self.network.train()
        if self._process_count > 1:  # The loss may not reach every weight, such as a probe's.
            module = DistributedDataParallel(module, find_unused_parameters=True)
        schedule = Schedule(len(plan), end_time)
        for batch in self._load_batches(train, plan):
            self.context.check_deadline()
            if (progress := schedule.get_progress(self._state.step)) >= 1:
                return
            loss = self._compute_gradients(module, batch, loss_scale)
            self._optimizer.step(progress, 1 / len(plan))
            self._state.step += 1
            yield loss

    def fit(
        self,
        train: TokenizedExamples,
        valid: TokenizedExamples | None,
        stage: str,
        *,
        is_pretrained: bool = False,
        sort_by_length: bool = True,
        end_time: float = math.inf,
    ) -> None:
        """Train, and leave the network with its best weights on `valid`, or else its last.

        With `is_pretrained`, the initial weights are a candidate too. The learning-rate schedule
        ends by `end_time`, a value of `time.monotonic`.
        """
        if not len(train):
            raise InputError("The training texts have no words. Is this the right text column?")
        plan, steps_per_epoch = self._plan_batches(train, sort_by_length)
        checkpoint = Checkpoint(self.context.checkpoints, stage)
        self._load_checkpoint(checkpoint)
        state, evaluation_count = self._state, self.settings.evaluation_count
        interval = math.ceil(len(plan) / evaluation_count) if evaluation_count else steps_per_epoch
        # Every document counts equally, whatever the size of its batch.
        total_weight = len(train) if train.weights is None else float(train.weights.sum())
        loss_scale = steps_per_epoch * self._process_count / total_weight
        save_time, report_time, note = time.monotonic() + _CHECKPOINT_SECONDS, 0.0, ""

        with track_progress(stage, len(plan) - state.step) as advance, defer_interrupt() as stop:
            if valid and is_pretrained and not state.best_weights:
                self._evaluate(valid)
            for loss in self._run_steps(train, plan, loss_scale, end_time):
                if valid and (state.step % interval == 0 or state.step == len(plan)):
                    self._evaluate(valid)
                if time.monotonic() >= report_time or state.step == len(plan):
                    note = f"loss {_read_finite_loss(loss):.3f}{self._validation_note}"
                    report_time = time.monotonic() + _LOSS_REPORT_SECONDS
                advance(1, note)
                if state.evaluations_since_best >= (self.settings.patience or math.inf):
                    break
                if stop.is_set() or time.monotonic() >= save_time:
                    save_time = self._save_checkpoint(checkpoint)
                if stop.is_set():
                    break
        if state.best_weights:
            self.network.load_state_dict(state.best_weights)
        self.network.eval().zero_grad()


def _read_finite_loss(loss: Tensor) -> float:
    """Wait for the device, and return `loss` as a number."""
    if not math.isfinite(value := loss.item()):
        raise InputError(f"Training diverged: the loss is {value}. Lower the learning rate.")
    return value
