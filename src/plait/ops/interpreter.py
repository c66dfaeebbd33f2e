"""Runs a program op by op in NumPy: the oracle of the tests, and what folds constants.

A tensor or a ref is an array, a tuple or a list is Python's, a token is None, and an optional is
its content or None.
"""

from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from plait import errors
from plait.ir.compound import RefType, carried_shape
from plait.ir.graph import Control, Graph, Module, Node, Op, Resolve, Value
from plait.ir.sizes import Symbol, as_atom, evaluate
from plait.ir.types import Array
from plait.ops import containers, control, effects
from plait.ops.collectives import Collective
from plait.ops.compute import Compute
from plait.ops.externs import StatefulCall
from plait.ops.sizing import BindSize, RequireSize
from plait.ops.sources import Entropy
from plait.ops.updates import DynamicSlice, DynamicUpdateSlice, Scatter
from plait.runtime.failures import described, raise_with
from plait.runtime.plan import Failure
from plait.runtime.ranks.world import world


class _Closure(NamedTuple):
    name: str
    arguments: tuple[Any, ...]


_Running: TypeAlias = Generator[_Closure, list[Any], list[Any]]
"""Yields each call that it makes and is sent the results, so that recursion uses no stack."""

Step: TypeAlias = Callable[[Node, Sequence[Array], Mapping[str, int]], Array]
"""Evaluates one tensor op, given its inputs and the values of the symbols."""


def apply_node(node: Node, inputs: Sequence[Array], sizes: Mapping[str, int]) -> Array:
    return apply(node.op, inputs, sizes)


def interpret(
    program: Graph | Module,
    inputs: Sequence[Any],
    max_depth: int = 100_000,
    step: Step = apply_node,
) -> list[Any]:
    functions = program.functions if isinstance(program, Module) else {"main": program}
    frames = [_run(functions["main"], inputs, {}, step)]
    results: Any = None
    while frames:
        try:
            callee = frames[-1].send(results)
        except StopIteration as end:
            frames.pop()
            results = end.value
        else:
            if len(frames) > max_depth:
                raise errors.RunRecursionError(f"more than {max_depth} calls are nested")
            frames.append(_run(functions[callee.name], callee.arguments, {}, step))
            results = None
    return [np.array(x, order="C") if isinstance(x, np.ndarray) else x for x in results]


def apply(op: Op, inputs: Sequence[Array], sizes: Mapping[str, int]) -> Array:
    return apply_with(op, inputs, lambda size: evaluate(size, sizes))


def apply_with(op: Op, inputs: Sequence[Array], resolve: Resolve) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(op.evaluate(inputs, resolve))


def _run(graph: Graph, arguments: Sequence[Any], around: Mapping[str, int], step: Step) -> _Running:
    values: dict[Value, Any] = {}
    sizes = dict(around)

    def define(defined: Sequence[Value], contents: Sequence[Any]) -> None:
        for value, content in zip(defined, contents, strict=True):
            values[value] = content
            for axis, size in enumerate(carried_shape(value.any_type)):
                if isinstance(atom := as_atom(size), Symbol):
                    sizes[atom.name] = content.shape[axis]

    define(graph.parameters, arguments)
    last_use = {value: node for node in graph.nodes for value in node.inputs}
    for node in graph.nodes:
        inputs = [values[value] for value in node.inputs]
        try:
            if isinstance(node.op, Control):
                define(node.outputs, (yield from _control(node, inputs, sizes, step)))
            else:
                values[node.output] = step(node, inputs, sizes)
        except (IndexError, ValueError) as error:
            if isinstance(error, errors.RunError) or isinstance(node.op, effects.HostCall):
                raise
            type = errors.RunIndexError if isinstance(error, IndexError) else errors.RunValueError
            raise type(f"{node.origin}: {error}") from None
        for value in set(node.inputs).difference(graph.results):
            if last_use[value] is node:
                del values[value]
    return [values[value] for value in graph.results]


def _control(node: Node, inputs: list[Any], sizes: dict[str, int], step: Step) -> _Running:
    match op := node.op:
        case control.If(branches):
            return (yield from _run(_pick(branches, inputs[0]), inputs[1:], sizes, step))
        case control.While(body):
            state, invariant = inputs[: op.carried + 1], inputs[op.carried + 1 :]
            while state[0]:
                state = yield from _run(body, [*state[1:], *invariant], sizes, step)
            return state[1:]
        case control.Call(callee):
            return (yield _Closure(callee.name, tuple(inputs)))
        case control.Apply():
            return (yield _Closure(inputs[0].name, (*inputs[0].arguments, *inputs[1:])))
        case control.Partial(callee):
            return [_Closure(callee.name, tuple(inputs))]
        case control.Bind():
            return [_Closure(inputs[0].name, (*inputs[0].arguments, *inputs[1:]))]
        case control.Switch():
            return [_pick(inputs[1:], inputs[0])]
        case Compute(body):
            results = yield from _run(body, inputs[: len(body.parameters)], sizes, step)
            if not any(isinstance(value.any_type, RefType) for value in node.inputs):
                return results
            if op.overwrites and isinstance(node.inputs[0].any_type, RefType):
                inputs[0][...] = results.pop()
            return [*map(np.array, results), None]
        case BindSize(symbol):
            sizes[symbol.name] = int(inputs[0])
            return []
        case RequireSize(size, template, numbers, kind):
            if evaluate(size, sizes) < 0:
                failure = Failure(kind, node.origin.text, template)
                raise described(failure, *(evaluate(n, sizes) for n in numbers))
            return [None]
        case effects.NewToken():
            return [None]
        case effects.Effect():
            return [None, *_effect(node, inputs[1:], sizes)]
    return _container(op, inputs)


def _pick(choices: Sequence[Any], selector: Array) -> Any:
    if not -len(choices) <= int(selector) < len(choices):
        raise IndexError(f"choice {selector} is out of range for {len(choices)} choices")
    return choices[int(selector)]


def _effect(node: Node, inputs: list[Any], sizes: Mapping[str, int]) -> list[Array]:
    match node.op:
        case effects.HostCall(_, function):
            return list(map(np.array, function(*map(np.array, inputs))))
        case Collective(kind):
            exchange = world().begin(kind, np.array(inputs[0], order="C"), int(inputs[1]))
            return [world().finish(exchange)]
        case effects.RaiseWith(kind, template):
            raise_with(Failure(kind, node.origin.text, template), *inputs)
        case effects.Raise(kind, template):
            raise described(Failure(kind, node.origin.text, template), *map(int, inputs))
        case effects.NewRef():
            return [np.array(inputs[0], order="C")]
        case effects.FlatRef():
            return [inputs[0].reshape(-1)]
        case effects.Load():
            return [np.array(inputs[0])]
        case effects.Read(shape, strides):
            return [apply(DynamicSlice(shape, strides), inputs, sizes)]
        case effects.Write(strides):
            ref, patch, offset = inputs
            DynamicUpdateSlice(strides).overwrite(
                ref, patch, offset, lambda size: evaluate(size, sizes)
            )
            return []
        case effects.ScatterInto(combiner):
            inputs[0][...] = apply(Scatter(combiner), inputs, sizes)
            return []
        case StatefulCall(call):
            return [call.evaluate(inputs, lambda size: evaluate(size, sizes))]
        case effects.Draw():
            return [apply(Entropy(), inputs, sizes)]
    raise AssertionError(f"{node} cannot be interpreted")


def _container(op: Op, inputs: list[Any]) -> list[Any]:
    match op:
        case containers.MakeTuple():
            return [tuple(inputs)]
        case containers.Untuple():
            return list(inputs[0])
        case containers.MakeList():
            return [inputs]
        case containers.ListLength():
            return [np.array(len(inputs[0]), np.int64)]
        case containers.ListItem():
            return [inputs[0][_position(*inputs)]]
        case containers.ListInsert():
            items, item, *rest = inputs
            at = _position(items, rest[0], spare=1) if rest else len(items)
            return [[*items[:at], item, *items[at:]]]
        case containers.ListErase():
            at = _position(*inputs)
            return [inputs[0][:at] + inputs[0][at + 1 :]]
        case containers.ListJoin(axis, stacks):
            if not inputs[0] and inputs[1:]:
                return inputs[1:]
            return [np.stack(inputs[0], axis) if stacks else np.concatenate(inputs[0], axis)]
        case containers.MakeOptional():
            return inputs or [None]
        case containers.IsPresent():
            return [np.array(inputs[0] is not None)]
        case containers.Content():
            if inputs[0] is None:
                raise ValueError("the optional holds nothing")
            return inputs
    raise AssertionError(f"{op} cannot be interpreted")


def _position(items: Sequence[Any], position: Array, spare: int = 0) -> int:
    if not -len(items) <= position < len(items) + spare:
        raise IndexError(containers.NO_SUCH_POSITION.format(position, len(items)))
    return int(position) + (len(items) if position < 0 else 0)
