"""The options that control how data is read."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

OffsetUnit = Literal["code-points", "utf-16"]


@dataclass(frozen=True, slots=True)
class SavedOptions:
    """How a model's training data was read, so that later data is read in the same way."""

    format: str | None = None
    text: Sequence[str] | None = None
    document_id: str | None = None
    speaker: str | None = None
    order: str | None = None
    label: Sequence[str] | None = None
    label_separator: str | None = None
    null_value: Sequence[str] | None = None
    no_heading: bool = False


@dataclass(frozen=True, slots=True)
class ReadOptions(SavedOptions):
    """The reading options of the command line. An option that is not set defaults to `saved`."""

    encoding: str = "utf-8"
    no_quotes: bool = False
    sheet: str | None = None
    labels: str | None = None
    labels_key: str | None = None
    group: str | None = None
    split_by: str | None = None
    # A model's classes, or declared ones. They determine the spelling of the labels that are read.
    classes: Sequence[str | int | float | bool] = ()
    saved: SavedOptions = field(default_factory=SavedOptions)
