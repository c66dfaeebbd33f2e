"""The .plait file: a zip of stored members, which docs/saving.md lists.

The manifest, the source and its external files are a format that every later release reads. The
code is read only by the compiler and for the CPU that wrote it, and only if it is trusted.
"""

import json
import logging
import struct
import zipfile
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any, BinaryIO

import numpy as np
import xxhash

from plait import __version__
from plait.api import codec
from plait.api.blobs import Blob, Span
from plait.api.compiled import Compiled
from plait.api.receipts import code_digest, read_receipt, write_receipt
from plait.api.request import Request
from plait.api.source import Source
from plait.errors import InputError, ModelError
from plait.frontends import signatures
from plait.options import Options
from plait.records import dataclass
from plait.runtime import aligned_empty

FORMAT = 2
"""The newest. Version 2 may hold a PyTorch program, so an ONNX model is still written as 1."""

_MANIFEST = "plait.json"
_CODE = "code.bin"
_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and of the extra field
_DAMAGE = (
    zipfile.BadZipFile,
    struct.error,
    EOFError,
    InputError,
    KeyError,
    OSError,
    RuntimeError,  # zipfile's, for flags that it does not support
    TypeError,
    ValueError,
)

_log = logging.getLogger("plait")


@dataclass(frozen=True)
class Archive:
    """An opened .plait file: its source model, its settings, and any saved code."""

    source: Source
    request: Request
    code: Blob | None  # not yet checked against its digest
    code_key: str
    manifest: bytes

    def compiled_for(self, request: Request, trust: bool) -> Compiled | None:
        """The saved code, if it is intact and is what compiling for `request` would give here.

        Without `trust`, this user must also have a receipt for it.
        """
        if self.code is None:
            return None
        if self.code_key != request.code_key(self.source):
            _log.info(
                "%s was saved for another CPU, release or options: using its source model",
                self.code.span.label,
            )
            return None
        receipt = None if trust else read_receipt(self.manifest)
        if not trust and receipt is None:
            _log.info(
                "%s was not saved by this user: using its source model. If you trust it as you "
                "would a program, `trust=True` or --trust uses its machine code.",
                self.code.span.label,
            )
            return None
        block, digest, filled = aligned_empty(self.code.span.size, np.uint8), xxhash.xxh3_128(), 0
        for chunk in self.code.span.chunks():
            digest.update(chunk)
            block.data[filled : filled + len(chunk)] = chunk
            filled += len(chunk)
        is_intact = digest.hexdigest() == self.code.digest
        if not (is_intact and (trust or code_digest([block.data]) == receipt)):
            _log.warning("the code in %s is damaged: using its source model", self.code.span.label)
            return None
        return codec.decode(block)


def read_archive(whole: Span) -> Archive:
    if not whole.is_zip():
        cause = signatures.describe(whole.part(0, signatures.LENGTH).read())
        raise ModelError(f"{whole.label} is damaged or is not a .plait file: {cause}")
    try:
        with whole.open_whole() as file, zipfile.ZipFile(file) as zipped:
            if _MANIFEST not in zipped.namelist():
                raise ModelError(
                    f"{whole.label} is a zip file, but not an intact .plait file or an ONNX model. "
                    "If it is a PyTorch or Keras checkpoint, export it to ONNX first."
                )
            _locate(whole, zipped, _MANIFEST)
            return _from_manifest(zipped.read(_MANIFEST), whole, zipped)
    except _DAMAGE as error:
        cause = f"it is damaged ({error!r})"
        if "not a zip" in str(error):
            cause = "it is cut short, or its index is damaged. Copy it again"
        raise ModelError(f"cannot read {whole.label}: {cause}") from None


def _from_manifest(text: bytes, whole: Span, zipped: zipfile.ZipFile) -> Archive:
    manifest = json.loads(text)
    if manifest["format"] > FORMAT:
        raise ModelError(
            f"{whole.label} has format version {manifest['format']}, and Plait {__version__} reads "
            f"versions up to {FORMAT}. Upgrade Plait, or save the model again with this release."
        )

    def checked(entry: dict[str, str]) -> Blob:
        blob = Blob.of(_locate(whole, zipped, entry["member"]))
        if blob.digest != entry["xxh3_128"]:
            raise ModelError(f"{whole.label} is damaged: {entry['member']!r} fails its checksum")
        return blob

    external = {entry["location"]: checked(entry) for entry in manifest["external"]}
    source = Source(checked(manifest["model"]), external=external)
    options = {**manifest["options"]}
    for name in sorted(options.keys() - asdict(Options()).keys()):
        _log.warning("ignoring the option %r in %s: this release lacks it", name, whole.label)
        del options[name]
    request = Request().updated(manifest["dims"], manifest["outputs"], options)
    if (code := manifest.get("code")) is None:
        return Archive(source, request, None, "", text)
    try:
        span = _locate(whole, zipped, code["member"])
    except _DAMAGE:
        span = whole.part(0, 0)  # fails its checksum, like any other damaged code
    return Archive(source, request, Blob(span, code["xxh3_128"]), code["key"], text)


def _locate(whole: Span, zipped: zipfile.ZipFile, member: str) -> Span:
    info = zipped.getinfo(member)
    if info.compress_type != zipfile.ZIP_STORED or info.header_offset < 0:
        raise ValueError(f"{member} is not stored as it was written")
    lengths = _LOCAL_HEADER.unpack(whole.part(info.header_offset, _LOCAL_HEADER.size).read())
    return whole.part(info.header_offset + _LOCAL_HEADER.size + sum(lengths), info.file_size)


def write_archive(
    file: BinaryIO, source: Source, request: Request, compiled: Compiled | None
) -> None:
    with zipfile.ZipFile(file, "w") as zipped:
        version, name = (2, "model.aten") if source.is_from_torch else (1, "model.onnx")
        manifest: dict[str, Any] = {"format": version, "release": __version__}
        manifest |= request.arguments()
        manifest["model"] = _write_member(zipped, name, source.model.chunks())
        # Members are numbered, because a location is text from the model.
        manifest["external"] = [
            {"location": location, **_write_member(zipped, f"external/{number}", blob.chunks())}
            for number, (location, blob) in enumerate(source.external.items())
        ]
        code = [] if compiled is None else codec.encode(compiled)
        if code:
            member = _write_member(zipped, _CODE, code)
            manifest["code"] = {**member, "key": request.code_key(source)}
        _write_member(zipped, _MANIFEST, [text := json.dumps(manifest, indent=1).encode()])
    if code:
        write_receipt(text, code)


def _write_member(
    zipped: zipfile.ZipFile, member: str, parts: Iterable[bytes | memoryview]
) -> dict[str, str]:
    digest = xxhash.xxh3_128()
    # A bare ZipInfo has a fixed date, so equal models give equal files.
    with zipped.open(zipfile.ZipInfo(member), "w", force_zip64=True) as file:
        for part in parts:
            digest.update(part)
            file.write(part)
    return {"member": member, "xxh3_128": digest.hexdigest()}
