"""Lends the caller's random generators to a compiled call, which draws from them in place.

The call gets a table with a `Source` (native/routines/source.h) for each. It holds their locks for
as long as it has the table, except while it calls Python. A `random.Random` has no lock but the
GIL: see native/routines/gate.h.
"""

import ctypes
import functools
import os
import random
import struct
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plait.runtime.externs import address_of

MAX_GENERATORS = 8
SOURCE_BYTES = 48
TABLE_BYTES = MAX_GENERATORS * SOURCE_BYTES
OWN_BYTES = 2624
"""Of a generator that the program makes: `Own` in native/routines/engines.cpp."""

_BITGEN_BYTES = 40
_POINTER = struct.Struct("P")
_TWISTER = struct.Struct("625I")
_bitgen_in = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_char), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Spare(ctypes.Structure):
    _fields_ = (("is_held", ctypes.c_int), ("value", ctypes.c_double))


class _LentTwister(ctypes.Structure):
    _fields_ = (("twister", ctypes.c_void_p), ("gate", ctypes.c_void_p))


class _Thread(threading.local):
    lease: "Callable[[], _Lease | None]" = staticmethod(lambda: None)  # of its innermost call


_thread = _Thread()
_python_lock = threading.RLock()  # Python's own generators rely on the GIL, and have none


def can_lend(generator: object) -> bool:
    """Whether it is a stock generator, whose state lies where compiled code looks for it."""
    kind = type(generator)
    if kind is np.random.Generator:
        return True
    if kind is np.random.RandomState:
        bits = generator._bit_generator  # type: ignore[attr-defined]
        return type(bits) is np.random.MT19937 and _spare_offset() is not None
    if kind is not random.Random or len(names := vars(generator)) != 1:
        return False
    return isinstance(names.get("gauss_next", ""), float | None) and _python_bits() is not None


def lend(*generators: Any) -> tuple[np.ndarray[Any, Any]] | None:
    """The `arrange` of the table's input binding. Dropping the table returns the generators."""
    if not all(map(can_lend, generators)):
        return None
    return (np.frombuffer(_Lease(generators), np.uint8),)


def returning_generators(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a host function so that it can draw too: the lease is released while it runs."""

    def call(*args: Any) -> Any:
        if (lease := _thread.lease()) is None or not lease.is_held:
            del lease
            return function(*args)
        lease.release()
        try:
            return function(*args)
        finally:
            lease.acquire()
            del lease  # a traceback must not keep the locks

    return call


class _Lease(bytearray):
    """The table's bytes, which hold the generators' locks until they are freed."""

    def __init__(self, generators: Sequence[Any]) -> None:
        self._held: list[Any] = []
        self._spares: dict[random.Random, _Spare] = {}
        self._lent_spares: dict[random.Random, float | None] = {}
        self._twisters: list[_LentTwister] = []
        self._gate = ctypes.c_uint16()
        self._outer_gates: list[int | None] = []  # one, while this thread's gate is that above
        self._outer, _thread.lease = _thread.lease, weakref.ref(self)
        # Sources point into these, and `set_bit_generator` could free one while Python runs.
        self._owners = owners = [_owner_of_state(x) for x in generators]
        locks = {getattr(x, "lock", _python_lock) for x in owners}
        self._locks = sorted(locks, key=id)  # one order, so no two calls deadlock
        self += b"".join(map(self._source, generators, owners)).ljust(TABLE_BYTES, b"\0")
        self.acquire()

    def __del__(self) -> None:
        self.release()
        _thread.lease = self._outer

    @property
    def is_held(self) -> bool:
        """False within a call into Python, which may make compiled calls of its own."""
        return bool(self._held)

    def acquire(self) -> None:
        for lock in self._locks:
            lock.acquire()
            self._held.append(lock)
        for generator, spare in self._spares.items():
            value = self._lent_spares[generator] = generator.gauss_next  # type: ignore[attr-defined]
            spare.is_held, spare.value = value is not None, value or 0.0
        if self._twisters:
            self._outer_gates.append(_routine("exchange_gate")(ctypes.addressof(self._gate)))

    def release(self) -> None:
        if self._outer_gates:
            _routine("exchange_gate")(self._outer_gates.pop())
        if len(self._held) == len(self._locks) and len(self._lent_spares) == len(self._spares):
            for generator, spare in self._spares.items():
                names, value = vars(generator), spare.value if spare.is_held else None
                if names["gauss_next"] is self._lent_spares[generator]:  # or a thread has set it
                    names["gauss_next"] = value
        while self._held:
            self._held.pop().release()

    def _source(self, generator: Any, owner: Any) -> bytes:
        if owner is generator:
            spare = ctypes.addressof(self._spares.setdefault(generator, _Spare()))
            state = id(generator) + object.__basicsize__
            self._twisters.append(lent := _LentTwister(state, ctypes.addressof(self._gate)))
            bits = _POINTER.pack(ctypes.addressof(lent)) + (_python_bits() or b"")
        else:
            is_legacy = type(generator) is np.random.RandomState
            spare = id(generator) + (_spare_offset() or 0) if is_legacy else 0
            bits = _bitgen_in(owner.capsule, b"BitGenerator")[:_BITGEN_BYTES]
        return bits + _POINTER.pack(spare)


def _owner_of_state(generator: Any) -> Any:
    return getattr(generator, "_bit_generator", generator)


@functools.cache
def _spare_offset() -> int | None:
    """Where a `RandomState` keeps its second normal number. A sample shows it."""
    sample, marker = np.random.RandomState(0), 0.1234567
    key = np.arange(624, dtype=np.uint32)
    sample.set_state(("MT19937", key, 321, 1, marker))
    state = _POINTER.unpack(_bitgen_in(_owner_of_state(sample).capsule, b"BitGenerator")[:8])[0]
    if ctypes.string_at(state, _TWISTER.size) != _TWISTER.pack(*key, 321):
        return None
    memory = ctypes.string_at(id(sample), type(sample).__basicsize__)
    offset = memory.find(struct.pack("d", marker)) - _Spare.value.offset
    return offset if offset > 0 and _Spare.from_buffer_copy(memory, offset).is_held == 1 else None


@functools.cache
def _python_bits() -> bytes | None:
    """The functions that draw from a `random.Random`, if a sample's state lies as they expect."""
    sample = random.Random(0)
    *key, position = sample.getstate()[1]
    memory = ctypes.string_at(id(sample), random.Random.__base__.__basicsize__)  # type: ignore[union-attr]
    is_expected = memory.startswith(_TWISTER.pack(position, *key), object.__basicsize__)
    if not is_expected:
        return None
    _routine("lent_bits")(bits := ctypes.create_string_buffer(_BITGEN_BYTES))
    return bits.raw[_POINTER.size :]


@functools.cache
def _routine(name: str) -> Callable[[Any], int | None]:
    return ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(address_of(f"plait:{name}"))


def _forget_other_threads() -> None:
    global _python_lock
    _python_lock = threading.RLock()


os.register_at_fork(after_in_child=_forget_other_threads)
