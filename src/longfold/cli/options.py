"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from longfold.data.options import OffsetUnit
from longfold.errors import InputError

Data = Annotated[
    list[str],
    Argument(metavar="DATA", help="Tables, documents, directories, patterns, or - for stdin."),
]
ModelDirectory = Annotated[
    Path, Argument(metavar="MODEL", help="A directory made by `longfold train`.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Seed = Annotated[int, Option(metavar="N", help="The same seed gives the same model.")]
Metric = Annotated[
    str | None, Option(metavar="NAME", help="Tune decisions for accuracy, macro_f1 or micro_f1.")
]
Encoder = Annotated[
    str | None, Option(metavar="NAME_OR_PATH", help="A pretrained, BERT-like encoder.")
]
Paper = Annotated[bool, Option("--paper", help="Use the published settings, not our defaults.")]
Device = Annotated[
    str | None, Option(metavar="NAME", help="cpu, cuda, cuda:1, ... By default CUDA, if present.")
]
Report = Annotated[
    Path | None, Option(metavar="FILE.html", help="Write a page of results and evidence as well.")
]
Threshold = Annotated[
    float | None, Option(metavar="P", help="Predict the --positive class from this probability.")
]
Positive = Annotated[
    str | None, Option(metavar="CLASS", help="The class that a threshold or target is for.")
]
MinConfidence = Annotated[float | None, Option(metavar="P", help="Abstain below this confidence.")]
SpanColumn = Annotated[
    str | None, Option("--spans", metavar="COLUMN", help="The column of annotated spans.")
]
SpanOffsets = Annotated[
    OffsetUnit | None, Option(help="What span offsets count, if the file leaves it ambiguous.")
]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a setting; see `longfold recipes NAME`."),
]


def parse_settings(pairs: list[str] | None, encoder: str | None = None) -> dict[str, str]:
    settings = {}
    for pair in pairs or []:
        key, equals, value = pair.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, but got {pair!r}.")
        settings[key.strip()] = value.strip()
    return settings if encoder is None else settings | {"encoder": encoder}
