"""The content hash of a module, which keys the disk cache.

Translation has by then taken in the code of every callee and every captured value that matters, so
a cache that is keyed on this cannot be stale. Fresh symbols are numbered in order of appearance,
and so the name is the same in every process.
"""

import dataclasses
from enum import Enum

import numpy as np
import xxhash

from plait.ir.graph import Graph, Module, Value
from plait.ir.sizes import Expr, Opaque, Symbol
from plait.ir.types import Array
from plait.ops.sources import Constant


def digest_of(module: Module, hashes: dict[int, bytes | None] | None = None) -> str:
    """`hashes` keeps those of the constant arrays whose ids it has, for the next module."""
    return xxhash.xxh3_128_hexdigest(repr(_Describer(hashes or {}).describe(module)).encode())


class _Describer:
    def __init__(self, hashes: dict[int, bytes | None]) -> None:
        self._numbers: dict[Value | str, int] = {}
        self._hashes = hashes

    def describe(self, part: object) -> object:
        """As nested tuples of strings and numbers."""
        match part:
            case None | int() | float() | str() | Enum() | np.dtype() | np.generic() | type():
                return repr(part)
            case tuple() | list():
                return tuple(map(self.describe, part))
            case dict():
                return self.describe(list(part.items()))
            case Value():
                return self._number(part)
            case Graph():
                return self._graph(part)
            case Expr():
                return "size", self.describe(part.terms)
            case Opaque():
                return self.describe((part.operator, part.left, part.right))
            case Symbol():
                return self._number(part.name), part.low, part.high, self.describe(part.limit)
            case Constant(array) | (np.ndarray() as array):
                return array.dtype.name, array.shape, self._hash(array)
        if dataclasses.is_dataclass(part):
            fields = [getattr(part, field.name) for field in dataclasses.fields(part)]
            return type(part).__name__, self.describe(fields)
        if callable(part):  # an op's reference, or a host function, which is bound at each load
            return None
        raise TypeError(f"a module cannot hold a {type(part).__name__}")

    def _graph(self, graph: Graph) -> object:
        def defined(values: tuple[Value, ...]) -> object:
            return self.describe([(value, value.any_type) for value in values])

        parameters = defined(graph.parameters)
        nodes = tuple(
            (self.describe((node.op, node.inputs, node.origin.text)), defined(node.outputs))
            for node in graph.nodes
        )
        return parameters, nodes, self.describe(graph.results)

    def _hash(self, array: Array) -> bytes:
        if (digest := self._hashes.get(id(array))) is None:
            content = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
            digest = xxhash.xxh3_128_digest(content)
            if id(array) in self._hashes:
                self._hashes[id(array)] = digest
        return digest

    def _number(self, subject: Value | str) -> int:
        return self._numbers.setdefault(subject, len(self._numbers))
