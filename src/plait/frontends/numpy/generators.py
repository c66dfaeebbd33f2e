"""Random generators that the program itself makes. It holds each as the bytes of its state.

So a call has generators of its own, as it does in Python, and loops and branches can carry them.
The bytes start with what native routines draw from: `Own`, in native/routines/engines.cpp. If
Python made the generator, a pickle follows with all else that it knows, such as its seed sequence.
"""

import pickle
import random
import struct
from types import BuiltinMethodType, MethodType
from typing import Any

import numpy as np

from plait.ir.types import Array
from plait.runtime.generators import OWN_BYTES

_SAMPLES = {
    np.random.Generator: np.random.default_rng,
    np.random.RandomState: np.random.RandomState,
    random.Random: random.Random,
}
GENERATORS = tuple(_SAMPLES)
MAKERS = tuple(_SAMPLES.values())
GLOBAL = np.random.mtrand._rand
WITH_METHODS = (*GENERATORS, random.Random.__base__)

_WITH_STATE = (
    np.random.Generator,
    np.random.RandomState,
    np.random.BitGenerator,
    np.random.SeedSequence,
)
_GLOBAL_METHODS = (
    (np.random.seed, np.random.mtrand._rand.seed),
    (np.random.ranf, np.random.random_sample),
    (np.random.sample, np.random.random_sample),
)
"""The other functions of `np.random` are methods already."""

_ROOM = 8192
"""Bytes for a state and its pickle. The largest, Python's own, takes 6,500."""
_SEED = struct.Struct("48x16s")
_SPARE = struct.Struct("64xid")
_PCG = struct.Struct("80x16s16sII")
_TWISTER = struct.Struct("120x625I")


def packed(generator: Any) -> Array:
    memory = bytearray(OWN_BYTES) + pickle.dumps(generator).ljust(_ROOM - OWN_BYTES, b"\0")
    if type(generator) is np.random.Generator:
        state: Any = generator.bit_generator.state
        wide = (state["state"][name].to_bytes(16, "little") for name in ("state", "inc"))
        _PCG.pack_into(memory, 0, *wide, state["has_uint32"], state["uinteger"])
    elif type(generator) is np.random.RandomState:
        state = generator.get_state()
        _TWISTER.pack_into(memory, 0, state[2], *state[1])
        _SPARE.pack_into(memory, 0, *state[3:])
    else:
        _, (*key, position), spare = generator.getstate()
        _TWISTER.pack_into(memory, 0, position, *key)
        _SPARE.pack_into(memory, 0, spare is not None, spare or 0.0)
    return np.frombuffer(memory, np.uint8)


def unseeded(kind: type) -> Array:
    """The bytes that a native routine seeds. In place of a pickle they have the kind's number."""
    state = np.zeros(_ROOM, np.uint8)
    state[OWN_BYTES] = GENERATORS.index(kind)
    return state


def unpacked(state: Array) -> Any:
    """Only this file makes such bytes: the program cannot read or write them as an array."""
    memory = state.tobytes()
    if (number := memory[OWN_BYTES]) < len(MAKERS):
        seed = int.from_bytes(_SEED.unpack_from(memory)[0], "little")
        generator: Any = MAKERS[number](seed)
    else:
        generator = pickle.loads(memory[OWN_BYTES:])
    (position, *key), (is_held, spare) = _TWISTER.unpack_from(memory), _SPARE.unpack_from(memory)
    if type(generator) is np.random.Generator:
        *wide, holds_half, half = _PCG.unpack_from(memory)
        words = dict(
            zip(("state", "inc"), (int.from_bytes(x, "little") for x in wide), strict=True)
        )
        rest = {"has_uint32": holds_half, "uinteger": half}
        generator.bit_generator.state = {"bit_generator": "PCG64", "state": words, **rest}
    elif type(generator) is np.random.RandomState:
        generator.set_state(("MT19937", np.array(key, np.uint32), position, is_held, spare))
    else:
        generator.setstate((random.Random.VERSION, (*key, position), spare if is_held else None))
    return generator


def global_method(function: object) -> str | None:
    """The name of the method of `GLOBAL` that a function of `np.random` stands for."""
    return next((method.__name__ for known, method in _GLOBAL_METHODS if function is known), None)


def is_random(function: object) -> bool:
    """Whether it makes a generator, or is a method of one that lives outside the program."""
    if isinstance(function, MethodType | BuiltinMethodType):
        is_stock = (function.__module__ or "random").partition(".")[0] in ("numpy", "random")
        return is_stock and type(function.__self__) in GENERATORS
    return any(function is maker for maker in MAKERS) or global_method(function) is not None


def has_state(value: Any) -> bool:
    is_numpys = isinstance(value, _WITH_STATE) and type(value).__module__.startswith("numpy.")
    return is_numpys or type(value) is random.Random


def draws(function: Any) -> bool:
    """Whether it is a method of a generator that lives outside the program."""
    is_global = any(function is known for known, _ in _GLOBAL_METHODS)
    return is_global or has_state(getattr(function, "__self__", None))
