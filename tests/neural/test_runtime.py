import runpy
from functools import partial

import torch

from longfold.neural import runtime


def test_torch_thread_count_is_capped_by_longfold_threads(monkeypatch):
    requested = []
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr(torch, "set_num_threads", requested.append)
    monkeypatch.setattr("os.register_at_fork", lambda **_: None, raising=False)
    for threads in ("3", "100"):
        monkeypatch.setenv("LONGFOLD_THREADS", threads)
        runpy.run_path(runtime.__file__)
    assert requested == [3]


def test_disable_tf32_restores_previous_precision(request):
    backends = torch.backends
    operations = backends.cudnn.rnn, backends.cudnn.conv, backends.cuda.matmul
    previous = ["tf32", "ieee", "tf32"]
    for operation, precision in zip(operations, previous, strict=True):
        request.addfinalizer(
            partial(setattr, operation, "fp32_precision", operation.fp32_precision)
        )
        operation.fp32_precision = precision
    with runtime._disable_tf32():
        assert [operation.fp32_precision for operation in operations] == ["ieee"] * 3
    assert [operation.fp32_precision for operation in operations] == previous
