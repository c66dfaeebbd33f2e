"""A file that Plait writes replaces the old one only when it is complete."""

import errno
import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import plait
from plait import files
from plait.cli.array_files import write_arrays
from plait.compat import onnxruntime
from support.dense import Dense


@pytest.fixture(params=["nameless", "named"])
def old(request, tmp_path, monkeypatch):
    """An existing file, on a file system with or without O_TMPFILE."""
    if request.param == "named":
        monkeypatch.setattr(files, "_open_nameless", lambda folder: None)
    (path := tmp_path / "old").write_bytes(b"old")
    return path


def test_the_old_content_stays_until_the_new_is_complete(old):
    old.chmod(0o640)
    with files.replacing(old) as file:
        file.write(b"new")
        file.flush()
        assert old.read_bytes() == b"old"
    assert (old.read_bytes(), old.stat().st_mode & 0o777) == (b"new", 0o640)
    assert os.listdir(old.parent) == ["old"]


def test_an_interrupt_leaves_the_old_file_and_no_draft(old):
    with pytest.raises(KeyboardInterrupt), files.replacing(old) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert (old.read_bytes(), os.listdir(old.parent)) == (b"old", ["old"])


def test_a_link_stays_a_link(old):
    (link := old.with_name("link")).symlink_to(old)
    files.replace_with(link, b"new")
    assert link.is_symlink() and old.read_bytes() == b"new"


def test_a_pipe_is_written_in_place(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=files.replace_with, args=(pipe, b"new"), daemon=True).start()
    assert pipe.read_bytes() == b"new" and pipe.is_fifo()


def test_a_later_write_removes_only_abandoned_drafts(tmp_path):
    abandoned, live = (tmp_path / f".plait-{x * 16}.draft" for x in "01")
    for path in (abandoned, live, other := tmp_path / ".plait-notes.draft"):
        path.touch()
    for path in (abandoned, other):
        os.utime(path, (0, 0))
    files.replace_with(new := tmp_path / "new", b"")
    assert set(tmp_path.iterdir()) == {live, other, new}


def test_a_killed_writer_leaves_nothing(tmp_path):
    if (descriptor := files._open_nameless(tmp_path)) is None:
        pytest.skip("this file system has no O_TMPFILE")
    os.close(descriptor)
    code = "import os, plait.files as f\nwith f.replacing('new'): os.kill(os.getpid(), 9)"
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == -9
    assert not os.listdir(tmp_path)


def save_trace(model, path):
    with plait.profile() as profile:
        model(Dense().inputs())
    profile.save(path)


def save_optimised(model, path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(Dense().proto().SerializeToString(), options)


WRITERS = {
    "model": plait.Model.save,
    "report": lambda model, path: plait.explain(model, Dense().inputs()).save(path),
    "trace": save_trace,
    "arrays": lambda model, path: write_arrays(path, {"y": np.ones(3)}),
    "optimised model": save_optimised,
}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_full_disk_leaves_the_old_file(writer, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    (path := tmp_path / "old.plait").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*old\.plait"):
        WRITERS[writer](plait.load(Dense().proto()), path)
    assert (path.read_bytes(), os.listdir(tmp_path)) == (b"old", ["old.plait"])
