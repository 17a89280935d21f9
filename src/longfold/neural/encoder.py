"""A pretrained transformer as a module from token windows to vectors."""

import json
from typing import Any, Self

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from longfold.encoders.spec import get_position_offset
from longfold.encoders.weights import EncoderWeights
from longfold.neural.attention import PACKED_ATTENTION, PACKED_MODEL_TYPES, make_packing_arguments
from longfold.neural.runtime import disable_cudnn_attention
from longfold.neural.sequences import Sequences
from longfold.ragged import Array, get_position_ids

# The maximum positions and padding in a padded bucket. A CPU's must fit in its cache.
_CPU_BUCKET_LIMITS, _GPU_BUCKET_LIMITS = (2048, 48), (1 << 15, 1 << 13)


class _Normalize(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return nn.functional.normalize(vectors)


class _AutocastLayerNorm(nn.LayerNorm):
    """Stays in bfloat16 under CUDA autocast. The kernel still accumulates in float32.

    Autocast would return float32, which doubles the memory traffic of every residual connection
    and makes each following linear layer convert its input.
    """

    def forward(self, states: Tensor) -> Tensor:
        if not (states.is_cuda and torch.is_autocast_enabled("cuda")):
            return super().forward(states)
        weight, bias = (None if p is None else p.bfloat16() for p in (self.weight, self.bias))
        with torch.autocast("cuda", enabled=False):
            return torch.layer_norm(
                states.bfloat16(), self.normalized_shape, weight, bias, self.eps
            )


def _build_projection_layer(kind: str, prefix: str, weights: dict[str, Array]) -> nn.Module:
    if kind != "dense":
        return nn.Tanh() if kind == "tanh" else _Normalize()
    output_width, input_width = weights[f"{prefix}.weight"].shape
    layer = nn.Linear(input_width, output_width, bias=f"{prefix}.bias" in weights)
    state = {name: torch.from_numpy(weights[f"{prefix}.{name}"]) for name in layer.state_dict()}
    layer.load_state_dict(state)
    return layer


class TorchEncoder(nn.Module):
    """Maps windows of token ids to `[windows, width]`, or `[tokens, width]` if `pooling="tokens"`.

    The weights are float32; the caller chooses the precision by autocast. Windows are packed with
    no padding, except for other architectures than `PACKED_MODEL_TYPES`, in float32 on a GPU (which
    has no such kernel), and in tracing.
    """

    def __init__(
        self, model: Any, pooling: str, projection_layers: list[str], weights: dict[str, Array]
    ) -> None:
        super().__init__()
        self.model, self.pooling, self._projection_layers = model, pooling, projection_layers
        self.projection = nn.Sequential()
        self.width = int(model.config.hidden_size)
        for index, kind in enumerate(projection_layers):
            self.projection.append(_build_projection_layer(kind, f"projection.{index}", weights))
            self.width = getattr(self.projection[-1], "out_features", self.width)
        if pooling != "pooler" and hasattr(model, "pooler"):
            model.pooler = None
        self._padded_attention = model.config._attn_implementation
        self._position_offset = get_position_offset(model.config.to_dict())
        self._supports_packing = model.config.model_type in PACKED_MODEL_TYPES
        for module in model.modules() if self._supports_packing else ():
            if type(module) is nn.LayerNorm:
                module.__class__ = _AutocastLayerNorm

    def _select_attention(self, implementation: str) -> None:
        if self.model.config._attn_implementation != implementation:
            self.model.set_attn_implementation(implementation)

    def encode_packed(self, windows: Sequences) -> Tensor:
        """Return `[tokens, hidden_size]` from one forward pass with no padding."""
        self._select_attention(PACKED_ATTENTION)
        positions = get_position_ids(windows.lengths) + self._position_offset
        states: Tensor = self.model(
            input_ids=windows.data.long()[None],
            position_ids=windows.to_tensor(positions[np.newaxis]),
            **make_packing_arguments(windows),
        ).last_hidden_state
        return states.squeeze(0)

    def encode_padded(self, windows: Sequences) -> Tensor:
        """Return `[tokens, hidden_size]` from padded buckets of similar length."""

        def encode_bucket(ids: Tensor, mask: Tensor) -> Tensor:
            states: Tensor = self.model(input_ids=ids, attention_mask=mask)[0]
            return states

        self._select_attention(self._padded_attention)
        limits = _CPU_BUCKET_LIMITS if windows.data.is_cpu else _GPU_BUCKET_LIMITS
        return windows.like(windows.data.long()).map_padded(encode_bucket, *limits)

    def _pool_tokens(self, states: Sequences) -> Tensor:
        if self.pooling == "tokens":
            return states.data
        if self.pooling in ("mean", "max"):
            return states.pool(self.pooling)
        token = states.lasts() if self.pooling == "lasttoken" else states.firsts()
        return self.model.pooler(token[:, None]) if self.pooling == "pooler" else token

    def forward(self, windows: Sequences) -> Tensor:
        ids = windows.data
        has_kernel = ids.is_cpu or (ids.is_cuda and torch.is_autocast_enabled("cuda"))
        is_packed = self._supports_packing and has_kernel and not torch.compiler.is_exporting()
        with disable_cudnn_attention(ids.device):
            states = self.encode_packed(windows) if is_packed else self.encode_padded(windows)
        vectors: Tensor = self.projection(self._pool_tokens(windows.like(states)))
        return vectors

    def to_weights(self) -> EncoderWeights:
        config = json.loads(self.model.config.to_json_string(use_diff=False))
        for key in ("_name_or_path", "transformers_version"):
            config.pop(key, None)
        weights = {name: value.cpu().numpy() for name, value in self.state_dict().items()}
        return EncoderWeights(config, self.pooling, self._projection_layers, weights)

    @classmethod
    def from_weights(cls, saved: EncoderWeights) -> Self:
        config = transformers.AutoConfig.for_model(**saved.config)
        config.dtype = torch.float32
        model = transformers.AutoModel.from_config(config, trust_remote_code=False)
        encoder = cls(model, saved.pooling, saved.projection_layers, saved.weights)
        state = {name: torch.from_numpy(saved.weights[name]) for name in encoder.state_dict()}
        encoder.load_state_dict(state)
        return encoder
