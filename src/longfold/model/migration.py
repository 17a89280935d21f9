"""Conversion of saved models to the current format. No other module knows the older formats.

Every setting is saved, so a changed default never reaches an old model. A new setting or array
gets here the value under which old models behave as before, and a renamed one gets its new name.
`tests/model/test_migration.py` fails until it does.
"""

import json
from typing import Any

import numpy as np
from xxhash import xxh3_128

from longfold.ragged import Array

type Manifest = dict[str, Any]
type StateDict = dict[str, Array]

FORMAT_VERSION = 3

_RENAMED_SETTINGS = {
    "checks": "evaluation_count",
    "clip": "max_grad_norm",
    "least_steps": "min_steps",
    "longest_segment": "max_segment_tokens",
    "most_epochs": "max_epochs",
    "probe_rate": "probe_learning_rate",
    "shortest_segment": "min_segment_tokens",
    "table_damping": "adagrad_initial_accumulator",
    "table_rate": "embedding_learning_rate",
    "tuning_least_steps": "tuning_min_steps",
    "tuning_rate": "encoder_learning_rate",
}
_RENAMED_CASCADE_ARRAYS = {
    "mixing": "class_weights",
    "second/balance": "second/other_scale",
    "shared": "shared_weights",
    "sharpness": "gamma",
}
_RENAMED_NETWORK_KEY_PARTS = {
    "network.encoder.steps.": "network.encoder.projection.",
    "onnx.manner": "onnx.is_transformer",
    "standardise.mean": "standardize.mean",
    "standardise.spread": "standardize.std",
}
_RENAMED_TASK_KINDS = {
    "one class": "multiclass",
    "ratings": "ordinal",
    "continuous": "regression",
    "several labels": "multilabel",
    "columns": "multi_output",
}
_RENAMED_SPARSE_ARRAYS = {
    "classes": "class_ids",
    "mixing": "class_weights",
    "pooling": "pool_weights",
    "squares": "idf_squared",
    "starts": "offsets",
}
_RENAMED_TASK_KEYS = {"shortlist": "top_k", "edges": "bin_edges", "centres": "bin_means"}
_RENAMED_DECISION_KEYS = {
    "slope": "inverse_temperature",
    "top_slope": "platt_scale",
    "top_shift": "platt_bias",
    "mean": "prior_mean",
    "log_lengths": "log_length_range",
    "error": "rmse",
}
_RENAMED_NOVELTY_KEYS = {
    "shortest": "min_length",
    "longest": "max_length",
    "share": "intercept",
    "enough": "full_evidence_count",
}


def _rename_keys[T](values: dict[str, T], new_names: dict[str, str]) -> dict[str, T]:
    return {new_names.get(key, key): value for key, value in values.items()}


def _infer_format_1_engine(settings: dict[str, Any]) -> str:
    """Return the engine's name. Format 1 saved only the recipe's, which may be user-defined."""
    if "excerpt" in settings:
        return "hybrid"
    if "tuning" in settings:
        return "blend" if "turns" in settings else "pretrained"
    return "words" if "word_reducer" in settings else "sparse"


def _migrate_format_1_recipe(recipe: Manifest) -> Manifest:
    settings = dict(recipe["settings"])
    engine = _infer_format_1_engine(settings)
    if engine in ("pretrained", "blend"):
        del settings["table_rate"], settings["table_damping"]
        settings |= {"tuning_least_steps": 0, "probe_tokens": 0, "aggregator_documents": 0}
        settings["start_as_mean"] = False
    if engine in ("pretrained", "blend", "hybrid"):
        settings["precision"] = "float32"
    if engine == "words":
        settings |= {"teacher": "no", "teacher_tokens": 0}
    if engine == "hybrid":
        settings["second_encoder"] = ""
    if engine != "pretrained":
        settings.setdefault("turns", "no")
    return {"name": recipe["name"], "engine": engine, "settings": settings}


def _migrate_format_1(old: Manifest, arrays: StateDict) -> tuple[Manifest, StateDict]:
    """Convert format 1 to format 2."""
    labels = old["labels"]
    decision_keys = ["priors", "slope", "top_slope", "top_shift", "lean"]
    kind = "ratings" if labels["ordinal"] else "one class"
    if labels["multi_label"]:
        kind = "several labels"
        decision_keys += ["threshold", "never_empty"]
    decision = {key: old["decision"][key] for key in decision_keys}
    manifest = {
        "format": 2,
        "recipe": _migrate_format_1_recipe(old["recipe"]),
        "task": {"kind": kind, "classes": labels["classes"], "shortlist": 0},
        "decision": _rename_keys(decision, {"lean": "rarity_exponent"}),
        "policy": {},
        "familiarity": None,
        "saved_options": old["reading"],
        "validation": old["validation"],
    }
    sparse_prefixes = [prefix for prefix in ("", "first/") if f"{prefix}table" in arrays]
    return manifest, arrays | {f"{prefix}stems": np.zeros(1, bool) for prefix in sparse_prefixes}


def _migrate_format_2_recipe(recipe: Manifest) -> Manifest:
    settings = _rename_keys(recipe["settings"], _RENAMED_SETTINGS)
    if "aggregator" in settings:
        settings["last_state"] = False
    return recipe | {"settings": settings}


def _encode_json(value: object) -> Array:
    return np.frombuffer(json.dumps(value, sort_keys=True).encode(), np.uint8)


def _migrate_format_2_encoder(arrays: StateDict, prefix: str, window: int) -> StateDict:
    """Convert the pretrained encoder under `prefix`. Its keys used to imply how it runs."""
    new_names = {
        prefix + "opening": prefix + "prefix_ids",
        prefix + "closing": prefix + "suffix_ids",
    }
    arrays = _rename_keys(arrays, new_names)
    arrays[prefix + "window_options"] = _encode_json({"window": window, "leading_space": ""})
    by_length, identity = (arrays.pop(prefix + key, None) for key in ("by_length", "onnx.identity"))
    runtime = {"backend": "onnx", "precision": "float32", "digest": "", "is_exported": False}
    if prefix + "encoder" in arrays:
        architecture = json.loads(arrays[prefix + "encoder"].tobytes())
        architecture["projection_layers"] = architecture.pop("steps", [])
        arrays[prefix + "encoder"] = _encode_json(architecture)
        digest = xxh3_128(arrays[prefix + "encoder"].data)
        for key in sorted(key for key in arrays if key.startswith(prefix + "network.encoder.")):
            digest.update(np.ascontiguousarray(arrays[key]).data)
        runtime["digest"] = digest.hexdigest()
    elif identity is None:
        runtime["is_exported"] = True
    else:
        runtime |= {"precision": "int8", "digest": identity.tobytes().hex()}
    runtime["weight_by_length"] = by_length is not None
    return arrays | {prefix + "encoder_runtime": _encode_json(runtime)}


def _migrate_format_2_networks(arrays: StateDict, recipe: Manifest) -> StateDict:
    for prefix in ("", "second/", "second/other/"):
        if prefix + "opening" in arrays:
            arrays = _migrate_format_2_encoder(arrays, prefix, recipe["settings"]["window"])
    if recipe["engine"] in ("hybrid", "blend", "word_blend"):
        arrays = _rename_keys(arrays, _RENAMED_CASCADE_ARRAYS)
    for old, new in _RENAMED_NETWORK_KEY_PARTS.items():
        arrays = {key.replace(old, new): array for key, array in arrays.items()}
    return arrays


def _migrate_format_2_decision(old: Manifest) -> Manifest:
    """Return the sections on the task, the decision rule and novelty detection."""
    task = _rename_keys(old["task"], _RENAMED_TASK_KEYS)
    task["kind"] = _RENAMED_TASK_KINDS[task["kind"]]
    decision = _rename_keys(old["decision"], _RENAMED_DECISION_KEYS)
    if weights := decision.get("weights"):
        decision["weights"] = [*weights[:-2], 0.0, 0.0, *weights[-2:]]  # for the tail features
    # It is None in a model from format 1.
    novelty = old["familiarity"] or {"norms": {}, "usually_unfamiliar": 0.0}
    thresholds = _rename_keys(novelty["norms"], _RENAMED_NOVELTY_KEYS)
    thresholds |= {"min_margin": 0.05, "min_margin_tokens": 0.0}
    novelty = {"thresholds": thresholds, "unfamiliar_rate": novelty["usually_unfamiliar"]}
    return {"task": task, "decision": decision, "novelty": novelty}


def _migrate_format_2_fingerprints(arrays: StateDict) -> tuple[Manifest, StateDict]:
    """Keep the exact fingerprints, and drop the near-duplicate index."""
    unit = "bytes" if "training_fingerprints" in arrays else "tokens"
    arrays = _rename_keys(arrays, {"training_token_fingerprints": "training_fingerprints"})
    fingerprints = arrays["training_fingerprints"]
    sampling_rate = int(fingerprints[-1]) / 2**64 if len(fingerprints) >= 1 << 16 else 1.0
    config = {"sampling_rate": sampling_rate, "corpus_hash": None, "unit": unit}
    config["tokenizer_version"] = 2
    return config, {k: v for k, v in arrays.items() if not k.startswith("training_index_")}


def _migrate_format_2_vocabularies(arrays: StateDict) -> StateDict:
    """Give each vocabulary its tokenizer version, and convert the sparse engine beside it."""
    for prefix in [key.removesuffix("keys") for key in arrays if key.split("/")[-1] == "keys"]:
        is_sparse = prefix + "pooling" in arrays
        new_names = {prefix + old: prefix + new for old, new in _RENAMED_SPARSE_ARRAYS.items()}
        arrays = _rename_keys(arrays, new_names if is_sparse else {})
        has_stems = arrays.pop(prefix + "stems", np.ones(1, bool)).item()
        arrays[prefix + "tokenizer_version"] = np.array([2 if has_stems else 1])
        if is_sparse:
            arrays[prefix + "segment_norm_floor"] = np.zeros(1)
    return arrays


def _migrate_format_2(old: Manifest, arrays: StateDict) -> tuple[Manifest, StateDict]:
    """Convert format 2 to format 3. A cascade's arrays start with `first/` or `second/`."""
    manifest = old | {"format": 3, "recipe": _migrate_format_2_recipe(old["recipe"])}
    arrays = _migrate_format_2_networks(arrays, old["recipe"])
    manifest |= _migrate_format_2_decision(old)
    manifest["training_fingerprints"], arrays = _migrate_format_2_fingerprints(arrays)
    arrays = _rename_keys(arrays, {"familiarity/keys": "novelty/keys"})
    arrays = _migrate_format_2_vocabularies(arrays)
    if trials := old["validation"].get("tried"):
        trials = [
            _rename_keys(row, {"documents_a_second": "documents_per_second"}) for row in trials
        ]
        manifest["validation"] = old["validation"] | {"tried": trials}
    return manifest, arrays


_MIGRATIONS = {1: _migrate_format_1, 2: _migrate_format_2}


def migrate_saved_model(manifest: Manifest, arrays: StateDict) -> tuple[Manifest, StateDict]:
    """Return the manifest and the arrays in format `FORMAT_VERSION`. The inputs are unchanged."""
    while manifest["format"] < FORMAT_VERSION:
        manifest, arrays = _MIGRATIONS[manifest["format"]](manifest, arrays)
    return manifest, arrays
