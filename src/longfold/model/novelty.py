"""Novelty detection: whether a document resembles the training data, by its vocabulary overlap.

Training measures a sample of documents, each with its near-duplicates left out of the vocabulary,
and regresses the known fraction of their features on the log of their length. A document is
unfamiliar if its fraction is in the lower tail, or its length is far outside the sample's. A low
fraction, or few known features, also shrinks its probabilities towards the priors.

Passages that training documents share make their fractions and lengths higher than a new text's.
If there are many, the lower limits are measured with each passage kept only once.
"""

from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from longfold.engines.protocols import Corpus, FitContext, HeldOutScores, Scores
from longfold.model.predictions import EMPTY_TEXT_PROBLEM
from longfold.ragged import Array, Ragged
from longfold.system import spill
from longfold.system.jit import compile_kernel
from longfold.text.columns import decode_text
from longfold.text.repeated_passages import measure_repeated_fraction, remove_repeated_passages
from longfold.text.vocabulary import Vocabulary
from longfold.text.vocabulary_overlap import (
    DISTINCT_KNOWN_COUNT,
    KNOWN_FRACTION,
    OVERLAP_COLUMN_COUNT,
    TOKEN_COUNT,
    build_reference_vocabulary,
    compute_text_overlap,
)

_FAMILIAR, NONE_KNOWN, _FEW_KNOWN, _TOO_SHORT, _TOO_LONG, _OTHER_WORDING = range(6)
PROBLEMS_BY_CAUSE = {
    _FAMILIAR: None,
    NONE_KNOWN: "the model knows none of its words",
    _FEW_KNOWN: "the model knows few of its words; it may be in another language",
    _TOO_SHORT: "it is much shorter than the training documents",
    _TOO_LONG: "it is much longer than the training documents",
    _OTHER_WORDING: "its wording is unlike that of the training documents",
}
_FRACTION_QUANTILE = 0.0125
_LENGTH_QUANTILE = 0.003
_EVIDENCE_QUANTILE = 0.02
_LOG_LENGTH_MARGIN = 0.4
_PRIOR_DOCUMENT_COUNT = 15  # Limits widen by this many standard deviations over the sample size.
_NOISE_LENGTHS = np.geomspace(10, 1000, 5)
_MIN_UNFAMILIAR_TO_WARN = 5
_MIN_REPEATED_FRACTION = 0.2  # of the bytes; `min_margin` absorbs the effect of fewer
_MIN_PROBE_FRACTION = 0.03  # A small sample has both copies of few passages.
_PROBE_BYTES = 1 << 18
_MIN_PROBE_DOCUMENTS = 10
_SAMPLE_BYTES = 1 << 24
_ARRAY_PREFIX = "novelty/"


@compile_kernel
def fill_novelty(
    overlap: Array, is_empty: Array, thresholds: Array, weights: Array, causes: Array
) -> bool:
    """Fill `weights` and `causes`, and return whether any weight is below 1."""
    min_length, max_length, intercept, slope, margin, noise_length = thresholds[:6]
    full_evidence_count, min_margin, min_margin_tokens = thresholds[6:]
    has_shrinkage = False
    for row in range(len(overlap)):
        length, fraction = max(overlap[row, TOKEN_COUNT], 1), overlap[row, KNOWN_FRACTION]
        expected = min(intercept + slope * np.log(min(max(length, min_length), max_length)), 1)
        margin_floor = max(min_margin, min(min_margin_tokens / length, expected / 2))
        min_fraction = expected - max(margin * np.sqrt(1 + noise_length / length), margin_floor)
        count = overlap[row, DISTINCT_KNOWN_COUNT]
        weights[row] = np.sqrt(count / full_evidence_count) if count < full_evidence_count else 1
        if fraction < min_fraction:
            weights[row] *= (fraction / min_fraction) ** 2
        has_shrinkage |= weights[row] < 1
        if is_empty[row] or not count:
            causes[row] = NONE_KNOWN
        elif fraction < min(min_fraction, expected / 2):
            causes[row] = _FEW_KNOWN
        elif length < min_length or length > max_length:
            causes[row] = _TOO_SHORT if length < min_length else _TOO_LONG
        else:
            causes[row] = _OTHER_WORDING if fraction < min_fraction else _FAMILIAR
    return has_shrinkage


def _fit_noise_length(residuals: Array, lengths: Array) -> float:
    """Return the length at which sampling noise doubles the variance, by Laplace likelihood."""
    noise_factors = np.sqrt(1 + _NOISE_LENGTHS[:, None] / lengths)
    scales = (np.abs(residuals) / noise_factors).mean(axis=1) + 1e-9
    return float(_NOISE_LENGTHS[np.argmin(np.log(scales) + np.log(noise_factors).mean(axis=1))])


@dataclass(frozen=True)
class NoveltyThresholds:
    """The defaults flag only documents with no known feature. The kernel unpacks them in order."""

    min_length: float = 1.0  # in tokens
    max_length: float = 1e18
    intercept: float = 0.0  # The expected known fraction is `intercept + slope * log(length)`.
    slope: float = 0.0
    margin: float = 0.0  # how far below that a long document may be
    noise_length: float = 0.0
    full_evidence_count: float = 0.0  # distinct known features for a shrinkage weight of 1
    # Templated texts have no variance, but a new date or name does not make one unfamiliar.
    min_margin: float = 0.1
    min_margin_tokens: float = 6.0  # about three new words, with their bigrams

    @classmethod
    def fit(cls, overlap: Array) -> Self:
        """Fit to the leave-one-out `overlap` of documents that have tokens."""
        if not len(overlap):
            return cls()
        lengths, fractions, counts = overlap.T[[TOKEN_COUNT, KNOWN_FRACTION, DISTINCT_KNOWN_COUNT]]
        log_lengths = np.log(lengths)
        uncertainty = _PRIOR_DOCUMENT_COUNT / len(overlap)
        centered = log_lengths - log_lengths.mean()
        slope = centered @ fractions / (centered @ centered + _PRIOR_DOCUMENT_COUNT)
        residuals = fractions - fractions.mean() - slope * centered
        noise_length = _fit_noise_length(residuals, lengths)
        residuals /= np.sqrt(1 + noise_length / lengths)

        def get_quantile(values: Array, level: float) -> float:
            # A new sample falls below a Weibull quantile with probability `level`.
            return float(np.quantile(values, level, method="weibull"))

        log_margin = _LOG_LENGTH_MARGIN + uncertainty * log_lengths.std()
        return cls(
            min_length=float(np.exp(get_quantile(log_lengths, _LENGTH_QUANTILE) - log_margin)),
            max_length=float(np.exp(get_quantile(log_lengths, 1 - _LENGTH_QUANTILE) + log_margin)),
            intercept=float(fractions.mean() - slope * log_lengths.mean()),
            slope=float(slope),
            margin=float(uncertainty * residuals.std())
            - get_quantile(residuals, _FRACTION_QUANTILE),
            noise_length=noise_length,
            full_evidence_count=get_quantile(counts, _EVIDENCE_QUANTILE),
        )

    @cached_property
    def vector(self) -> Array:
        return np.array(list(asdict(self).values()), float)

    def apply_thresholds(self, overlap: Array, is_empty: Array) -> tuple[Array | None, Array]:
        """Return the shrinkage weights, or None if all are 1, and each document's cause code."""
        weights = np.empty(len(overlap))
        causes = np.empty(len(overlap), np.uint8)
        has_shrinkage = fill_novelty(overlap, is_empty, self.vector, weights, causes)
        return weights if has_shrinkage else None, causes


@dataclass(frozen=True, slots=True)
class NoveltyResult:
    texts: Ragged
    shrinkage_weights: Array | None
    causes: Array

    @property
    def unfamiliar(self) -> Array:
        return self.causes.astype(bool)  # Only `_FAMILIAR` is 0.

    def find_empty_rows(self) -> list[int]:
        """Return the indices of the texts that are empty or only whitespace."""
        if not np.count_nonzero(self.causes):
            return []
        rows = np.flatnonzero(self.causes == NONE_KNOWN).tolist()
        return [row for row in rows if not decode_text(self.texts, row).strip()]

    def get_problems(self) -> list[str | None]:
        """Return why each document is unfamiliar, or None."""
        problems = [PROBLEMS_BY_CAUSE[cause] for cause in self.causes.tolist()]
        for row in self.find_empty_rows():
            problems[row] = EMPTY_TEXT_PROBLEM
        return problems


def _measure_without_repeats(corpus: Corpus, seed: int) -> Array | None:
    """Return the leave-one-out overlap with each passage kept once, or None if few recur."""
    rows = np.random.default_rng(seed).permutation(len(corpus))
    cumulative_bytes = np.cumsum(corpus.texts.lengths[rows])

    def take_sample(max_bytes: int) -> tuple[Ragged, Array]:
        sample = rows[: max(np.searchsorted(cumulative_bytes, max_bytes), _MIN_PROBE_DOCUMENTS)]
        return corpus.texts.take(sample), corpus.group_ids[sample]

    if measure_repeated_fraction(take_sample(_PROBE_BYTES)[0]) < _MIN_PROBE_FRACTION:
        return None
    texts, group_ids = take_sample(_SAMPLE_BYTES)
    distinct_texts = remove_repeated_passages(texts, group_ids)
    if len(distinct_texts.data) > (1 - _MIN_REPEATED_FRACTION) * len(texts.data):
        return None
    return build_reference_vocabulary(distinct_texts, group_ids, seed)[1]


@dataclass(frozen=True, slots=True)
class NoveltyDetector:
    thresholds: NoveltyThresholds = field(default_factory=NoveltyThresholds)
    unfamiliar_rate: float = 0.0  # among training documents, by leave-one-out
    vocabulary: Vocabulary | None = None  # for engines that do not measure overlap as they score

    @classmethod
    def fit(cls, context: FitContext, overlap: Array | None) -> Self:
        """`overlap` is the engine's leave-one-out overlap, or None if it measures none."""
        corpus, seed, vocabulary = context.corpus, context.seed, None
        if overlap is None:
            vocabulary, overlap = build_reference_vocabulary(corpus.texts, corpus.group_ids, seed)
        overlap = overlap[overlap[:, TOKEN_COUNT] > 0]
        thresholds = NoveltyThresholds.fit(overlap)
        if (distinct_overlap := _measure_without_repeats(corpus, seed)) is not None:
            overlap = distinct_overlap[distinct_overlap[:, TOKEN_COUNT] > 0]
            thresholds = replace(NoveltyThresholds.fit(overlap), max_length=thresholds.max_length)
        _, causes = thresholds.apply_thresholds(overlap, np.zeros(len(overlap), bool))
        smoothed_rate = (int(np.count_nonzero(causes)) + 1) / (len(causes) + 2)
        return cls(thresholds, smoothed_rate, vocabulary)

    @classmethod
    def from_state_dict(cls, config: dict[str, Any], arrays: dict[str, Array]) -> Self:
        has_vocabulary = _ARRAY_PREFIX + "keys" in arrays
        vocabulary = Vocabulary.from_state_dict(arrays, _ARRAY_PREFIX) if has_vocabulary else None
        return cls(NoveltyThresholds(**config["thresholds"]), config["unfamiliar_rate"], vocabulary)

    def to_config(self) -> dict[str, Any]:
        return {"thresholds": asdict(self.thresholds), "unfamiliar_rate": self.unfamiliar_rate}

    def state_dict(self) -> dict[str, Array]:
        return {} if self.vocabulary is None else self.vocabulary.state_dict(_ARRAY_PREFIX)

    def get_overlap(self, scores: Scores, texts: Ragged | None) -> Array:
        if self.vocabulary is not None and texts is not None:
            return compute_text_overlap(self.vocabulary, texts)
        if scores.overlap is None:  # Nothing measures it, so every feature counts as known.
            return np.ones((len(scores.is_empty), OVERLAP_COLUMN_COUNT))
        return scores.overlap

    def _apply_thresholds(self, scores: Scores, texts: Ragged | None) -> tuple[Array | None, Array]:
        return self.thresholds.apply_thresholds(self.get_overlap(scores, texts), scores.is_empty)

    def detect_novelty(self, texts: Ragged, scores: Scores) -> NoveltyResult:
        return NoveltyResult(texts, *self._apply_thresholds(scores, texts))

    def get_held_out_shrinkage_weights(self, held_out: HeldOutScores) -> Array | None:
        texts = None  # Only a vocabulary needs them, and taking them makes a copy.
        if self.vocabulary is not None:
            texts = spill.take(held_out.source.texts, held_out.indices)
        return self._apply_thresholds(held_out.scores, texts)[0]

    def get_drift_warning(self, unfamiliar_count: int, document_count: int) -> str | None:
        """Return a warning if far more non-empty documents are unfamiliar than in training."""
        rate = self.unfamiliar_rate
        max_rate = min(0.05 + 1.5 * rate, (1 + rate) / 2)
        standard_deviation = np.sqrt(document_count * max_rate * (1 - max_rate))
        max_count = document_count * max_rate + 2 * standard_deviation
        if unfamiliar_count < max(max_count, _MIN_UNFAMILIAR_TO_WARN):
            return None
        training_rate = f"{rate:.0%}" if rate >= 0.01 else "under 1%"
        return (
            f"{unfamiliar_count / document_count:.0%} of these documents are unlike those that the "
            f"model was trained on, where {training_rate} is usual. Its estimate may not hold for "
            "them. Check the text column, or train again on documents like these."
        )
