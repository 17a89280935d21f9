"""The choice of a pretrained encoder's backend and precision, which no other module makes.

| device | backend | precision `auto` |
| --- | --- | --- |
| CPU, with a BERT-family encoder and ONNX Runtime | onnx | int8 if frozen and accurate |
| CUDA | torch | bfloat16 |
| any other case | torch | float32 |

PyTorch is imported only when it is selected, since that takes seconds.
"""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from shutil import which
from typing import TYPE_CHECKING

from longfold.encoders.onnx.backend import OnnxBackend, is_int8_suitable
from longfold.encoders.onnx.checkpoint import can_build_graph, read_checkpoint
from longfold.encoders.onnx.runtime import (
    EncoderGraph,
    is_onnx_runtime_installed,
    require_onnx_runtime,
)
from longfold.encoders.pretrained import (
    BackendName,
    EncoderBackend,
    EncoderRuntime,
    PretrainedEncoder,
)
from longfold.encoders.spec import read_encoder_spec
from longfold.encoders.vector_cache import CachedEncoder
from longfold.encoders.weights import EncoderWeights
from longfold.encoders.window_tokenizer import WindowTokenizer
from longfold.engines.protocols import require_cpu
from longfold.errors import InputError, require_extra
from longfold.ragged import Array
from longfold.settings.parts import EncoderSettings

if TYPE_CHECKING:
    from longfold.neural.encoder import TorchEncoder

_GPU_DRIVERS = "/dev/nvidiactl", "/dev/kfd", "/dev/dxg"  # NVIDIA, AMD, and any under WSL


def is_torch_installed() -> bool:
    return all(map(find_spec, ("torch", "transformers", "accelerate")))


def resolve_device(device: str | None, precision: str = "auto") -> str:
    """Return `device`, or by default CUDA if it is available and `precision` allows it."""
    if precision == "int8":
        require_cpu(device, "An int8 encoder")
        return "cpu"
    if device is None:
        may_have_gpu = which("nvidia-smi") or any(Path(path).exists() for path in _GPU_DRIVERS)
        if not (may_have_gpu and is_torch_installed()):
            return "cpu"
    if device == "cpu":
        return device
    with require_extra("neural"):
        from longfold.neural.runtime import select_device
    return str(select_device(device))


def require_encoder_backend(settings: EncoderSettings, device: str | None) -> None:
    """Raise `InputError` if no installed backend could run an encoder with `settings`."""
    if settings.precision == "int8":
        require_onnx_runtime("The setting precision=int8")
    elif not is_torch_installed():
        require_onnx_runtime("Without PyTorch, a pretrained encoder")
    resolve_device(device, settings.precision)


def select_backend(weights: EncoderWeights, precision: str, device: str | None) -> BackendName:
    """Return the backend for `weights`, or raise `InputError` if none supports `precision`."""
    is_cpu = resolve_device(device, precision) == "cpu"
    if is_cpu and is_onnx_runtime_installed() and can_build_graph(weights):
        return "onnx"
    if precision == "int8":
        raise InputError(
            "Only BERT, DistilBERT, RoBERTa and XLM-R encoders run in int8. "
            "Omit the setting precision=int8."
        )
    return "torch"


def _assemble_encoder(
    tokenizer: WindowTokenizer, backend: EncoderBackend, runtime: EncoderRuntime, device: str
) -> PretrainedEncoder:
    """Add the vector cache on a CPU. An accelerator encodes faster than the cache is read."""
    if device != "cpu" or not runtime.digest:
        return PretrainedEncoder(tokenizer, backend, backend, runtime)
    namespace = f"{runtime.digest}/{runtime.backend}/{runtime.precision}".encode()
    return PretrainedEncoder(tokenizer, CachedEncoder(backend, namespace), backend, runtime)


def _start_backend(
    tokenizer: WindowTokenizer,
    weights: EncoderWeights,
    runtime: EncoderRuntime,
    device: str | None,
    allow_int8: bool = False,
    module: "TorchEncoder | None" = None,
) -> PretrainedEncoder:
    """Run `weights` on the selected backend, and update `runtime` to say which that is."""
    requested = tokenizer.settings.precision
    require_encoder_backend(tokenizer.settings, device)
    device = resolve_device(device, requested)
    backend: EncoderBackend
    if (name := select_backend(weights, requested, device)) == "onnx":
        is_auto = allow_int8 and requested == "auto"
        int8 = is_int8_suitable(weights, tokenizer) if is_auto else requested == "int8"
        backend = OnnxBackend.from_weights(weights, int8)
        precision = "int8" if int8 else "float32"
    else:
        with require_extra("neural"):
            from longfold.neural.backend import TorchBackend
        backend = TorchBackend(module or weights, tokenizer, device)
        precision = "bfloat16" if requested == "auto" and device.startswith("cuda") else "float32"
    runtime = replace(runtime, backend=name, precision=precision)
    return _assemble_encoder(tokenizer, backend, runtime, device)


def create_encoder(
    tokenizer: WindowTokenizer,
    weights: EncoderWeights,
    device: str | None,
    is_tuned: bool = False,
    module: "TorchEncoder | None" = None,
) -> PretrainedEncoder:
    """Return a frozen encoder for `weights`. PyTorch reuses `module`, if given, which has them.

    An encoder that `is_tuned` is quantized only if the settings say `precision=int8`.
    """
    digest = "" if weights.pooling == "tokens" else weights.compute_digest()
    runtime = EncoderRuntime("torch", "float32", digest)
    return _start_backend(tokenizer, weights, runtime, device, not is_tuned, module)


def load_pretrained_encoder(settings: EncoderSettings, device: str | None) -> PretrainedEncoder:
    """Load the encoder that `settings` names, without PyTorch where that is possible."""
    require_encoder_backend(settings, device)
    if resolve_device(device, settings.precision) == "cpu" and is_onnx_runtime_installed():
        spec = read_encoder_spec(settings)
        if (weights := read_checkpoint(spec)) and (
            tokenizer := WindowTokenizer.from_spec(settings, spec)
        ):
            return create_encoder(tokenizer, weights, device)
    with require_extra("neural"):
        from longfold.neural.loading import load_torch_encoder
        from longfold.neural.runtime import preserve_random_state
    with preserve_random_state():
        module, tokenizer = load_torch_encoder(settings)
    return create_encoder(tokenizer, module.to_weights(), device, module=module)


def restore_encoder(
    settings: EncoderSettings, arrays: dict[str, Array], device: str | None
) -> PretrainedEncoder:
    """Rebuild an encoder from its `state_dict()` or `export_state_dict()`."""
    runtime = EncoderRuntime.from_state_dict(arrays)
    tokenizer = WindowTokenizer.from_state_dict(settings, arrays)
    if not runtime.is_graph:
        return _start_backend(tokenizer, EncoderWeights.from_state_dict(arrays), runtime, device)
    require_cpu(device, "A model that was exported, or trained in int8,")
    backend = OnnxBackend(EncoderGraph.from_state_dict(arrays))
    return _assemble_encoder(tokenizer, backend, runtime, "cpu")
