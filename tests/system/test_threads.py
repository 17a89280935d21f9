import threading

import pytest

from longfold.system.threads import parallel_map, run_in_background, run_serially


def test_parallel_map_in_serial_mode_uses_calling_thread(monkeypatch):
    monkeypatch.setenv("LONGFOLD_THREADS", "2")

    def get_thread_ids():
        return set(parallel_map(lambda _: threading.get_ident(), range(4)))

    with run_serially(True):
        assert get_thread_ids() == {threading.get_ident()}
    assert threading.get_ident() not in get_thread_ids()


def test_parallel_map_nested_in_full_pool_starts_no_threads(monkeypatch):
    monkeypatch.setenv("LONGFOLD_THREADS", "2")

    def is_serial(_):
        inner_ids = parallel_map(lambda _: threading.get_ident(), range(4))
        return set(inner_ids) == {threading.get_ident()}

    assert all(parallel_map(is_serial, range(2)))


@pytest.mark.parametrize("thread_count", [1, 2])
def test_run_in_background_uses_another_thread_if_allowed(monkeypatch, thread_count):
    monkeypatch.setenv("LONGFOLD_THREADS", str(thread_count))
    with run_in_background(threading.get_ident) as get_thread_id:
        assert len({get_thread_id(), threading.get_ident()}) == thread_count
