"""The abstract interpreter's shared state for one trace, and its call frames."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import field
from typing import TypeAlias

from plait.frontends.calls.guarded import Guarded
from plait.frontends.python.captures import Captures
from plait.frontends.python.definitions import Definition
from plait.frontends.python.inlining import Inlining
from plait.frontends.python.objects import Box
from plait.frontends.traced.identities import Field
from plait.frontends.traced.trace import Slot, Trace
from plait.frontends.traced.values import Abstract, Scalar
from plait.ir.graph import Origin
from plait.records import dataclass

Arguments: TypeAlias = Sequence[Abstract]
Keywords: TypeAlias = Mapping[str, Abstract]


@dataclass
class ContainerForms:
    """The representations that earlier traces found containers and handlers to need.

    See `making.py`.
    """

    general: set[Hashable] = field(default_factory=set)  # the sites of tables and of rows
    removes: bool = False  # whether any table loses a key
    chaining: set[Hashable] = field(default_factory=set)  # handlers that must know their error
    shared_fields: set[Field] = field(default_factory=set)  # of tuples, which may share a float


@dataclass(eq=False)
class Context:
    """The state that all rules of the interpreter share during one trace."""

    trace: Trace
    captures: Captures
    inlining: Inlining
    forms: ContainerForms
    invoke: Callable[[Abstract, Arguments, Keywords], Abstract] = field(init=False)
    lines: dict[Origin, str] = field(default_factory=dict)  # the source at each origin
    site: ast.Call | None = None  # the latest call to be made
    is_in_program: bool = False  # whether the statement under way is the user's, not the prelude's
    pools: dict[Hashable, Box] = field(default_factory=dict)  # by their sites
    reorders_sets: bool = False  # whether CPython's order of a set may differ from that of `add`
    returns_sets: bool = False
    iterated_sets: set[Box] = field(default_factory=set)  # of the caller's, in CPython's order
    shows_objects: bool = False  # whether Python prints an outside object as the program runs
    unshared: frozenset[Scalar] = frozenset()  # floats that the list under search cannot hold
    is_ordering: bool = False  # whether sequences are being compared by `<` or the like
    is_sorting: bool = False  # whether a sort is comparing two keys

    def call(self, function: Abstract, /, *args: Abstract, **kwargs: Abstract) -> Abstract:
        return self.invoke(function, args, kwargs)


@dataclass(frozen=True)
class FunctionCode:
    """A function's definition, and the guarded function that owns its globals.

    The prelude's functions need no guards, so they have no owner.
    """

    definition: Definition
    owner: Guarded | None
    names: Mapping[str, Abstract] = field(default_factory=dict, compare=False)  # if it has none


@dataclass(frozen=True)
class Consumer:
    """A loop body, as a callback to which an iterable pushes its items.

    `status` says when to stop, and `assigned` are the variables that the body sets.
    """

    body: Callable[[Abstract], None]
    status: Slot
    assigned: Sequence[Slot] = ()
    most_unrolled: int = 0  # of a range


@dataclass(frozen=True, eq=False)
class Frame:
    """One activation of a function: the slots of its variables, jump status and result."""

    code: FunctionCode
    scope: dict[str, Slot]
    status: Slot
    result: Slot
    consumer: Consumer | None = None  # of a generator
