"""Building the ONNX graph of a BERT-family transformer directly from its weights.

The graph has no mask and no padding, which makes it faster than one traced from PyTorch. In int8,
each matrix has a scale per output, and activations one per window, or after GELU per token.
"""

from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from longfold.encoders.onnx import checkpoint
from longfold.encoders.spec import get_position_offset
from longfold.encoders.weights import EncoderWeights
from longfold.ragged import Array

type TensorName = str

_CONTRIB_OPERATORS = {"DynamicQuantizeMatMul", "MultiHeadAttention"}
_CONTRIB_DOMAIN = "com.microsoft"
_MAX_QUANTIZED_WEIGHT = 63  # Seven bits, because eight can saturate on a CPU without VNNI.
_GELU_MIN_MAGNITUDE = np.array(0.17, np.float32)  # GELU's minimum is minus this.
_TOKEN_AXIS = np.array([1])
_FEATURE_AXIS = np.array([-1])


def _quantize_rows(matrix: Array, max_value: int) -> tuple[Array, Array]:
    """Return the int8 matrix and each row's scale."""
    scales = np.abs(matrix).max(axis=1).clip(1e-12) / max_value
    return np.rint(matrix / scales[:, None]).astype(np.int8), scales


class _GraphBuilder:
    """Each `add_*` method appends nodes and returns the name of their result."""

    def __init__(self, encoder: EncoderWeights, int8: bool) -> None:
        architecture = checkpoint.get_architecture(encoder.config)
        assert architecture is not None
        self._encoder = encoder
        self._architecture = architecture
        self._int8 = int8
        self._weights = encoder.weights
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def _add_input(self, value: TensorName | Array) -> TensorName:
        if isinstance(value, str):
            return value
        self.constants.append(numpy_helper.from_array(value, f"constant{len(self.constants)}"))
        return str(self.constants[-1].name)

    def _add_node(
        self, operator: str, *inputs: TensorName | Array, **attributes: Any
    ) -> TensorName:
        names = list(map(self._add_input, inputs))
        output = f"value{len(self.nodes)}"
        domain = _CONTRIB_DOMAIN if operator in _CONTRIB_OPERATORS else ""
        self.nodes.append(helper.make_node(operator, names, [output], domain=domain, **attributes))
        return output

    def _get_parameters(self, module: str) -> tuple[Array, Array]:
        weight = self._weights[f"{module}.weight"]
        return weight, self._weights.get(f"{module}.bias", np.zeros(len(weight), np.float32))

    def _add_float_linear(self, inputs: TensorName, module: str) -> TensorName:
        weight, bias = self._get_parameters(module)
        return self._add_node("Add", self._add_node("MatMul", inputs, weight.T), bias)

    def _add_linear(self, inputs: TensorName, module: str, after_gelu: bool = False) -> TensorName:
        if not self._int8:
            return self._add_float_linear(inputs, module)
        weight, bias = self._get_parameters(module)
        quantized, scales = _quantize_rows(weight, _MAX_QUANTIZED_WEIGHT)
        if not after_gelu:
            return self._add_node("DynamicQuantizeMatMul", inputs, quantized.T, scales, "", bias)
        # A few tokens have outlier activations here, so each token is scaled separately.
        maxima = self._add_node("ReduceMax", inputs, _FEATURE_AXIS)
        magnitudes = self._add_node("Max", maxima, _GELU_MIN_MAGNITUDE)
        scaled = self._add_node("Div", inputs, magnitudes)
        product = self._add_node("DynamicQuantizeMatMul", scaled, quantized.T, scales)
        return self._add_node("Add", self._add_node("Mul", product, magnitudes), bias)

    def _add_residual_norm(self, update: TensorName, states: TensorName, module: str) -> TensorName:
        # ONNX Runtime would fuse `Add` with the normalization, into a kernel five times slower.
        total = self._add_node("Sum", update, states)
        epsilon = self._architecture.epsilon
        weight, bias = self._get_parameters(module)
        return self._add_node("LayerNormalization", total, weight, bias, epsilon=epsilon)

    def _add_word_embeddings(self, ids: TensorName) -> TensorName:
        table = self._weights[checkpoint.WORD_EMBEDDINGS]
        if not self._int8:
            return self._add_node("Gather", table, ids)
        quantized, scales = _quantize_rows(table, 127)
        quantized_rows = self._add_node("Gather", quantized, ids)
        rows = self._add_node("Cast", quantized_rows, to=TensorProto.FLOAT)
        return self._add_node("Mul", rows, self._add_node("Gather", scales[:, None], ids))

    def _add_embeddings(self, ids: TensorName) -> TensorName:
        offset = get_position_offset(self._encoder.config)
        table = self._weights[checkpoint.POSITION_EMBEDDINGS][offset:]
        if checkpoint.TOKEN_TYPE_EMBEDDINGS in self._weights:
            table = table + self._weights[checkpoint.TOKEN_TYPE_EMBEDDINGS][0]
        length = self._add_node("Shape", ids, start=1)
        positions = self._add_node("Slice", table, np.array([0]), length)
        words = self._add_word_embeddings(ids)
        return self._add_residual_norm(words, positions, checkpoint.EMBEDDING_NORM)

    def _add_layer(self, states: TensorName, modules: dict[str, str]) -> TensorName:
        projections = [
            self._add_linear(states, modules[role]) for role in ("query", "key", "value")
        ]
        head_count = self._architecture.head_count
        attention = self._add_node("MultiHeadAttention", *projections, num_heads=head_count)
        update = self._add_linear(attention, modules["attention_output"])
        states = self._add_residual_norm(update, states, modules["attention_norm"])
        hidden = self._add_node("Gelu", self._add_linear(states, modules["ffn_input"]))
        update = self._add_linear(hidden, modules["ffn_output"], after_gelu=True)
        return self._add_residual_norm(update, states, modules["output_norm"])

    def _add_pooling(self, states: TensorName) -> TensorName:
        pooling = self._encoder.pooling
        if pooling == "tokens":
            return states
        if pooling in ("mean", "max"):
            return self._add_node(f"Reduce{pooling.title()}", states, _TOKEN_AXIS, keepdims=0)
        index = np.array(-1 if pooling == "lasttoken" else 0)
        token = self._add_node("Gather", states, index, axis=1)
        if pooling == "pooler":
            return self._add_node("Tanh", self._add_float_linear(token, checkpoint.POOLER))
        return token

    def add_encoder(self, ids: TensorName) -> tuple[TensorName, int]:
        """Add the whole encoder, and return its output and that output's width."""
        states = self._add_embeddings(ids)
        for modules in self._architecture.layers:
            states = self._add_layer(states, modules)
        vectors = self._add_pooling(states)
        width = self._weights[checkpoint.WORD_EMBEDDINGS].shape[1]
        for index, layer in enumerate(self._encoder.projection_layers):
            if layer == "dense":
                vectors = self._add_float_linear(vectors, f"projection.{index}")
                width = len(self._weights[f"projection.{index}.weight"])
            else:
                vectors = self._add_node("Tanh" if layer == "tanh" else "LpNormalization", vectors)
        return vectors, width


def build_graph(encoder: EncoderWeights, int8: bool) -> Array:
    """Return the serialized graph, whose input is `[windows, tokens]` ids."""
    builder = _GraphBuilder(encoder, int8)
    vectors, width = builder.add_encoder("sequences")
    axes = ["windows", "tokens"] if encoder.pooling == "tokens" else ["windows"]
    ids = helper.make_tensor_value_info("sequences", TensorProto.INT32, ["windows", "tokens"])
    output = helper.make_tensor_value_info(vectors, TensorProto.FLOAT, [*axes, width])
    graph = helper.make_graph(builder.nodes, "encoder", [ids], [output], builder.constants)
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid(_CONTRIB_DOMAIN, 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=9)
    return np.frombuffer(model.SerializeToString(), np.uint8)
