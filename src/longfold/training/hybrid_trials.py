"""Fitting the hybrids of a search. They share vectors, so each costs only the excerpts it adds."""

import time
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePath

import numpy as np

from longfold.encoders.pretrained import PretrainedEncoder
from longfold.engines.cascade.hybrid import HybridEngine, HybridTrainer
from longfold.engines.protocols import HeldOutScores
from longfold.ragged import Array, Ragged, lengths_to_offsets, split_into_batches
from longfold.system.progress import track_progress
from longfold.system.timing import measure_seconds_per_item
from longfold.training.selection import Trial

EXCERPT_SIZES = 1100, 2200, 4400, 8800, 35_200  # bytes
_MIN_DOCUMENTS = 20
_TIMED_DOCUMENTS = 256
_SELECTION_COST = 15  # of selecting a document's excerpt, relative to scoring it with `fast`
_BATCH_MICROSECONDS = 1_000_000  # between checks of the deadline


@dataclass(frozen=True, slots=True)
class HybridPlan:
    encoders: tuple[str, ...]
    excerpt_size: int  # bytes
    document_count: int

    def __str__(self) -> str:
        names = " and ".join(PurePath(name).name for name in self.encoders)
        return f"{names} on {self.document_count:,} × {self.excerpt_size:,} bytes"

    def to_settings(self) -> dict[str, object]:
        names = dict(zip(("encoder", "second_encoder"), self.encoders, strict=False))
        return {**names, "excerpt": self.excerpt_size, "documents": self.document_count}


class HybridFitter:
    def __init__(self, fast: Trial) -> None:
        self._fast = fast
        self._trainer = HybridTrainer(fast.context, fast.engine, fast.held_out)
        self._lengths = self._trainer.lengths
        self.hard_count = self._trainer.hard_count
        self.max_documents = len(self._lengths)
        text_counts = np.cumsum(~self._trainer.is_empty)
        self.min_documents = min(
            int(np.searchsorted(text_counts, _MIN_DOCUMENTS)) + 1, len(text_counts)
        )
        self.encoders: dict[str, PretrainedEncoder] = {}
        self.seconds_per_byte: dict[str, float] = {}
        self.fit_seconds = 0.0  # of the last hybrid, after encoding
        # By encoder, the document's position in the trainer's order, and its excerpt's size.
        self._vectors: dict[tuple[str, int, int], Array] = {}

    @cached_property
    def _timed_texts(self) -> Ragged:
        positions = np.flatnonzero(~self._trainer.is_empty)[:_TIMED_DOCUMENTS]
        return self._trainer.select_excerpts(positions, EXCERPT_SIZES[0])

    def add_encoder(self, name: str, encoder: PretrainedEncoder) -> None:
        self.encoders[name] = encoder
        self.seconds_per_byte[name] = np.inf
        self._measure_speed(name)

    def _measure_speed(self, name: str) -> None:
        """Keep the best time, since another process may have had the CPU."""
        seconds = measure_seconds_per_item(self.encoders[name].embed, self._timed_texts, 0.2)
        self.seconds_per_byte[name] = min(self.seconds_per_byte[name], seconds)

    def get_mean_bytes(self, excerpt_size: int) -> float:
        return max(float(self._lengths.clip(max=excerpt_size).mean()), 1)

    def list_longer_sizes(self, excerpt_size: int) -> list[int]:
        """Return the excerpt sizes that each cover at least 5% more text than the one before."""
        sizes = [excerpt_size]
        for size in EXCERPT_SIZES:
            if self.get_mean_bytes(size) > 1.05 * self.get_mean_bytes(sizes[-1]):
                sizes.append(size)
        return sizes[1:]

    def _list_keys(self, plan: HybridPlan, name: str) -> list[tuple[str, int, int]]:
        sizes = self._lengths[: plan.document_count].clip(max=plan.excerpt_size).tolist()
        return [(name, position, size) for position, size in enumerate(sizes)]

    def _estimate_encoding_seconds(self, plan: HybridPlan) -> Array:
        """Return the time for each document of `plan`, which is 0 if it is already encoded."""
        seconds = np.zeros(plan.document_count)
        for name in plan.encoders:
            sizes = [0 if key in self._vectors else key[2] for key in self._list_keys(plan, name)]
            seconds += self.seconds_per_byte[name] * np.array(sizes)
        return seconds

    def limit_documents(self, plan: HybridPlan, seconds: float) -> HybridPlan:
        """Return `plan` with as many of its documents as can be encoded in `seconds`."""
        total_seconds = np.cumsum(self._estimate_encoding_seconds(plan))
        return replace(plan, document_count=int(np.searchsorted(total_seconds, seconds, "right")))

    def encode(self, plan: HybridPlan, deadline: float) -> HybridPlan:
        """Encode until `deadline`, and return `plan` with the documents that were reached."""
        costs = np.ceil(1e6 * self._estimate_encoding_seconds(plan)).astype(np.int64)
        keys = {name: self._list_keys(plan, name) for name in plan.encoders}
        with track_progress(f"Encoding with {plan}", len(costs), hide_nested=True) as advance:
            for rows in split_into_batches(lengths_to_offsets(costs), _BATCH_MICROSECONDS):
                if time.monotonic() > deadline:
                    return replace(plan, document_count=int(rows.start))
                for name in plan.encoders:
                    if missing := [key for key in keys[name][rows] if key not in self._vectors]:
                        positions = np.array([position for _, position, _ in missing])
                        excerpts = self._trainer.select_excerpts(positions, plan.excerpt_size)
                        vectors = self.encoders[name].embed(excerpts)
                        self._vectors.update(zip(missing, vectors, strict=True))
                advance(rows.stop - rows.start)
        return plan

    def fit(self, plan: HybridPlan) -> tuple[HybridEngine, HeldOutScores]:
        """Fit `plan`, which must have been encoded."""
        start_time = time.monotonic()
        vectors = []
        for name in plan.encoders:
            self._measure_speed(name)
            vectors.append(np.stack([self._vectors[key] for key in self._list_keys(plan, name)]))
        encoders = [self.encoders[name] for name in plan.encoders]
        fitted = self._trainer.fit_engine(encoders, plan.excerpt_size, vectors)
        self.fit_seconds = time.monotonic() - start_time
        return fitted

    def estimate_prediction_seconds(self, plan: HybridPlan, engine: HybridEngine) -> float:
        """Return the mean time per document. Timing `engine` would be too noisy to rank plans."""
        escalated_count = len(engine.find_escalated_rows(self._fast.held_out.scores))
        seconds_per_byte = sum(self.seconds_per_byte[name] for name in plan.encoders)
        encoding = seconds_per_byte * self.get_mean_bytes(plan.excerpt_size)
        first = self._fast.seconds_per_document
        return first + (_SELECTION_COST * first + encoding) * escalated_count / self.max_documents
