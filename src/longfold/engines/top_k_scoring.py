"""Scoring that keeps only each document's `Task.top_k` highest logits."""

from dataclasses import replace

import numpy as np

from longfold.engines.protocols import Engine, Scores
from longfold.ragged import Array, Ragged, split_into_batches
from longfold.stats.top_k import ClassIds, find_top_k_indices
from longfold.system.threads import parallel_map
from longfold.tasks.task import Task
from longfold.text.tokenizer import BATCH_BYTES

_MAX_SCORES_PER_BATCH = 1 << 21


def split_into_scoring_batches(task: Task, offsets: Array) -> list[slice]:
    """Return slices of texts that are few enough to hold a score for every class."""
    bytes_per_text = BATCH_BYTES * len(task.classes) // _MAX_SCORES_PER_BATCH
    return split_into_batches(offsets, BATCH_BYTES, bytes_per_text)


def select_top_k_classes(logits: Array, k: int, required_class: int | None = None) -> ClassIds:
    """Return each row's `k` highest classes, of which one is `required_class` if it is given."""
    ids = find_top_k_indices(logits, k)
    if required_class is not None:
        ids[(ids != required_class).all(axis=1), -1] = required_class
    return ClassIds(np.sort(ids, axis=1))


def score_top_k(
    task: Task, engine: Engine, texts: Ragged, required_class: int | None = None
) -> Scores:
    """Return the engine's scores: for every class, unless `task.top_k` is set."""
    if not task.top_k:
        return engine.score(texts)

    def score_batch(rows: slice) -> Scores:
        scores = engine.score(texts.get_slice(rows))
        class_ids = select_top_k_classes(scores.logits, task.top_k, required_class)
        logits = np.take_along_axis(scores.logits, class_ids.ids, axis=1)
        return replace(scores, logits=logits, class_ids=class_ids)

    batches = split_into_scoring_batches(task, texts.offsets)
    return Scores.concatenate(list(parallel_map(score_batch, batches)))
