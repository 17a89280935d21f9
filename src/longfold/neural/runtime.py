"""Running PyTorch modules: devices, precision, random state and batched inference."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from threading import Lock
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from longfold.errors import InputError
from longfold.neural.network import HierarchicalNetwork
from longfold.neural.sequences import Sequences
from longfold.ragged import Array, Ragged, split_into_batches
from longfold.system.threads import get_thread_count

_AGGREGATOR_BATCH_SIZE = 1 << 14  # segment vectors
_GPU_BATCH_FACTOR = 16  # Small batches would leave a GPU waiting for kernel launches.
_MIN_AVX512_BFLOAT16_WEIGHTS = 400_000  # embeddings excluded
_seed_lock, _tf32_lock = Lock(), Lock()

# PyTorch's default ignores a container's CPU quota. A lower count, as from OMP_NUM_THREADS, stays.
if get_thread_count() < torch.get_num_threads():
    torch.set_num_threads(get_thread_count())
if hasattr(os, "register_at_fork"):  # A child would deadlock on its parent's OpenMP threads.
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


def select_device(name: str | None) -> torch.device:
    """Return the named device, or by default CUDA if it is available."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError):
        raise InputError(f"This machine has no device {name!r}. Try cpu or cuda.") from None
    return device


def scale_batch_tokens(max_tokens: int, device: torch.device) -> int:
    """Return the tokens in one forward pass on `device`, given the limit for a CPU."""
    return max_tokens if device.type == "cpu" else _GPU_BATCH_FACTOR * max_tokens


def is_bfloat16_faster(module: nn.Module, device: torch.device) -> bool:
    """Return whether `device` has bfloat16 in hardware, and `module` gains from it.

    With AVX-512 alone, a small module spends more on conversions than it saves on products.
    """
    if device.type != "cpu":
        return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    layers = [layer for layer in module.modules() if isinstance(layer, nn.Linear | nn.RNNBase)]
    weight_count = sum(weight.numel() for layer in layers for weight in layer.parameters())
    features = torch.cpu.get_capabilities()
    is_large = weight_count >= _MIN_AVX512_BFLOAT16_WEIGHTS
    return bool(features.get("amx_bf16") or (features.get("avx512_bf16") and is_large))


@contextmanager
def use_seed(seed: int) -> Iterator[None]:
    """Seed PyTorch's global generator within the block, and restore its state afterwards."""
    with _seed_lock, torch.random.fork_rng(range(torch.cuda.device_count())):
        torch.manual_seed(seed)
        yield


def preserve_random_state() -> AbstractContextManager[None]:
    """Restore the generator after building a module, whose initialization draws from it."""
    context: AbstractContextManager[None] = torch.random.fork_rng(devices=[])
    return context


@contextmanager
def convert_out_of_memory() -> Iterator[None]:
    """Raise `MemoryError` in place of the `RuntimeError` that PyTorch uses for it."""
    try:
        yield
    except RuntimeError as error:
        if isinstance(error, torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error):
            raise MemoryError(str(error)) from error
        raise


def disable_cudnn_attention(device: torch.device) -> AbstractContextManager[Any]:
    """cuDNN's attention builds a plan for every new batch shape, and ours keep changing."""
    backends = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    return sdpa_kernel(backends) if device.type == "cuda" else nullcontext()


@contextmanager
def _disable_tf32() -> Iterator[None]:
    """TF32 rounds to ten bits, which makes float32 scores depend on the batch.

    cuDNN uses it by default. The older `allow_tf32` flags raise an error in a program that has
    set `fp32_precision`.
    """
    cudnn: Any = torch.backends.cudnn
    operations = cudnn.rnn, cudnn.conv, torch.backends.cuda.matmul
    with _tf32_lock:
        changed = [operation for operation in operations if operation.fp32_precision == "tf32"]
        for operation in changed:
            operation.fp32_precision = "ieee"
        try:
            yield
        finally:
            for operation in changed:
                operation.fp32_precision = "tf32"


class BatchedEncoder:
    """Inference for a module that maps `Sequences` to rows of `width`, in bounded batches."""

    def __init__(
        self,
        module: nn.Module,
        width: int,
        device: torch.device,
        max_tokens: int,
        bfloat16: bool = False,
    ) -> None:
        self.module, self.width, self.device = module.to(device).eval(), width, device
        self.max_tokens, self._bfloat16 = scale_batch_tokens(max_tokens, device), bfloat16

    @torch.inference_mode()
    def _run_batch(self, sequences: Ragged) -> Tensor:
        precision: AbstractContextManager[Any] = nullcontext()
        if self.device.type == "cuda":
            precision = (
                torch.autocast("cuda", torch.bfloat16) if self._bfloat16 else _disable_tf32()
            )
        with precision:
            output: Tensor = self.module(Sequences.from_ragged(sequences, self.device))
        return output.float()

    def iterate_outputs(self, sequences: Ragged) -> Iterator[Tensor]:
        """Yield the module's output for consecutive batches, without waiting for the device."""
        if len(sequences):
            for rows in split_into_batches(sequences.offsets, self.max_tokens):
                yield self._run_batch(sequences.get_slice(rows))

    def __call__(self, sequences: Ragged) -> Array:
        no_rows = torch.zeros(0, self.width, device=self.device)
        return torch.cat([no_rows, *self.iterate_outputs(sequences)]).cpu().numpy()


class BatchedAggregator:
    """Inference for a network's aggregator and classifier, always in float32."""

    def __init__(self, network: HierarchicalNetwork, width: int, device: torch.device) -> None:
        self.network = network.to(device).eval()
        self._aggregate = BatchedEncoder(network.aggregator, width, device, _AGGREGATOR_BATCH_SIZE)

    @torch.inference_mode()
    def __call__(self, documents: Ragged) -> tuple[Array, Array]:
        """Return the documents' vectors and logits, given their segments' vectors."""
        no_rows = torch.zeros(0, self._aggregate.width, device=self._aggregate.device)
        vectors = torch.cat([no_rows, *self._aggregate.iterate_outputs(documents)])
        return vectors.cpu().numpy(), self.network.classifier(vectors).cpu().numpy()
