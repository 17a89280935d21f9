"""The training and validation sets of one run, in the form that engines take."""

from dataclasses import dataclass, replace

import numpy as np

from longfold.engines.protocols import Corpus, FitContext
from longfold.errors import InputError, format_values
from longfold.ragged import Array
from longfold.stats.deduplication.groups import DuplicateGroups, find_duplicate_ids
from longfold.stats.top_k import LabelMatrix
from longfold.system.progress import log
from longfold.tasks.examples import RawExamples
from longfold.tasks.spans import encode_spans
from longfold.tasks.splits import check_seed, compute_group_ids
from longfold.tasks.task import Task


@dataclass(frozen=True, slots=True)
class TrainingData:
    context: FitContext  # in terms of `task.get_engine_task()`
    task: Task
    examples: RawExamples
    y_true: LabelMatrix  # in terms of `task`
    valid: RawExamples | None = None


def normalize_weights(weights: Array | None) -> Array | None:
    """Scale `weights` to a mean of 1, so that their unit does not change the regularization."""
    return None if weights is None or not np.ptp(weights) else weights / weights.mean()


def _make_corpus(examples: RawExamples, task: Task, y_true: Array, duplicate_ids: Array) -> Corpus:
    spans = examples.spans
    return Corpus(
        texts=examples.texts,
        y_true=task.to_engine_targets(y_true),
        row_ids=examples.source_indices,
        duplicate_ids=duplicate_ids,
        group_ids=compute_group_ids(duplicate_ids, examples.group),
        weights=normalize_weights(examples.weights),
        spans=None if spans is None else encode_spans(spans, task.classes, examples.source_indices),
    )


def make_training_data(
    examples: RawExamples, duplicate_ids: Array, task: Task, seed: int, device: str | None = None
) -> TrainingData:
    check_seed(seed)
    if not (duplicate_ids != duplicate_ids[:1]).any():
        raise InputError("All the texts are empty or the same. Is this the right text column?")
    y_true = task.encode_labels(examples.labels).matrix
    corpus = _make_corpus(examples, task, y_true, duplicate_ids)
    context = FitContext(task.get_engine_task(), corpus, None, int(seed), device)
    return TrainingData(context, task, examples, y_true)


def _with_validation(data: TrainingData, valid: RawExamples, duplicate_ids: Array) -> TrainingData:
    labels = data.task.encode_labels(valid.labels)
    if labels.unknown_labels:
        log.warning(
            "The validation documents have classes that the training documents lack, so they "
            f"count as errors: {format_values(labels.unknown_labels)}."
        )
    corpus = _make_corpus(valid, data.task, labels.matrix, duplicate_ids)
    return replace(data, context=replace(data.context, valid=corpus), valid=valid)


def add_validation_set(
    data: TrainingData, valid: RawExamples, training_duplicates: DuplicateGroups
) -> TrainingData:
    """Return `data` with those `valid` documents that duplicate no training document."""
    data.task.check_known_labels(data.task.encode_labels(valid.labels))
    is_duplicate = training_duplicates.contains_duplicates_of(valid.texts)
    if is_duplicate.all():
        raise InputError("The `valid` documents are all in the training data. Give others.")
    if is_duplicate.any():
        log.warning(
            f"Left out {is_duplicate.sum():,} validation documents that are in the training data, "
            "or are near-duplicates of some that are."
        )
    valid = valid.select_rows(~is_duplicate)
    return _with_validation(data, valid, find_duplicate_ids(valid.texts))


def split_by_time(data: TrainingData) -> TrainingData:
    """Return `data` with its latest tenth as the validation set."""
    examples = data.examples
    context = data.context
    duplicate_ids = context.corpus.duplicate_ids
    is_latest = examples.get_latest_mask(duplicate_ids, one_in=10)
    log.info(f"Validating on the latest {is_latest.sum():,} documents.")
    earlier = examples.select_rows(~is_latest)
    task = data.task.restrict_to_labels(earlier.labels)
    if len(task.classes) < (2 if task.is_single_label else 1):
        raise InputError("The earlier documents all have one class. Leave out `split_by`.")
    training = make_training_data(
        earlier, duplicate_ids[~is_latest], task, context.seed, context.device
    )
    latest = replace(examples.select_rows(is_latest), group=None, spans=None, weights=None)
    return _with_validation(training, latest, duplicate_ids[is_latest])
