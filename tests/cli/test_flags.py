import logging

import pytest
import typer

from longfold.cli.app import app
from longfold.cli.flags import get_flags_by_parameter, replace_parameters_with_flags
from longfold.errors import InputError


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("`positive` requires `target='recall=0.9'`.", "--positive requires --target recall=0.9."),
        ("`positive='a b'`", "--positive 'a b'"),
        ("`split_by` and `seed=-1`", "--split-by and --seed -1"),
        ("`ordinal=True`", "--ordinal"),
        ("`budget=TIME`, `valid=...`", "--budget TIME, --valid ..."),
        ("`labels`, `fast`, `top=3` and `longfold recipes`", None),
    ],
)
def test_replace_parameters_rewrites_only_options_of_the_command(message, expected):
    flags = get_flags_by_parameter(typer.main.get_group(app).commands["train"].params)
    assert replace_parameters_with_flags(message, flags) == (expected or message)


def test_cli_errors_and_warnings_name_flags(cli, monkeypatch):
    def fail_loading(*_, **__):
        logging.getLogger("longfold").warning("Check `min_confidence`.")
        raise InputError("`threshold=2` is too large.")

    monkeypatch.setattr("longfold.model.model.load", fail_loading)
    result = cli("predict", "model", "data.csv")
    assert result.err == "Check --min-confidence.\nError: --threshold 2 is too large.\n"
    assert result.status == 2
