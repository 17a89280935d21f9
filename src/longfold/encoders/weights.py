"""A pretrained transformer as plain data: the form that is saved, and that both backends read."""

import json
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from xxhash import xxh3_128

from longfold.ragged import Array

_KEY_PREFIX = "network.encoder."


def to_json_array(value: object) -> Array:
    """Return `value` as the bytes of its JSON, for a state dict."""
    return np.frombuffer(json.dumps(value, sort_keys=True).encode(), np.uint8)


@dataclass(frozen=True)
class EncoderWeights:
    config: dict[str, Any]  # `config.json`
    pooling: str  # as in `EncoderSpec`, or `tokens` for one vector per token
    projection_layers: list[str]  # as in `EncoderSpec`
    weights: dict[str, Array]  # float32: `model.` plus the name in transformers, and `projection.`

    @classmethod
    def from_state_dict(cls, arrays: dict[str, Array]) -> Self:
        keys = sorted(key for key in arrays if key.startswith(_KEY_PREFIX))
        weights = {key.removeprefix(_KEY_PREFIX): arrays[key] for key in keys}
        return cls(**json.loads(arrays["encoder"].tobytes()), weights=weights)

    def state_dict(self) -> dict[str, Array]:
        architecture = {name: value for name, value in vars(self).items() if name != "weights"}
        weights = {_KEY_PREFIX + key: self.weights[key] for key in sorted(self.weights)}
        return {"encoder": to_json_array(architecture)} | weights

    def compute_digest(self) -> str:
        """Return a hash of the configuration, the pooling and the weights."""
        digest = xxh3_128()
        for array in self.state_dict().values():
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()
