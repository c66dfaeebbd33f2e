"""What a trace knows of the identity of floats, which only a NaN can reveal."""

from dataclasses import field
from typing import TypeAlias

from plait.frontends.traced.values import Abstract
from plait.ir.graph import Value
from plait.records import dataclass

Field: TypeAlias = tuple[int, int]
"""The length of a tuple, and a position in it."""


@dataclass
class FloatIdentities:
    """A field is **unique** if no two tuples of the program hold the same float object in it."""

    stored: set[Value] = field(default_factory=set)  # went into a join or a list's column
    loaded: set[Value] = field(default_factory=set)  # came out of one
    tuples: dict[int, Abstract] = field(default_factory=dict)  # those accounted for, by `id`
    held: set[tuple[Field, Value]] = field(default_factory=set)  # by those tuples
    shared: set[Field] = field(default_factory=set)  # may not be unique
    assumed: set[Field] = field(default_factory=set)  # a comparison relies on their being unique
