"""Whole compiled models, and the plans of jitted functions, in the disk cache.

A model's key covers the content of every external file. Their names are known only to the ONNX
parser, which a warm start must not import, so a small entry of its own lists them.
"""

import json

from plait.api import codec
from plait.api.compiled import Compiled, Variant
from plait.api.request import Request
from plait.api.source import Source
from plait.kernelbuild.settings import debug_folder
from plait.kernelbuild.store import EntryKind, default_store
from plait.kernelbuild.tally import Count, record
from plait.runtime.flow import AnyPlan

MAX_VARIANTS = 16  # an entry is rewritten for each new variant, and all are linked at load


def read_cached(source: Source, request: Request) -> Compiled | None:
    if not is_enabled(request):
        return None
    store, key = default_store(), request.code_key(source)
    if (locations := store.read(EntryKind.PLANS, key)) is None:
        return None
    for location in json.loads(locations.tobytes()):
        source.external_file(location)
    if (block := store.read(EntryKind.PLANS, with_weights(key, source))) is None:
        return None
    record(Count.CACHE_HITS)
    return codec.decode(block)


def write_cached(source: Source, request: Request, compiled: Compiled) -> None:
    if not is_enabled(request) or any(variant.is_provisional for variant in compiled.variants):
        return
    store, key = default_store(), request.code_key(source)
    parts = codec.encode(compiled.trimmed(MAX_VARIANTS))
    store.write(EntryKind.PLANS, with_weights(key, source), parts)
    store.write(EntryKind.PLANS, key, [json.dumps(list(source.external)).encode()])


def read_plan(digest: str, request: Request) -> AnyPlan | None:
    """The plan of the module that has this digest."""
    if not is_enabled(request):
        return None
    if (block := default_store().read(EntryKind.PLANS, request.key_for(digest))) is None:
        return None
    record(Count.CACHE_HITS)
    return codec.decode(block).variants[0].plan


def write_plan(digest: str, request: Request, plan: AnyPlan) -> None:
    if is_enabled(request):
        parts = codec.encode(Compiled((), (), (Variant(None, (), plan),)))
        default_store().write(EntryKind.PLANS, request.key_for(digest), parts)


def is_enabled(request: Request) -> bool:
    return request.options.cache and debug_folder() is None


def with_weights(key: str, source: Source) -> str:
    return key + json.dumps(sorted((name, blob.digest) for name, blob in source.external.items()))
