"""Turns what `torch.export` gives into a source that needs no PyTorch."""

from typing import Any

from plait.api.blobs import Span
from plait.errors import ModelError
from plait.frontends.torch.exporting import from_program, to_model
from plait.frontends.torch.model import encode
from plait.frontends.torch.pt2 import read_pt2


def convert_program(program: Any) -> Span:
    return Span.of_bytes(encode(to_model(from_program(program))), "the given ExportedProgram")


def convert_pt2(whole: Span) -> Span:
    try:
        with whole.open_whole() as file:
            return Span.of_bytes(encode(to_model(read_pt2(file))), whole.label)
    except ModelError as error:
        raise ModelError(f"cannot load {whole.label}: {error}") from None
