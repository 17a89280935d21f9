"""When training adds a passage stage to `fast`, and the estimate of its evidence quality."""

from dataclasses import replace

from longfold.engines.passage_ranking import evaluate_held_out_evidence
from longfold.engines.protocols import FitContext, HeldOutScores
from longfold.engines.recipe_types import Recipe
from longfold.engines.sparse.engine import SparseEngine
from longfold.engines.sparse.passage_fitting import add_passage_stage
from longfold.tasks.class_descriptions import ClassDescriptions
from longfold.tasks.spans import EvidenceMetrics, summarize_evidence
from longfold.tasks.task import Task
from longfold.training.data import TrainingData
from longfold.training.summary import MIN_VALIDATION_DOCUMENTS

# Without spans, a passage stage is worth its training time only for long documents. One of many
# exclusive classes is a topic, which no single passage decides.
_MIN_MULTILABEL_BYTES, _MIN_SINGLE_LABEL_BYTES = 2000, 8000
_MAX_EXCLUSIVE_CLASSES = 4


def _needs_passage_stage(data: TrainingData) -> bool:
    task, corpus = data.task, data.context.corpus
    if corpus.spans is not None:
        return True
    if task.top_k or not task.is_classification or data.context.first_stage is not None:
        return False
    mean_bytes = len(corpus.texts.data) / len(corpus)
    if task.is_single_label:
        return len(task.classes) <= _MAX_EXCLUSIVE_CLASSES and mean_bytes >= _MIN_SINGLE_LABEL_BYTES
    return mean_bytes >= _MIN_MULTILABEL_BYTES


def fit_passage_stage(
    recipe: Recipe, data: TrainingData, classes: ClassDescriptions | None
) -> FitContext:
    """Return `data.context`, with a fitted `first_stage` if the data calls for passage scores."""
    context = data.context
    if recipe.first_stage is None or not _needs_passage_stage(data):
        return context
    classes = classes or ClassDescriptions.from_classes(data.task.classes)
    assert classes is not None
    cpu_context = replace(context, device=None) if recipe.has_network else context
    first_stage = SparseEngine.fit(recipe.first_stage, cpu_context)
    descriptions = classes.get_texts(data.task.classes)
    return replace(context, first_stage=add_passage_stage(*first_stage, context, descriptions))


def estimate_evidence(task: Task, held_out: HeldOutScores) -> EvidenceMetrics | None:
    """Return the cross-validated evidence metrics, or None if there are too few spans."""
    queries = evaluate_held_out_evidence(held_out, task)
    is_reliable = len(queries) >= MIN_VALIDATION_DOCUMENTS
    return summarize_evidence(queries, task.classes) if is_reliable else None
