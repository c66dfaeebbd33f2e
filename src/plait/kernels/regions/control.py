"""Lowers a graph's branches, loops and calls to native control flow."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import TypeAlias, cast

from plait.ir import compound
from plait.ir.compound import FLAG, FunctionType
from plait.ir.graph import Graph, Node, Origin
from plait.ir.scopes import types_of
from plait.ir.sizes import Symbol
from plait.kernels.loops.builder import immediate
from plait.kernels.loops.code import INDEX, Code, Operand
from plait.kernels.regions import functions, lanes
from plait.kernels.regions.containers import checked_position, write_container
from plait.kernels.regions.frame import ServiceField, StackFrame
from plait.kernels.regions.functions import CallTarget, FunctionValue
from plait.kernels.regions.ownership import Ownership, PassedValue
from plait.kernels.regions.python_calls import write_python_call
from plait.kernels.regions.spilling import write_raise_with
from plait.kernels.regions.straight import write_compute
from plait.kernels.regions.values import (
    Boxed,
    Held,
    Small,
    Stored,
    blanks,
    copy_on_write,
    field_types,
    fork,
    from_fields,
    on_heap,
    share,
    to_fields,
    with_pinned,
)
from plait.kernels.regions.versioning import Trip, write_loop
from plait.ops.compute import Compute
from plait.ops.control import Apply, Bind, Call, If, Partial, Switch, While
from plait.ops.effects import FlatRef, NewRef, NewToken, PythonCall, Raise, RaiseWith
from plait.ops.sizing import BindSize, RequireSize
from plait.ops.sources import Constant
from plait.partition.super_kernels import overwritten_in
from plait.runtime.failures import NO_SUCH_CHOICE
from plait.runtime.flow import PartKind
from plait.transforms.loops.schedule import ScheduledFor

Types: TypeAlias = Sequence[compound.Type]

_MAX_INLINED_NODES = 80


def write_graph(
    frame: StackFrame,
    symbols: Mapping[Symbol, Operand],
    depth: Operand,
    graph: Graph,
    arguments: Iterable[PassedValue],
    returns: Types | None = None,
) -> list[Held]:
    """Emits a graph, and gives its results, owned. With `returns`, it returns them instead."""
    uses = [*(value for node in graph.nodes for value in node.inputs), *graph.results]
    h = Ownership(frame, symbols, depth, uses)
    h.define(graph.parameters, arguments)
    for node in graph.nodes:
        is_last = node is graph.nodes[-1] and node.outputs == graph.results
        if is_last and returns is not None and isinstance(node.op, If):
            return _branch(h, node, node.op, returns)
        if isinstance(node.op, Call | Apply):
            outputs = _call(h, node, is_tail=is_last and returns is not None)
        elif isinstance(node.op, If):
            outputs = _branch(h, node, node.op, None)
        else:
            outputs = _write_node(h, node)
            h.end_use(node.inputs)
        h.define(node.outputs, map(PassedValue, outputs))
    results = h.take_all(graph.results)
    if returns is None:
        return results
    functions.give_back(frame, results, returns)
    return []


def _write_node(h: Ownership, node: Node) -> list[Held]:
    frame, b, inputs = h.frame, h.builder, node.inputs
    match node.op:
        case Compute() as op:
            return write_compute(h, node, op)
        case Constant() as op:
            return [lanes.constant(h, node.output, op)]
        case While() as op:
            return _loop(h, node, op)
        case Partial(callee):
            target = _target(frame, callee.name, node.origin)
            return [functions.partial_of(frame, target, list(map(h.take, inputs)))]
        case Bind():
            target = CallTarget.of(h.take(inputs[0]), inputs[0].any_type)
            return [functions.partial_of(frame, target, list(map(h.take, inputs[1:])))]
        case Switch():
            return [_switch(h, node)]
        case PythonCall() as op:
            return write_python_call(h, node, op)
        case NewToken():
            return [()]
        case NewRef():
            return [(), copy_on_write(frame, on_heap(frame, h.take(inputs[1])), inputs[1].dtype)]
        case FlatRef():
            (length,) = compound.carried_shape(node.outputs[1].any_type)
            return [(), replace(cast(Stored, h.take(inputs[1])), shape=(h.sizes.exact(length),))]
        case RaiseWith() as op:
            write_raise_with(h, node, op)
            return [()]
        case Raise(kind, template):
            frame.fail(kind, node.origin, template, *map(h.lanes, inputs[1:]))
            return blanks(frame, types_of(node.outputs))
        case BindSize(symbol):
            h.sizes.symbols[symbol] = h.lanes(inputs[0])
            return []
        case RequireSize(size, template, numbers, kind):
            for is_negative in h.sizes.tests_of_sign(size):
                with b.when(is_negative, rarely=True):
                    frame.fail(kind, node.origin, template, *map(h.sizes.exact, numbers))
            return [()]
    return write_container(h, node)


# Branches


def _choices(h: Ownership, node: Node, count: int) -> list[Operand]:
    """For each choice, whether the node's selector picks it."""
    b, selector = h.builder, h.lanes(node.inputs[0])
    if node.inputs[0].type == FLAG:
        return [b.negate(selector), selector]
    position = checked_position(h, node, selector, immediate(count, INDEX), NO_SUCH_CHOICE)
    return [b.apply(Code.EQUAL, position, n) for n in range(count)]


def _branch(h: Ownership, node: Node, op: If, returns: Types | None) -> list[Held]:
    frame, b, values = h.frame, h.builder, node.inputs[1:]
    conditions = _choices(h, node, len(op.branches))
    if returns is None:
        arguments = list(map(h.hand_on, values))
    else:  # nothing runs afterwards that could release what is borrowed
        arguments = list(map(PassedValue, map(h.take, values)))
        h.end_use(node.inputs)

    def write(branch: Graph, returns: Types | None = None) -> list[Held]:
        own = [PassedValue(fork(x.value)) if x.is_owned else x for x in arguments]
        return write_graph(frame, h.sizes.symbols, h.depth, branch, own, returns)

    # A branch that raises is only a check. What follows it needs no join, and stays in plain view.
    ways = []
    for condition, branch in zip(conditions, op.branches, strict=True):
        if not any(isinstance(inner.op, Raise) for inner in branch.nodes):
            ways.append((condition, branch))
            continue
        with b.when(condition, rarely=True):
            write(branch)
            b.unreachable()

    types = types_of(node.outputs)
    variables = [b.declare(type) for type in field_types(types)]

    given: list[list[Held]] = []

    def write_way(branch: Graph) -> None:
        given.append(results := write(branch, returns))
        if returns is None:
            b.set_all(variables, to_fields(frame, results, types))

    if len(ways) < 2:
        results = write(ways[0][1], returns) if ways else blanks(frame, types)
    else:
        for condition, branch in ways[:-1]:
            with b.when(condition):
                write_way(branch)
        with b.otherwise() if len(ways) == 2 else b.when(ways[-1][0]):
            write_way(ways[-1][1])
        results = from_fields(map(b.get, variables), types) if returns is None else []
        results = reduce(with_pinned, given, results)
    if returns is None:
        h.end_use(node.inputs)
    return results


def _switch(h: Ownership, node: Node) -> Held:
    b, values = h.builder, [cast(FunctionValue, h.borrow(value)) for value in node.inputs[1:]]
    code, object = values[0][0].lanes, values[0][1].object
    for is_picked, (other, bound) in zip(_choices(h, node, len(values)), values, strict=True):
        code = b.select(is_picked, other.lanes, code)
        object = b.select(is_picked, bound.object, object)
    return share(h.frame, (Small(code, ()), Boxed(object)))


# Loops


def _loop(h: Ownership, node: Node, op: While) -> list[Held]:
    frame, b, body = h.frame, h.builder, op.body
    parameters, types = body.parameters[: op.carried], types_of(body.parameters[: op.carried])
    initial = [h.take(value) for value in node.inputs[1 : 1 + op.carried]]
    invariant = list(map(h.borrow, node.inputs[1 + op.carried :]))
    variables = [b.variable(field) for field in to_fields(frame, initial, types)]
    symbols = {s: value for s, value in h.sizes.symbols.items() if s not in op.varying}

    with b.when(h.lanes(node.inputs[0])), frame.within(PartKind.LOOP, node.origin):
        # What a trip would copy before its first write is copied now, so that no trip asks.
        state = with_pinned(from_fields(map(b.get, variables), types), initial)
        written = overwritten_in(body)
        for n, (value, held) in enumerate(zip(parameters, state, strict=True)):
            if value in written and isinstance(held, Stored):
                state[n] = copy_on_write(frame, held, value.dtype)
        if isinstance(op, ScheduledFor) and op.schedule:
            from plait.kernels.regions.independent import write_independent

            state = write_independent(h, node, partial(_trips, op), state, invariant)
        elif isinstance(op, ScheduledFor) and op.unrolled:
            for _trip in range(op.unrolled):
                arguments = [
                    *map(PassedValue, state),
                    *(PassedValue(held, False) for held in invariant),
                ]
                _, *state = write_graph(frame, symbols, h.depth, body, arguments)
        else:
            state = _trips(op, frame, symbols, h.depth, [*state, *invariant])
        b.set_all(variables, to_fields(frame, state, types))
    return with_pinned(from_fields(map(b.get, variables), types), initial)


def _trips(
    op: While,
    frame: StackFrame,
    symbols: Mapping[Symbol, Operand],
    depth: Operand,
    arguments: Sequence[Held],
    limit: tuple[int, Operand] | None = None,
) -> list[Held]:
    """Emits a do-while loop. `limit` is the position of a counter, and the value that ends it."""
    b, initial = frame.builder, arguments[: op.carried]
    types = types_of(op.body.parameters[: op.carried])
    invariant = [PassedValue(held, False) for held in arguments[op.carried :]]
    variables = [b.variable(field) for field in to_fields(frame, initial, types)]
    with b.detached() as statements:
        before = [b.get(variable) for variable in variables]
        carried = map(PassedValue, with_pinned(from_fields(before, types), initial))
        flag, *results = write_graph(frame, symbols, depth, op.body, [*carried, *invariant])
        (goes_on,), after = to_fields(frame, [flag], [FLAG]), to_fields(frame, results, types)
        if limit:
            goes_on = b.less(after[len(field_types(types[: limit[0]]))], limit[1])
        b.set_all(variables, after)
    write_loop(frame, Trip(tuple(statements), variables, before, after, goes_on))
    return with_pinned(from_fields(map(b.get, variables), types), results)


# Calls


def _call(h: Ownership, node: Node, is_tail: bool) -> list[Held]:
    frame, b = h.frame, h.builder
    with b.when(b.less(h.depth, 1), rarely=True):
        frame.stop(ServiceField.REFUSE_CALL)
    depth = b.subtract(h.depth, 1)
    if isinstance(node.op, Apply):
        function, *arguments = h.take_all(node.inputs)
        target = CallTarget.of(function, node.inputs[0].any_type)
        return functions.call(frame, target, depth, arguments, is_tail)
    name = cast(Call, node.op).callee.name
    graph = frame.unit.graphs[name]
    ops = [inner.op for inner in graph.walk()]
    is_leaf = not any(isinstance(op, Call | Apply) for op in ops)
    # A recursion that is unrolled once makes half the calls, and its base cases often none.
    unrolls = frame.may_unroll and not is_tail
    if len(ops) <= _MAX_INLINED_NODES and (is_leaf or unrolls):
        could, frame.may_unroll = frame.may_unroll, False
        results = write_graph(frame, {}, depth, graph, list(map(h.hand_on, node.inputs)))
        frame.may_unroll = could
        h.end_use(node.inputs)
        return results
    target = _target(frame, name, node.origin)
    return functions.call(frame, target, depth, h.take_all(node.inputs), is_tail)


def _target(caller: StackFrame, name: str, origin: Origin) -> CallTarget:
    unit, graph = caller.unit, caller.unit.graphs[name]
    signature = FunctionType(types_of(graph.parameters), types_of(graph.results))

    def write_body(frame: StackFrame, depth: Operand, arguments: list[Held]) -> None:
        with frame.within(PartKind.FUNCTION, origin, name):
            frame.watch_stack()
            frame.may_unroll = True
            write_graph(frame, {}, depth, graph, map(PassedValue, arguments), signature.results)

    write = partial(functions.write_function, unit, signature, write_body)
    return CallTarget(unit.function(name, write), signature)
