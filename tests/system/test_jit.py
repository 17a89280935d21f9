import errno
import shutil
import subprocess
import sys
from pathlib import Path

import numba
from numba.core import caching

import longfold
from longfold.system.jit import compile_kernel

KERNEL_MODULE = """
from longfold.system.jit import compile_kernel
from longfold.text.inlined import (
    get_constant,
)
from longfold.text.unrelated import describe

@compile_kernel
def get_value():
    return get_constant()

print(get_value(), sum(get_value.stats.cache_hits.values()))
"""
INLINED_MODULE = """
from longfold.system.jit import compile_inline
from longfold.text.constants import VALUE

@compile_inline
def get_constant():
    return VALUE
"""


def test_compile_kernel_without_writable_cache_compiles(monkeypatch):
    monkeypatch.setattr(caching.CacheImpl, "_locator_classes", [])
    assert compile_kernel(lambda number: number + 1)(1) == 2


def test_compile_kernel_with_corrupt_or_full_cache_recompiles(tmp_path, monkeypatch):
    def double(number):
        return 2 * number

    def raise_enospc(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    compile_kernel(double)(1)
    for path in tmp_path.rglob("*.nb?"):
        path.write_bytes(path.read_bytes()[:30])
    recompiled, loaded = compile_kernel(double), compile_kernel(double)
    assert (recompiled(2), loaded(3), sum(loaded.stats.cache_hits.values())) == (4, 6, 1)
    monkeypatch.setattr(caching.IndexDataCacheFile, "save", raise_enospc)
    assert compile_kernel(double)(0.5) == 1


def test_compile_kernel_recompiles_only_when_inlined_source_changes(tmp_path):
    source = Path(longfold.__file__).parent
    package = shutil.copytree(source, tmp_path / "longfold", ignore=lambda *_: ["__pycache__"])
    (package / "text/kernel.py").write_text(KERNEL_MODULE)
    (package / "text/inlined.py").write_text(INLINED_MODULE)
    command = [sys.executable, "-B", "-c", "import longfold.text.kernel"]
    for step, (value, cache_hits) in enumerate([("1", "0"), ("1", "1"), ("2", "0")]):
        (package / "text/constants.py").write_text(f"VALUE = {value}")
        (package / "text/unrelated.py").write_text(f"describe = {step}")
        output = subprocess.check_output(command, cwd=tmp_path, text=True)
        assert output.split() == [value, cache_hits]


def test_compile_kernel_without_private_numba_names_uses_public_cache(tmp_path, monkeypatch):
    def triple(number):
        return 3 * number

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("longfold.system.jit._patch_cache", lambda cache: cache.removed_name)
    first, second = compile_kernel(triple), compile_kernel(triple)
    assert (first(1), second(2), sum(second.stats.cache_hits.values())) == (3, 6, 1)
