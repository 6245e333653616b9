import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from primlib.cl.diskcache import SMALLEST, DiskCache


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PRIMLIB_CACHE_DIR", str(tmp_path))


def test_entries_last_in_a_versioned_folder(tmp_path):
    DiskCache().store("a", b"one")
    DiskCache().store("b", b"")
    assert [DiskCache().load(key) for key in "abc"] == [b"one", b"", None]
    assert [path.parent.name for path in tmp_path.glob("*/*")] == ["programs-v1"] * 2


def test_the_default_folder_is_the_users(tmp_path, monkeypatch):
    monkeypatch.setenv("PRIMLIB_CACHE_DIR", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert DiskCache().folder.parent == tmp_path / "primlib"


def test_every_truncation_and_changed_byte_is_a_miss():
    cache = DiskCache()
    cache.store("a", b"payload")
    [path] = cache.folder.iterdir()
    whole = path.read_bytes()
    for place in range(len(whole)):
        for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]):
            path.write_bytes(damaged)
            assert cache.load("a") is None


def test_an_entry_under_another_name_is_a_miss():
    cache = DiskCache()
    cache.store("a", b"payload")
    cache._path("a").rename(cache._path("b"))
    assert cache.load("b") is None


def test_a_folder_that_cannot_be_made_is_a_miss(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("PRIMLIB_CACHE_DIR", str(tmp_path / "file" / "cache"))
    DiskCache().store("a", b"payload")
    assert DiskCache().load("a") is None


def test_the_least_recently_used_entries_go_first():
    cache = DiskCache(limit=3 * SMALLEST)
    for age, key in enumerate("abc"):
        cache.store(key, b"payload")
        os.utime(cache._path(key), (age, age))
    cache.load("a")
    cache.store("d", b"payload")
    assert [key for key in "abcd" if cache.load(key)] == ["a", "c", "d"]


def test_a_reader_never_sees_a_partly_written_entry():
    payloads = [bytes([number]) * 200_000 for number in range(4)]
    DiskCache().store("a", payloads[0])

    def work(payload):
        cache = DiskCache()
        return [cache.store("a", payload) or cache.load("a") in payloads for _ in range(25)]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, payloads)) == [[True] * 25] * 4
