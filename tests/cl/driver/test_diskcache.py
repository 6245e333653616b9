import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from primlib.runtime.diskcache import SMALLEST, DiskCache


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PRIMLIB_CACHE_DIR", str(tmp_path))


def test_entries_last_in_a_versioned_folder(tmp_path):
    DiskCache("things-v1").store("a", b"one")
    DiskCache("things-v1").store("b", b"")
    assert [DiskCache("things-v1").load(key) for key in "abc"] == [b"one", b"", None]
    assert [path.parent.name for path in tmp_path.glob("*/*")] == ["things-v1"] * 2


def test_the_default_folder_is_the_users(tmp_path, monkeypatch):
    monkeypatch.setenv("PRIMLIB_CACHE_DIR", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert DiskCache("things-v1").folder.parent == tmp_path / "primlib"


def test_every_truncation_and_changed_byte_is_a_miss():
    cache = DiskCache("things-v1")
    cache.store("a", b"payload")
    [path] = cache.folder.iterdir()
    whole = path.read_bytes()
    for place in range(len(whole)):
        for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]):
            path.write_bytes(damaged)
            assert cache.load("a") is None


def test_an_entry_under_another_name_is_a_miss():
    cache = DiskCache("things-v1")
    cache.store("a", b"payload")
    cache._path("a").rename(cache._path("b"))
    assert cache.load("b") is None


def test_a_folder_that_cannot_be_made_is_a_miss(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("PRIMLIB_CACHE_DIR", str(tmp_path / "file" / "cache"))
    DiskCache("things-v1").store("a", b"payload")
    assert DiskCache("things-v1").load("a") is None


def test_a_full_disk_is_a_miss_and_leaves_nothing(monkeypatch):
    def open_on_a_full_disk(path, mode):
        if "w" in mode:
            path.touch()
        return open("/dev/full" if "w" in mode else path, mode)

    monkeypatch.setattr(Path, "open", open_on_a_full_disk)
    cache = DiskCache("things-v1")
    cache.store("a", b"payload")
    assert cache.load("a") is None and not list(cache.folder.iterdir())


def test_an_entry_of_version_1_loads():
    cache, name = DiskCache("things-v1"), hashlib.sha256(b"a").hexdigest()
    cache.folder.mkdir()
    (cache.folder / name).write_bytes(hashlib.sha256(f"{name}payload".encode()).digest() + b"payload")
    assert cache.load("a") == b"payload"


def test_the_least_recently_used_entries_go_first():
    cache = DiskCache("things-v1", limit=3 * SMALLEST)
    for age, key in enumerate("abc"):
        cache.store(key, b"payload")
        os.utime(cache._path(key), (age, age))
    cache.load("a")
    cache.store("d", b"payload")
    assert [key for key in "abcd" if cache.load(key)] == ["a", "c", "d"]


def test_a_reader_never_sees_a_partly_written_entry():
    payloads = [bytes([number]) * 200_000 for number in range(4)]
    DiskCache("things-v1").store("a", payloads[0])

    def work(payload):
        cache = DiskCache("things-v1")
        return [cache.store("a", payload) or cache.load("a") in payloads for _ in range(25)]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, payloads)) == [[True] * 25] * 4


def test_a_file_that_is_larger_than_the_cache_is_not_read(tmp_path, monkeypatch):
    cache = DiskCache("things-v1", limit=SMALLEST)
    cache.store("a", b"one")
    os.truncate(*cache.folder.iterdir(), SMALLEST + 1)
    monkeypatch.delattr(Path, "read_bytes")
    assert cache.load("a") is None
