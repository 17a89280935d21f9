import json

import pandas as pd
import pytest
from table_files import COLUMNS, read_columns, read_corpus

from longfold import InputError
from longfold.data.options import SavedOptions


def test_fasttext_without_labels_keeps_empty_lines(tmp_path, caplog):
    caplog.set_level("INFO")
    columns = read_columns(tmp_path / "x.txt", "one\n\ntwo\n", saved=SavedOptions("fasttext"))
    assert columns["text"] == ["one", "", "two"]
    assert "Each line" in caplog.text


@pytest.mark.parametrize("name", ["x.json", "x.jsonl"])
@pytest.mark.parametrize(
    "content", ['[{"text": "a"},\n{"text": "b"}]', '{"text": "a"}\n{"text": "b"}']
)
def test_json_and_json_lines_are_read_under_either_suffix(tmp_path, name, content):
    assert read_columns(tmp_path / name, content) == {"text": ["a", "b"]}


def test_fasttext_with_several_labels_gives_lists(tmp_path):
    assert read_corpus(tmp_path / "x.txt", "__label__a x\n__label__a __label__b y")[1] == [
        ["a"],
        ["a", "b"],
    ]


@pytest.mark.parametrize("line", ["__label__a, __label__b y", "__label__a,__label__b y"])
def test_fasttext_commas_between_labels_are_dropped(tmp_path, line):
    assert read_corpus(tmp_path / "x.txt", line) == (["y"], [["a", "b"]])


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("orient", ["columns", "index", "split", "table", "records"])
def test_pandas_json_orientations_are_equal(tmp_path, orient, indent):
    content = pd.DataFrame(COLUMNS).to_json(orient=orient, indent=indent)
    assert read_columns(tmp_path / "x.json", content).items() >= COLUMNS.items()


@pytest.mark.parametrize(
    "document",
    [
        {"count": 2, "tickets": [{"text": "a"}, {"text": "b"}], "errors": []},
        {"tickets": [{"text": "a"}, {"text": "b"}]},
        {"data": {"items": [{"text": "a"}, {"text": "b"}], "total": 2}},
        {"text": ["a", "b"], "id": [1, 2]},
        {"first": {"text": "a"}, "second": {"text": "b"}},
    ],
)
def test_json_object_of_rows_is_unwrapped(tmp_path, document):
    assert read_columns(tmp_path / "x.json", json.dumps(document))["text"] == ["a", "b"]


def test_json_object_with_text_is_one_row(tmp_path):
    document = {"text": "a b", "segments": [{"text": "a"}, {"text": "b"}]}
    assert read_columns(tmp_path / "x.json", json.dumps(document))["text"] == ["a b"]


def test_json_object_with_two_lists_raises_with_keys(tmp_path):
    document = {"train": [{"text": "a"}], "test": [{"text": "b"}]}
    with pytest.raises(InputError, match="single JSON object with the keys 'train', 'test'"):
        read_columns(tmp_path / "x.json", json.dumps(document))


def test_json_over_limit_raises_before_parsing(tmp_path, monkeypatch):
    monkeypatch.setattr("longfold.system.limits.MAX_DOCUMENT_FILE_BYTES", 100)
    with pytest.raises(InputError, match=r"x\.json is over the limit"):
        read_columns(tmp_path / "x.json", "[" + "invalid\n" * 20)
    assert len(read_columns(tmp_path / "x.json", '{"text": "a"}\n' * 20)["text"]) == 20


def test_label_studio_tasks_are_flattened(tmp_path):
    def annotate(*choices, **fields):
        return {"result": [{"from_name": "label", "value": {"choices": choices}}], **fields}

    annotations = [[annotate("x"), annotate("y", was_cancelled=True)], [annotate("x", "y")], []]
    tasks = [{"data": {"text": "a"}, "annotations": items} for items in annotations]
    assert read_corpus(tmp_path / "x.json", json.dumps(tasks))[1] == [["x"], ["x", "y"], None]


@pytest.mark.parametrize(
    "turn",
    [
        {"role": "user", "content": [{"type": "text", "text": "Hi"}, {"type": "image_url"}]},
        {"role": "user", "parts": [{"text": "Hi"}]},
        {"role": "user", "text": None, "content": "Hi"},
    ],
)
def test_chat_parts_and_tool_calls_give_their_text(tmp_path, turn):
    row = {"text": [turn, {"role": "assistant", "tool_calls": [{"id": 1}]}], "label": "x"}
    assert read_corpus(tmp_path / "x.jsonl", json.dumps(row))[0] == ["user: Hi"]
