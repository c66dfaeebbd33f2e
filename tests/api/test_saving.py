import copy
import json
import logging
import pickle
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import xxhash

import plait
from plait.api.archive import read_archive
from plait.api.blobs import Span
from support.dense import counting


@pytest.fixture
def saved(dense, write, tmp_path):
    """Has two variants and external weights. Neither the source nor a cache is left to help."""
    model = plait.load(path := write(dense.proto(), external=True), cache=False)
    dense.check(model, broadcast=True)
    model.save(tmp_path / "model.plait")
    path.unlink()
    (tmp_path / "weights.bin").unlink()
    return tmp_path / "model.plait"


def compiles(dense, source, **arguments):
    with counting() as change:
        dense.check(plait.load(source, **arguments))
    return change["graphs_compiled"]


def rewrite(path, member, change):
    with zipfile.ZipFile(path) as zipped:
        members = {name: zipped.read(name) for name in zipped.namelist()}
    with zipfile.ZipFile(path, "w") as zipped:
        for name, data in members.items():
            zipped.writestr(name, change(data) if name == member else data)


def flip_a_bit(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


def test_a_saved_model_runs_all_its_variants_without_compiling(dense, saved):
    with counting() as change:
        model = plait.load(saved, threads=1)
        dense.check(model, 7)
        dense.check(model, 7, broadcast=True)
    assert (change["graphs_compiled"], change["kernels_built"]) == (0, 0)


def test_code_is_used_only_from_a_path_that_ends_in_plait(dense, saved):
    assert compiles(dense, saved.read_bytes()) == 1
    assert compiles(dense, saved.rename(saved.with_suffix(".onnx"))) == 1


def test_the_code_in_anothers_file_is_used_only_if_trusted(dense, saved, monkeypatch, caplog):
    monkeypatch.setenv("PLAIT_CACHE_DIR", str(saved.parent / "another user's"))
    with caplog.at_level(logging.INFO, "plait"):
        assert compiles(dense, saved) == 1
    assert "was not saved by this user" in caplog.text
    assert [compiles(dense, each, trust=True) for each in (saved, saved.read_bytes())] == [0, 0]
    assert compiles(dense, saved) == 1  # trust is not remembered


def test_a_copy_of_the_users_own_file_is_trusted(dense, saved):
    (copied := saved.with_name("copy.plait")).write_bytes(saved.read_bytes())
    assert compiles(dense, copied) == 0


def test_changed_code_with_a_matching_checksum_is_not_used(dense, saved):
    with zipfile.ZipFile(saved) as zipped:
        code = zipped.read("code.bin")
    old, new = (xxhash.xxh3_128_hexdigest(each).encode() for each in (code, code + bytes(64)))
    rewrite(saved, "code.bin", lambda data: data + bytes(64))
    rewrite(saved, "plait.json", lambda data: data.replace(old, new))
    assert [compiles(dense, saved), compiles(dense, saved, trust=True)] == [1, 0]


def test_changed_code_whose_checksum_collides_is_not_used(dense, saved, monkeypatch):
    blind = SimpleNamespace(update=lambda part: None)
    with zipfile.ZipFile(saved) as zipped:
        blind.hexdigest = xxhash.xxh3_128(zipped.read("code.bin")).hexdigest
    monkeypatch.setattr("plait.api.archive.xxhash", SimpleNamespace(xxh3_128=lambda: blind))
    rewrite(saved, "code.bin", lambda data: data + bytes(64))
    assert [compiles(dense, saved), compiles(dense, saved, trust=True)] == [1, 0]


def test_a_file_cannot_vouch_for_itself(dense, saved):
    rewrite(saved, "plait.json", lambda data: data.replace(b'"cache"', b'"trust": true, "cache"'))
    assert compiles(dense, saved) == 1
    with pytest.raises(TypeError, match="`trust` must be a bool"):
        plait.load(saved, trust="no")


def test_saved_settings_apply_unless_overridden(dense, tmp_path):
    path = tmp_path / "model.plait"
    plait.load(dense.proto(), {"batch": 3}, ["product"], fuse=False, cache=False).save(path)
    model = plait.load(path)
    assert [(spec.name, spec.shape) for spec in model.outputs] == [("product", (3, 16))]
    assert [compiles(dense, path), compiles(dense, path, fuse=True)] == [0, 1]
    model = plait.load(path, dims={}, outputs=["y"])
    assert [spec.name for spec in model.outputs] == ["y"]
    dense.check(model, 5)


@pytest.mark.parametrize("other", ["release", "CPU"])
def test_elsewhere_the_source_is_compiled(dense, saved, monkeypatch, caplog, other):
    if other == "release":
        monkeypatch.setattr("plait.api.request.compiler_fingerprint", lambda: "another")
    else:
        backend = type(plait.devices.registry.backend_for("cpu"))
        monkeypatch.setattr(backend, "key", lambda self: "another")
    with caplog.at_level(logging.INFO, "plait"):
        assert compiles(dense, saved) == 1
    assert "saved for another CPU, release or options" in caplog.text


def test_a_file_of_format_1_still_opens():
    model = plait.load(Path(__file__).with_name("format_1.plait"))
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    assert model.inputs == [plait.TensorSpec("x", x.dtype, (2, 3))]
    assert {k: v.tolist() for k, v in model(x=x).items()} == {"y": (x * [1, 10, 100]).tolist()}


def test_a_file_of_format_2_still_opens():
    model = plait.load(Path(__file__).with_name("format_2.plait"))
    x = np.arange(-3, 6, dtype=np.float32).reshape(3, 3)
    assert model.inputs == [plait.TensorSpec("x", x.dtype, ("x.0", 3))]
    assert model(x=x)["output"].tolist() == np.maximum(x * [1, 10, 100], 0).tolist()


def test_a_newer_format_says_so(saved):
    rewrite(saved, "plait.json", lambda data: json.dumps({"format": 3}))
    with pytest.raises(plait.ModelError, match=r"format version 3.*Upgrade"):
        plait.load(saved)


def test_an_option_of_a_later_release_is_ignored_with_a_warning(dense, saved, caplog):
    rewrite(saved, "plait.json", lambda data: data.replace(b'"cache"', b'"turbo"'))
    dense.check(plait.load(saved))
    assert "ignoring the option 'turbo'" in caplog.text


def test_saving_over_a_private_file_keeps_it_private(saved):
    saved.chmod(0o600)
    plait.load(saved).save(saved)
    assert saved.stat().st_mode & 0o777 == 0o600


def test_damaged_code_is_compiled_again(dense, saved, caplog):
    rewrite(saved, "code.bin", flip_a_bit)
    assert compiles(dense, saved) == 1
    assert "damaged" in caplog.text


@pytest.mark.parametrize("member", ["model.onnx", "external/0"])
def test_a_damaged_source_is_named(saved, member):
    rewrite(saved, member, flip_a_bit)
    with pytest.raises(plait.ModelError, match=f"damaged: '{member}' fails its checksum"):
        plait.load(saved)


def test_a_file_cut_short_says_so(saved):
    saved.write_bytes(saved.read_bytes()[:-100])
    with pytest.raises(plait.ModelError, match="cut short"):
        plait.load(saved)


def test_something_else_under_that_name_is_shown(tmp_path):
    (path := tmp_path / "model.plait").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(plait.ModelError, match=r"not a \.plait file.*git lfs pull"):
        plait.load(path)


def test_damage_to_any_byte_of_the_index_is_an_error_or_harmless(saved):
    data = saved.read_bytes()
    intact = read_archive(Span.of_bytes(data, "intact"))
    for position in (*range(64), *range(data.index(b"plait.json") - 30, len(data))):
        for mask in (0x01, 0xFF):
            damaged = data[:position] + bytes([data[position] ^ mask]) + data[position + 1 :]
            try:
                archive = read_archive(Span.of_bytes(damaged, "damaged"))
            except plait.ModelError:
                continue
            assert archive.request == intact.request
            assert archive.source.model.span.read() == intact.source.model.span.read()


def test_a_model_is_saved_over_the_file_that_it_came_from(large, tmp_path):
    plait.load(large.proto(), cache=False).save(path := tmp_path / "model.plait")
    before = path.read_bytes()
    model = plait.load(path)
    model.save(path)
    assert path.read_bytes() == before
    large.check(model, broadcast=True)


def test_a_wrong_destination_is_named(dense, tmp_path):
    model = plait.load(dense.proto())
    with pytest.raises(ValueError, match=r"must end in \.plait"):
        model.save(tmp_path / "model.onnx")
    with pytest.raises(FileNotFoundError, match=r"absent/model\.plait"):
        model.save(tmp_path / "absent" / "model.plait")


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_model_is_copied_and_pickled_with_its_settings(dense, write, tmp_path, duplicate):
    model = plait.load(write(dense.proto(), external=True), outputs=["y"])
    (tmp_path / "weights.bin").unlink()
    with counting() as change:
        twin = duplicate(model)
    assert change["graphs_compiled"] == 0
    assert (twin.inputs, twin.outputs) == (model.inputs, model.outputs)
    del model
    dense.check(twin, broadcast=True)
