"""Each class's top terms, for any engine.

A top term is overrepresented in the documents predicted as the class, and the engine favours the
class when it scores the term alone.
"""

import numpy as np

from longfold.engines.protocols import Engine
from longfold.ragged import Array, Ragged
from longfold.stats.class_terms import TermMatrix
from longfold.tasks.task import Task
from longfold.text.columns import as_texts, decode_prefix

_SAMPLE_BYTES = 6_000_000
_MAX_BYTES_PER_DOCUMENT = 20_000
_TERMS_PER_CLASS = 12
_MAX_CANDIDATES_PER_CLASS = 40
_MAX_TOTAL_CANDIDATES = 4000
_MAX_TERM_CHARS = 40


def _find_candidate_terms(texts: Ragged, y_pred: Array) -> list[dict[str, float]]:
    """Return for each class its most overrepresented terms, with their z-scores."""
    order = np.random.default_rng(0).permutation(len(texts))
    rows = order[np.cumsum(texts.lengths[order].clip(max=_MAX_BYTES_PER_DOCUMENT)) <= _SAMPLE_BYTES]
    prefixes = [decode_prefix(texts, row, _MAX_BYTES_PER_DOCUMENT) for row in rows.tolist()]
    terms = TermMatrix.from_texts(prefixes, min_documents=2)
    totals = terms.count_documents(np.ones(len(rows)))
    count = _MAX_TOTAL_CANDIDATES // y_pred.shape[1]
    count = min(max(count, _TERMS_PER_CLASS), _MAX_CANDIDATES_PER_CLASS)
    candidates = []
    for is_member in y_pred[rows].T:
        observed, expected = terms.count_documents(is_member), totals * is_member.mean()
        z_scores = (observed > 1) * (observed - expected) / np.sqrt(observed + expected + 1)
        term_ids = np.argsort(-z_scores, kind="stable")[:count]
        term_ids = term_ids[z_scores[term_ids] > 0]
        candidates.append(
            {terms.get_term(i).lower()[:_MAX_TERM_CHARS]: float(z_scores[i]) for i in term_ids}
        )
    return candidates


def find_top_class_terms(
    engine: Engine, task: Task, texts: Ragged, y_pred: Array
) -> list[list[str]]:
    """Return each class's terms, the best first. `y_pred` is boolean, `[documents, classes]`."""
    candidates = _find_candidate_terms(texts, y_pred)
    all_terms = sorted({term for z_scores in candidates for term in z_scores})
    if not all_terms:
        return [[] for _ in candidates]
    scores = engine.score(as_texts(all_terms))
    logits = task.to_class_logits(scores.logits)
    centered_logits = (logits - np.median(logits, axis=0)) * ~scores.is_empty[:, None]
    logits_by_term = dict(zip(all_terms, centered_logits, strict=True))
    top_terms = []
    for index, z_scores in enumerate(candidates):
        ranked = sorted((-z * logits_by_term[term][index], term) for term, z in z_scores.items())
        top_terms.append([term for key, term in ranked[:_TERMS_PER_CLASS] if key < 0])
    return top_terms
