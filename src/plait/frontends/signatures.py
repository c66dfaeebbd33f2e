"""Tells by its first bytes what a file is, when it is not a model. This imports nothing heavy."""

import re

LENGTH = 64
"""How many bytes decide."""

ATEN = b"\x89PLAIT-ATEN\n"
"""Starts an exported PyTorch program, in the form that Plait keeps it in."""

LFS_POINTER = "a Git LFS pointer, not the file itself; run `git lfs pull`"

_EXPORT = "export the model to ONNX first"
_KINDS = {
    rb"(\xef\xbb\xbf)?version https://git-lfs": LFS_POINTER,
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html)": "a web page; download the raw file",
    rb"\x1f\x8b\x08|\x28\xb5\x2f\xfd|\xfd7zXZ|BZh\d1AY": "a compressed file; unpack it first",
    rb"....ORTM": "in ONNX Runtime's own format; use the .onnx file that it was made from",
    rb"....TFL3": f"a TensorFlow Lite model; {_EXPORT}",
    rb"\x89HDF": f"an HDF5 file; {_EXPORT}",
    rb"GGUF": f"a GGUF file; {_EXPORT}",
    rb'....\0\0\0\0\{"': f"a safetensors file; {_EXPORT}",
    rb"\x80[\x02-\x05]": f"a Python pickle; {_EXPORT}",
}


def recognise(start: bytes) -> str | None:
    """What follows "it is" in a message, with the remedy."""
    return next((kind for magic, kind in _KINDS.items() if re.match(magic, start, re.DOTALL)), None)


def describe(start: bytes) -> str:
    if not start:
        return "it is empty"
    return f"it is {kind}" if (kind := recognise(start)) else f"it starts with {start[:16]!r}"
