"""Restore the Hive partition columns of paths such as `reviews/label=good/part-0.parquet`.

`pyarrow.dataset` would read the values `01` and `1` as one integer, merging two classes.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from longfold.data.tables import Batch, Table

_NULL = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")


def _parse_partition(path: Path) -> dict[str, str | None]:
    directories = takewhile(lambda parent: "=" in parent.name[1:], path.absolute().parents)
    pairs = (directory.name.split("=", 1) for directory in reversed(list(directories)))
    return {unquote(key): None if value == _NULL else unquote(value) for key, value in pairs}


def _add_columns(table: Table, partition: dict[str, Any], integer_names: set[str]) -> Table:
    values = {name: value for name, value in partition.items() if name not in table.columns}
    schema = table.schema
    for name, value in values.items():
        if not table.has_schema:
            values[name] = value or ""
        elif name in integer_names:
            values[name] = int(value) if value else None
        if schema is not None:
            import pyarrow as pa

            schema = schema.append(pa.field(name, "int64" if name in integer_names else "string"))

    def iter_batches() -> Iterator[Batch]:
        for batch in table.iter_batches():
            row_count = len(batch[table.columns[0]])
            yield batch | {name: [value] * row_count for name, value in values.items()}

    columns = [*table.columns, *values]
    return replace(table, columns=columns, iter_batches=iter_batches, schema=schema)


def add_partition_columns(tables: Sequence[Table], paths: Sequence[Path]) -> list[Table]:
    """In a format with a schema, a column whose values are all integers has that type."""
    partitions = list(map(_parse_partition, paths))
    integer_names = {
        name
        for name in partitions[0]
        if all(_INTEGER.fullmatch(partition.get(name) or "0") for partition in partitions)
    }
    pairs = zip(tables, partitions, strict=True)
    return [_add_columns(table, partition, integer_names) for table, partition in pairs]
