import pytest
from table_files import read_corpus

from longfold import InputError
from longfold.data.labelled import read_labelled
from longfold.data.options import ReadOptions, SavedOptions


def test_unambiguous_columns_are_selected_by_content(tmp_path):
    content = "id,review,stars\n1,a very good film,5\n2,truly not my thing,1\n3,I want it again,5\n"
    assert read_corpus(tmp_path / "x.csv", content)[1] == ["5", "1", "5"]


def test_several_text_columns_are_joined(tmp_path):
    content = "title,body,label\nHi,there,x\n,alone,y\n"
    assert read_corpus(tmp_path / "x.csv", content, text=["title,body"])[0] == [
        "Hi\nthere",
        "alone",
    ]


def test_unique_scores_are_selected_and_ids_are_not(write_csv):
    scores = [f"{number / 7:.5f}" for number in range(100_001)]
    rows = {"row": range(len(scores)), "text": ["a"] * len(scores)}
    path = write_csv("x.csv", **rows, user_id=rows["row"][::-1], score=scores)
    assert read_labelled([str(path)], ReadOptions()).labels[1:3] == scores[1:3]
    with pytest.raises(InputError, match="--label"):
        read_labelled([str(write_csv("x.csv", row=[1, 2], text=["a", "b"]))], ReadOptions())


@pytest.mark.parametrize(
    ("names", "notice"),
    [
        (["body", "text"], "'body' as the text, as in training"),
        (["other", "text"], "'text' as the text, since there is no 'body'"),
    ],
)
def test_selected_text_column_is_logged(write_csv, caplog, names, notice):
    caplog.set_level("INFO")
    path = write_csv("x.csv", **dict.fromkeys(names, ("n/a", "n/a")), label=["a", "b"])
    read_labelled([str(path)], ReadOptions(saved=SavedOptions(text=["body"])))
    assert notice in caplog.text
