"""Translation of the Python parameters in the library's messages into command-line flags.

A message quotes a parameter in backticks, alone or with a literal value: `positive`,
`target='recall=0.9'`. Quoted text that is not an option of the running command is unchanged.
"""

import re
import shlex
from collections.abc import Iterable, Mapping
from typing import Any

_QUOTED_PARAMETER = re.compile(r"`(\w+)(?:=([^`]*))?`")
# `labels` is a column in Python, and --labels is a file.
_UNRELATED_PARAMETERS = {"labels"}


def get_flags_by_parameter(command_parameters: Iterable[Any]) -> dict[str, str]:
    """Map to each option's long flag both its parameter name and the flag in snake case."""
    flags = {
        parameter.name: flag
        for parameter in command_parameters
        for flag in parameter.opts
        if flag.startswith("--")
    }
    flags = {flag[2:].replace("-", "_"): flag for flag in flags.values()} | flags
    return {name: flag for name, flag in flags.items() if name not in _UNRELATED_PARAMETERS}


def replace_parameters_with_flags(message: str, flags: Mapping[str, str]) -> str:
    """Rewrite each quoted parameter that is a key of `flags` as it is typed in a shell."""

    def replace_match(match: re.Match[str]) -> str:
        name, literal = match.groups()
        if name not in flags:
            return match[0]
        if literal in (None, "True"):
            return flags[name]
        value = literal.removeprefix("'").removesuffix("'")
        return f"{flags[name]} {shlex.quote(value)}"

    return _QUOTED_PARAMETER.sub(replace_match, message)
