"""The kernel's report of written pages misses no kind of write."""

import ctypes
import mmap
import os

import pytest

from plait.runtime.dirty_pages import PAGE, Protector, is_available

pytestmark = pytest.mark.skipif(not is_available(), reason="this kernel has no such report")

SIZE = 1100 * PAGE  # more than one table of pages


def protect(memory, first=0, last=SIZE):
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    return Protector().protect(address + first, address + last)


@pytest.fixture
def memory():
    return mmap.mmap(-1, SIZE, mmap.MAP_PRIVATE)


def test_stores_and_system_calls_are_seen_and_reads_are_not(memory):
    def by_the_kernel(offset):
        with open("/dev/zero", "rb", buffering=0) as file:
            assert file.readinto(memoryview(memory)[offset : offset + 1]) == 1

    for write in (lambda offset: memory.__setitem__(offset, 1), by_the_kernel):
        for offset in (0, 700 * PAGE, SIZE - 1):
            pages = protect(memory)
            assert len(bytes(memory)) == SIZE and pages.is_clean()
            write(offset)
            assert not pages.is_clean()
    pages.release()


def test_protecting_pages_again_hides_no_write(memory):
    whole = protect(memory)
    assert protect(memory, PAGE, 2 * PAGE) is None
    memory[PAGE] = 1
    part = protect(memory, PAGE, 2 * PAGE)
    assert part.is_clean() and not whole.is_clean()
    part.release()
    assert not part.is_clean()


def test_a_file_cannot_change_a_mapping_unseen(tmp_path):
    (path := tmp_path / "file").write_bytes(b"a" * SIZE)
    with path.open("r+b", buffering=0) as file:
        assert protect(mmap.mmap(file.fileno(), SIZE, mmap.MAP_SHARED)) is None
        pages = protect(memory := mmap.mmap(file.fileno(), SIZE, mmap.MAP_PRIVATE))
        file.write(b"b")
    assert pages.is_clean() and memory[:1] == b"a"
    path.write_bytes(b"c" * SIZE)
    assert not pages.is_clean()
    assert memory[-1:] == b"c" and not pages.is_clean()
    pages.release()


def test_a_child_watches_its_own_memory(memory):
    pages = protect(memory)
    if (child := os.fork()) == 0:
        is_right = False
        try:
            seen = [pages.is_clean(), (own := protect(memory)).is_clean()]
            pages.release()
            memory[0] = 1
            is_right = [*seen, own.is_clean()] == [False, True, False]
        finally:
            os._exit(not is_right)
    assert os.waitpid(child, 0)[1] == 0 and pages.is_clean()
    pages.release()
