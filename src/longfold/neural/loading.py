"""Loading a pretrained checkpoint with transformers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers

from longfold.encoders.hub import make_load_error
from longfold.encoders.spec import (
    EncoderSpec,
    get_dropout_fields,
    make_not_an_encoder_error,
    read_encoder_spec,
)
from longfold.encoders.window_tokenizer import WindowTokenizer
from longfold.errors import InputError
from longfold.neural.encoder import TorchEncoder
from longfold.settings.parts import EncoderSettings


def _hide_progress_bar(factory: Any, arguments: Any, options: dict[str, Any]) -> Any:
    return factory(*arguments, **options | {"disable": True})


@contextmanager
def _load_quietly(name: str) -> Iterator[None]:
    """Hide transformers' progress bar and its list of unused weights, and wrap its errors."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    previous_hook = transformers.logging.set_tqdm_hook(_hide_progress_bar)
    try:
        yield
    except Exception as cause:  # JSON, pickle and safetensors each raise their own types.
        raise make_load_error(name, cause) from None
    finally:
        transformers.logging.set_verbosity(verbosity)
        transformers.logging.set_tqdm_hook(previous_hook)


def _load_tokenizer(settings: EncoderSettings, spec: EncoderSpec) -> WindowTokenizer:
    if window_tokenizer := WindowTokenizer.from_spec(settings, spec):
        return window_tokenizer
    with _load_quietly(spec.name):
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            spec.directory, trust_remote_code=False
        )
    has_vocabulary = len(tokenizer) > len(tokenizer.all_special_ids)
    if not (has_vocabulary and hasattr(tokenizer, "backend_tokenizer")):
        raise make_not_an_encoder_error(spec.name)
    return WindowTokenizer.from_tokenizer(settings, tokenizer.backend_tokenizer, spec)


@torch.inference_mode()
def _is_bidirectional(model: Any) -> bool:
    """Return whether the first token depends on the last. A config may not reveal a decoder."""
    first, second = model(input_ids=torch.tensor([[5, 6, 7], [5, 6, 8]]))[0][:, 0]
    return not torch.allclose(first, second, rtol=0, atol=1e-6)


def load_torch_encoder(
    settings: EncoderSettings, tuning_dropout: float | None = None
) -> tuple[TorchEncoder, WindowTokenizer]:
    """Return the encoder that `settings` names, and its tokenizer.

    With `tuning_dropout`, it is prepared for fine-tuning: it has that dropout and no projection.
    """
    spec, overrides = read_encoder_spec(settings), dict[str, Any]()
    if tuning_dropout is not None:
        spec = spec.for_fine_tuning()
        overrides = dict.fromkeys(get_dropout_fields(spec.config), tuning_dropout)
    with _load_quietly(spec.name):
        # Given a directory, transformers contacts neither the hub nor its conversion service.
        model, report = transformers.AutoModel.from_pretrained(
            spec.directory,
            dtype=torch.float32,
            output_loading_info=True,
            trust_remote_code=False,
            **overrides,
        )
        missing_keys = list(report["missing_keys"])
        is_usable = all("pooler" in key for key in missing_keys) and _is_bidirectional(model)
    if not is_usable:
        raise make_not_an_encoder_error(spec.name)
    has_pooler = getattr(model, "pooler", None) is not None and not missing_keys
    if spec.pooling == "pooler" and not has_pooler:
        raise InputError(f"{spec.name} has no trained pooler. Set pooling=mean or pooling=cls.")
    encoder = TorchEncoder(model, spec.pooling, spec.projection_layers, spec.projection_weights)
    return encoder.eval(), _load_tokenizer(settings, spec)
