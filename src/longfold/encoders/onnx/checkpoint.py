"""Reading the weights of a BERT-family checkpoint without torch or transformers."""

from dataclasses import dataclass

import numpy as np
from safetensors import SafetensorError

from longfold.encoders.hub import make_load_error
from longfold.encoders.spec import Config, EncoderSpec, load_safetensors
from longfold.encoders.weights import EncoderWeights

MAX_GRAPH_BYTES = 2_000_000_000
WORD_EMBEDDINGS = "model.embeddings.word_embeddings.weight"
POSITION_EMBEDDINGS = "model.embeddings.position_embeddings.weight"
TOKEN_TYPE_EMBEDDINGS = "model.embeddings.token_type_embeddings.weight"
EMBEDDING_NORM = "model.embeddings.LayerNorm"
POOLER = "model.pooler.dense"

_MODEL_TYPES = "bert", "distilbert", "roberta", "xlm-roberta"
_MODULE_NAMES = {  # in BERT, and in DistilBERT
    "query": ("attention.self.query", "attention.q_lin"),
    "key": ("attention.self.key", "attention.k_lin"),
    "value": ("attention.self.value", "attention.v_lin"),
    "attention_output": ("attention.output.dense", "attention.out_lin"),
    "attention_norm": ("attention.output.LayerNorm", "sa_layer_norm"),
    "ffn_input": ("intermediate.dense", "ffn.lin1"),
    "ffn_output": ("output.dense", "ffn.lin2"),
    "output_norm": ("output.LayerNorm", "output_layer_norm"),
}


@dataclass(frozen=True, slots=True)
class Architecture:
    head_count: int
    epsilon: float  # of layer normalization
    layers: list[dict[str, str]]  # for each layer, the weight name of each module


def get_architecture(config: Config) -> Architecture | None:
    """Return the layout of the model in `config`, or None if only PyTorch can run it."""
    is_supported = (
        config["model_type"] in _MODEL_TYPES
        and config.get("position_embedding_type", "absolute") == "absolute"
        and config.get("hidden_act", config.get("activation")) == "gelu"
        and not config.get("auto_map")
    )
    is_distilbert = config["model_type"] == "distilbert"
    head_count = config.get("n_heads" if is_distilbert else "num_attention_heads")
    layer_count = config.get("n_layers" if is_distilbert else "num_hidden_layers")
    if not (is_supported and head_count and layer_count):
        return None
    prefix = "model.transformer.layer" if is_distilbert else "model.encoder.layer"
    layers = [
        {role: f"{prefix}.{index}.{names[is_distilbert]}" for role, names in _MODULE_NAMES.items()}
        for index in range(layer_count)
    ]
    return Architecture(head_count, config.get("layer_norm_eps", 1e-12), layers)


def _list_required_weights(spec: EncoderSpec, architecture: Architecture) -> list[str]:
    modules = [EMBEDDING_NORM, *(name for layer in architecture.layers for name in layer.values())]
    if spec.pooling == "pooler":
        modules.append(POOLER)
    embeddings = [WORD_EMBEDDINGS, POSITION_EMBEDDINGS]
    if spec.config["model_type"] != "distilbert":
        embeddings.append(TOKEN_TYPE_EMBEDDINGS)
    return embeddings + [f"{module}.{kind}" for module in modules for kind in ("weight", "bias")]


def _normalize_weight_name(name: str) -> str:
    """Drop the prefix of a checkpoint with a task head, and the legacy `gamma` and `beta`."""
    prefix, _, remainder = name.partition(".")
    name = remainder if prefix in _MODEL_TYPES else name
    return "model." + name.replace(".gamma", ".weight").replace(".beta", ".bias")


def can_build_graph(weights: EncoderWeights) -> bool:
    byte_count = sum(array.nbytes for array in weights.weights.values())
    return get_architecture(weights.config) is not None and byte_count < MAX_GRAPH_BYTES


def read_checkpoint(spec: EncoderSpec) -> EncoderWeights | None:
    """Return the weights, or None if transformers must load them or report what is wrong."""
    architecture = get_architecture(spec.config)
    path = spec.directory / "model.safetensors"
    if architecture is None or not path.is_file() or path.stat().st_size > MAX_GRAPH_BYTES:
        return None
    try:
        arrays = load_safetensors(path)
    except (OSError, SafetensorError) as cause:
        raise make_load_error(spec.name, cause) from None
    saved = {_normalize_weight_name(key): array for key, array in arrays.items()}
    required = _list_required_weights(spec, architecture)
    if not saved.keys() >= set(required):
        return None
    weights = {key: np.asarray(saved[key], np.float32) for key in required}
    return EncoderWeights(
        spec.config, spec.pooling, spec.projection_layers, weights | spec.projection_weights
    )
