"""How a pretrained encoder must be run, read from the files beside its weights.

A sentence-transformers model is followed module by module, or refused by the name of the module
that is not supported. Any other model gets mean pooling.
"""

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from longfold.encoders.hub import make_load_error, resolve_encoder_directory
from longfold.errors import InputError, format_values
from longfold.ragged import Array
from longfold.settings.parts import EncoderSettings

type Config = dict[str, Any]

# These model types count positions from the padding token's id plus one.
_OFFSET_MODEL_TYPES = re.compile("roberta|camembert|mpnet|longformer|xmod|data2vec|ibert|luke|esm")
_POOLING_MODES = "mean", "cls", "max", "lasttoken"
_LEGACY_POOLING_MODES = {"mean_tokens": "mean", "cls_token": "cls", "max_tokens": "max"}
_ACTIVATION_LAYERS = {"Identity": [], "Tanh": ["tanh"]}


def get_position_offset(config: Config) -> int:
    """Return the position id of a sequence's first token, given the model's `config.json`."""
    return config["pad_token_id"] + 1 if _OFFSET_MODEL_TYPES.search(config["model_type"]) else 0


def get_dropout_fields(config: Config) -> list[str]:
    """Return the keys of `config` that are dropout probabilities. Not all become `nn.Dropout`."""
    return [
        key for key, value in config.items() if "dropout" in key and type(value) in (int, float)
    ]


@dataclass(frozen=True, slots=True)
class EncoderSpec:
    name: str
    directory: Path  # of the transformer's weights and tokenizer
    config: Config  # `config.json`
    tokenizer_config: Config  # `tokenizer_config.json`
    prefix: str
    lower_case: bool  # whether to lowercase before the tokenizer's own normalizer
    max_sequence_length: int | None  # the most tokens that the vectors were trained for
    pooling: str
    projection_layers: list[str]  # after pooling: each is `dense`, `tanh` or `normalize`
    projection_weights: dict[str, Array]  # `projection.INDEX.weight` and `.bias`

    @property
    def max_positions(self) -> int:
        """The most tokens in one sequence, special tokens included."""
        return int(self.config["max_position_embeddings"]) - get_position_offset(self.config)

    def for_fine_tuning(self) -> Self:
        """Return the spec without what was fitted to the frozen vectors."""
        return replace(self, projection_layers=[], projection_weights={}, max_sequence_length=None)

    def with_layers(self, layers: list[str], weights: dict[str, Array] | None = None) -> Self:
        """Append projection `layers`, the first of which has `weights`."""
        prefix = f"projection.{len(self.projection_layers)}."
        named = {prefix + key: array.astype(np.float32) for key, array in (weights or {}).items()}
        return replace(
            self,
            projection_layers=self.projection_layers + layers,
            projection_weights=self.projection_weights | named,
        )


def make_not_an_encoder_error(name: str) -> InputError:
    return InputError(
        f"{name} is not a complete BERT-like encoder with its tokenizer. A decoder, such as "
        "GPT-2, cannot be used, and a model that needs its own code is never run."
    )


def _make_unsupported_error(name: str, feature: str) -> InputError:
    return InputError(
        f"{name} computes its vectors with {feature}, which longfold does not support. Choose "
        "another encoder, or use the setting pooling=mean for the plain mean of its tokens."
    )


def load_safetensors(path: Path) -> dict[str, Array]:
    import ml_dtypes  # noqa: F401  It registers bfloat16 with NumPy.

    return load_file(path)


def _read_optional_json(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.is_file() else {}


def _parse_pooling(spec: EncoderSpec, config: Config) -> str:
    modes = config.get("pooling_mode") or [
        key.removeprefix("pooling_mode_")
        for key, is_used in config.items()
        if key.startswith("pooling_mode_") and is_used
    ]
    modes = [modes] if isinstance(modes, str) else modes or ["mean"]
    pooling = _LEGACY_POOLING_MODES.get(modes[0], modes[0])
    if len(modes) > 1 or pooling not in _POOLING_MODES:
        raise _make_unsupported_error(spec.name, f"the pooling {format_values(modes)}")
    if spec.prefix and not config.get("include_prompt", True):
        raise _make_unsupported_error(spec.name, "a pooling that leaves out the prompt")
    return str(pooling)


def _append_dense(spec: EncoderSpec, directory: Path) -> EncoderSpec:
    config = json.loads((directory / "config.json").read_bytes())
    activation = config.get("activation_function", "Tanh").rpartition(".")[2]
    if activation not in _ACTIVATION_LAYERS or config.get("use_residual"):
        raise _make_unsupported_error(spec.name, "a Dense module that is neither linear nor tanh")
    if not (path := directory / "model.safetensors").is_file():
        raise _make_unsupported_error(spec.name, "a Dense module that is not in safetensors")
    weights = {key.removeprefix("linear."): array for key, array in load_safetensors(path).items()}
    return spec.with_layers(["dense", *_ACTIVATION_LAYERS[activation]], weights)


def _append_module(spec: EncoderSpec, module_type: str, directory: Path) -> EncoderSpec:
    """Apply one entry of `modules.json`. `spec.pooling` is `auto` until the Pooling module."""
    library = module_type.partition(".")[0]
    kind = module_type.rpartition(".")[2]
    if library != "sentence_transformers":
        raise _make_unsupported_error(spec.name, f"custom code, {module_type!r}")
    if kind == "Transformer":
        return spec
    if kind == "Pooling":
        config = json.loads((directory / "config.json").read_bytes())
        return replace(spec, pooling=_parse_pooling(spec, config))
    if kind not in ("Dense", "Normalize"):
        raise _make_unsupported_error(spec.name, f"the module {kind!r}")
    input_name = _read_optional_json(directory / "config.json").get("module_input_name")
    if spec.pooling == "auto" or input_name not in (None, "sentence_embedding"):
        raise _make_unsupported_error(spec.name, f"a {kind} module on tokens, before pooling")
    return _append_dense(spec, directory) if kind == "Dense" else spec.with_layers(["normalize"])


def _append_truncation(spec: EncoderSpec, dimension: int) -> EncoderSpec:
    """Keep the first `dimension` features, as a dense layer, which every backend supports."""
    matrices = [array for array in spec.projection_weights.values() if array.ndim == 2]
    width = len(matrices[-1]) if matrices else spec.config.get("hidden_size") or spec.config["dim"]
    return spec.with_layers(["dense"], {"weight": np.eye(min(dimension, width), width)})


def _get_default_prompt(name: str, model_config: Config) -> str:
    if prompt_name := model_config.get("default_prompt_name"):
        return str(model_config["prompts"][prompt_name])
    # The e5 models state their prompt only in their model cards.
    return "query: " if re.search(r"(?i)(^|[-_])e5([-_]|$)", Path(name).name) else ""


def _read_spec(settings: EncoderSettings, root: Path) -> EncoderSpec:
    modules = _read_optional_json(root / "modules.json") or []
    paths = (module["path"] for module in modules if module["type"].endswith(".Transformer"))
    name = settings.encoder
    directory = root / next(paths, "")
    config = dict(json.loads((directory / "config.json").read_bytes()))
    is_decoder = config.get("is_decoder") or config.get("is_encoder_decoder")
    if is_decoder or "max_position_embeddings" not in config:
        raise make_not_an_encoder_error(name)

    model_config = _read_optional_json(root / "config_sentence_transformers.json")
    tokenizer_config = _read_optional_json(directory / "tokenizer_config.json")
    module_path = min(directory.glob("sentence_*_config.json"), default=None)
    module_config = _read_optional_json(module_path) if module_path else {}
    saved_length = tokenizer_config.get("model_max_length") if modules else None
    prompt = _get_default_prompt(name, model_config)
    spec = EncoderSpec(
        name=name,
        directory=directory,
        config=config,
        tokenizer_config=tokenizer_config,
        prefix=prompt if settings.prefix == "auto" else settings.prefix,
        lower_case=module_config.get("do_lower_case", False),
        max_sequence_length=module_config.get("max_seq_length") or saved_length,
        pooling=settings.pooling,
        projection_layers=[],
        projection_weights={},
    )
    if spec.pooling != "auto":  # The model's projection was trained for its own pooling.
        return spec
    if not modules and (root / "1_Pooling").is_dir():
        modules = [{"type": "sentence_transformers.Pooling", "path": "1_Pooling"}]
    for module in modules:
        spec = _append_module(spec, module["type"], root / module["path"])
    if dimension := model_config.get("truncate_dim"):
        spec = _append_truncation(spec, dimension)
    return replace(spec, pooling="mean") if spec.pooling == "auto" else spec


def read_encoder_spec(settings: EncoderSettings) -> EncoderSpec:
    """Download the encoder if necessary, and return its spec with `settings` overriding it."""
    root = resolve_encoder_directory(settings.encoder)
    try:
        return _read_spec(settings, root)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError, SafetensorError) as cause:
        raise make_load_error(settings.encoder, f"{type(cause).__name__}: {cause}") from None
