"""Models saved by earlier releases: format 1 in `tests/saved`, and format 2 in its `format-2`.

A failure means that a hash, a tokenizer or the format changed, and users' models with it.
"""

import json
from pathlib import Path

import numpy as np
import pytest

import longfold
from longfold.model.migration import FORMAT_VERSION, migrate_saved_model
from longfold.model.serialization import load_model_files

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "saved"
FORMAT_2_DIRECTORY = FORMAT_1_DIRECTORY / "format-2"


def read_cases():
    """Return the directory, the input texts and the expected results of each saved model."""
    first, second = (
        json.loads((directory / "expected.json").read_text("utf-8"))
        for directory in (FORMAT_1_DIRECTORY, FORMAT_2_DIRECTORY)
    )
    cases = []
    for name, probabilities in first["probabilities"].items():
        expected = first["decisions"][name] | {"probabilities": probabilities}
        directory = FORMAT_1_DIRECTORY / name
        cases.append(pytest.param(directory, first["texts"], expected, id=f"1-{name}"))
    for name, expected in second["models"].items():
        directory = FORMAT_2_DIRECTORY / name
        cases.append(pytest.param(directory, second["texts"], expected, id=f"2-{name}"))
    return cases


def assert_same_results(model, texts, expected):
    predictions, probabilities = model.predictions(texts), np.array(expected["probabilities"])
    tolerance = 2e-2 if model.recipe.settings().get("precision") == "int8" else 1e-3
    leading_columns = predictions.probabilities[:, : probabilities.shape[1]]
    np.testing.assert_allclose(leading_columns, probabilities, rtol=tolerance, atol=1e-12)
    if isinstance(expected["labels"][0], float):
        assert predictions.labels == pytest.approx(expected["labels"], rel=tolerance)
    else:
        assert predictions.labels == expected["labels"]
    assert predictions.confidence == pytest.approx(expected["confidence"], rel=tolerance)
    ratings = expected["expected_rating"]
    assert predictions.expected_rating == (ratings and pytest.approx(ratings, rel=tolerance))
    if "unfamiliar" in expected:
        assert predictions.unfamiliar.tolist() == expected["unfamiliar"]


@pytest.mark.parametrize(("directory", "texts", "expected"), read_cases())
def test_load_old_format_gives_same_results_also_after_saving(directory, texts, expected, tmp_path):
    model = longfold.load(directory)
    assert_same_results(model, texts, expected)
    model.save(tmp_path)
    assert load_model_files(tmp_path)[0]["format"] == FORMAT_VERSION
    assert_same_results(longfold.load(tmp_path), texts, expected)


@pytest.mark.parametrize(
    "directory", [pytest.param(case.values[0], id=case.id) for case in read_cases()]
)
def test_migrate_saved_model_old_format_takes_no_setting_from_current_defaults(directory):
    """If this fails, a new setting needs its value for old models in `migration.py`."""
    manifest, _ = migrate_saved_model(*load_model_files(directory))
    settings = longfold.load(directory).recipe.settings()
    assert manifest["recipe"]["settings"].keys() == settings.keys()
