"""Declaring settings as dataclass fields, and parsing their values from strings."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from datetime import timedelta
from typing import Any, Self

from longfold.errors import InputError, format_values

_TYPE_NAMES = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    tuple: "numbers: 1,2,3",
}


def define_field(default: Any, description: str, parse: Callable[[Any], Any]) -> Any:
    """Declare a setting. For a bad value, `parse` raises `ValueError` with what it expects."""
    return field(default=default, metadata={"description": description, "parse": parse})


def _convert(value_type: type, text: str) -> Any:
    if value_type is bool:
        return {"true": True, "false": False}[text.lower()]
    if value_type is tuple:
        return tuple(map(int, re.split("[,+]", text.strip("[](),"))))
    return value_type(text)


def define_setting(default: Any, description: str, minimum: float = 0, maximum: float = 1e9) -> Any:
    """Declare a setting of the type of `default`. The inclusive bounds apply to numbers."""
    value_type = type(default)

    def parse(value: Any) -> Any:
        try:
            parsed = _convert(value_type, str(value))
        except (KeyError, ValueError):
            raise ValueError(_TYPE_NAMES[value_type]) from None
        numbers = parsed if value_type is tuple else [parsed]
        if value_type is not str and not all(minimum <= number <= maximum for number in numbers):
            raise ValueError(f"values from {minimum:g} to {maximum:g}")
        return parsed

    return define_field(default, description, parse)


def define_choice(description: str, *choices: str) -> Any:
    """Declare a setting that is one of `choices`, by default the first."""

    def parse(value: Any) -> str:
        if str(value) not in choices:
            raise ValueError(format_values(choices))
        return str(value)

    return define_field(choices[0], f"{description}: {', '.join(choices)}", parse)


def define_reducer(description: str) -> Any:
    """Declare a setting that is a built-in reducer's name or a custom reducer class."""
    return define_field(
        "mean", description, lambda value: value if isinstance(value, type) else str(value)
    )


def get_custom_reducer_name(reducer: type) -> str:
    """Return the name under which a custom reducer class is saved."""
    return f"own.{reducer.__name__}"


def parse_duration(duration: object) -> float:
    """Return the seconds in a number, a `timedelta` or a string such as `90s` or `1h30m`."""
    text = str(duration.total_seconds() if isinstance(duration, timedelta) else duration)
    number = r"(\d+\.?\d*)\s*"
    pattern = rf"(?:{number}h[a-z]*\s*)?(?:{number}m(?:in[a-z]*)?\s*)?(?:{number}(?:s[a-z]*)?)?"
    match = re.fullmatch(pattern, text.strip().lower())
    hours, minutes, seconds = map(float, match.groups(0)) if match else (0, 0, 0)
    is_ambiguous = hours and re.search(r"h\D*\d+$", text)  # `1h30` has no unit for the 30.
    if is_ambiguous or not (total := 3600 * hours + 60 * minutes + seconds):
        raise InputError(f"`budget` is {duration!r}; give a duration such as 90s, 10m or 1h30m.")
    return total


@dataclass(frozen=True)
class Settings:
    """The configuration of one part of a model. Each field is a setting."""

    def get_names(self) -> set[str]:
        return set(vars(self))

    def with_settings(self, values: Mapping[str, Any]) -> Self:
        """Return a copy with `values`, each parsed and validated by its field."""
        parsers = {entry.name: entry.metadata["parse"] for entry in fields(self)}
        parsed = {}
        for name, value in values.items():
            try:
                parsed[name] = parsers[name](value)
            except InputError:
                raise
            except ValueError as expected:
                raise InputError(f"The setting {name} takes {expected}, not {value!r}.") from None
        return replace(self, **parsed)
