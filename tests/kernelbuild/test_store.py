import errno
import logging
import os
import resource
import signal
import stat

import numpy as np
import pytest

from plait.kernelbuild.store import EntryKind, Store, Usage, default_store

CONTENT = bytes(range(40))


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "cache")


def entries(store):
    return sorted(path for path in store.folder.rglob("*") if path.is_file())


def test_parts_come_back_end_to_end_in_an_aligned_block(store):
    parts = [b"head", np.arange(300_000.0).reshape(-1, 3), np.empty((0, 3)), np.array(True)]
    store.write(EntryKind.PLANS, "key", parts)
    block = store.read(EntryKind.PLANS, "key")
    assert block.tobytes() == b"head" + parts[1].tobytes() + b"\x01"
    assert block.ctypes.data % 64 == 0


def test_kinds_and_keys_are_kept_apart_whatever_their_text(store):
    keys = ["a", "../../a", "a\0", "\ud800", "a" * 5000, ""]
    for number, key in enumerate(keys):
        store.write(EntryKind.KERNELS, key, [bytes([number])])
    assert [store.read(EntryKind.KERNELS, key)[0] for key in keys] == list(range(len(keys)))
    assert store.read(EntryKind.TUNING, "a") is None
    assert {path.parent for path in entries(store)} == {store.folder / "kernels"}


def test_every_truncation_extension_and_bit_flip_is_a_miss(store):
    store.write(EntryKind.KERNELS, "key", [CONTENT])
    (path,) = entries(store)
    good = path.read_bytes()
    flips = ((int.from_bytes(good) ^ 1 << bit).to_bytes(len(good)) for bit in range(8 * len(good)))
    for damaged in (*(good[:end] for end in range(len(good))), good + b"\0", *flips):
        path.write_bytes(damaged)
        assert store.read(EntryKind.KERNELS, "key") is None
    store.write(EntryKind.KERNELS, "key", [CONTENT])
    assert store.read(EntryKind.KERNELS, "key").tobytes() == CONTENT


def test_an_entry_under_another_name_is_a_miss(store):
    for key in "ab":
        store.write(EntryKind.KERNELS, key, [key.encode()])
    first, second = entries(store)
    first.replace(second)
    assert [store.read(EntryKind.KERNELS, key) for key in "ab"] == [None, None]


def test_the_entries_used_longest_ago_are_evicted(tmp_path):
    store = Store(tmp_path, limit=3500)
    for age, key in enumerate("abc"):
        before = set(entries(store))
        store.write(EntryKind.PLANS, key, [bytes(1000)])
        (path,) = set(entries(store)) - before
        os.utime(path, (age, age))
    store.read(EntryKind.PLANS, "a")
    store.write(EntryKind.PLANS, "d", [bytes(1000)])
    store.write(EntryKind.PLANS, "too large", [bytes(4000)])
    kept = [key for key in (*"abcd", "too large") if store.read(EntryKind.PLANS, key) is not None]
    assert kept == ["a", "c", "d"]


def test_an_abandoned_draft_is_removed_and_a_recent_one_is_not(store):
    store.write(EntryKind.PLANS, "key", [CONTENT])
    old, recent = (store.folder / "plans" / f"{x * 32}.{x * 16}.draft" for x in "01")
    old.touch(), recent.touch()
    os.utime(old, (0, 0))
    Store(store.folder).write(EntryKind.PLANS, "key", [CONTENT])
    assert (old.exists(), recent.exists()) == (False, True)


def test_what_is_written_is_private_to_the_user(store):
    mask = os.umask(0)
    try:
        store.write(EntryKind.KERNELS, "key", [CONTENT])
    finally:
        os.umask(mask)
    paths = [store.folder, *store.folder.rglob("*")]
    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o700, 0o700, 0o600]


@pytest.mark.parametrize("exposed", [".", "kernels"])
def test_a_folder_that_others_can_write_is_not_used(store, exposed, caplog):
    store.write(EntryKind.KERNELS, "key", [CONTENT])
    (store.folder / exposed).chmod(0o777)
    assert store.read(EntryKind.KERNELS, "key") is None
    store.write(EntryKind.KERNELS, "another", [CONTENT])
    assert len(entries(store)) == 1
    assert "can be written by other users" in store.info().problem
    assert [record.levelno for record in caplog.records] == [logging.WARNING]


def test_an_entry_that_others_can_write_is_a_miss(store):
    store.write(EntryKind.KERNELS, "key", [CONTENT])
    entries(store)[0].chmod(0o666)
    assert store.read(EntryKind.KERNELS, "key") is None


def test_a_folder_of_another_user_is_not_used(store, monkeypatch):
    store.write(EntryKind.KERNELS, "key", [CONTENT])
    monkeypatch.setattr(os, "geteuid", lambda: store.folder.stat().st_uid + 1)
    assert store.read(EntryKind.KERNELS, "key") is None
    assert "belongs to another user" in store.info().problem


def test_a_read_only_disk_still_serves_what_it_has(store, monkeypatch, caplog):
    def refuse(*arguments, **keywords):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    store.write(EntryKind.KERNELS, "old", [CONTENT])
    for name in ("open", "utime", "unlink"):  # permissions would not stop root
        monkeypatch.setattr(os, name, refuse)
    for key in ("new", "newer"):
        store.write(EntryKind.KERNELS, key, [CONTENT])
    assert store.read(EntryKind.KERNELS, "old").tobytes() == CONTENT
    assert store.read(EntryKind.KERNELS, "new") is None
    assert caplog.text.count("Read-only file system") == 1


def test_a_write_that_runs_out_of_room_leaves_the_old_entry_and_no_draft(store):
    store.write(EntryKind.PLANS, "key", [CONTENT])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        store.write(EntryKind.PLANS, "key", [bytes(2 << 20)])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert store.read(EntryKind.PLANS, "key").tobytes() == CONTENT
    assert len(entries(store)) == 1


def test_a_folder_that_cannot_exist_is_an_empty_cache(tmp_path):
    (tmp_path / "file").touch()
    store = Store(tmp_path / "file" / "cache")
    store.write(EntryKind.KERNELS, "key", [CONTENT])
    assert store.read(EntryKind.KERNELS, "key") is None
    assert store.clear() == Usage(0, 0)


def test_clear_removes_what_info_counts_and_nothing_else(store):
    for kind in EntryKind:
        store.write(kind, "key", [CONTENT])
    size = entries(store)[0].stat().st_size
    foreign = [store.folder / "kernels" / "mine.entry", store.folder / "notes.txt"]
    for path in foreign:
        path.write_text("the user's")
    assert store.info().usage == dict.fromkeys(EntryKind, Usage(1, size))
    assert store.clear() == Usage(3, 3 * size)
    assert entries(store) == foreign


def test_the_environment_chooses_the_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PLAIT_CACHE_DIR", str(tmp_path))
    assert default_store().folder == tmp_path
    monkeypatch.delenv("PLAIT_CACHE_DIR")
    assert default_store().folder.name == "plait"


def test_an_account_with_no_home_gets_a_private_temporary_folder(tmp_path, monkeypatch):
    for name in ("PLAIT_CACHE_DIR", "HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    assert default_store().folder == tmp_path / f"plait-{os.geteuid()}"


@pytest.mark.parametrize(
    ("text", "limit"),
    [("", 4 << 30), ("0", 0), ("1000", 1000), ("1.5k", 1536), ("20 GiB", 20 << 30)],
)
def test_the_environment_sets_the_limit(monkeypatch, text, limit):
    monkeypatch.setenv("PLAIT_CACHE_LIMIT", text)
    assert default_store().limit == limit


@pytest.mark.parametrize("text", ["-1", "lots", "1e9", "4X"])
def test_a_bad_limit_in_the_environment_is_named(monkeypatch, text):
    monkeypatch.setenv("PLAIT_CACHE_LIMIT", text)
    with pytest.raises(ValueError, match="PLAIT_CACHE_LIMIT must be a size"):
        default_store()
