"""Export a model with narrow weights: `python export_narrow.py OUT`. The name of OUT says which.

| Name | Is |
|---|---|
| `smollm2-WIDTH` | A folder from ONNX Runtime's builder, with a GGUF file for llama.cpp |
| `MODEL-qdq.onnx` | ONNX Runtime's static quantisation of `resnet18`, `resnet50` or `minilm` |
"""

import importlib.util
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.models import MODELS

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
_GGUF_TYPES = {"int4": "Q4_0", "int8": "Q8_0", "fp16": "F16"}
_CALIBRATION_CALLS = 4


def export_decoder(folder: Path, width: str) -> None:
    from huggingface_hub import snapshot_download

    source = Path(snapshot_download(SMOLLM2, allow_patterns=["*.json", "*.safetensors", "*.txt"]))
    builder = Path(importlib.util.find_spec("onnxruntime_genai").origin).with_name("models")
    flags = "-i", source, "-o", folder, "-p", width, "-e", "webgpu" if width == "fp16" else "cpu"
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, builder / "builder.py", *flags, "-c", cache]
        subprocess.run([*command, "--extra_options", "hf_token=false"], check=True)
    if width in _GGUF_TYPES:
        write_gguf(source, folder / "model.gguf", _GGUF_TYPES[width])


def write_gguf(source: Path, path: Path, kind: str) -> None:
    """Every matrix gets the type `kind`, as every one in the ONNX model has its width."""
    import gguf
    from safetensors.torch import load_file

    config = json.loads((source / "config.json").read_bytes())
    heads = {"q": config["num_attention_heads"], "k": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads["q"])
    writer.add_head_count_kv(heads["k"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    pieces = json.loads((source / "tokenizer.json").read_bytes())["model"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(pieces["vocab"], key=pieces["vocab"].get))
    writer.add_token_merges([x if isinstance(x, str) else " ".join(x) for x in pieces["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(source / "model.safetensors").items():
        array = tensor.float().numpy()
        if count := heads.get(name.rpartition(".self_attn.")[2].removesuffix("_proj.weight")):
            # llama.cpp rotates neighbouring features, and transformers one of each half.
            array = array.reshape(count, 2, -1, array.shape[1]).swapaxes(1, 2).reshape(array.shape)
        type = gguf.GGMLQuantizationType[kind if array.ndim == 2 else "F32"]
        name = names.get_name(name, try_suffixes=(".weight",))
        writer.add_tensor(name, gguf.quantize(array, type), raw_dtype=type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def export_resnet18(path: Path) -> None:
    """With random weights, and the statistics of its batch norms fitted to them."""
    import torch
    from transformers import ResNetConfig, ResNetForImageClassification

    torch.manual_seed(0)
    widths = [64, 128, 256, 512]
    config = ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=widths, num_labels=1000)
    network = ResNetForImageClassification(config)
    images = torch.from_numpy(MODELS["resnet50"].inputs((4, 3, 224, 224))["pixel_values"])
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        network.train()(images)
        names = {"input_names": ["pixel_values"], "output_names": ["logits"]}
        torch.onnx.export(network.eval(), (images[:1],), path, dynamo=False, **names)


def export_qdq(path: Path, name: str) -> None:
    """With the settings that ONNX Runtime recommends, under which none of its sums saturates."""
    import onnx
    from onnxruntime import quantization

    like = MODELS["minilm" if name == "minilm" else "resnet50"]
    floats, shape = path.with_name("floats.onnx"), like.shapes[0]
    if name == "resnet18":
        export_resnet18(floats)
    elif name == "minilm":  # a scale for each channel needs opset 13
        onnx.save(onnx.version_converter.convert_version(onnx.load(like.fetch()), 14), floats)
    source = like.fetch() if name == "resnet50" else floats
    quantization.quant_pre_process(source, floats, skip_symbolic_shape=True)

    class Reader(quantization.CalibrationDataReader):
        calls = (like.generate(np.random.default_rng(n), shape) for n in range(_CALIBRATION_CALLS))

        def get_next(self):
            return next(self.calls, None)

    quantization.quantize_static(
        floats,
        path,
        Reader(),
        op_types_to_quantize=["MatMul"] if name == "minilm" else None,
        activation_type=quantization.QuantType.QUInt8,
        per_channel=True,
        reduce_range=True,
    )


if __name__ == "__main__":
    out = Path(sys.argv[1])
    model, _, form = out.name.partition("-")
    if model == "smollm2":
        export_decoder(out, form)
    else:
        export_qdq(out, model)
