"""Compiling kernels with Numba: without the GIL, and cached on disk where possible."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, cast

from numba import njit
from numba.core import event
from xxhash import xxh3_64_hexdigest

from longfold.system.progress import log

# Kernels fill arrays that their callers allocate, so they need neither Numba's runtime nor the
# atomic reference counts that it adds to inner loops.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_CACHE_ERRORS = OSError, EOFError, UnpicklingError
_IMPORT = re.compile(rb"\nfrom longfold\.([\w.]+) import (\([^)]*\)|.*)")
_CONSTANT = re.compile(rb"\b[A-Z][A-Z\d_]+\b")


@cache
def _has_compiled_code(path: Path) -> bool:
    return bool(re.search(rb"\nfrom (numba|longfold.system.jit)", path.read_bytes()))


@cache
def _hash_kernel_sources(path: Path) -> str:
    """Return a digest of a module and of those whose compiled code or constants it imports.

    Numba inlines both, but invalidates its cache only when the kernel's own file changes.
    """
    source = path.read_bytes()
    digests = []
    for module, names in _IMPORT.findall(source):
        imported = Path(__file__).parents[1] / f"{module.decode().replace('.', '/')}.py"
        if imported.is_file() and (_CONSTANT.search(names) or _has_compiled_code(imported)):
            digests.append(_hash_kernel_sources(imported))
    return xxh3_64_hexdigest(source + "".join(digests).encode())


def _patch_cache(disk_cache: Any) -> None:
    """Skip Numba's compiler start-up when loading, and treat an I/O error as a cache miss.

    The public `load_overload` first imports the whole compiler and SciPy, which would add half to
    the time of a short `predict`. A kernel without Numba's runtime needs neither.
    """
    load = disk_cache._load_overload
    save = disk_cache.save_overload
    flush = disk_cache.flush

    def load_overload(signature: Any, context: Any) -> Any:
        try:
            return load(signature, context)
        except _CACHE_ERRORS:
            with suppress(OSError):
                flush()

    def save_overload(signature: Any, compiled: Any) -> None:
        with suppress(*_CACHE_ERRORS):
            save(signature, compiled)

    disk_cache.load_overload = load_overload
    disk_cache.save_overload = save_overload


def compile_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls. Import what it uses by name, not as a module."""
    try:
        # Numba names its cache files after the function.
        suffix = f"_{_hash_kernel_sources(Path(function.__code__.co_filename))}"
        function.__qualname__ = function.__qualname__.removesuffix(suffix) + suffix
        compiled = njit(cache=True, **_OPTIONS)(function)
    except (OSError, RuntimeError):  # There is no source file, or no writable directory.
        return cast(Function, njit(**_OPTIONS)(function))
    with suppress(AttributeError):  # If Numba renames these attributes, its own cache still works.
        _patch_cache(compiled._cache)
        # It reads every installed package's metadata, to load Numba extensions that no kernel uses.
        compiled._compilation_chain_init_hook = lambda: None
    return cast(Function, compiled)


def compile_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call, to be inlined into them."""
    return cast(Function, njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function))


class _CompilationLogger(event.Listener):  # type: ignore[misc]
    has_logged = False

    def on_start(self, compile_event: Any) -> None:
        module = compile_event.data["dispatcher"].py_func.__module__ or ""
        if module.startswith("longfold.") and not self.has_logged:
            self.has_logged = True
            log.info("Compiling kernels for this machine: a few seconds, on the first run only.")

    def on_end(self, compile_event: Any) -> None:
        pass


event.register("numba:compile", _CompilationLogger())
