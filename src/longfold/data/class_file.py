"""Parse `--classes`: a list of names, or a table of labels and their descriptions."""

from typing import Any

from longfold.data.columns import find_column
from longfold.data.options import ReadOptions
from longfold.data.sources import open_table
from longfold.data.tables import DEFAULT_LABEL_COLUMNS
from longfold.errors import InputError, format_values
from longfold.system.paths import expand_path

_MAX_FILE_NAME_LENGTH = 255


def _strip_cell(cell: Any) -> Any:
    return cell.strip() if isinstance(cell, str) else cell


def read_classes(value: str, encoding: str) -> list[Any] | dict[Any, Any]:
    """Return the class names, or a description for each. A value without a comma is a path."""
    if "," in value and not expand_path(value[:_MAX_FILE_NAME_LENGTH]).is_file():
        return [name.strip() for name in value.split(",")]
    if not expand_path(value).is_file():
        raise InputError(
            f"--classes needs two or more names with commas between them, or a file; {value!r:.60} "
            "is neither."
        )
    table = open_table([value], ReadOptions(encoding=encoding))
    label_column = find_column(table, *DEFAULT_LABEL_COLUMNS, "class", "name")
    description_column = find_column(table, "description")
    if label_column is None or (description_column is None and len(table.columns) > 1):
        raise InputError(
            f"A file of classes is a table with the columns label and description, but "
            f"{table.name} has {format_values(table.columns)}."
        )
    columns = table.read_all()
    labels = list(map(_strip_cell, columns[label_column]))
    if description_column is None or len(set(map(str, labels))) < len(labels):
        return [label for label in labels if label != ""]  # Training rejects duplicates.
    return dict(zip(labels, map(_strip_cell, columns[description_column]), strict=True))
