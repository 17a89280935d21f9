"""The model directory: a JSON manifest and a safetensors file, both checksummed.

The weights file is named by its hash, so a new one never overwrites the one in use. A save takes
effect atomically, when the manifest is replaced.
"""

import hashlib
import json
import re
from pathlib import Path

import numpy as np
import safetensors.numpy

from longfold.errors import InputError
from longfold.model.migration import FORMAT_VERSION, Manifest, StateDict
from longfold.system.atomic import PARTIAL_SUFFIX, atomic_write, check_writable

MANIFEST_NAME = "longfold.json"
CHECKPOINT_DIRECTORY_NAME = ".longfold-checkpoints"  # used by `longfold train`
_LOCK_NAME = ".longfold-lock"
_WEIGHTS_NAME_PATTERN = re.compile(r"weights-[0-9a-f]{16}\.safetensors")


def _compute_checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _compute_manifest_checksum(manifest: Manifest) -> str:
    content = {key: value for key, value in manifest.items() if key != "sha256"}
    return _compute_checksum(json.dumps(content, sort_keys=True).encode())


def _get_weights_path(directory: Path, manifest: Manifest) -> Path:
    return directory / f"weights-{manifest['weights_sha256'][:16]}.safetensors"


def _is_weights_or_partial_file(name: str) -> bool:
    return bool(_WEIGHTS_NAME_PATTERN.fullmatch(name) or name.endswith(PARTIAL_SUFFIX))


def check_model_directory(directory: Path) -> None:
    """Raise `InputError` if `directory` holds anything but a model or an interrupted save."""
    check_writable(directory)
    names = {
        path.name for path in directory.glob("*") if not _is_weights_or_partial_file(path.name)
    }
    if names - {CHECKPOINT_DIRECTORY_NAME, _LOCK_NAME} and MANIFEST_NAME not in names:
        raise InputError(f"{directory} has files in it and is not a model. Choose a new directory.")


def save_model_files(directory: Path, config: Manifest, arrays: StateDict) -> None:
    from filelock import FileLock

    check_model_directory(directory)
    # safetensors writes an array's buffer and ignores its strides.
    weights = safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in arrays.items()})
    manifest = {**config, "weights_sha256": _compute_checksum(weights)}
    manifest["sha256"] = _compute_manifest_checksum(manifest)
    weights_path = _get_weights_path(directory, manifest)
    directory.mkdir(parents=True, exist_ok=True)
    with FileLock(directory / _LOCK_NAME):  # Otherwise one save could delete another's weights.
        with atomic_write(weights_path) as temporary_path:
            temporary_path.write_bytes(weights)
        with atomic_write(directory / MANIFEST_NAME) as temporary_path:
            temporary_path.write_text(json.dumps(manifest, indent=1) + "\n", encoding="utf-8")
        for path in list(directory.iterdir()):
            if _is_weights_or_partial_file(path.name) and path != weights_path:
                path.unlink()


def _make_corruption_error(directory: Path, cause: str) -> InputError:
    return InputError(f"The model in {directory} is damaged: {cause}. Copy or train it again.")


def _read_manifest(directory: Path) -> Manifest:
    if not (directory / MANIFEST_NAME).is_file():
        cause = f"it has no {MANIFEST_NAME}" if directory.is_dir() else "there is no such directory"
        raise InputError(f"{directory} is not a model: {cause}. `longfold train` makes one.")
    try:
        manifest: Manifest = json.loads((directory / MANIFEST_NAME).read_bytes())
        is_newer = manifest["format"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError):
        raise _make_corruption_error(directory, f"{MANIFEST_NAME} cannot be read") from None
    if is_newer:
        raise InputError(
            f"The model in {directory} has format {manifest['format']}, from a newer longfold. "
            f"This version reads formats up to {FORMAT_VERSION}; upgrade longfold."
        )
    if manifest.get("sha256") != _compute_manifest_checksum(manifest):
        raise _make_corruption_error(directory, f"{MANIFEST_NAME} does not match its checksum")
    return manifest


def load_model_files(directory: Path) -> tuple[Manifest, StateDict]:
    """Return the verified manifest and arrays, in the format that they were saved in."""
    manifest = _read_manifest(directory)
    path = _get_weights_path(directory, manifest)
    try:
        weights = path.read_bytes()
    except FileNotFoundError:
        if _read_manifest(directory) != manifest or path.exists():  # A save came in between.
            return load_model_files(directory)
        raise _make_corruption_error(directory, f"{path.name} is missing") from None
    if _compute_checksum(weights) != manifest["weights_sha256"]:
        raise _make_corruption_error(directory, f"{path.name} does not match its checksum")
    return manifest, safetensors.numpy.load(weights)
