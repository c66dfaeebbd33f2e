"""What a `Model` was made from: an ONNX model with its files of weights, or a PyTorch program."""

import os
import sys
from dataclasses import field
from pathlib import Path

from plait.api.blobs import Blob, Span
from plait.errors import ModelError
from plait.frontends import signatures
from plait.frontends.signatures import LFS_POINTER
from plait.records import dataclass

_HUB_STORE_MARKER = ".huggingface-shared-blobs"


@dataclass(frozen=True)
class Source:
    """A model's bytes and its external files. `external` fills while the model is loaded."""

    model: Blob
    path: Path | None = None  # external files are looked for beside it
    external: dict[str, Blob] = field(default_factory=dict)

    @property
    def is_from_torch(self) -> bool:
        return self.model.span.part(0, len(signatures.ATEN)).read() == signatures.ATEN

    def external_file(self, location: str) -> Blob:
        if location not in self.external:
            span = Span.of_file(self._locate(location))
            if signatures.recognise(span.part(0, signatures.LENGTH).read()) == LFS_POINTER:
                raise ModelError(f"its file of weights {location!r} is {LFS_POINTER}")
            self.external[location] = Blob.of(span)
        return self.external[location]

    def _locate(self, location: str) -> Path:
        subject = f"the model keeps weights in the file {location!r}"
        if self.path is None:
            raise ModelError(f"{subject}. Load it by its path, so that this file can be found.")
        if "\0" in location:
            raise ModelError(f"{subject}, which is not a valid name")
        name = os.fsdecode(location.encode())  # the file is named in UTF-8, whatever the locale
        file = Path(os.path.realpath(self.path.parent / name))
        # Download caches link a model and its weights into one other folder.
        folders = (os.path.realpath(self.path.parent), self.path.resolve().parent)
        is_inside = any(file.is_relative_to(folder) for folder in folders)
        if not (is_inside or _is_in_same_hub_repository(self.path.parent / name, self.path)):
            raise ModelError(f"{subject}, which is outside the model's folder")
        if not os.path.isfile(file):
            raise ModelError(f"{subject}, which is missing from {str(self.path.parent)!r}")
        return file


def _is_in_same_hub_repository(file: Path, model: Path) -> bool:
    """Whether both are links to the blobs of one repository in Hugging Face's cache.

    There a large blob is a link in turn, into a store that all repositories share.
    """
    if not (os.path.islink(file) and os.path.islink(model)):
        return False
    blobs, models = (
        Path(os.path.realpath((link.parent / link.readlink()).parent)) for link in (file, model)
    )
    store, folder = blobs.parent.parent / "blobs", Path(os.path.realpath(file)).parent
    is_shared = folder.parent == store and os.path.isfile(store / _HUB_STORE_MARKER)
    return blobs == models and (folder == blobs or is_shared)


def open_given(given: object) -> tuple[Span, Path | None]:
    """The content of the first argument of `load`, and its path if it has one."""
    if isinstance(given, str | os.PathLike):
        path = Path(os.fsdecode(given))
        return _converted_if_pt2(Span.of_file(path)), path.absolute()
    if isinstance(given, bytes | bytearray | memoryview):
        return _converted_if_pt2(Span.of_bytes(bytes(given), "the given bytes")), None
    export = sys.modules.get("torch.export")
    if export and isinstance(given, export.ExportedProgram):
        from plait.api.torch.loading import convert_program

        return convert_program(given), None
    onnx = sys.modules.get("onnx")  # whoever holds a ModelProto has imported it
    if onnx and isinstance(given, onnx.ModelProto):
        if given.ByteSize() >= 2**31:
            raise ModelError(
                "a ModelProto of 2 GiB or more cannot be serialised. Save it with external data, "
                "and load it by its path."
            )
        return Span.of_bytes(given.SerializeToString(), "the given ModelProto"), None
    raise TypeError(
        "a model is loaded from a path, bytes, an onnx.ModelProto or an ExportedProgram, "
        f"not {type(given).__name__}"
    )


def _converted_if_pt2(span: Span) -> Span:
    if not span.is_zip():
        return span
    import importlib.util
    import zipfile

    try:
        with span.open_whole() as file, zipfile.ZipFile(file) as zipped:
            if not any(name.endswith("/archive_format") for name in zipped.namelist()):
                return span
    except (zipfile.BadZipFile, EOFError, OSError, RuntimeError, ValueError):
        return span  # the reader of .plait files describes the damage
    if importlib.util.find_spec("torch") is None:
        raise ModelError(
            f"{span.label} is a .pt2 file, and reading one needs PyTorch. Install it, or load the "
            "file where it is installed and save the model as a .plait file."
        )
    from plait.api.torch.loading import convert_pt2

    return convert_pt2(span)
