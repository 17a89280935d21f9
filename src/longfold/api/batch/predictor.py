"""Streaming documents through a model, into a table of predictions."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from longfold.data.formats.directories import open_document_files
from longfold.data.options import ReadOptions
from longfold.data.output import write_annotated
from longfold.data.stream import NoRowsError, open_documents
from longfold.data.tables import Batch, Table
from longfold.model.model import Model
from longfold.model.predictions import EMPTY_TEXT_PROBLEM
from longfold.ragged import Ragged
from longfold.system.progress import log
from longfold.tasks.labels import Label

type Shard = Path | dict[Path, str]  # a table file, or document files with their labels


@dataclass(slots=True)
class RowCounts:
    by_problem: Counter[str | None] = field(default_factory=Counter)  # of the rows read
    kept: int = 0

    def add(self, other: "RowCounts") -> None:
        self.by_problem += other.by_problem
        self.kept += other.kept


@dataclass(frozen=True, slots=True)
class FilePredictor:
    """A model with the options of `longfold predict`. `only` has the classes to keep."""

    model: Model
    read_options: ReadOptions
    scores: bool
    top: int | None
    only: Sequence[Label]
    keep_text: bool

    def write_predictions(self, source: Sequence[str] | Table, target: Path | None) -> RowCounts:
        counts = RowCounts()
        classes = set(self.only)

        def predict_columns(texts: Ragged) -> Batch:
            predictions = self.model.predictions(texts)
            counts.by_problem.update(predictions.problems)
            return predictions.columns(self.scores, self.top)

        def select_rows(columns: Batch) -> list[int]:
            rows = [
                row
                for row, label in enumerate(columns["prediction"])
                if (classes.intersection(label) if isinstance(label, list) else label in classes)
            ]
            counts.kept += len(rows)
            return rows

        options = replace(self.read_options, saved=self.model.saved_options)
        documents = open_documents(source, options, keep_text=self.keep_text)
        examples = self.model.get_column_examples(self.scores, self.top)
        row_filter = select_rows if classes else None
        write_annotated(
            documents, target, predict_columns, "Predicting", examples, select_rows=row_filter
        )
        return counts

    def write_shard(self, shard: Shard, target: Path) -> RowCounts:
        if isinstance(shard, dict):
            table = open_document_files(target.stem, shard, self.read_options.encoding)
            return self.write_predictions(table, target)
        try:
            return self.write_predictions([str(shard)], target)
        except NoRowsError:  # Jobs that write shards often leave some empty.
            return RowCounts()

    def log_summary(self, counts: RowCounts) -> None:
        """Log the numbers of empty, unfamiliar and kept rows, and any drift warning."""
        total = counts.by_problem.total()
        empty = counts.by_problem[EMPTY_TEXT_PROBLEM]
        if empty:
            log.warning(f"{empty:,} of {total:,} documents have no text, and so no prediction.")
        if unfamiliar := total - empty - counts.by_problem[None]:
            log.info(
                f"{unfamiliar:,} of {total:,} documents are unfamiliar; `problem` gives the cause."
            )
        if warning := self.model.novelty_detector.get_drift_warning(unfamiliar, total - empty):
            log.warning(warning)
        if self.only and total:
            log.info(f"Read {total:,} rows and kept {counts.kept:,} ({counts.kept / total:.1%}).")
