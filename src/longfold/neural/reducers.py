"""Reducers turn each sequence of vectors into one: words to a sentence, segments to a document."""

from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from longfold.errors import InputError, format_values
from longfold.neural.sequences import Sequences
from longfold.settings.parts import ReducerSettings

_MAX_BUCKET_ITEMS = 1 << 15  # padding included
_MAX_PADDING = 600  # This much padding costs about as much as one more bucket does.
_BLOCK_SIZE = 256  # A Transformer attends within blocks of this many items.


class Reducer(nn.Module):
    """The PyTorch module to subclass for a custom reducer: `longfold.neural.reducers.Reducer`.

    `forward(batch)` maps `Sequences` of `[items, inputs]` to `[sequences, outputs]`. In evaluation
    mode, a sequence's row must not depend on the rest of its batch. To be exported, a reducer must
    use the batch's methods and not read its `lengths`.

    Args:
        inputs: The width of each input vector.
        settings: The reducer settings of the recipe, such as `width` and `dropout`.

    Attributes:
        outputs: The width of the result. Set it if that is not `inputs`.
    """

    name: ClassVar[str]  # its value in `aggregator` and `word_reducer`

    def __init__(self, inputs: int, settings: ReducerSettings) -> None:
        super().__init__()
        self.outputs = inputs

    def forward(self, batch: Sequences) -> Tensor:
        raise NotImplementedError


class MeanReducer(Reducer):
    name = "mean"

    def forward(self, batch: Sequences) -> Tensor:
        return batch.pool("mean")


class MaxReducer(Reducer):
    name = "max"

    def forward(self, batch: Sequences) -> Tensor:
        return batch.pool("max")


class AttentionReducer(Reducer):
    """A weighted mean, with weights from each item's similarity to a learned query."""

    name = "attention"

    def __init__(self, inputs: int, settings: ReducerSettings) -> None:
        super().__init__(inputs, settings)
        self.score = nn.Sequential(
            nn.Linear(inputs, inputs), nn.Tanh(), nn.Linear(inputs, 1, False)
        )

    def forward(self, batch: Sequences) -> Tensor:
        return batch.pool_by_attention(self.score(batch.data).float())


class _BatchNorm(nn.BatchNorm1d):
    def forward(self, rows: Tensor) -> Tensor:
        """One row has no variance of its own, so it is normalised as in evaluation."""
        statistics = self.running_mean, self.running_var, self.weight, self.bias
        return nn.functional.batch_norm(rows, *statistics, self.training and len(rows) > 1)


class _Projection(nn.Module):
    """The linear layer that a CNN or RNN ends in.

    The shortcut lets it see the mean of the inputs too. Without it, a small corpus teaches a deep
    stack little more than one direction, such as good against bad.
    """

    def __init__(self, features: int, inputs: int, settings: ReducerSettings) -> None:
        super().__init__()
        self.main = nn.Sequential(nn.Dropout(settings.dropout), nn.Linear(features, settings.width))
        self.shortcut = nn.Linear(inputs, settings.width, bias=False) if settings.shortcut else None

    def forward(self, features: Tensor, batch: Sequences) -> Tensor:
        projected: Tensor = self.main(features)
        return projected if self.shortcut is None else projected + self.shortcut(batch.pool("mean"))


class CnnReducer(Reducer):
    """Filters of each width, the maximum over time, and a linear projection.

    A window ends at each item and holds zeros before the sequence starts. The windows of the
    unpadded batch are rows of one matrix. Narrow filters are padded with zeros, since one wide
    matrix product is faster than one for each width.
    """

    name = "cnn"
    pooling: ClassVar[str] = "max"

    def __init__(self, inputs: int, settings: ReducerSettings) -> None:
        super().__init__(settings.width, settings)
        self.widths = settings.filter_widths
        self.banks: Any = nn.ModuleList(
            nn.Linear(inputs * size, settings.filters) for size in self.widths
        )
        self.project = _Projection(len(self.widths) * settings.filters, inputs, settings)

    def forward(self, batch: Sequences) -> Tensor:
        windows = batch.get_sliding_windows(max(self.widths))
        weights = [
            nn.functional.pad(bank.weight, (0, windows.shape[1] - bank.in_features))
            for bank in self.banks
        ]
        biases = [bank.bias for bank in self.banks]
        feature_maps = nn.functional.linear(windows, torch.cat(weights), torch.cat(biases))
        if self.pooling == "max":  # ReLU and max commute, and there are fewer maxima.
            pooled = batch.like(feature_maps).pool("max").relu()
        else:
            pooled = batch.like(feature_maps.relu()).pool(self.pooling)
        projected: Tensor = self.project(pooled, batch)
        return projected


class MultiScaleCnnReducer(CnnReducer):
    """Averages each filter over time, so that it counts how often its pattern occurs."""

    name = "mscnn"
    pooling = "mean"


def _run_rnn(cell: nn.Module, padded: Tensor, mask: Tensor) -> Tensor:
    states: Tensor = cell(padded)[0]
    return states


class LastState(nn.Module):
    """Replaces each sequence's pooled state with its last one. Pooling loses the order."""

    gate: Tensor  # 1 for the last state, or 0 for the pooled one; saved with the weights

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("gate", torch.zeros(1))

    def forward(self, pooled: Tensor, states: Sequences) -> Tensor:
        return (1 - self.gate) * pooled + self.gate * states.lasts()


class BiLstmReducer(Reducer):
    """A bidirectional LSTM, then a linear projection.

    Each direction runs by itself with its padding last, where it cannot reach a real item. That
    keeps PyTorch on its fused kernels, which packed sequences do not use on a CPU.
    """

    name = "bilstm"
    cell: ClassVar[type[nn.LSTM | nn.GRU]] = nn.LSTM
    directions: ClassVar[int] = 2

    def __init__(self, inputs: int, settings: ReducerSettings) -> None:
        super().__init__(settings.width, settings)
        self.hidden, self.readout = settings.hidden, settings.readout
        state_width = self.directions * settings.hidden
        self.cells = nn.ModuleList(
            self.cell(state_width if layer else inputs, settings.hidden, batch_first=True)
            for layer in range(settings.layers)
            for _ in range(self.directions)
        )
        norm = _BatchNorm if settings.batch_norm else nn.Identity
        self.norms = nn.ModuleList(norm(state_width) for _ in range(settings.layers))
        self.attention = (
            AttentionReducer(state_width, settings) if self.readout == "attention" else None
        )
        self.last_state = LastState() if settings.last_state else None
        self.project = _Projection(state_width, inputs, settings)

    def _compute_states(self, batch: Sequences) -> Sequences:
        cells = iter(self.cells)
        for norm in self.norms:
            states = [
                batch.map_padded(partial(_run_rnn, next(cells)), _MAX_BUCKET_ITEMS, _MAX_PADDING)
            ]
            if self.directions == 2:
                reversed_batch = batch.like(batch.reverse(batch.data))
                reversed_states = reversed_batch.map_padded(
                    partial(_run_rnn, next(cells)), _MAX_BUCKET_ITEMS, _MAX_PADDING
                )
                states.append(batch.reverse(reversed_states))
            batch = batch.like(norm(torch.cat(states, dim=1)))
        return batch

    def forward(self, batch: Sequences) -> Tensor:
        states = self._compute_states(batch)
        if self.attention is not None:
            pooled = self.attention(states)
        elif self.readout == "last":
            ends, starts = states.lasts()[:, : self.hidden], states.firsts()[:, self.hidden :]
            pooled = torch.cat([ends, starts], dim=1)
        else:
            pooled = states.pool(self.readout)
        if self.last_state is not None:
            pooled = self.last_state(pooled, states)
        projected: Tensor = self.project(pooled, batch)
        return projected


class BiGruReducer(BiLstmReducer):
    name = "bigru"
    cell = nn.GRU


class LstmReducer(BiLstmReducer):
    """An LSTM that reads in one direction, and ends in a ReLU layer."""

    name = "lstm"
    directions = 1

    def forward(self, batch: Sequences) -> Tensor:
        return super().forward(batch).relu()


class TransformerReducer(Reducer):
    """Self-attention within blocks, then attention pooling over the whole sequence.

    Position embeddings count from a block's start and begin at zero, so that any length can be
    scored: a position never seen in training adds nothing.
    """

    name = "transformer"

    def __init__(self, inputs: int, settings: ReducerSettings) -> None:
        width, heads = settings.width, int(np.gcd(settings.width, 4))
        super().__init__(width, settings)
        self.last_state = LastState() if settings.last_state else None
        self.enter = nn.Sequential(nn.Linear(inputs, width), nn.LayerNorm(width))
        self.positions = (
            nn.Parameter(torch.zeros(_BLOCK_SIZE, width)) if settings.positions else None
        )
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                width, heads, 2 * width, settings.dropout, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(settings.layers)
        )
        self.pool = AttentionReducer(width, settings)

    def _run_layers(self, padded: Tensor, mask: Tensor) -> Tensor:
        if self.positions is not None:
            padded = padded + self.positions[: padded.shape[1]]
        for layer in self.layers:
            padded = layer(padded, src_key_padding_mask=~mask)
        return padded

    def forward(self, batch: Sequences) -> Tensor:
        projected = batch.like(self.enter(batch.data))
        states = projected.map_blocks(
            self._run_layers, _BLOCK_SIZE, _MAX_BUCKET_ITEMS // 4, _MAX_PADDING
        )
        pooled: Tensor = self.pool(batch.like(states))
        if self.last_state is not None:
            pooled = self.last_state(pooled, batch.like(states))
        return pooled


REDUCERS: dict[str, type[Reducer]] = {  # every class above that has a name
    reducer_type.name: reducer_type
    for reducer_type in list(globals().values())
    if isinstance(reducer_type, type)
    and issubclass(reducer_type, Reducer)
    and "name" in vars(reducer_type)
}


def build_reducer(choice: str | type[Reducer], inputs: int, settings: ReducerSettings) -> Reducer:
    """Instantiate a built-in reducer by name, or a custom `Reducer` class."""
    if isinstance(choice, str) and choice not in REDUCERS:
        raise InputError(
            f"There is no reducer {choice!r}. Choose from {format_values(REDUCERS)}. "
            "For a custom class, load the model in Python with `load(folder, reducers=[...])`."
        )
    return (REDUCERS[choice] if isinstance(choice, str) else choice)(inputs, settings)
