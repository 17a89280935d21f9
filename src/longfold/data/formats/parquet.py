"""Read Parquet, keeping the columns in Arrow buffers."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from longfold.data import tables
from longfold.data.formats.input_file import InputFile
from longfold.data.options import ReadOptions
from longfold.data.tables import Batch, Table
from longfold.errors import InputError
from longfold.ragged import lengths_to_offsets, split_into_batches
from longfold.system import limits

_PAGE_HEADER_BYTES = 1 << 14  # an allowance; headers may hold statistics


@contextmanager
def _open_file(file: InputFile, read_dictionary: list[str] | None = None) -> Iterator[Any]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    source = pa.BufferReader(file.piped_content) if file.is_pipe else file.path
    try:
        with pq.ParquetFile(
            source, pre_buffer=False, buffer_size=1 << 20, read_dictionary=read_dictionary
        ) as parquet:
            yield parquet
    except (pa.ArrowException, OSError) as error:
        detail = str(error).partition("\n")[0]
        raise InputError(f"{file.name} cannot be read as Parquet: {detail}") from None


def _find_class_label_columns(schema: Any) -> list[str]:
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return [
            name
            for name, feature in features.items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        ]
    return []


def _is_dictionary_encoded(chunk: Any) -> bool:
    """Return whether a chunk holds only indices to strings, which could overflow a batch."""
    if chunk.physical_type != "BYTE_ARRAY" or not chunk.has_dictionary_page:
        return False
    dictionary_bytes = chunk.data_page_offset - chunk.dictionary_page_offset
    index_bytes = chunk.total_compressed_size - dictionary_bytes
    max_string_bytes = chunk.total_uncompressed_size - index_bytes
    return bool(
        index_bytes <= 4 * chunk.num_values + _PAGE_HEADER_BYTES
        and max_string_bytes * min(chunk.num_values, tables.BATCH_ROWS)
        > 4 * tables.BATCH_CHARACTERS
    )


def _decode_dictionaries(batch: Any, schema: Any) -> Iterator[Any]:
    """Cast `batch` to `schema`, in slices whose dictionary columns have a bounded decoded size."""
    import pyarrow as pa
    import pyarrow.compute as pc

    row_bytes = np.zeros(len(batch), np.int64)
    for column in batch.columns:
        if pa.types.is_dictionary(column.type):
            lengths = pc.binary_length(column.dictionary).take(column.indices)
            # Unlike `fill_null` and `to_numpy`, these calls do not import pandas.
            valid_rows = np.from_dlpack(pc.indices_nonzero(lengths.is_valid())).astype(int)
            row_bytes[valid_rows] += np.from_dlpack(lengths.drop_null()).astype(int)
    # Arrow cannot cast a dictionary to a view type directly.
    plain_types = {"string_view": pa.large_string(), "binary_view": pa.large_binary()}
    plain = pa.schema(
        [item.with_type(plain_types.get(str(item.type), item.type)) for item in schema]
    )
    for rows in split_into_batches(lengths_to_offsets(row_bytes), tables.BATCH_CHARACTERS):
        yield batch[rows].cast(plain).cast(schema)


def open_parquet(file: InputFile, format_name: str, options: ReadOptions) -> Table:
    with _open_file(file) as parquet:
        schema = parquet.schema_arrow
        groups = list(map(parquet.metadata.row_group, range(parquet.num_row_groups)))
    row_bytes = max(
        (group.total_byte_size // max(group.num_rows, 1) for group in groups), default=0
    )
    if row_bytes > limits.MAX_DOCUMENT_BYTES:
        raise limits.make_size_error(f"A row of {file.name}", limits.MAX_DOCUMENT_BYTES)
    batch_size = min(tables.BATCH_CHARACTERS // (row_bytes + 1) + 1, tables.BATCH_ROWS)
    # The metadata counts a repeated string once, so `batch_size` does not bound these columns.
    chunks = (group.column(index) for group in groups for index in range(group.num_columns))
    paths = {chunk.path_in_schema for chunk in chunks if _is_dictionary_encoded(chunk)}
    encoded = [name for name in schema.names if name in paths]

    def iter_batches() -> Iterator[Batch]:
        with _open_file(file, encoded) as parquet:
            for batch in parquet.iter_batches(batch_size):
                for part in _decode_dictionaries(batch, schema) if encoded else [batch]:
                    yield dict(zip(part.column_names, part.columns, strict=True))

    return Table(
        file.name,
        schema.names,
        iter_batches,
        has_schema=True,
        format=format_name,
        schema=schema,
        class_label_columns=_find_class_label_columns(schema),
    )
