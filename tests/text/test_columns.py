from datetime import date

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from longfold import InputError
from longfold.text.columns import as_texts, decode_text


def decode_all(column):
    texts = as_texts(column)
    return [decode_text(texts, row) for row in range(len(texts))]


def test_as_texts_number_or_date_among_strings_is_formatted():
    column = pd.Series(["a", 500, date(2024, 3, 1), pd.NaT])
    assert decode_all(column) == ["a", "500", "2024-03-01", ""]


@pytest.mark.parametrize(("column", "message"), [([1, 2], "all are numbers"), (["a", {}], "row 2")])
def test_as_texts_invalid_value_raises(column, message):
    with pytest.raises(InputError, match=message):
        as_texts(column)


@pytest.mark.parametrize("make_table", [pa.table, pl.DataFrame, pd.DataFrame])
def test_as_texts_one_column_table_is_its_column(make_table):
    assert decode_all(make_table({"text": ["a", "b"]})) == ["a", "b"]


def test_as_texts_one_column_dataset_is_its_column():
    dataset = pytest.importorskip("datasets").Dataset.from_dict({"text": ["a", "b"]})
    assert decode_all(dataset) == ["a", "b"]
