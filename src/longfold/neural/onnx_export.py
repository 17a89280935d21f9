"""Tracing of a trained network into ONNX graphs. `api.export` checks the result."""

import logging
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from longfold.encoders.onnx.checkpoint import MAX_GRAPH_BYTES
from longfold.encoders.onnx.runtime import AggregatorGraph, EncoderGraph
from longfold.errors import InputError, require_extra
from longfold.neural.fixed_length import FixedLengthSequences
from longfold.neural.runtime import BatchedAggregator
from longfold.ragged import Array
from longfold.system.progress import log


class _StackedInputAdapter(nn.Module):
    """Calls `module` on `[sequences, length, ...]`, and `classifier`, if any, on its output."""

    def __init__(self, module: nn.Module, classifier: nn.Module | None = None) -> None:
        super().__init__()
        self.module, self.classifier = module, classifier

    def forward(self, sequences: Tensor) -> tuple[Tensor, ...]:
        rows = self.module(FixedLengthSequences.from_stacked(sequences))
        if getattr(self.module, "pooling", None) == "tokens":
            rows = rows.unflatten(0, sequences.shape[:2])
        return (rows,) if self.classifier is None else (rows, self.classifier(rows))


class _OnnxRnn(nn.Module):
    """A one-layer RNN as a single ONNX operator. The exporter would unroll it."""

    def __init__(self, cell: nn.RNNBase) -> None:
        super().__init__()
        self.operator, self.hidden = cell.mode, cell.hidden_size
        gates = [0, 3, 1, 2] if self.operator == "LSTM" else [1, 0, 2]  # PyTorch's, in ONNX's order
        reordered = [
            torch.cat([w.chunk(len(gates))[gate] for gate in gates]) for w in cell.parameters()
        ]
        parts = *reordered[:2], torch.cat(reordered[2:])
        self.weights = nn.ParameterList(parent.detach()[None] for parent in parts)

    def forward(self, padded: Tensor) -> tuple[Tensor]:
        attributes = {"linear_before_reset": 1} if self.operator == "GRU" else {}
        states = torch.onnx.ops.symbolic(
            self.operator,
            [padded.transpose(0, 1), *self.weights],
            {"hidden_size": self.hidden, **attributes},
            dtype=padded.dtype,
            shape=[padded.shape[1], 1, padded.shape[0], self.hidden],
        )
        return (states[:, 0].transpose(0, 1),)


def _copy_for_tracing(network: nn.Module) -> nn.Module:
    network = deepcopy(network).cpu()
    for parent in list(network.modules()):
        for name, cell in parent.named_children():
            if isinstance(cell, nn.LSTM | nn.GRU):
                if cell.bidirectional or cell.num_layers > 1 or not cell.batch_first:
                    raise InputError("Only a one-way, one-layer, batch-first RNN can be exported.")
                setattr(parent, name, _OnnxRnn(cell))
    return network


@contextmanager
def _silence_exporter() -> Iterator[None]:
    """Hide the exporter's log messages and warnings."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(previous_level)


def _trace_module(module: nn.Module, example: Array) -> Any:
    dynamic_axes = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    inputs = (torch.from_numpy(example),)
    try:
        with _silence_exporter(), require_extra("neural"):
            program = torch.onnx.export(
                module.eval(),
                inputs,
                input_names=["sequences"],
                dynamic_shapes=[dynamic_axes],
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        detail = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(
            "This network cannot be exported. A custom reducer must use the batch's methods "
            f"and not its `lengths`. ({detail})"
        ) from None
    assert program is not None
    graph = program.model_proto
    del graph.graph.value_info[:]
    for node in graph.graph.node:
        del node.metadata_props[:]  # These hold absolute source paths.
    return graph


def _serialize_graph(graph: Any) -> Array:
    return np.frombuffer(graph.SerializeToString(), np.uint8)


def _quantize_graph(graph: Any, is_transformer: bool) -> Array:
    """A transformer's weights get seven bits, since eight can saturate without VNNI."""
    from onnxruntime.quantization import quantize_dynamic

    with tempfile.TemporaryDirectory() as directory, _silence_exporter():
        path, operators = Path(directory, "int8.onnx"), ["Gather", "MatMul"][: 1 + is_transformer]
        quantize_dynamic(graph, path, operators, per_channel=True, reduce_range=is_transformer)
        return np.fromfile(path, np.uint8)


def export_aggregator(aggregator: BatchedAggregator, input_width: int) -> AggregatorGraph:
    network = aggregator.network
    example = np.random.default_rng(0).normal(size=(2, 600, input_width)).astype(np.float32)
    module = _copy_for_tracing(_StackedInputAdapter(network.aggregator, network.classifier))
    return AggregatorGraph(_serialize_graph(_trace_module(module, example)))


def export_encoder(
    encoder: nn.Module, example: Array, *, is_transformer: bool, int8: bool
) -> EncoderGraph:
    """`example` is `[sequences, length, ...]` of valid token ids, with both sizes above 1."""
    if sum(weight.nbytes for weight in encoder.state_dict().values()) > MAX_GRAPH_BYTES:
        raise InputError("This network exceeds ONNX's limit of 2 GB. Use a smaller encoder.")
    log.info("Tracing the network; this may take a minute.")
    graph = _trace_module(_copy_for_tracing(_StackedInputAdapter(encoder)), example)
    definition = _quantize_graph(graph, is_transformer) if int8 else _serialize_graph(graph)
    return EncoderGraph(definition, is_transformer)
