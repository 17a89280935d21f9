"""The classes that the user declared, with a description of each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from longfold.errors import InputError, format_values
from longfold.ragged import Ragged
from longfold.tasks.labels import Label, find_class_index, parse_labels
from longfold.text.columns import as_list, as_texts, is_missing

Classes = Sequence[Label] | Mapping[Any, str]


def _parse_description(label: Label, description: Any) -> str:
    if is_missing(description) or description == "":
        return str(label).replace("_", " ")
    if not isinstance(description, str):
        raise InputError(f"The description of {label!r} must be text, but is {description!r:.60}.")
    return description


@dataclass(frozen=True, slots=True)
class ClassDescriptions:
    labels: list[Label]
    descriptions: list[str]  # The default is the class's name.

    @classmethod
    def from_classes(cls, classes: Classes | None) -> Self | None:
        if classes is None:
            return None
        if isinstance(classes, Mapping):
            labels = parse_labels(list(classes))
            descriptions = list(classes.values())
        else:
            labels = parse_labels(as_list(classes, "classes"))
            descriptions = [""] * len(labels)
        if any(label is None or isinstance(label, list) for label in labels):
            raise InputError(
                f"Each class needs one name, but `classes` is {format_values(labels)}."
            )
        return cls(labels, list(map(_parse_description, labels, descriptions)))

    def get_texts(self, classes: Sequence[Label]) -> Ragged:
        """Return the descriptions in the order of `classes`."""
        indices = [find_class_index(label, self.labels) or 0 for label in classes]
        return as_texts([self.descriptions[index] for index in indices])
