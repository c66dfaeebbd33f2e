"""External data in Hugging Face's cache, and of types that are narrower than a byte."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import plait
from support.onnx_models import make_model, node

W = np.arange(7, dtype=np.float32)


def save_apart(folder, weight, location="weights"):
    """A model that gives `weight` as floats, and does not say how long its data is."""
    model = make_model([node("Cast", "w", "y", to=1)], {}, ["y"], {"w": weight}, opset=25)
    (tensor,) = model.graph.initializer
    (folder / "weights").write_bytes(tensor.raw_data)
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=location)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def cache_as_hub(cache, shared, location="weights"):
    """The model's path in a snapshot. The files that are named in `shared` are in the store."""
    repository = cache / "models--someone--model"
    snapshot = repository / "snapshots/revision"
    for folder in (snapshot, repository / "blobs", cache / "blobs/mo", cache / "blobs/we"):
        folder.mkdir(parents=True)
    (cache / "blobs/.huggingface-shared-blobs").write_text("1\n")
    save_apart(repository / "blobs", W, location)
    for name in shared:
        (blob := repository / "blobs" / name).rename(cache / "blobs" / name[:2] / name)
        blob.symlink_to(f"../../blobs/{name[:2]}/{name}")
    for name in ("model.onnx", "weights"):
        (snapshot / name).symlink_to(f"../../blobs/{name}")
    return snapshot / "model.onnx"


@pytest.mark.parametrize("dtype", ["int4", "uint4", "int2", "float4_e2m1fn", "float8_e5m2"])
def test_the_length_of_packed_data_follows_from_its_shape(dtype, tmp_path):
    weight = (W % 2).astype(getattr(ml_dtypes, dtype))
    assert plait.load(save_apart(tmp_path, weight))()["y"].tolist() == (W % 2).tolist()


@pytest.mark.parametrize("shared", [["weights"], ["model.onnx"], ["model.onnx", "weights"]])
def test_either_file_may_be_in_the_store_that_repositories_share(shared, tmp_path):
    assert plait.load(cache_as_hub(tmp_path, shared))()["y"].tolist() == W.tolist()


def test_a_model_cannot_name_a_blob_of_the_store_itself(tmp_path):
    path = cache_as_hub(tmp_path, ["weights"], "../../../blobs/we/weights")
    with pytest.raises(plait.ModelError, match="outside the model's folder"):
        plait.load(path)


def test_a_blob_cannot_lead_to_a_folder_that_is_no_store(tmp_path):
    path = cache_as_hub(tmp_path, ["weights"])
    (tmp_path / "blobs/.huggingface-shared-blobs").unlink()
    with pytest.raises(plait.ModelError, match="outside the model's folder"):
        plait.load(path)
