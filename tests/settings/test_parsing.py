import pytest

from longfold import InputError
from longfold.settings.parsing import parse_duration
from longfold.settings.parts import ReducerSettings


@pytest.mark.parametrize("duration", ["90", 90, "90s", "1.5m", "1m30s", "1.5 minutes", "0.025h"])
def test_parse_duration_common_forms_give_seconds(duration):
    assert parse_duration(duration) == 90


@pytest.mark.parametrize("duration", ["", "soon", "0m", "-5", "1h30", "10ms", "nan"])
def test_parse_duration_invalid_or_ambiguous_raises(duration):
    with pytest.raises(InputError, match="budget"):
        parse_duration(duration)


def test_with_settings_strings_get_their_field_types():
    values = {"width": "8", "filter_widths": "1,3", "shortcut": "True", "dropout": "0.5"}
    expected = ReducerSettings(width=8, filter_widths=(1, 3), shortcut=True, dropout=0.5)
    assert ReducerSettings().with_settings(values) == expected


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("width", "1.5", "a whole number"),
        ("dropout", "nan", "from 0 to 0.99"),
        ("filter_widths", "0,1", "from 1 to 64"),
        ("readout", "first", "'max', 'mean'"),
    ],
)
def test_with_settings_invalid_value_names_setting_and_expectation(name, value, expected):
    with pytest.raises(InputError, match=f"{name} takes .*{expected}.*not '{value}'"):
        ReducerSettings().with_settings({name: value})
