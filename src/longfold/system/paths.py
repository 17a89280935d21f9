"""Paths that come from users."""

import os
from pathlib import Path


def expand_path(path: str | os.PathLike[str]) -> Path:
    """Return `path` with a leading `~` or `~user` replaced by that home directory."""
    # Path.expanduser raises RuntimeError for a file name such as "~draft.txt".
    return Path(os.path.expanduser(path))  # noqa: PTH111
