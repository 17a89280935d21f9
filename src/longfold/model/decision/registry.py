"""The decision rule of each task type."""

from typing import Any

from longfold.engines.protocols import FitContext, HeldOutScores
from longfold.model.decision.multiclass import MulticlassRule
from longfold.model.decision.multilabel import MultilabelRule, MultiOutputRule
from longfold.model.decision.regression import RegressionRule
from longfold.model.decision.rule import CalibrationData, DecisionInput, DecisionRule
from longfold.tasks import task as tasks

_RULE_TYPES: dict[type[tasks.Task], type[DecisionRule]] = {
    tasks.MulticlassTask: MulticlassRule,
    tasks.OrdinalTask: MulticlassRule,
    tasks.RegressionTask: RegressionRule,
    tasks.MultilabelTask: MultilabelRule,
    tasks.MultiOutputTask: MultiOutputRule,
}


def fit_decision_rule(task: tasks.Task, data: CalibrationData) -> DecisionRule:
    return _RULE_TYPES[type(task)].fit(task, data)


def fit_engine_decision_rule(
    context: FitContext, held_out: HeldOutScores, metric: str | None
) -> DecisionRule:
    """Return a rule for the engine's own task, fitted to its held-out scores."""
    distinct = held_out.drop_duplicates()
    corpus = context.corpus
    inputs = DecisionInput.from_held_out(distinct)
    y_true = distinct.y_true
    data = CalibrationData(inputs, y_true, None, corpus.y_true, corpus.duplicate_ids, metric)
    return fit_decision_rule(context.task, data)


def restore_decision_rule(task_config: dict[str, Any], config: dict[str, Any]) -> DecisionRule:
    """Invert `Task.to_config` and `DecisionRule.to_config`."""
    fields = dict(task_config)
    kind = fields.pop("kind")
    top_k = fields.pop("top_k")
    task_type = next(task_type for task_type in _RULE_TYPES if task_type.kind == kind)
    task = task_type(**{name: tuple(values) for name, values in fields.items()}, top_k=top_k)
    return _RULE_TYPES[task_type](task=task, **config)
