"""Latent semantic analysis (LSA): a truncated SVD of the documents' TF-IDF matrix."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from longfold.ragged import Array, Ragged, split_into_batches
from longfold.stats.truncated_svd import compute_truncated_svd
from longfold.system.threads import parallel_map
from longfold.text.tokenizer import BATCH_BYTES, TokenizedDocuments, tokenize
from longfold.text.vocabulary import COUNT_BITS, MAX_COUNT, SUBLINEAR_TF, Vocabulary

_MIN_DIMENSIONS = 8
_MAX_DIMENSIONS = 192
_DOCUMENTS_PER_DIMENSION = 4
_SMALL_CORPUS_SIZE = 500  # Below it, a word that occurs once may still match a class description.
_SINGULAR_VALUE_EXPONENT = 0.25  # Each component is scaled by this power of its singular value.


def normalize_rows(vectors: Array) -> Array:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9))


def _tokenize_batches(texts: Ragged) -> list[TokenizedDocuments]:
    def tokenize_batch(batch: slice) -> TokenizedDocuments:
        return tokenize(texts.get_slice(batch), symbols=False)

    return list(parallel_map(tokenize_batch, split_into_batches(texts.offsets, BATCH_BYTES)))


def _count_terms(vocabulary: Vocabulary, batches: list[TokenizedDocuments]) -> sparse.csr_array:
    """Return `[documents, terms]` of 1 + log(count)."""

    def count_batch(batch: TokenizedDocuments) -> Ragged:
        return vocabulary.count_features(vocabulary.look_up(batch))

    rows = Ragged.concatenate(list(parallel_map(count_batch, batches)))
    term_ids = (rows.data >> COUNT_BITS).astype(np.int32)
    entries = SUBLINEAR_TF[rows.data & MAX_COUNT], term_ids, rows.offsets.astype(np.int32)
    return sparse.csr_array(entries, (len(rows), len(vocabulary)))


def _has_word_spaces(texts: Ragged, batches: list[TokenizedDocuments]) -> bool:
    """In Chinese, Japanese and Thai, a token is one character, and few are followed by a space."""
    token_count = sum(len(batch.segments.data) for batch in batches)
    return bool(4 * np.count_nonzero(texts.data <= ord(" ")) > token_count)


def _build_vocabulary(texts: Ragged, batches: list[TokenizedDocuments]) -> Vocabulary:
    """Bigrams mostly add signatures and quotations, so only scripts without spaces get them."""
    min_count = 1 if len(texts) < _SMALL_CORPUS_SIZE else 3
    candidates = Vocabulary.from_batches(batches, min_count)
    keys = candidates.keys()
    if _has_word_spaces(texts, batches):
        keys = keys[: candidates.unigram_count]
        candidates = Vocabulary.from_keys(keys)
    frequencies = np.bincount(_count_terms(candidates, batches).indices, minlength=len(keys))
    is_unigram = np.arange(len(keys)) < candidates.unigram_count
    return Vocabulary.from_keys(keys[frequencies >= np.where(is_unigram, min_count, 3 * min_count)])


def _apply_idf(counts: sparse.csr_array, idf: Array) -> sparse.csr_array:
    """Weight `counts` in place, and scale its rows to unit norm."""
    counts.data *= idf[counts.indices]
    norms = np.sqrt(counts.power(2).sum(axis=1)).clip(1e-9)
    counts.data /= np.repeat(norms, np.diff(counts.indptr))
    return counts


def _compute_svd(tfidf: sparse.csr_array, seed: int) -> tuple[Array, Array, Array]:
    """Return what `compute_truncated_svd` does, also for a matrix without terms."""
    document_count, term_count = tfidf.shape
    if not term_count:
        empty = np.zeros((document_count, 1), np.float32)
        return empty, np.ones(1, np.float32), empty[:0]
    rank = np.clip(document_count // _DOCUMENTS_PER_DIMENSION, _MIN_DIMENSIONS, _MAX_DIMENSIONS)
    return compute_truncated_svd(tfidf, int(rank), seed)


@dataclass(frozen=True, slots=True)
class LsaEmbeddings:
    tfidf: sparse.csr_array  # [documents, terms], with unit rows
    vectors: Array  # [documents, dimensions]: centred unit rows, or zeros without known terms

    def __len__(self) -> int:
        return len(self.vectors)

    def take(self, indices: Array) -> "LsaEmbeddings":
        return LsaEmbeddings(self.tfidf[indices], self.vectors[indices])


@dataclass(frozen=True, slots=True)
class LsaModel:
    vocabulary: Vocabulary
    idf: Array
    components: Array  # [terms, dimensions]
    singular_values: Array

    @classmethod
    def fit(cls, texts: Ragged, seed: int) -> tuple[Self, LsaEmbeddings]:
        batches = _tokenize_batches(texts)
        vocabulary = _build_vocabulary(texts, batches)
        counts = _count_terms(vocabulary, batches)
        frequencies = np.bincount(counts.indices, minlength=len(vocabulary))
        idf = np.log((len(texts) + 1) / frequencies).astype(np.float32)
        tfidf = _apply_idf(counts, idf)
        projections, singular_values, components = _compute_svd(tfidf, seed)
        directions = normalize_rows(projections * singular_values**_SINGULAR_VALUE_EXPONENT)
        has_terms = directions.any(axis=1, keepdims=True)
        vectors = normalize_rows((directions - directions.mean(axis=0)) * has_terms)
        return cls(vocabulary, idf, components, singular_values), LsaEmbeddings(tfidf, vectors)

    def embed_descriptions(self, descriptions: Ragged) -> LsaEmbeddings:
        """Embed short texts. They say little about minor components, so major ones weigh more."""
        tfidf = _apply_idf(_count_terms(self.vocabulary, _tokenize_batches(descriptions)), self.idf)
        return LsaEmbeddings(tfidf, normalize_rows(tfidf @ self.components * self.singular_values))
