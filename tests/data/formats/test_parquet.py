import json
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from table_files import read_columns

from longfold.data import tables
from longfold.data.labelled import read_labelled
from longfold.data.options import ReadOptions
from longfold.data.stream import open_documents


@pytest.mark.parametrize("topics", [["a/b", "c d", None], [1, 10, 2], ["01", "1", "x"]])
def test_partitioned_parquet_keeps_partition_columns(tmp_path, topics):

    table = pa.table({"text": list("abc"), "label": topics, "year": [2024] * 3})
    pq.write_to_dataset(table, tmp_path, partition_cols=["year", "label"])
    for source in (tmp_path, tmp_path / "*" / "*" / "*.parquet"):
        columns = read_columns(source)
        assert dict(zip(columns["text"], columns["label"], strict=True)) == dict(
            zip("abc", topics, strict=True)
        )
        assert columns["year"] == [2024] * 3


def test_class_label_minus_one_is_missing(tmp_path):
    features = {"info": {"features": {"label": {"_type": "ClassLabel", "names": ["a", "b"]}}}}
    table = pa.table({"text": ["a", "b"], "label": [1, -1]})
    for metadata, labels in (({"huggingface": json.dumps(features)}, [1, None]), ({}, [1, -1])):
        pq.write_table(table.replace_schema_metadata(metadata), tmp_path / "x.parquet")
        assert read_labelled([str(tmp_path / "x.parquet")], ReadOptions()).labels == labels


@pytest.mark.parametrize(
    "text_type", [pa.string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())]
)
def test_dictionary_encoded_text_stays_within_batch_size(tmp_path, monkeypatch, text_type):
    monkeypatch.setattr(tables, "BATCH_CHARACTERS", 100_000)
    texts = ["short"] * 200 + ["word " * 2000, None] * 100
    column = pa.array(texts, text_type)
    pq.write_table(pa.table({"text": column}), tmp_path / "x.parquet")
    batches = list(open_documents([str(tmp_path / "x.parquet")], ReadOptions()).batches)
    assert max(len(batch.texts.data) for batch in batches) <= 110_000
    assert read_columns(tmp_path / "x.parquet") == {"text": texts}


def test_nanoseconds_without_pandas_are_truncated(tmp_path):
    timestamps = pa.array([1_000_001_001], pa.timestamp("ns"))
    nested = pa.StructArray.from_arrays([pa.ListArray.from_arrays([0, 1], timestamps)], ["at"])
    durations = pa.array([1001], pa.duration("ns"))
    pq.write_table(pa.table([timestamps, nested, durations], list("abc")), tmp_path / "x.parquet")
    (tmp_path / "pandas.py").write_text("raise ImportError")
    program = (
        "from longfold.data.sources import ReadOptions, open_table;"
        "print(open_table(['x.parquet'], ReadOptions()).read_all())"
    )
    output = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert output.count("datetime(1970, 1, 1, 0, 0, 1, 1)") == 2
    assert "timedelta(microseconds=1)" in output
