"""Request and response schemas, and the handlers that map a batch of requests to JSON bodies."""

from itertools import islice
from typing import Any

from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import to_json

from longfold.model.explanation import Explanation
from longfold.model.locating import LocatedPassage
from longfold.model.model import Model
from longfold.model.predictions import EMPTY_TEXT_PROBLEM
from longfold.system import limits
from longfold.text.columns import as_list


class TextsRequest(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")
    texts: list[str] = Field(fail_fast=True)


class PredictRequest(TextsRequest):
    scores: bool = Field(False, description="Add each class's probability.")
    top: int | None = Field(None, ge=1, le=100, description="Add this many top classes.")


class ExplainRequest(TextsRequest):
    label: str | int | float | bool | None = Field(None, description="Explain this class.")


class LocateRequest(TextsRequest):
    label: str | int | float | bool | None = Field(None, description="Locate this label.")
    top: int = Field(1, ge=1, le=100, description="The passages for each text and label.")


class RankedClass(BaseModel):
    label: Any
    score: float


class PredictionRow(BaseModel):
    prediction: Any = Field(description="A label or a list of them; null for no answer.")
    confidence: float | None
    expected_rating: float | None = None
    problem: str | None = Field(description="Why the text is unfamiliar, or that it is empty.")
    scores: dict[str, float] | None = None
    top: list[RankedClass] | None = None


class PredictResponse(BaseModel):
    predictions: list[PredictionRow]


class ExplainResponse(BaseModel):
    explanations: list[Explanation]


class LocateResponse(BaseModel):
    passages: list[LocatedPassage]


def predict_batch(model: Model, requests: list[PredictRequest]) -> list[bytes]:
    if any(request.scores for request in requests):
        limits.check_dense_classes(len(model.task.classes), "`scores`, though not for `top`")
    predictions = model.predictions([text for request in requests for text in request.texts])
    columns = predictions.columns()
    values = (as_list(column, "cells") for column in columns.values())
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*values, strict=True)]
    max_top = max(request.top or 0 for request in requests)
    rankings = predictions.top(max_top) if max_top else []
    row_requests = (request for request in requests for _ in request.texts)
    for index, (row, request) in enumerate(zip(rows, row_requests, strict=True)):
        if request.top:
            row["top"] = [{"label": c, "score": p} for c, p in rankings[index][: request.top]]
        if request.scores:
            probabilities = predictions.probabilities[index].tolist()
            scores = zip(map(str, model.classes), probabilities, strict=True)
            row["scores"] = None if row["problem"] == EMPTY_TEXT_PROBLEM else dict(scores)
    remaining = iter(rows)
    return [to_json({"predictions": list(islice(remaining, len(r.texts)))}) for r in requests]


def explain_batch(model: Model, requests: list[ExplainRequest]) -> list[bytes]:
    return [
        to_json({"explanations": [model.explain(text, request.label) for text in request.texts]})
        for request in requests
    ]


def locate_batch(model: Model, requests: list[LocateRequest]) -> list[bytes]:
    return [to_json({"passages": model.locate(r.texts, r.label, top=r.top)}) for r in requests]
