"""Read all documents with their labels, for training or evaluation."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from longfold.data.class_directories import check_class_level
from longfold.data.columns import (
    find_column,
    find_label_columns,
    find_name_column,
    format_document_name,
    require_column,
    select_label_columns,
    select_optional_label_column,
)
from longfold.data.label_file import join_label_file
from longfold.data.options import ReadOptions, SavedOptions
from longfold.data.sources import expand_patterns
from longfold.data.span_formats import is_span_column
from longfold.data.stream import DocumentBatch, DocumentStream, open_documents
from longfold.data.suggestion_file import apply_entered_labels, read_entered_labels
from longfold.data.tables import Table, append_batch, check_no_omitted_cells
from longfold.errors import InputError
from longfold.ragged import Ragged
from longfold.system import spill
from longfold.system.progress import log, track_progress
from longfold.tasks.label_cells import cell_to_string
from longfold.tasks.label_columns import parse_label_columns
from longfold.tasks.labels import flatten_labels, has_lists
from longfold.text.columns import compute_fingerprints, decode_text, mask_rows

PRODIGY_ANSWER_COLUMN = "answer"  # whether the annotator accepted the row
LABEL_STUDIO_ID_COLUMN = "annotation_id"  # filled if the row was annotated
_MIN_CONFLICT_FRACTION = 0.03  # of distinct texts; fewer are ordinary label noise


@dataclass(frozen=True, slots=True)
class LabelledTable:
    texts: Ragged
    labels: list[Any]
    saved_options: SavedOptions
    split_columns: dict[str, Any]  # `group` and `split_by`, as `train` takes them
    extra_columns: dict[str | None, list[Any]]  # raw cells, by the names given to `read_labelled`
    table: Table
    other_columns: dict[str, list[Any]]  # those that were kept, without the texts and labels

    @property
    def document_names(self) -> list[Any] | None:
        """Each file's path, each conversation's id, or the table's id column."""
        column = find_name_column(list(self.other_columns), self.saved_options)
        if column is None:
            return None
        cells = self.other_columns[column]
        return [format_document_name(column, cell, self.saved_options) for cell in cells]

    def stream_rows(self, rows: list[int], columns: list[str]) -> DocumentStream:
        """Return `rows` with the named `other_columns`, as a stream for `write_annotated`."""
        cells = {name: [self.other_columns[name][row] for row in rows] for name in columns}
        batch = DocumentBatch(self.texts.take(np.array(rows, int)), cells)
        table = replace(self.table, columns=columns)
        return DocumentStream(table, iter([batch]), self.saved_options)


@dataclass(frozen=True, slots=True)
class _Metadata:
    """The non-text columns of the documents, from their own table or from a label file."""

    table: Table
    columns: dict[str, list[Any]]
    conflicts: dict[str, str]

    def get_cells(self, requested_name: str) -> list[Any]:
        name = require_column(self.table, requested_name)
        if name in self.conflicts:
            raise InputError(
                f"The column {name!r} has conflicting values: {self.conflicts[name]}. Keep one."
            )
        if name not in self.columns:
            raise InputError(
                f"The column {name!r} is already in use, as the text or to find documents."
            )
        check_no_omitted_cells(name, self.columns[name])
        return self.columns[name]

    def get_split_columns(self, options: ReadOptions) -> dict[str, Any]:
        columns = {}
        if options.group:
            columns["group"] = list(map(cell_to_string, self.get_cells(options.group)))
        if options.split_by:
            columns["split_by"] = self.get_cells(options.split_by)
        return columns

    def parse_labels(self, names: list[str], options: ReadOptions) -> list[Any]:
        cells = {name: self.get_cells(name) for name in names}
        for name in cells.keys() & self.table.class_label_columns:
            cells[name] = [None if number == -1 else number for number in cells[name]]
        # A directory named NA is a class.
        has_schema = self.table.has_schema or self.table.is_files
        return parse_label_columns(
            cells, has_schema, options.label_separator, options.null_value or (), options.classes
        )


def _read_stream(
    stream: DocumentStream, column_names: set[str | None] | None
) -> tuple[Ragged, dict[str, list[Any]], list[int]]:
    """Return the texts, the named columns (all for None), and the unreadable rows."""
    columns: dict[str, list[Any]] = {}
    unreadable_rows: list[int] = []

    def iter_texts() -> Iterator[Ragged]:
        row_count = 0
        with track_progress("Reading") as advance:
            for batch in stream.batches:
                kept = [n for n in batch.other_columns if column_names is None or n in column_names]
                append_batch(columns, {name: batch.other_columns[name] for name in kept})
                unreadable_rows.extend(row_count + row for row in batch.unreadable_rows)
                row_count += len(batch.texts)
                advance(len(batch.texts))
                yield batch.texts

    return spill.concatenate(iter_texts()), columns, unreadable_rows


def _check_not_spans(columns: dict[str, list[Any]]) -> None:
    for name, cells in columns.items():
        if is_span_column(cells):
            raise InputError(
                f"The column {name!r} holds spans, not labels. To train or evaluate on them, give "
                f"--spans {shlex.quote(name)}. Otherwise name the label column with --label."
            )


def _choose_label_columns(
    metadata: _Metadata, reserved: set[str | None], options: ReadOptions, is_required: bool
) -> list[str]:
    table = metadata.table
    candidates = {
        name: cells
        for name, cells in metadata.columns.items()
        if name not in reserved and (name == "label" or not table.is_files)
    }
    named = options.label or ([] if table.is_files else find_label_columns(table, options))
    # Label Studio exports its spans in a column named `label`.
    if not is_required and not options.label and reserved.issuperset(named):
        return select_optional_label_column(candidates, options.classes, table.is_files)
    _check_not_spans({name: candidates.get(name, []) for name in named or candidates})
    if not named and table.is_files:
        return ["label"]
    if not named and metadata.conflicts and len(candidates) < 2:
        return list(metadata.conflicts)[:1]  # Reading it reports the conflict.
    return select_label_columns(table, candidates, options)


def _check_class_directories(table: Table, sources: Sequence[str]) -> None:
    if "label" not in table.columns:
        raise InputError(
            f"{table.name} has no labels. Use a subdirectory for each class, or --labels FILE. To "
            "train without labels, name the classes with --classes."
        )
    check_class_level(expand_patterns(sources))


def _unlabel_summary_rows(texts: Ragged, labels: list[Any]) -> None:
    """Remove the label of each row of totals or units: it is unique, and the text has no letter."""
    counts = Counter(label for label in labels if isinstance(label, str))
    for row, label in enumerate(labels if 1 in counts.values() else []):
        if counts.get(label) == 1 and not any(map(str.isalpha, decode_text(texts, row))):
            log.warning(
                f"Row {row + 1:,} ({label!r:.40}) has no words. It is not taken as a class."
            )
            labels[row] = None


def _warn_about_row_per_label(texts: Ragged, labels: list[Any]) -> None:
    """Warn if many texts recur with different labels, as a SQL join exports multi-label data."""
    fingerprints = compute_fingerprints(texts).tolist()
    if len(set(fingerprints)) > (1 - _MIN_CONFLICT_FRACTION) * len(fingerprints):
        return
    pairs = {pair for pair in zip(fingerprints, labels, strict=True) if pair[1] is not None}
    label_counts = Counter(fingerprint for fingerprint, _ in pairs)
    conflict_count = sum(count > 1 for count in label_counts.values())
    if conflict_count > max(1, _MIN_CONFLICT_FRACTION * len(label_counts)):
        log.warning(
            f"{conflict_count:,} of {len(label_counts):,} distinct texts occur with different "
            "labels, and each row is taken as one document. For a multi-label task, give each text "
            'one row with a list of labels, such as ["a", "b"].'
        )


def _get_distinct_labels(labels: list[Any]) -> list[Any]:
    return [label for label in dict.fromkeys(flatten_labels(labels)) if label is not None]


def read_labelled(
    sources: Sequence[str],
    options: ReadOptions,
    keep_all_columns: bool = False,
    require_labels: bool = True,
    extra_columns: Sequence[str | None] = (),
    has_spans: bool = False,
) -> LabelledTable:
    """Read `sources` into memory.

    Args:
        keep_all_columns: Keep the unused columns in `other_columns`.
        require_labels: If false, data without a label column gives None for every document.
        extra_columns: The names of columns to return unparsed. None is ignored.
        has_spans: The labels can come from spans, so a column is not guessed to hold them.
    """
    options = replace(
        options,
        label_separator=options.label_separator or options.saved.label_separator,
        null_value=options.null_value or options.saved.null_value,
    )
    stream = open_documents(sources, replace(options, format=None) if options.labels else options)
    table = stream.table
    entered = read_entered_labels(options) if options.labels and not table.is_files else None
    if require_labels and table.is_files and not options.labels:
        _check_class_directories(table, sources)
    requested = [options.group, options.split_by, *extra_columns]
    kept = None
    if not (table.is_files or keep_all_columns) and (names := find_label_columns(table, options)):
        kept = {find_column(table, name) for name in requested}
        kept |= {
            *names,
            PRODIGY_ANSWER_COLUMN,
            LABEL_STUDIO_ID_COLUMN,
            find_name_column(table.columns, stream.saved_options),
        }
    texts, columns, unreadable_rows = _read_stream(stream, kept)
    metadata = _Metadata(table, columns, stream.conflicts)
    if options.labels and table.is_files:
        metadata = _Metadata(*join_label_file(columns["path"], options), {})

    split_columns = metadata.get_split_columns(options)
    extras: dict[str | None, list[Any]] = {
        name: metadata.get_cells(name) for name in extra_columns if name
    }
    reserved = {find_column(metadata.table, name) for name in requested}
    is_required = entered is None and bool(require_labels or options.labels)
    classes = options.classes or _get_distinct_labels(list((entered or {}).values()))
    names = []
    may_guess = is_required or classes or not has_spans
    if may_guess or set(find_label_columns(table, options)) - reserved:
        label_options = replace(options, classes=classes)
        names = _choose_label_columns(metadata, reserved, label_options, is_required)

    labels = metadata.parse_labels(names, options) if names else [None] * len(texts)
    if names and not has_lists(labels) and not table.is_files:
        if not table.has_schema:
            _unlabel_summary_rows(texts, labels)
        _warn_about_row_per_label(texts, labels)
    if entered is not None:
        labels = apply_entered_labels(texts, labels, entered, str(options.labels))
    if unreadable_rows:
        counts = f"{len(unreadable_rows):,} of {len(labels):,}"
        log.warning(f"{counts} files are unreadable, so count as unlabelled.")
        labels = mask_rows(labels, unreadable_rows)
    saved_options = replace(
        stream.saved_options,
        label=names or None,
        label_separator=options.label_separator,
        null_value=options.null_value,
        no_heading=metadata.table.no_heading,
    )
    others = {name: cells for name, cells in columns.items() if name not in names}
    return LabelledTable(texts, labels, saved_options, split_columns, extras, table, others)


def read_held_out(
    source: str | None, options: ReadOptions, corpus: LabelledTable
) -> tuple[Ragged, list[Any]] | None:
    """Read validation or test documents in the same way as `corpus`."""
    if source is None:
        return None
    classes = options.classes or _get_distinct_labels(corpus.labels)
    options = replace(
        options, group=None, split_by=None, classes=classes, saved=corpus.saved_options
    )
    held_out = read_labelled([source], options)
    return held_out.texts, held_out.labels
