"""The protocols that engines implement, and the types of their inputs and results."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from longfold.errors import InputError
from longfold.ragged import Array, Ragged
from longfold.stats.top_k import ALL_CLASSES, ClassIds, LabelMatrix
from longfold.system import spill
from longfold.tasks.splits import get_first_indices, select_held_out
from longfold.tasks.task import Task

_MAX_VALIDATION_DOCUMENTS = 3000


@dataclass(frozen=True, slots=True)
class Scores:
    logits: Array  # [documents, classes]
    is_empty: Array  # [documents]: true where the text has no tokens
    overlap: Array | None = None  # see `text.vocabulary_overlap`; None if not measured
    class_ids: ClassIds = ALL_CLASSES  # the class of each logit

    def take(self, indices: Array) -> "Scores":
        overlap = None if self.overlap is None else self.overlap[indices]
        return Scores(
            self.logits[indices], self.is_empty[indices], overlap, self.class_ids.take(indices)
        )

    @staticmethod
    def concatenate(parts: Sequence["Scores"]) -> "Scores":
        if len(parts) == 1:
            return parts[0]
        is_empty = np.concatenate([part.is_empty for part in parts])
        measured = [part.overlap for part in parts if part.overlap is not None]
        overlap = np.concatenate(measured) if measured else None
        class_ids = parts[0].class_ids.concatenate([part.class_ids for part in parts])
        return Scores(np.concatenate([part.logits for part in parts]), is_empty, overlap, class_ids)


@dataclass(frozen=True, slots=True)
class Attributions:
    """The contribution of each segment and word to a score. Spans are `[n, 2]`, in characters."""

    segment_spans: Array
    segment_weights: Array
    word_spans: Array
    word_weights: Array
    escalated: bool = False  # whether a cascade ran its second stage


@dataclass(frozen=True, slots=True)
class Corpus:
    """Labelled documents. Every field has one entry for each document."""

    texts: Ragged
    y_true: LabelMatrix
    row_ids: Array  # the document's index in the user's input
    duplicate_ids: Array  # Near-duplicates share an id.
    group_ids: Array  # Documents that share an id stay on one side of any split.
    weights: Array | None = None  # positive sample weights; None for equal weights
    spans: Ragged | None = None  # rows of `[class index, start, end]`, in characters

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, indices: Array) -> "Corpus":
        return Corpus(
            texts=spill.take(self.texts, indices),
            y_true=self.y_true[indices],
            row_ids=self.row_ids[indices],
            duplicate_ids=self.duplicate_ids[indices],
            group_ids=self.group_ids[indices],
            weights=None if self.weights is None else self.weights[indices],
            spans=None if self.spans is None else self.spans.take(indices),
        )


@dataclass(frozen=True, slots=True)
class CheckpointDirectory:
    """The checkpoint files of one run. `run_id` is a digest of its data and settings."""

    directory: Path
    run_id: str
    resume: bool

    def get_path(self, stage: str) -> Path:
        return self.directory / f"{self.run_id}-{stage.lower()}.checkpoint"

    def for_second_run(self) -> "CheckpointDirectory":
        """Return the checkpoints of the refit, which `list_files` of this run includes."""
        return replace(self, run_id=f"{self.run_id}-again")

    def list_files(self) -> list[Path]:
        return list(self.directory.glob(self.get_path("*").name))


@dataclass(frozen=True, slots=True)
class FitContext:
    """The inputs of `EngineType.fit`."""

    task: Task
    corpus: Corpus
    valid: Corpus | None
    seed: int
    device: str | None = None
    checkpoints: CheckpointDirectory | None = None
    first_stage: "tuple[Engine, HeldOutScores] | None" = None  # `fast`, if it is already fitted
    deadline: float = math.inf  # by `time.monotonic`

    def check_deadline(self) -> None:
        """Raise `TimeoutError` if `deadline` has passed."""
        if time.monotonic() > self.deadline:
            raise TimeoutError

    def split_validation(self) -> tuple[Corpus, Corpus]:
        """Return the training and validation sets: `valid`, or else at most a tenth."""
        if self.valid is not None:
            return self.corpus, self.valid
        fold_count = max(10, len(self.corpus) // _MAX_VALIDATION_DOCUMENTS)
        is_held_out = select_held_out(self.corpus.y_true, self.corpus.group_ids, fold_count)
        if not is_held_out.any():  # Every class has one text or group, so there is no estimate.
            return self.corpus, self.corpus
        training = self.corpus.take(np.flatnonzero(~is_held_out))
        return training, self.corpus.take(np.flatnonzero(is_held_out))


@dataclass(frozen=True, slots=True)
class HeldOutScores:
    """Scores for some of the `source`'s documents, from weights that were not fitted to them."""

    scores: Scores
    source: Corpus
    indices: Array
    scorers: Sequence["Engine"]
    folds: Array  # For each of the source's documents, the scorer that did not train on it.
    training_overlap: Array | None = None  # leave-one-out overlap of a training sample

    @classmethod
    def from_engine(
        cls, engine: "Engine", valid: Corpus, scores: Scores | None = None
    ) -> "HeldOutScores":
        indices = np.arange(len(valid))
        scores = scores or engine.score(valid.texts)
        return cls(scores, valid, indices, [engine], np.zeros_like(indices))

    @property
    def y_true(self) -> LabelMatrix:
        return self.source.y_true[self.indices]

    @property
    def row_ids(self) -> Array:
        return np.asarray(self.source.row_ids[self.indices])

    def get_text(self, index: int) -> Ragged:
        return self.source.texts.get_slice(slice(self.indices[index], self.indices[index] + 1))

    def get_scorer(self, index: int) -> "Engine":
        return self.scorers[int(self.folds[self.indices[index]])]

    def take(self, indices: Array) -> "HeldOutScores":
        return replace(self, scores=self.scores.take(indices), indices=self.indices[indices])

    def drop_duplicates(self) -> "HeldOutScores":
        """Keep one document of each group of near-duplicates."""
        return self.take(get_first_indices(self.source.duplicate_ids[self.indices]))

    def score_rows(self, rows: Array) -> "HeldOutScores":
        """Score `rows` of `source` out of fold. The result is ordered by fold."""
        parts = [rows[self.folds[rows] == fold] for fold in range(len(self.scorers))]
        scores = [
            scorer.score(spill.take(self.source.texts, part))
            for scorer, part in zip(self.scorers, parts, strict=True)
        ]
        return replace(self, scores=Scores.concatenate(scores), indices=np.concatenate(parts))


def require_cpu(device: str | None, subject: str) -> None:
    if device not in (None, "cpu"):
        raise InputError(f"{subject} runs only on the CPU, so it cannot use the device {device!r}.")


class SupportsEmbedding(Protocol):
    def embed(self, texts: Ragged) -> Array:
        """Return `[texts, width]`. An empty text gets zeros."""

    def embed_segments(self, text: Ragged) -> tuple[Array, Array]:
        """Return the character spans of one text's segments, and their vectors."""


class Serializable(Protocol):
    def state_dict(self) -> dict[str, Array]:
        """Return the learned arrays, by name."""

    def export_state_dict(self, int8: bool) -> dict[str, Array]:
        """Return `state_dict()` with any network converted to ONNX graphs."""


class Engine(Serializable, Protocol):
    @property
    def embedder(self) -> SupportsEmbedding | None:
        """The source of this engine's embeddings, or None if it has none."""

    def score(self, texts: Ragged) -> Scores:
        """Return each text's scores, which do not depend on the rest of the batch."""

    def compute_attributions(self, text: Ragged, logit_weights: Array) -> Attributions:
        """Attribute `logits @ logit_weights` to the segments and words of one text."""


class EngineType(Protocol):
    """An engine's class."""

    def fit(self, recipe: Any, context: FitContext) -> tuple[Engine, HeldOutScores]:
        """Fit on `context.corpus`, and return the engine with its held-out scores."""

    def from_state_dict(
        self, recipe: Any, task: Task, arrays: dict[str, Array], device: str | None
    ) -> Engine:
        """Rebuild an engine from its `state_dict()`."""
