import pytest

from longfold.system import cache


@pytest.fixture(autouse=True)
def _use_empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LONGFOLD_CACHE", str(tmp_path / "cache"))


def test_write_entries_over_limit_evicts_least_recently_used(monkeypatch):
    monkeypatch.setenv("LONGFOLD_CACHE_GB", "0.001")
    keys = [bytes([number]) for number in range(30)]
    for key in keys:
        cache.write_entries({key: key * 100_000})
        cache.read_entries(keys[:1])
    entries = cache.read_entries(keys)
    assert (keys[0] in entries, keys[1] in entries, entries[keys[-1]]) == (
        True,
        False,
        keys[-1] * 100_000,
    )
    assert cache.get_path().stat().st_size <= 1_000_000


def test_read_entries_corrupt_value_or_file_is_a_miss(caplog):
    cache.write_entries({b"key": b"precious"})
    cache.get_path().write_bytes(cache.get_path().read_bytes().replace(b"precious", b"spurious"))
    assert cache.read_entries([b"key"]) == {}
    cache.get_path().write_text("not a database at all")
    cache.write_entries({b"key": b"precious"})
    assert cache.read_entries([b"key"]) == {}
    assert "without the cache" in caplog.text


def test_cache_file_is_private_and_can_be_cleared_or_disabled(cli, monkeypatch):
    cache.write_entries({b"key": b"value"})
    assert not cache.get_path().stat().st_mode & 0o077
    assert "0.00 of 4 GB" in cli("cache", "--clear").out
    monkeypatch.setenv("LONGFOLD_CACHE_GB", "0")
    cache.write_entries({b"key": b"value"})
    assert not cache.get_path().exists()
