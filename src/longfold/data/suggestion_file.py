"""Read the labels that a user entered in the table that `longfold suggest` wrote."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from longfold.data.columns import find_column
from longfold.data.options import ReadOptions
from longfold.data.sources import open_table
from longfold.errors import InputError
from longfold.ragged import Ragged
from longfold.system.progress import log
from longfold.tasks.label_cells import cell_to_string
from longfold.tasks.label_columns import parse_label_columns
from longfold.tasks.label_variants import normalize_label
from longfold.text.columns import compute_fingerprints

FINGERPRINT_COLUMN = "fingerprint"
LABEL_COLUMN = "label"


def make_text_keys(texts: Ragged) -> list[str]:
    """Return a content key for each text. The prefix stops spreadsheets reading it as a number."""
    return [f"t{digest:016x}" for digest in compute_fingerprints(texts).tolist()]


def has_labels(path: Path) -> bool:
    """Return whether `path` is a table with at least one label."""
    with suppress(InputError):
        table = open_table([str(path)], ReadOptions(encoding="latin1"))  # It decodes any bytes.
        if column := find_column(table, LABEL_COLUMN):
            return any(map(cell_to_string, table.read_all()[column]))
    return False


def read_entered_labels(options: ReadOptions) -> dict[str, Any]:
    """Map text keys to the labels in the table `options.labels`."""
    table = open_table([str(options.labels)], ReadOptions(encoding=options.encoding))
    key_column = find_column(table, FINGERPRINT_COLUMN)
    label_column = find_column(table, LABEL_COLUMN)
    if key_column is None or label_column is None:
        raise InputError(
            "--labels is for document files, or takes a table that `longfold suggest` wrote, with "
            f"its columns {FINGERPRINT_COLUMN} and {LABEL_COLUMN}. For a column of a table, use "
            "--label."
        )
    columns = table.read_all()
    labels = parse_label_columns(
        {label_column: columns[label_column]},
        table.has_schema,
        options.label_separator,
        options.null_value or (),
        options.classes,
    )
    entered: dict[str, Any] = {}
    for key, label in zip(map(cell_to_string, columns[key_column]), labels, strict=True):
        if label is not None and entered.setdefault(key, label) != label:
            raise InputError(f"{table.name} has rows for {key!r:.40} that disagree. Keep one.")
    return entered


def apply_entered_labels(
    texts: Ragged, labels: list[Any], entered: dict[str, Any], file_name: str
) -> list[Any]:
    """Return `labels`, overridden by `entered` in the spelling and type that `labels` use."""
    keys = make_text_keys(texts)
    if unmatched_count := len(entered.keys() - keys):
        if unmatched_count == len(entered):
            raise InputError(
                f"No row of {file_name} matches a document. Give the data, and any --text, as "
                "they were given to `longfold suggest`."
            )
        log.warning(
            f"{unmatched_count:,} rows of {file_name} match no document. Were their texts changed?"
        )
    spellings = {normalize_label(cell_to_string(label)): label for label in labels}
    entered = {
        key: spellings.get(normalize_label(cell_to_string(label)), label)
        for key, label in entered.items()
    }
    return [entered.get(key, label) for key, label in zip(keys, labels, strict=True)]
