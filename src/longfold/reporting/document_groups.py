"""The documents behind a report's metrics: which are listed, and which are also explained."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from longfold.engines.protocols import Engine
from longfold.model.comparison import PredictionChange
from longfold.model.decision.policy import Policy
from longfold.model.decision.rule import DecisionInput
from longfold.model.evaluation import Evaluation
from longfold.model.explanation import explain_document
from longfold.ragged import Array, Ragged
from longfold.reporting.document_view import build_evidence_view, format_prediction
from longfold.system.progress import track_progress
from longfold.tasks.spans import EvidenceQuery
from longfold.tasks.task import Task
from longfold.text.columns import decode_text, get_preview

EXPLANATION_TIMEOUT_SECONDS = 1.5
MAX_CHARS_PER_DOCUMENT = 5000
MAX_TOTAL_CHARS = 1_500_000
_MAX_LISTED_DOCUMENTS = 4000
_MAX_GROUP_SIZE = 50
_PRIORITY_CONFUSION_COUNT = 5
# These are explained regardless of the timeout.
_WORST_ERROR_COUNT = 20
_CHANGES_PER_OUTCOME = 5
_ABSTAINED_COLUMN = -1


class _Cell(NamedTuple):
    """A true and a predicted class. In multi-label, columns 0 to 2 are found, missed, extra."""

    row: int
    column: int


class _Member(NamedTuple):
    """A document in a group, and the class to explain in it."""

    document_index: int
    class_index: int


def _interleave_groups(groups: list[list[_Member]]) -> Iterator[_Member]:
    return (group[rank] for rank in range(_MAX_GROUP_SIZE) for group in groups if rank < len(group))


@dataclass(frozen=True)
class ReportDocuments:
    """Evaluated documents, with what is needed to explain them. `build_view` needs dense arrays."""

    evaluation: Evaluation
    policy: Policy
    texts: Ragged
    inputs: DecisionInput
    names: list[Any]
    get_engine: Callable[[int], Engine]  # from a document's index to the engine that scored it
    problems: list[str | None] | None = None
    changes: Mapping[int, PredictionChange] = field(default_factory=dict)
    evidence_queries: Sequence[EvidenceQuery] = ()

    @property
    def task(self) -> Task:
        return self.evaluation.rule.task

    @cached_property
    def _task_with_unknown_labels(self) -> Task:
        return replace(self.task, classes=self.evaluation.classes)

    @cached_property
    def _order(self) -> Array:
        """Document indices by descending confidence, or in regression by descending error."""
        confidence = self.evaluation.output.confidence
        errors = self.evaluation.absolute_errors
        keys = confidence if self.task.is_classification else errors
        return np.argsort(-np.asarray(keys), kind="stable")

    def _group_by_cell(self) -> dict[_Cell, list[_Member]]:
        """Return the nonempty cells of the confusion matrix, the largest first."""
        y_true = self.evaluation.labels.matrix[self._order]
        y_pred = self.evaluation.y_pred[self._order]
        is_answered = self.evaluation.output.is_answered[self._order]
        if self.task.is_single_label:
            ranks = np.arange(len(y_true))
            rows = y_true.argmax(axis=1)
            columns = explained_classes = y_pred.argmax(axis=1)
        else:
            ranks, rows = np.nonzero(y_true | (y_pred & is_answered[:, None]))
            columns = ~y_pred[ranks, rows] + 2 * ~y_true[ranks, rows]
            explained_classes = rows
        columns = np.where(is_answered[ranks], columns, _ABSTAINED_COLUMN)
        cells = defaultdict[_Cell, list[_Member]](list)
        entries = np.column_stack([rows, columns, self._order[ranks], explained_classes])
        for row, column, index, class_index in entries.tolist():
            cells[_Cell(row, column)].append(_Member(index, class_index))
        return dict(sorted(cells.items(), key=lambda item: -len(item[1])))

    def _group_by_change(self) -> dict[str, list[_Member]]:
        """Return the documents that were fixed, broken or only changed."""
        groups = defaultdict[str, list[_Member]](list)
        for index in self._order.tolist():
            if index in self.changes:
                groups[self.changes[index]["outcome"]].append(self._make_member(index))
        return dict(sorted(groups.items(), reverse=True))

    def _is_confusion(self, cell: _Cell) -> bool:
        return cell.column not in (_ABSTAINED_COLUMN, cell.row if self.task.is_single_label else 0)

    def _make_member(self, index: int) -> _Member:
        """Select the predicted class, or in multi-label the most confident error if any."""
        probabilities = self.evaluation.output.probabilities[index]
        y_pred = self.evaluation.output.y_pred[index]
        is_error = y_pred != self.evaluation.labels.matrix[index, : len(y_pred)]
        if is_error.any() and not self.task.is_single_label:
            return _Member(index, int(np.argmax(is_error * (1 + np.abs(probabilities - 0.5)))))
        return _Member(index, int(np.argmax(probabilities + y_pred)))

    def _find_worst_errors(self) -> list[_Member]:
        is_error = self.evaluation.output.is_answered
        if self.task.is_classification:
            is_error = is_error & ~self.evaluation.is_correct
        indices = self._order[is_error[self._order]][:_WORST_ERROR_COUNT]
        return [self._make_member(index) for index in indices.tolist()]

    def _summarize_document(self, index: int) -> dict[str, Any]:
        labels = self.evaluation.labels
        output = self.evaluation.output
        summary: dict[str, Any] = {
            "name": str(self.names[index]),
            "problem": self.problems and self.problems[index],
        }
        if is_score := not self.task.is_classification:
            assert labels.ratings is not None
            assert output.expected_ratings is not None
            true_label = labels.ratings[index]
            prediction = output.expected_ratings[index]
        else:
            label_rows = np.stack([labels.matrix[index], self.evaluation.y_pred[index]])
            true_label, prediction = self._task_with_unknown_labels.decode_labels(label_rows)
        if index in self.changes:
            summary["old_prediction"] = format_prediction(self.changes[index]["old"], is_score)
        return summary | {
            "true_label": format_prediction(true_label, is_score),
            "prediction": format_prediction(prediction, is_score),
            "confidence": None if is_score else float(output.confidence[index]),
            "abstained": not output.is_answered[index],
            "preview": get_preview(self.texts, index),
        }

    def _explain_member(self, member: _Member) -> dict[str, Any]:
        index = member.document_index
        rule = self.evaluation.rule
        inputs = self.inputs.take(np.array([index]))
        output = rule.decide(inputs, self.policy)
        text = self.texts.get_slice(slice(index, index + 1))
        engine = self.get_engine(index)
        explanation = explain_document(engine, rule, text, inputs, output, member.class_index)
        return build_evidence_view(decode_text(text, 0), explanation, MAX_CHARS_PER_DOCUMENT)

    def _explain_members(self, members: list[_Member], required_count: int) -> dict[str, Any]:
        """Explain the first `required_count`, then others until the timeout or the size limit."""
        views = {}
        remaining_chars = MAX_TOTAL_CHARS
        deadline = np.inf
        with track_progress("Explaining", required_count, hide_nested=True) as advance:
            for rank, member in enumerate(members):
                if rank == required_count:
                    deadline = time.monotonic() + EXPLANATION_TIMEOUT_SECONDS
                if remaining_chars < 0 or time.monotonic() > deadline:
                    break
                index, class_index = member
                if class_index < len(self.task.classes):  # An unknown label has no weights.
                    views[f"{index},{class_index}"] = self._explain_member(member)
                    remaining_chars -= min(int(self.texts.lengths[index]), MAX_CHARS_PER_DOCUMENT)
                advance(rank < required_count)
        return views

    def build_view(self) -> dict[str, Any]:
        """Return the part of the report's data that assets/dialog.js reads."""
        cells = self._group_by_cell()
        changes = self._group_by_change()
        confusions = [group for cell, group in cells.items() if self._is_confusion(cell)]
        other_cells = [group for cell, group in cells.items() if not self._is_confusion(cell)]
        worst_errors = self._find_worst_errors()
        first_changes = (group[:_CHANGES_PER_OUTCOME] for group in changes.values())
        required = list(dict.fromkeys(chain(worst_errors, *first_changes)))
        by_priority = chain(
            required,
            _interleave_groups([*changes.values(), *confusions[:_PRIORITY_CONFUSION_COUNT]]),
            _interleave_groups(confusions),
            _interleave_groups(other_cells),
        )
        members = list(dict.fromkeys(by_priority))[:_MAX_LISTED_DOCUMENTS]
        # Each cell lists at least one document, so that none opens empty.
        members += [group[0] for group in confusions + other_cells][: 2 * _MAX_LISTED_DOCUMENTS]
        members = list(dict.fromkeys(members))
        summaries = {index: self._summarize_document(index) for index, _ in members}

        def build_group_view(group: list[_Member]) -> dict[str, Any]:
            listed = [each for each in group[:_MAX_GROUP_SIZE] if each.document_index in summaries]
            return {"size": len(group), "members": listed}

        return {
            "documents": summaries,
            "explanations": self._explain_members(members, len(required)),
            "worst_errors": worst_errors,
            "changes": [{"outcome": key} | build_group_view(changes[key]) for key in changes],
            "cells": [cell._asdict() | build_group_view(cells[cell]) for cell in cells],
        }
