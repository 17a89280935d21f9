"""Optimizers, gradient clipping and learning-rate schedules."""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import nn

from longfold.settings.parts import TrainingSettings, WordSettings

_WARMUP_FRACTION = 0.05
_WEIGHT_DECAY = 0.01
_PLATEAU_PATIENCE, _PLATEAU_FACTOR = 3, 0.95


class SparseEmbedding(nn.Embedding):
    """Word embeddings. A step updates only the rows that its batch used."""

    def __init__(self, row_count: int, settings: WordSettings) -> None:
        super().__init__(row_count, settings.embedding)
        self.settings = settings


class RowAdagrad(torch.optim.Optimizer):
    """Adagrad with one accumulator for each row of an embedding table.

    PyTorch's sparse optimizers first sort and merge repeated rows, which costs more than the rest
    of a step of `hft`.
    """

    def __init__(self, embedding: SparseEmbedding) -> None:
        table, settings = embedding.weight, embedding.settings
        super().__init__([table], {"lr": settings.embedding_learning_rate})
        initial = settings.adagrad_initial_accumulator
        self.state[table]["accumulators"] = table.new_full((len(table),), initial)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        (table,) = group["params"]
        gradient = table.grad if table.grad.is_sparse else table.grad.to_sparse(1)
        ids, values = gradient._indices()[0], gradient._values()  # An id may repeat.
        accumulators = self.state[table]["accumulators"]
        accumulators.index_add_(0, ids, torch.linalg.vector_norm(values, dim=1).square_())
        step_sizes = accumulators.index_select(0, ids).rsqrt_().mul_(-group["lr"])
        table.index_add_(0, ids, values.mul_(step_sizes[:, None]))


def _make_parameter_groups(
    parameters: list[nn.Parameter], learning_rates: dict[int, float], settings: TrainingSettings
) -> list[dict[str, Any]]:
    """Group by learning rate and weight decay. Biases and normalization scales do not decay."""
    groups = defaultdict(list)
    for parameter in parameters:
        learning_rate = learning_rates.get(id(parameter), settings.learning_rate)
        has_decay = settings.optimiser == "adamw" and parameter.dim() > 1
        groups[learning_rate, _WEIGHT_DECAY * has_decay].append(parameter)
    return [
        {"params": members, "lr": learning_rate, "weight_decay": weight_decay}
        for (learning_rate, weight_decay), members in groups.items()
    ]


class ScheduledOptimizer:
    """A network's optimizers, with their schedule and gradient clipping.

    `learning_rates` overrides `settings.learning_rate` for some of the network's modules.
    """

    def __init__(
        self, network: nn.Module, settings: TrainingSettings, learning_rates: dict[nn.Module, float]
    ) -> None:
        self._settings = settings
        self._plateau_factor, self._plateau_length, self._best_loss = 1.0, 0, math.inf
        uses_sgd = settings.optimiser == "sgd"
        embeddings = [
            module
            for module in network.modules()
            if isinstance(module, SparseEmbedding) and not uses_sgd
        ]
        self._clipped_parameters = [
            parameter
            for parameter in network.parameters()
            if parameter.requires_grad and all(parameter is not e.weight for e in embeddings)
        ]
        overrides = {
            id(parameter): learning_rate
            for module, learning_rate in learning_rates.items()
            for parameter in module.parameters()
        }
        groups = _make_parameter_groups(self._clipped_parameters, overrides, settings)
        main = torch.optim.SGD(groups) if uses_sgd else torch.optim.AdamW(groups, fused=True)
        self._optimizers: list[torch.optim.Optimizer] = [main, *map(RowAdagrad, embeddings)]
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["peak_lr"] = group["lr"]

    def _clip_gradients(self) -> None:
        """As `clip_grad_norm_`, which does not accept sparse gradients."""
        gradients = []
        for parameter in self._clipped_parameters:
            if parameter.grad is not None and parameter.grad.is_sparse:
                parameter.grad = parameter.grad.coalesce()
                gradients.append(parameter.grad._values())
            elif parameter.grad is not None:
                gradients.append(parameter.grad)
        norm = nn.utils.get_total_norm(gradients)
        torch._foreach_mul_(gradients, (self._settings.max_grad_norm / (norm + 1e-6)).clamp(max=1))

    def step(self, progress: float, step_fraction: float) -> None:
        """Apply the gradients. `progress` and `step_fraction` are fractions of the whole run."""
        factor = self._plateau_factor
        if self._settings.schedule == "linear":
            factor *= min((progress + step_fraction) / _WARMUP_FRACTION, 1 - progress)
        if self._settings.max_grad_norm:
            self._clip_gradients()
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["lr"] = group["peak_lr"] * factor
            optimizer.step()
            optimizer.zero_grad()

    def record_validation_loss(self, loss: float) -> None:
        """Advance the `plateau` schedule."""
        self._plateau_length = 0 if loss < self._best_loss else self._plateau_length + 1
        self._best_loss = min(self._best_loss, loss)
        if self._settings.schedule == "plateau" and self._plateau_length == _PLATEAU_PATIENCE:
            self._plateau_factor *= _PLATEAU_FACTOR
            self._plateau_length = 0

    def state_dict(self) -> dict[str, Any]:
        return {
            "optimizers": [optimizer.state_dict() for optimizer in self._optimizers],
            "plateau": (self._plateau_factor, self._plateau_length, self._best_loss),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._plateau_factor, self._plateau_length, self._best_loss = state["plateau"]
        for optimizer, optimizer_state in zip(self._optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(optimizer_state)
