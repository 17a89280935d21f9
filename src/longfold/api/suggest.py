"""`longfold.suggest`: active learning, which selects the documents to label next.

A batch has up to three parts, in this order:

1. For declared classes that have no label, the best matches to their descriptions.
2. For the least predicted class, the documents nearest its boundary. This finds a rare class.
3. Representatives of k-means clusters: of the most uncertain documents, or without labels of all.
"""

from collections import Counter
from numbers import Integral
from typing import Any

import numpy as np

from longfold.errors import InputError
from longfold.ragged import Array
from longfold.system.progress import log
from longfold.tasks.class_descriptions import ClassDescriptions, Classes
from longfold.tasks.examples import RawExamples
from longfold.tasks.labels import find_class_indices, flatten_labels, has_lists
from longfold.tasks.splits import check_seed, get_first_indices
from longfold.text.columns import Column
from longfold.training.semi_supervised import self_training
from longfold.training.semi_supervised.self_training import LabelledSubset
from longfold.training.semi_supervised.unlabelled_sample import EmbeddedSample, UnlabelledSample

_MAX_COUNT = 5000
_MAX_LABELLED_DOCUMENTS = 3000  # The kernel solve is cubic in the documents.
_MAX_CLASSES = 200
_CANDIDATES_PER_SUGGESTION = 5


def _sample_labelled(labels: list[Any], seed: int) -> Array:
    """Return a bounded sample of indices, which takes the classes in turn to keep rare ones."""
    order = np.random.default_rng(seed).permutation(len(labels))
    seen = Counter[str]()
    ranks = []
    for index in order.tolist():
        key = str(labels[index])
        seen[key] += 1
        ranks.append(seen[key])
    return order[np.argsort(ranks, kind="stable")[:_MAX_LABELLED_DOCUMENTS]]


def _rank_by_descriptions(
    embedded: EmbeddedSample, classes: ClassDescriptions, labels: list[Any]
) -> Array:
    """Return the documents that mention a class without labels, best first, the classes in turn."""
    labelled = set(find_class_indices(set(flatten_labels(labels)), classes.labels).values())
    missing = [label for index, label in enumerate(classes.labels) if index not in labelled]
    if not missing:
        return np.arange(0)
    descriptions = embedded.lsa.embed_descriptions(classes.get_texts(missing))
    similarity, _ = self_training.compute_description_similarity(embedded.unlabelled, descriptions)
    has_known_terms = descriptions.vectors.any(axis=1)
    return np.argsort(-similarity[:, has_known_terms], axis=0, kind="stable").ravel()


def _compute_margins(embedded: EmbeddedSample, labels: list[Any]) -> Array | None:
    """Return `[documents, classes]` signed distances from each class's decision boundary.

    Return None unless the labels form at least two classes with two documents on average.
    """
    class_counts = Counter(flatten_labels(labels))
    if not 2 <= len(class_counts) <= class_counts.total() / 2:
        return None
    classes = [label for label, _ in class_counts.most_common(_MAX_CLASSES)][::-1]
    label_sets = [set(flatten_labels([label])) for label in labels]
    y_true = np.array([[label in present for label in classes] for present in label_sets])
    labelled = LabelledSubset(embedded.labelled, y_true)
    scores = self_training.predict_kernel_ridge(embedded.unlabelled, labelled, lsa_weight=1.0)
    scores = scores + y_true.mean(axis=0)
    if has_lists(labels):
        return np.asarray(scores - 0.5)
    runner_up, best = np.sort(scores, axis=1)[:, -2:].T[:, :, None]
    return np.asarray(scores - np.where(scores == best, runner_up, best))


def _select_representatives(vectors: Array, count: int) -> Array:
    """Return the row nearest each of `count` k-means centres, the largest cluster first."""
    from sklearn.cluster import KMeans  # Other commands skip this slow import.

    distinct = np.sort(np.unique(vectors, axis=0, return_index=True)[1])
    if len(distinct) <= count:
        return distinct
    vectors = vectors[distinct]
    kmeans = KMeans(count, n_init=1, max_iter=10, random_state=0).fit(vectors)
    clusters = kmeans.labels_
    similarity = (vectors * kmeans.cluster_centers_[clusters]).sum(axis=1)
    order = np.lexsort((-similarity, -np.bincount(clusters)[clusters]))
    return np.asarray(distinct[order[get_first_indices(clusters[order])]])


def _rank_documents(
    embedded: EmbeddedSample, labels: list[Any], classes: ClassDescriptions | None, count: int
) -> Array:
    """Return indices of the sample, best first. An index may occur more than once."""
    vectors = embedded.unlabelled.vectors
    selected = np.arange(0)
    if classes is not None:
        selected = _rank_by_descriptions(embedded, classes, labels)[: -(-count // 2)]
    candidates = np.arange(len(vectors))
    if (margins := _compute_margins(embedded, labels)) is not None:
        rarest_class = (margins > 0).sum(axis=0).argmin()
        quota = 2 * count // margins.shape[1]  # twice an equal share
        selected = np.append(selected, np.argsort(np.abs(margins[:, rarest_class]))[:quota])
        candidates = np.argsort(np.abs(margins).min(axis=1))
    elif labels:  # There is no model, so look away from the labelled documents.
        candidates = np.argsort(vectors @ embedded.labelled.vectors.mean(axis=0))
    candidates = candidates[~np.isin(candidates, selected)]
    if (remaining_count := count - len(np.unique(selected))) > 0:
        pool_size = _CANDIDATES_PER_SUGGESTION * remaining_count if labels else None
        pool = candidates[:pool_size]
        representatives = _select_representatives(vectors[pool], remaining_count)
        selected = np.append(selected, pool[representatives])
    return np.append(selected, candidates)


def suggest(
    texts: Column,
    labels: Column | None = None,
    count: int = 100,
    *,
    classes: Classes | None = None,
    seed: int = 0,
) -> list[int]:
    """Return the indices of the texts to label next.

    With labels, these are the texts that a model of them is least certain of. Without, they are
    typical texts that cover the corpus.

    Args:
        texts: A list, or a NumPy, pandas, Polars or Arrow column, of strings of any length.
        labels: A label or `None` for each text. Labelled texts and their near-duplicates are
            skipped.
        count: How many to select, up to 5,000.
        classes: A list of the classes, or a dictionary from each to its description. Half of the
            selection then matches the classes that have no label yet.
        seed: The same seed gives the same selection.
    """
    if not isinstance(count, Integral) or not 1 <= count <= _MAX_COUNT:
        raise InputError(f"`count` is {count!r}; ask for 1 to {_MAX_COUNT:,} documents at a time.")
    check_seed(seed)
    descriptions = ClassDescriptions.from_classes(classes)
    examples = RawExamples.from_partly_labelled(texts, labels, None)
    if examples.unlabelled is None:
        log.warning("Every document has a label, so there is nothing to suggest.")
        return []
    sample = UnlabelledSample.from_examples(examples, seed)
    is_new = ~np.isin(sample.duplicate_ids, sample.labelled_duplicate_ids)
    sample = sample.take(np.flatnonzero(is_new))
    if len(sample) < count:
        log.warning(f"Found only {len(sample):,} distinct documents that have no label.")
    ranking = np.arange(len(sample))
    if len(sample) > count:
        rows = _sample_labelled(examples.labels, seed)
        embedded = sample.fit_lsa(examples.texts.take(rows), seed)
        sampled_labels = [examples.labels[row] for row in rows.tolist()]
        ranking = _rank_documents(embedded, sampled_labels, descriptions, count)
        # A document that quotes an earlier one comes only after all the others.
        ranking = np.append(ranking[get_first_indices(sample.duplicate_ids[ranking])], ranking)
        ranking = ranking[get_first_indices(ranking)][:count]
    return list(examples.unlabelled.source_indices[sample.indices[ranking]].tolist())
