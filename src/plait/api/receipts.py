"""Receipts: records in this user's cache of the .plait files they saved, whose code is trusted.

Whoever forges a file can forge its checksums, but cannot write to the cache. A receipt is filed
under the file's manifest, and holds the SHA-256 of its code. There is no secret that could leak.
"""

from collections.abc import Iterable
from hashlib import sha256

from plait.kernelbuild.store import EntryKind, default_store


def write_receipt(manifest: bytes, code: Iterable[memoryview]) -> None:
    default_store().write(EntryKind.PLANS, _key(manifest), [code_digest(code)])


def read_receipt(manifest: bytes) -> bytes | None:
    """The `code_digest` of what was saved with this manifest, if this user saved it."""
    receipt = default_store().read(EntryKind.PLANS, _key(manifest))
    return None if receipt is None else receipt.tobytes()


def code_digest(code: Iterable[memoryview]) -> bytes:
    digest = sha256()
    for part in code:
        digest.update(part)
    return digest.digest()


def _key(manifest: bytes) -> str:
    return f"receipt {sha256(manifest).hexdigest()}"
