"""Matching a training run with the checkpoints of an earlier, unfinished one."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from os import PathLike

from xxhash import xxh3_64

from longfold.engines.protocols import CheckpointDirectory, FitContext
from longfold.engines.recipe_types import Recipe
from longfold.errors import InputError
from longfold.system.paths import expand_path
from longfold.system.progress import log
from longfold.system.threads import get_process_count, is_main_process
from longfold.text.columns import compute_fingerprints


def _compute_run_id(context: FitContext, recipe: Recipe) -> str:
    settings = [recipe.settings(), context.seed, get_process_count()]
    digest = xxh3_64(json.dumps(settings).encode())
    for corpus in filter(None, (context.corpus, context.valid)):
        arrays = compute_fingerprints(corpus.texts), corpus.y_true, corpus.group_ids, corpus.weights
        digest.update(b"".join(array.tobytes() for array in arrays if array is not None))
        if corpus.spans is not None:
            digest.update(corpus.spans.data.tobytes() + corpus.spans.offsets.tobytes())
    return digest.hexdigest()


def _check_existing_files(checkpoints: CheckpointDirectory) -> None:
    directory = checkpoints.directory
    has_files = bool(checkpoints.list_files())
    if has_files and not checkpoints.resume:
        log.warning(f"Starting from scratch, though `resume` could continue from {directory}.")
    elif checkpoints.resume and not has_files:
        if replace(checkpoints, run_id="*").list_files():
            raise InputError(
                f"The checkpoint in {directory} is for other data, settings or seed. "
                "Repeat the earlier command, or leave out `resume`."
            )
        log.warning(f"There is no checkpoint in {directory}, so training starts from scratch.")


@contextmanager
def manage_checkpoints(
    context: FitContext, recipe: Recipe, directory: str | PathLike[str] | None, resume: bool
) -> Iterator[CheckpointDirectory | None]:
    """Yield the run's checkpoints, if it keeps any, and delete them when it succeeds."""
    if resume and directory is None:
        raise InputError("`resume` requires the `checkpoint` directory of the earlier run.")
    if resume and not recipe.trains_in_steps:
        raise InputError(f"The recipe {recipe.name} keeps no checkpoints; leave out `resume`.")
    if directory is None or not recipe.trains_in_steps:
        yield None
        return
    run_id = _compute_run_id(context, recipe)
    checkpoints = CheckpointDirectory(expand_path(directory), run_id, resume)
    _check_existing_files(checkpoints)
    try:
        yield checkpoints
    except KeyboardInterrupt:
        if checkpoints.list_files():
            log.warning("Interrupted. Repeat the run with `resume` to continue from here.")
        raise
    for path in checkpoints.list_files() if is_main_process() else []:
        path.unlink(missing_ok=True)
    with suppress(OSError):  # It may hold another run's checkpoint.
        checkpoints.directory.rmdir()
