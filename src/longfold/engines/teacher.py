"""`fast` as the teacher of a word network, whose embedding table a small corpus cannot train.

The teacher initialises each word's embedding, and gives soft labels for synthetic texts.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from longfold.encoders.word_tokenizer import WordTokenizer
from longfold.engines.protocols import Corpus, FitContext
from longfold.engines.recipe_types import SparseRecipe
from longfold.engines.sparse.engine import SparseEngine
from longfold.ragged import Array, Ragged, lengths_to_offsets, split_into_batches
from longfold.settings.parts import SentenceSettings
from longfold.tasks.task import Task
from longfold.text.columns import as_texts
from longfold.text.tokenizer import BATCH_BYTES, TokenizedDocuments, tokenize
from longfold.text.tokenizer_kernel import UNSPACED_BIT
from longfold.text.vocabulary import COUNT_BITS, MAX_COUNT, SUBLINEAR_TF

_TEMPERATURE = 3.0
_REFERENCE_BYTES = 400
_MAX_SOURCES = 3  # documents, in a synthetic text
_MAX_SENTENCES = 12  # in a synthetic text
_MIN_LENGTH_FRACTION = 0.2  # of a mean document; pooling learned on 12 sentences fails on 1,000
_SOURCE_BATCH_BYTES = 1 << 24
_UNKNOWN_WORD = "qzq"
_PRIOR_SCALE = 0.6  # Unknown words dilute the student's evidence, so its priors must be weaker too.
_PCA_DOCUMENTS = 2000


def _compute_temperatures(byte_counts: Array) -> Array:
    """The teacher's logits grow with the root of the length, unlike a mean of embeddings."""
    return np.asarray(_TEMPERATURE * np.sqrt(np.maximum(byte_counts, 1) / _REFERENCE_BYTES))


def _split_sentences(texts: Ragged, settings: SentenceSettings) -> TokenizedDocuments:
    """Return each non-empty text's sentences as bytes, each followed by a line break."""
    spans = np.empty((len(texts.data), 2), np.int64)
    tokens = tokenize(texts, *settings.segmentation_arguments, spans)
    starts = spans[tokens.segments.offsets[:-1], 0]
    text_ends = np.repeat(texts.offsets[1:], np.diff(tokens.documents))
    ends = np.minimum(np.append(starts[1:], len(texts.data)), text_ends)
    view = texts.data.data
    ranges = zip(starts.tolist(), ends.tolist(), strict=True)
    joined = b"".join(view[start:end].tobytes() + b"\n" for start, end in ranges)
    lines = Ragged(np.frombuffer(joined, np.uint8), lengths_to_offsets(ends - starts + 1))
    return TokenizedDocuments(lines, np.unique(tokens.documents))


def _sample_texts(sentences: TokenizedDocuments, ratio: float, rng: np.random.Generator) -> Ragged:
    """Return texts that each mix a few documents, with `ratio` times as many sentences in all."""
    sizes = np.diff(sentences.documents)
    max_length = int(np.clip(_MAX_SENTENCES, _MIN_LENGTH_FRACTION * sizes.mean(), 2 * sizes.mean()))
    text_count = 1 + int(ratio * sizes.sum() / ((1 + max_length) / 2))
    probabilities = np.sqrt(sizes) / np.sqrt(sizes).sum()  # so that no long document dominates
    sources = rng.choice(len(sizes), (text_count, _MAX_SOURCES), p=probabilities)
    source_counts = rng.integers(1, _MAX_SOURCES, text_count, endpoint=True)
    lengths = rng.integers(1, max_length, text_count, endpoint=True)
    text_ids = np.repeat(np.arange(text_count), lengths)
    documents = sources[text_ids, rng.integers(source_counts[text_ids])]
    sentence_indices = sentences.documents[documents] + rng.integers(sizes[documents])
    sampled = sentences.segments.take(sentence_indices)
    return TokenizedDocuments(sampled, lengths_to_offsets(lengths)).by_document


def generate_synthetic_texts(
    texts: Ragged, settings: SentenceSettings, ratio: float, seed: int
) -> Iterator[Ragged]:
    """Yield batches of texts made of the sentences of `texts`, about `ratio` times their size."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(texts))
    for rows in split_into_batches(lengths_to_offsets(texts.lengths[order]), _SOURCE_BATCH_BYTES):
        if len(sentences := _split_sentences(texts.take(order[rows]), settings)):
            yield _sample_texts(sentences, ratio, rng)


@dataclass(frozen=True)
class Teacher:
    engine: SparseEngine
    task: Task
    texts: Ragged  # its training texts

    @classmethod
    def fit(cls, settings: SentenceSettings, context: FitContext, train: Corpus) -> Self:
        """Fit on `train` alone, so that the validation set remains a fair test of the student."""
        recipe = SparseRecipe("teacher", "", sentences=settings)
        context = FitContext(context.task, train, None, context.seed, deadline=context.deadline)
        return cls(SparseEngine.fit(recipe, context)[0], context.task, train.texts)

    @property
    def median_temperature(self) -> float:
        return float(np.median(_compute_temperatures(self.texts.lengths)))

    def predict_soft_labels(self, texts: Ragged) -> Array:
        """Return probabilities in which the priors count as they would in a whole document."""
        priors = self.engine.score(as_texts([_UNKNOWN_WORD])).logits
        logits = self.engine.score(texts).logits - priors
        logits /= _compute_temperatures(texts.lengths)[:, None]
        logits += _PRIOR_SCALE * priors / self.median_temperature
        return self.task.to_probabilities(logits).astype(np.float32)

    def _fit_projection(self, width: int, rng: np.random.Generator) -> Array:
        """Return `[classes, width]`: the logits' principal components, randomly rotated."""
        sample = self.texts.take(rng.permutation(len(self.texts))[:_PCA_DOCUMENTS])
        logits = self.engine.score(sample).logits
        components = np.linalg.svd(logits - logits.mean(axis=0), full_matrices=False)[2][:width]
        projection = components.T @ np.linalg.qr(rng.normal(size=(width, len(components))))[0].T
        if self.task.is_single_label:  # A softmax ignores a shift of all logits.
            projection -= projection.mean(axis=0)
        return np.asarray(projection, np.float32)

    def _align_features(self, student: WordTokenizer) -> tuple[Array, Array]:
        """Return the teacher's features for each student id, `[ids, 2]`, and their mean TF.

        A word has its stem's feature and perhaps its own. The mean TF of a feature is its
        sublinear value per occurrence.
        """
        vocabulary = self.engine.vocabulary
        sentences = self.engine.recipe.sentences
        feature_ids = np.full((len(student.vocabulary) + 1, 2), len(vocabulary))
        tf_sums, count_sums = np.ones((2, len(self.engine.linear.table)))
        for rows in split_into_batches(self.texts.offsets, BATCH_BYTES):
            texts = self.texts.get_slice(rows)
            spans = np.empty((len(texts.data), 2), np.int64)
            tokens = tokenize(texts, *sentences.segmentation_arguments, spans, stems=True)
            entries = vocabulary.count_features(vocabulary.look_up(tokens)).data
            features = entries >> COUNT_BITS
            counts = entries & MAX_COUNT
            np.add.at(tf_sums, features, SUBLINEAR_TF[counts].astype(float))
            np.add.at(count_sums, features, counts.astype(float))

            assert tokens.stems is not None
            entries = vocabulary.look_up(tokens, keep_unknown=True).segments.data
            features = entries.reshape(-1, 3) >> COUNT_BITS
            features[tokens.stems >= UNSPACED_BIT, 2] = len(vocabulary)  # Trigrams have no id.
            student_ids, starts = student.get_ids_and_byte_offsets(texts)
            features = features[np.searchsorted(spans[: len(features), 0], starts)]
            feature_ids[student_ids[:, 0]] = features[:, [0, 2]]
            feature_ids[student_ids[:, 1:], 0] = features[:, [1]]
        feature_ids[-1] = len(vocabulary)
        return feature_ids, tf_sums / count_sums

    def compute_word_vectors(self, student: WordTokenizer, width: int, seed: int) -> Array:
        """Return `[ids, width]`: a projection of what each word or bigram adds to the logits."""
        projection = self._fit_projection(width, np.random.default_rng(seed))
        combiner = self.engine.combiner
        (feature_ids, mean_tf) = self._align_features(student)
        gradients = [combiner.compute_pool_gradient(column).sum(axis=0) for column in projection.T]
        vectors = self.engine.linear.table[:, 1:] @ np.array(gradients, np.float32).T
        vectors *= mean_tf[:, None]
        return np.asarray(vectors[feature_ids].sum(axis=1))
