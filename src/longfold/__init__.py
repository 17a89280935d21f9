"""Classify documents of any length, and see the evidence."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from longfold.errors import InputError

if TYPE_CHECKING:
    from longfold.api.audit import audit
    from longfold.api.estimator import Classifier
    from longfold.api.export import export
    from longfold.api.suggest import suggest
    from longfold.api.train import train
    from longfold.model.embedder import load_encoder
    from longfold.model.explanation import Explanation
    from longfold.model.locating import LocatedPassage
    from longfold.model.model import Model, load
    from longfold.model.predictions import Predictions

__version__ = "0.3.0"
__all__ = [
    "Classifier",
    "Explanation",
    "InputError",
    "LocatedPassage",
    "Model",
    "Predictions",
    "audit",
    "export",
    "load",
    "load_encoder",
    "suggest",
    "train",
]

# Imported on first use, so that `import longfold` and `longfold --help` are instant.
_MODULES_BY_NAME = {
    "Classifier": "api.estimator",
    "Explanation": "model.explanation",
    "LocatedPassage": "model.locating",
    "Model": "model.model",
    "Predictions": "model.predictions",
    "audit": "api.audit",
    "export": "api.export",
    "load": "model.model",
    "load_encoder": "model.embedder",
    "suggest": "api.suggest",
    "train": "api.train",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module 'longfold' has no attribute {name!r}")
    return getattr(import_module(f"longfold.{_MODULES_BY_NAME[name]}"), name)


def _unpickle(*state: Any) -> "Model":
    """Pickles refer to this function by its qualified name, which must not change."""
    from longfold.model.model import restore_model

    return restore_model(*state)


def __dir__() -> list[str]:
    return __all__
