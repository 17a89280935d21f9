"""One document's explanation in the terminal, and as JSON."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from textwrap import shorten
from typing import Any

from longfold.data.documents.extracted import join_problems
from longfold.model.explanation import Explanation
from longfold.reporting.terminal import print_line, print_table

_MAX_PASSAGE_CHARS = 400

type Record = dict[str, Any]


def build_explanation_record(
    explanation: Explanation | None, problem: str | None, page_starts: list[int] | None
) -> Record:
    """Return the JSON of an explanation. It is None if `problem` made the file unreadable."""
    if explanation is None:
        lists: Record = {"passages": [], "words": [], "candidates": []}
        return {"problem": problem, "prediction": None, "confidence": None} | lists
    # The deep copy of `dataclasses.asdict` would take longer than the explanation.
    passages = list(map(vars, explanation.passages))
    if page_starts:
        passages = [each | {"page": bisect_right(page_starts, each["start"])} for each in passages]
    return vars(explanation) | {
        "passages": passages,
        "words": list(map(vars, explanation.words)),
        "candidates": list(map(vars, explanation.candidates)),
        "problem": join_problems([problem, explanation.problem]),
    }


def _select_strongest(items: Sequence[Record], sign: int, count: int) -> list[Record]:
    ranked = sorted(items, key=lambda item: -sign * item["weight"])
    return [item for item in ranked[:count] if sign * item["weight"] > 0]


def _get_weight_format(items: Sequence[Record], min_decimals: int) -> str:
    """Show two digits of the largest weight, since a score's units may be small."""
    magnitude = max((abs(item["weight"]) for item in items), default=0) or 1
    return f"+.{max(min_decimals, 1 - math.floor(math.log10(magnitude)))}f"


def _print_passages(record: Record, count: int) -> None:
    passages = _select_strongest(record["passages"], 1, count)
    passages += reversed(_select_strongest(record["passages"], -1, count))
    weight_format = _get_weight_format(passages, 3)
    rows = [
        [
            format(passage["weight"], weight_format),
            f"page {passage['page']}" if "page" in passage else f"{passage['start']:,}",
            shorten(passage["text"], _MAX_PASSAGE_CHARS),
        ]
        for passage in passages
    ]
    headers = ["Weight", "At", f"Passages for (+) and against (-) {record['label']}"]
    print_table(headers, rows, text_column=2)


def print_explanation(
    name: object, explanation: Explanation | None, record: Record, passage_count: int
) -> None:
    """Print `passage_count` passages for and against the label, and twice as many words."""
    if explanation is None or explanation.confidence is None:
        print_line(f"Document {name}: no prediction, because {record['problem']}.")
        return
    print_line(f"Document {name}: {explanation.verdict()}")
    if record["problem"]:
        print_line(f"Problem: {record['problem']}.")
    if explanation.escalated:
        print_line("The first stage had low confidence, so the second stage scored it too.")
    if explanation.passages:
        _print_passages(record, passage_count)
    else:
        print_line("It has no words, so it gets the class priors.")
    weight_format = _get_weight_format(record["words"], 2)
    for sign, direction in ((1, "for"), (-1, "against")):
        if words := _select_strongest(record["words"], sign, 2 * passage_count):
            entries = (f"{word['text']} {word['weight']:{weight_format}}" for word in words)
            print_line(f"Words {direction}: {', '.join(entries)}")
