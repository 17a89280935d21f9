"""Join a table of labels to document files, by path or by id."""

from collections import Counter
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any
from unicodedata import normalize

from longfold.data.columns import require_column
from longfold.data.options import ReadOptions
from longfold.data.sources import open_table
from longfold.data.tables import Table
from longfold.errors import InputError, format_values
from longfold.system.progress import log
from longfold.tasks.label_cells import cell_to_string

FileIndices = list[int | None]
"""For each row of the label table, the index of the file that it names."""


def _index_paths(paths: list[str], fold_case: bool) -> dict[str, int]:
    """Map each unambiguous tail of a path, with or without its suffix, to the path's index."""
    keys_by_path = []
    for path in paths:
        # macOS decomposes the accents in file names, and spreadsheets compose them.
        absolute = normalize("NFC", str(Path(path).absolute()))
        parts = Path(absolute.casefold() if fold_case else absolute).parts
        tails = [PurePosixPath(*parts[start:]) for start in range(len(parts))]
        keys_by_path.append({str(key) for tail in tails for key in (tail, tail.with_suffix(""))})
    counts = Counter(key for keys in keys_by_path for key in keys)
    return {key: i for i, keys in enumerate(keys_by_path) for key in keys if counts[key] == 1}


def _match_files(columns: dict[str, list[Any]], paths: list[str]) -> dict[str, FileIndices]:
    exact, folded = _index_paths(paths, fold_case=False), _index_paths(paths, fold_case=True)

    def find_file(cell: Any) -> int | None:
        key = str(PurePosixPath(normalize("NFC", cell_to_string(cell)).replace("\\", "/")))
        return exact.get(key, folded.get(key.casefold()))

    return {name: list(map(find_file, cells)) for name, cells in columns.items()}


def _rank_key_columns(
    columns: dict[str, list[Any]], matches: dict[str, FileIndices], paths: list[str]
) -> list[str]:
    """Return the columns that could name the files, by descending number of matches.

    Row numbers match numbered files by chance, so a column with file suffixes takes precedence.
    """
    counts = Counter({name: len(set(indices) - {None}) for name, indices in matches.items()})
    ranked = [name for name, count in counts.most_common() if count]

    def has_suffixes(name: str) -> bool:
        cells = list(map(cell_to_string, columns[name]))
        return 2 * cells.count("") < len(cells) and any(
            cell.lower().endswith(Path(paths[index]).suffix.lower() or "/")
            for cell, index in zip(cells, matches[name], strict=True)
            if index is not None
        )

    ranked = list(filter(has_suffixes, ranked)) or ranked
    return [name for name in ranked if 2 * counts[name] >= counts[ranked[0]]]


def _select_key_columns(
    table: Table, columns: dict[str, list[Any]], paths: list[str], requested: str | None
) -> tuple[list[str], FileIndices]:
    candidates = [require_column(table, requested)] if requested else table.columns
    matches = _match_files({name: columns[name] for name in candidates}, paths)
    if not (names := _rank_key_columns(columns, matches, paths)):
        subject = f"The column {requested!r}" if requested else "A column"
        raise InputError(
            f"{subject} of {table.name} must name the files, by path or by file name, such as "
            f"{format_values(paths[:1])}. Its columns are {format_values(table.columns)}."
        )
    best = matches[names[0]]
    for name in names[1:]:
        if any(a not in (None, b) for a, b in zip(matches[name], best, strict=True)):
            raise InputError(
                f"The columns {format_values(names)} of {table.name} could each name the files, "
                "and they disagree. Choose one with --labels-key."
            )
    if not requested:
        log.info(f"Matching {table.name} to the files by its column {names[0]!r:.60}.")
    return names, best


def join_label_file(paths: list[str], options: ReadOptions) -> tuple[Table, dict[str, list[Any]]]:
    """Return the table `options.labels`, and its non-key columns with a cell for each path."""
    table = open_table([str(options.labels)], replace(options, labels=None))
    columns = table.read_all()
    if not any(columns.values()):
        raise InputError(f"{table.name} has no rows. Add a row for each file.")
    key_columns, file_indices = _select_key_columns(table, columns, paths, options.labels_key)
    keys = columns[key_columns[0]]
    columns = {name: cells for name, cells in columns.items() if name not in key_columns}

    row_by_file: dict[int | None, int] = {}
    for row, index in enumerate(file_indices):
        first = row_by_file.setdefault(index, row)
        if index is not None and any(cells[first] != cells[row] for cells in columns.values()):
            raise InputError(f"{table.name} has rows for {keys[row]!r} that disagree. Keep one.")
    if unmatched := [key for key, index in zip(keys, file_indices, strict=True) if index is None]:
        log.warning(
            f"These rows of {table.name} match no file, or several: "
            f"{format_values(unmatched, 100)}."
        )
    rows = list(map(row_by_file.get, range(len(paths))))
    unlabelled = [path for path, row in zip(paths, rows, strict=True) if row is None]
    if 0 < len(unlabelled) <= len(row_by_file):  # Otherwise only some were meant to be labelled.
        log.warning(f"These files have no row in {table.name}: {format_values(unlabelled, 100)}.")
    return table, {
        name: [None if row is None else cells[row] for row in rows]
        for name, cells in columns.items()
    }
