import pytest
from table_files import COLUMNS, REVIEWS, ROWS, format_rows, read_columns

from longfold import InputError
from longfold.data.options import SavedOptions


@pytest.mark.parametrize(
    "above",
    [
        "Tickets\n",
        "Tickets,,\n,,\n",
        "Tickets,,2024-01-01\n",
        "Exported by:,Ann\nRows:,6\n\n",
        '"Late" and lost parcels; a report for the board of directors\n',
        "# Exported for Ann,Bob,Cy,Di\n",
        "Tickets,Ann,2024-01-01\n",
    ],
)
@pytest.mark.parametrize("name", ["x.csv", "x.txt"])
def test_header_under_titles_is_found(tmp_path, name, above):
    assert read_columns(tmp_path / name, above + "id,review,topic\n" + format_rows()) == COLUMNS


def test_unnamed_and_duplicate_columns_get_unique_names(tmp_path):
    content = ",text,note,note,,\n" + "0,a,b,c,,\n" * 200 + "1,d,e,f,late,\n"
    columns = read_columns(tmp_path / "x.csv", content)
    assert {name: cells[-1] for name, cells in columns.items()} == {
        "column_1": "1",
        "text": "d",
        "note_1": "e",
        "note_2": "f",
        "column_5": "late",
    }


def test_missing_header_requires_no_heading_option(tmp_path):
    with pytest.raises(InputError, match=r"looks like data.*--no-heading"):
        read_columns(tmp_path / "x.tsv", format_rows("\t"))
    saved = SavedOptions(no_heading=True)
    assert read_columns(tmp_path / "x.tsv", no_heading=True)["column_2"] == REVIEWS
    assert read_columns(tmp_path / "x.tsv", saved=saved)["column_2"] == REVIEWS
    assert (
        read_columns(tmp_path / "x.csv", "id,review,topic\n" + format_rows(), saved=saved)
        == COLUMNS
    )


@pytest.mark.parametrize("has_import_ids", [True, False])
def test_survey_header_rows_are_skipped(tmp_path, has_import_ids):
    header = "ResponseId,StartDate,Q1,Q2\nResponse ID,Start Date,What went wrong?,Which area?\n"
    import_ids = ",".join(['"{""ImportId"":""x""}"'] * 4) + "\n"
    body = format_rows(rows=[[f"R_{row[0]}", "2024-03-01", *row[1:]] for row in ROWS])
    columns = read_columns(tmp_path / "x.csv", header + import_ids * has_import_ids + body)
    assert (columns["Q1"], columns["Q2"]) == (COLUMNS["review"], COLUMNS["topic"])
