"""A random generator as compiled code draws from it, and the making of one."""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from plait.frontends.numpy import generators
from plait.frontends.numpy.arrays import Array
from plait.frontends.numpy.conversion import is_static, tensor
from plait.frontends.numpy.routines.calling import as_rows, require_all, require_bound
from plait.frontends.numpy.storages import AccessKind, alias_info
from plait.frontends.numpy.tensors import TracedTensor, Untranslated, constant
from plait.frontends.traced.errors import evaluated
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract, python_type
from plait.ir.sizes import Size, product
from plait.ir.types import DType, Shape
from plait.ops.composites.tracer import Tracer
from plait.ops.effects import Draw
from plait.ops.externs import (
    CArgument,
    CCall,
    InputRows,
    InputValue,
    OutputRows,
    SerialExternCall,
    StatefulCall,
)
from plait.runtime.generators import SOURCE_BYTES

_CYCLES_PER_DRAW = 20


class Stream(NamedTuple):
    """A random generator to draw from.

    `memory` is the state of one of the program's generators, or the table of those that are lent.
    """

    kind: type
    memory: Array
    place: int | None = None  # in that table
    lent: Abstract = None  # the generator there, as the program sees it

    @property
    def trace(self) -> Trace:
        return self.memory.trace

    @property
    def generator(self) -> Abstract:
        return self.memory if self.place is None else self.lent

    @property
    def is_legacy(self) -> bool:
        return self.kind is np.random.RandomState

    def each(
        self, symbol: str, shape: Shape, dtype: DType, *parameters: Tracer | CArgument
    ) -> Tracer:
        """Calls `symbol(source, *parameters)` for each element. The tensors are broadcast."""
        inputs, arguments = self._passed(parameters, shape)
        call = CCall(symbol, (self._pointer, *arguments), dtype)
        op = SerialExternCall((call,), dtype, product(shape), 1, _CYCLES_PER_DRAW)
        return self._advance(op, inputs).reshape(shape)

    def fill(
        self,
        symbol: str,
        shape: Shape,
        dtype: DType,
        *parameters: Tracer | CArgument,
        width: Size | None = None,
        workspace: Size = 0,
    ) -> Tracer:
        """Calls `symbol(source, *parameters, out)` once, or for each `width` elements."""
        stack, width = ((), product(shape)) if width is None else (shape, width)
        inputs, arguments = self._passed(parameters, stack)
        calls = (CCall(symbol, (self._pointer, *arguments, OutputRows())),)
        cycles = _CYCLES_PER_DRAW * width
        op = SerialExternCall(calls, dtype, product(stack), width, cycles, 1, workspace)
        return self._advance(op, inputs).reshape(shape)

    def vectors(
        self, symbol: str, shape: Shape, dtype: DType, *parameters: Tracer | CArgument
    ) -> Tracer:
        """Calls `symbol(source, *parameters, out)` for each row. Vectors go whole."""
        inputs = [x if x.rank else x.reshape([1]) for x in parameters if isinstance(x, Tracer)]
        numbers = iter(range(1, len(inputs) + 1))
        passed = (
            (InputRows if x.rank else InputValue)(next(numbers)) if isinstance(x, Tracer) else x
            for x in parameters
        )
        calls, width = (CCall(symbol, (self._pointer, *passed, OutputRows())),), shape[-1]
        op = SerialExternCall(calls, dtype, product(shape[:-1]), width, _CYCLES_PER_DRAW * width)
        return self._advance(op, inputs).reshape(shape)

    def seed(self, seed: Abstract) -> None:
        """As the method of a `RandomState` or a `Random` does, or the constructor of any."""
        trace, name = self.trace, _SEEDERS[self.kind]
        require_bound(f"plait:seed_{name}")
        if not can_seed(self.kind, seed):
            raise Untranslated("this seed")
        if seed is None:
            low, high = (trace.effect(Draw())[0] for _ in range(2))
        else:
            low, high = tensor(trace, seed, np.int64).real, trace.integer(0)
            if self.is_legacy:
                message = "Seed must be between 0 and 2**32 - 1"
                require_all(trace, (low >= 0) & (low < 2**32), ValueError, message)
            elif self.kind is np.random.Generator:
                require_all(trace, low >= 0, ValueError, "expected non-negative integer")
            low = abs(low)
        self.fill(f"plait:seed_{name}", (), DType.INT64, low, high)

    @property
    def _pointer(self) -> CArgument:
        if self.place is not None:
            return InputRows(0, self.place * SOURCE_BYTES)
        engine = "pcg" if self.kind is np.random.Generator else "twister"
        return CCall(f"plait:open_{engine}", (InputRows(0),))

    def _passed(
        self, parameters: Sequence[Tracer | CArgument], stack: Shape
    ) -> tuple[list[Tracer], list[CArgument]]:
        inputs: list[Tracer] = []
        arguments: list[CArgument] = []
        for x in parameters:
            if isinstance(x, Tracer):
                inputs.append(as_rows(TracedTensor(x), stack, 0))
            arguments.append(InputValue(len(inputs)) if isinstance(x, Tracer) else x)
        return inputs, arguments

    def _advance(self, call: SerialExternCall, inputs: Sequence[Tracer]) -> Tracer:
        require_bound(*call.symbols)
        op, storage, ledger = (
            StatefulCall(call, self.place is None),
            self.memory.planes[0].storage,
            alias_info(self.trace),
        )
        ledger.draws += 1
        if self.place is None:
            ledger.note(op, storage, AccessKind.WRITE)
            ledger.epoch += storage.is_shared
            storage.writes += 1
        else:
            ledger.has_effects = True
        return self.trace.effect(op, storage.ref, *inputs)[0]


_SEEDERS = {np.random.Generator: "pcg", np.random.RandomState: "legacy", random.Random: "python"}


def can_seed(kind: type, seed: Abstract) -> bool:
    """Whether the native routines take it."""
    if seed is None:
        return kind is not np.random.RandomState
    if is_static(seed):
        return type(seed) is int and abs(seed) < 2**63
    return python_type(seed) is int or (kind is not random.Random and python_type(seed) is np.int64)


def new_generator(trace: Trace, maker: Any, seed: Abstract = None) -> Array:
    """`np.random.default_rng`, `np.random.RandomState` or `random.Random`."""
    kind = np.random.Generator if maker is np.random.default_rng else maker
    require_bound(f"plait:seed_{_SEEDERS[kind]}")
    if can_seed(kind, seed):
        state = generators.unseeded(kind)
    elif is_static(seed) and isinstance(seed, int | np.integer | str | tuple | list):
        state = generators.packed(evaluated(maker, seed))
    else:
        raise Untranslated("this seed")
    generator = replace(Array.holding(constant(trace, state)), kind=kind)
    if can_seed(kind, seed):
        Stream(kind, generator).seed(seed)
    return generator
