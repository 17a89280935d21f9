"""`Model.locate` over a stream of documents, in the two output layouts of `longfold locate`."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from longfold.data.output import write_batches
from longfold.data.stream import DocumentBatch, DocumentStream
from longfold.data.tables import Batch
from longfold.model.locating import LocatedPassage
from longfold.model.model import Model
from longfold.system.progress import log, track_progress
from longfold.tasks.labels import Label
from longfold.text.columns import as_list, decode_text

_PASSAGE_COLUMNS = [field.name for field in fields(LocatedPassage)]


def _to_label_studio_result(passage: LocatedPassage) -> dict[str, Any]:
    span = {"start": passage.start, "end": passage.end, "text": passage.text}
    return {
        "from_name": "label",
        "to_name": "text",
        "type": "labels",
        "value": span | {"labels": [str(passage.label)]},
        "score": passage.probability,
    }


@dataclass(frozen=True, slots=True)
class FileLocator:
    model: Model
    stream: DocumentStream
    label: Label | None
    top: int

    def _locate_batches(self) -> Iterator[tuple[int, DocumentBatch, list[LocatedPassage]]]:
        """Yield the index of each batch's first document, the batch, and its passages."""
        document_count = matched_count = passage_count = 0
        with track_progress("Locating") as advance:
            for batch in self.stream.batches:
                passages = self.model.locate(batch.texts, self.label, top=self.top)
                yield document_count, batch, passages
                document_count += len(batch.texts)
                matched_count += len({passage.document for passage in passages})
                passage_count += len(passages)
                advance(len(batch.texts))
        log.info(
            f"Located {passage_count:,} passages in {matched_count:,} of {document_count:,} "
            "documents."
        )

    def write_passages(self, output: Path | None) -> None:
        """Write a row for each passage: the input's other columns, then the passage's fields."""
        # The true labels and spans are long, and would be repeated for each passage.
        skipped = {*_PASSAGE_COLUMNS, *(self.model.saved_options.label or ()), "labels", "spans"}
        table = self.stream.table
        table = replace(table, columns=[name for name in table.columns if name not in skipped])

        def iter_rows() -> Iterator[Batch]:
            for offset, batch, passages in self._locate_batches():
                indices = [passage.document for passage in passages]
                columns: Batch = {}
                for name, column in batch.other_columns.items():
                    if name not in skipped:
                        cells = as_list(column, "cells")
                        columns[name] = [cells[index] for index in indices]
                columns |= {name: [getattr(p, name) for p in passages] for name in _PASSAGE_COLUMNS}
                columns["document"] = [offset + index for index in indices]
                if batch.page_starts:
                    columns["page"] = [
                        bisect_right(batch.page_starts[p.document] or [], p.start) or None
                        for p in passages
                    ]
                yield columns

        example = LocatedPassage(0, "", 0.0, 0, 0, 0.0, "")
        type_examples = {name: [getattr(example, name)] for name in _PASSAGE_COLUMNS}
        type_examples |= {"label": self.model.classes, "page": [0]}
        write_batches(iter_rows(), output, table, type_examples)

    def write_label_studio_tasks(self, output: Path | None) -> None:
        """Write a task for each readable document, with its passages as a pre-annotation."""

        def iter_tasks() -> Iterator[Batch]:
            for _, batch, passages in self._locate_batches():
                results: list[list[Any]] = [[] for _ in range(len(batch.texts))]
                for passage in passages:
                    results[passage.document].append(_to_label_studio_result(passage))
                columns = {name: as_list(c, "cells") for name, c in batch.other_columns.items()}
                # Label Studio's flat exports put the annotations under `label`.
                columns.pop("label", None)
                rows = sorted(set(range(len(results))).difference(batch.unreadable_rows))
                yield {
                    "data": [
                        {name: cells[row] for name, cells in columns.items()}
                        | {"text": decode_text(batch.texts, row)}
                        for row in rows
                    ],
                    "predictions": [
                        [{"model_version": "longfold", "result": results[row]}] for row in rows
                    ],
                }

        write_batches(iter_tasks(), output, self.stream.table, {}, stdout_suffix=".json")
