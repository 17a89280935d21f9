"""Export of a model to ONNX Runtime, with a check that it agrees with the source model."""

import math
import textwrap
import time
from dataclasses import dataclass, replace
from os import PathLike

import numpy as np

from longfold.engines.backends import resolve_device
from longfold.engines.registry import restore_engine
from longfold.errors import InputError
from longfold.model.model import Model
from longfold.model.predictions import Predictions
from longfold.model.serialization import check_model_directory
from longfold.ragged import Array, Ragged
from longfold.system import cache
from longfold.system.paths import expand_path
from longfold.text.columns import Column, as_texts

_TOLERANCE = 1e-3  # for the largest difference in any probability
_INT8_TOLERANCE = 0.2  # for the mean over documents of their largest difference
_SYNTHETIC_WORD_COUNTS = [1, 3, 10, 30, 100, 300] * 5 + [3000]
_SYNTHETIC_VOCABULARY = (
    "the a of and to in is was not very but with for it we they this that good bad great poor "
    "never always time work people money court state study price service story game team market "
    "system patient order problem report water love hate said made found new old best worst. "
    "again, why? 2024 café"
)


@dataclass(frozen=True, slots=True)
class ExportReport:
    """How an exported model compares with its source, on this machine.

    Attributes:
        documents: The number of texts compared.
        same_predictions: The fraction of them that got the same prediction.
        largest_gap: The largest difference in any probability.
        speed_up: The source's prediction time divided by the exported model's.
    """

    documents: int
    same_predictions: float
    largest_gap: float
    speed_up: float


def _make_synthetic_texts() -> Ragged:
    rng = np.random.default_rng(0)
    words = _SYNTHETIC_VOCABULARY.split()
    texts = (" ".join(rng.choice(words, count)) for count in _SYNTHETIC_WORD_COUNTS)
    # Short lines give the longest text hundreds of segments.
    return as_texts([textwrap.fill(text, 50) for text in texts])


def _time_predictions(model: Model, texts: Ragged) -> tuple[Predictions, float]:
    with cache.disable_cache():
        model.predict(texts.get_slice(slice(0, 2)))
        start_time = time.perf_counter()
        return model.predictions(texts), time.perf_counter() - start_time


def _is_same_prediction(expected: object, actual: object) -> bool:
    if isinstance(expected, float) and isinstance(actual, float):
        return math.isclose(expected, actual, rel_tol=_TOLERANCE)
    return expected == actual


def _compare_models(source: Model, exported: Model, texts: Ragged, int8: bool) -> ExportReport:
    """Raise `InputError` if the probabilities differ by more than the tolerance."""
    expected, source_seconds = _time_predictions(source, texts)
    try:
        actual, exported_seconds = _time_predictions(exported, texts)
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise InputError(f"The exported model fails, so nothing was written: {error}") from None
    differences = np.abs(expected.probabilities - actual.probabilities).max(axis=1)
    if not (differences.mean() <= _INT8_TOLERANCE if int8 else differences.max() <= _TOLERANCE):
        raise InputError(
            f"The exported model differs from its source by up to {differences.max():.3f} in "
            f"probability, so nothing was written.{' Leave out `int8`.' if int8 else ''}"
        )
    agreement = float(np.mean(list(map(_is_same_prediction, expected.labels, actual.labels))))
    speed_up = source_seconds / exported_seconds
    return ExportReport(len(texts), agreement, float(differences.max()), speed_up)


def _restore_on_cpu(model: Model, arrays: dict[str, Array]) -> Model:
    engine = restore_engine(model.recipe, model.task.get_engine_task(), arrays, "cpu")
    return replace(model, engine=engine, device="cpu")


def export(
    model: Model, folder: str | PathLike[str], *, int8: bool = False, check: Column | None = None
) -> ExportReport:
    """Write a model that `load` runs on ONNX Runtime, without torch or transformers.

    If it disagrees with its source, this raises `InputError` and writes nothing.

    Args:
        model: The source model.
        folder: The directory to write.
        int8: Store the large weights in eight bits, at some cost in accuracy.
        check: Texts to compare the two models on, besides synthetic texts of many lengths.

    Returns:
        An `ExportReport` for `check`, or without it for the synthetic texts.
    """
    check_model_directory(expand_path(folder))
    check_texts = None if check is None else as_texts(check)
    if check_texts is not None and not len(check_texts):
        raise InputError("`check` has no texts.")
    if model.recipe.has_network and resolve_device(model.device) != "cpu":
        # On a GPU the source runs in bfloat16, which is less exact than the tolerance.
        model = _restore_on_cpu(model, model.engine.state_dict())
    exported = _restore_on_cpu(model, model.engine.export_state_dict(int8))
    report = _compare_models(model, exported, _make_synthetic_texts(), int8)
    if check_texts is not None:
        report = _compare_models(model, exported, check_texts, int8)
    exported.save(folder)
    return report
