"""Locating a pretrained encoder's files. No other module contacts another machine."""

import os
import re
import time
from pathlib import Path

from longfold.errors import InputError
from longfold.system.paths import expand_path

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # The client reads it on import.

_TIMEOUT_SECONDS = 5.0
_RETRY_DELAYS = 1.0, 3.0  # seconds
_TRANSIENT_STATUS_CODES = 408, 429, 500, 502, 503, 504

_MODULE = r"(\d+_[^/]+/)?"  # a sentence-transformers module's directory, or the root
_CONFIGS = (
    r"(config(_sentence_transformers)?|modules|tokenizer(_config)?|sentence_.+|.+index)\.json"
)
_SAFETENSORS = r"model(-\d+-of-\d+)?\.safetensors"
_PICKLED_WEIGHTS = r"pytorch_model(-\d+-of-\d+)?\.bin"
_VOCABULARIES = r"(vocab|merges|special_tokens_map|added_tokens)\.(txt|json)|[^/]+\.model"


def make_load_error(name: str, cause: object) -> InputError:
    detail = str(cause).strip().partition("\n")[0]
    return InputError(
        f"Cannot load the encoder {name!r}. Check its name and the network, or give a directory "
        f"that holds it; a model that needs its own code is never run. ({detail})"
    )


def _list_required_files(name: str, revision: str | None = None) -> list[str]:
    """Return the files to load, from the cached listing. Weights may be in several formats."""
    from huggingface_hub import get_cached_repo_tree

    files = [file.path for file in get_cached_repo_tree(name, revision=revision)]

    def select_files(pattern: str) -> list[str]:
        return [file for file in files if re.fullmatch(f"{_MODULE}({pattern})", file)]

    has_safetensors = any(re.fullmatch(f"(0_[^/]+/)?{_SAFETENSORS}", file) for file in files)
    weights = _SAFETENSORS if has_safetensors else f"{_SAFETENSORS}|{_PICKLED_WEIGHTS}"
    vocabularies = [] if select_files(r"tokenizer\.json") else select_files(_VOCABULARIES)
    return select_files(_CONFIGS) + vocabularies + select_files(weights)


def _find_cached_snapshot(name: str) -> tuple[Path | None, bool]:
    """Return a cached snapshot that may be complete, and whether its listing proves that it is."""
    from huggingface_hub import snapshot_download, try_to_load_from_cache
    from huggingface_hub.errors import CachedRepoTreeNotFoundError, LocalEntryNotFoundError

    try:
        required = _list_required_files(name)
        return Path(snapshot_download(name, allow_patterns=required, local_files_only=True)), True
    except LocalEntryNotFoundError:
        return None, False
    except CachedRepoTreeNotFoundError:
        # sentence-transformers may cache no listing, but it fetches the files that are required.
        config = try_to_load_from_cache(name, "config.json")
        has_modules = try_to_load_from_cache(name, "modules.json") is not None
        return Path(config).parent if has_modules and isinstance(config, str) else None, False


def _download_snapshot(name: str) -> Path:
    from huggingface_hub import hf_hub_download, model_info, snapshot_download

    model_info(name, timeout=_TIMEOUT_SECONDS)  # The calls below would hang or retry for minutes.
    # This fixes the commit and caches its listing, so that an interrupted download is detected.
    directory = Path(snapshot_download(name, allow_patterns=["config.json", "modules.json"]))
    # Not `snapshot_download`: Ctrl-C and a budget's deadline would wait for its thread pool.
    for file in _list_required_files(name, directory.name):
        hf_hub_download(name, file, revision=directory.name)
    return directory


def _is_transient(error: BaseException | None) -> bool:
    """Return whether the hub was reached, and then was overloaded or dropped the connection."""
    from httpx2 import ReadError, RemoteProtocolError
    from huggingface_hub.errors import HfHubHTTPError

    if isinstance(error, HfHubHTTPError):
        return error.response.status_code in _TRANSIENT_STATUS_CODES
    is_dropped = isinstance(error, ReadError | RemoteProtocolError)
    return is_dropped or (error is not None and _is_transient(error.__cause__))


def _download_with_retries(name: str) -> Path:
    for delay in _RETRY_DELAYS:
        try:
            return _download_snapshot(name)
        except Exception as error:
            if not _is_transient(error):
                raise
            time.sleep(delay)
    return _download_snapshot(name)


def resolve_encoder_directory(name: str) -> Path:
    """Return `name` if it is a directory, or else the snapshot of that Hugging Face model."""
    if (directory := expand_path(name)).is_dir():
        return directory
    snapshot = None
    try:
        snapshot, is_complete = _find_cached_snapshot(name)
        return snapshot if snapshot and is_complete else _download_with_retries(name)
    except Exception as cause:  # Errors of the hub, HTTP and the disk have no common base class.
        if snapshot is None:
            raise make_load_error(name, cause) from None
        return snapshot
