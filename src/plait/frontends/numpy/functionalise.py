"""Functionalisation: turns each ref whose storage is known statically into a pure tensor.

    r = new_ref(x); write(r, patch); y = load(r)    becomes    y = dynamic_update_slice(x, patch)

A branch or a loop that writes to such a ref gives the new tensor as one more result. A ref stays
one if it is carried, chosen or passed to a call, or if it is the caller's memory and is written.
"""

from collections.abc import Collection, Sequence
from dataclasses import field, replace
from typing import TypeAlias, cast

from plait.frontends.numpy.layouts import packed_strides
from plait.ir.builder import Builder
from plait.ir.compound import TOKEN, RefType
from plait.ir.graph import Control, Graph, Module, Node, Value
from plait.ir.rewriting import replay
from plait.ir.types import TensorType
from plait.ops.control import If, While
from plait.ops.effects import Effect, Load, NewRef, NewToken, ScatterInto, Write
from plait.ops.sizing import RequireSize
from plait.ops.updates import DynamicUpdateSlice, Scatter
from plait.records import dataclass


@dataclass
class _Usage:
    """Escape analysis: what a graph and its regions do with the graph's refs."""

    escaping: set[Value] = field(default_factory=set)
    written: set[Value] = field(default_factory=set)


_Usages: TypeAlias = dict[Graph, _Usage]


def functionalise(module: Module) -> Module:
    """A parameter of main that is never written becomes a tensor too."""
    usages: _Usages = {}
    main, usage = module.main, _usage(module.main, usages)
    unwritten = {x for x in main.parameters if isinstance(x.any_type, RefType)} - usage.written
    if escaping := unwritten & usage.escaping:
        # They may be written under another name, by a write that is left when the rest are gone.
        rest = module.map(lambda graph: _Purifier(graph, usages).finish())
        writes = (node for node in rest.walk() if isinstance(node.op, Write | ScatterInto))
        dtypes = {_contents(node.inputs[1]).dtype for node in writes}
        unwritten -= {ref for ref in escaping if _contents(ref).dtype in dtypes}
    module = replace(module, functions=module.functions | {"main": _with_tensors(main, unwritten)})
    return module.map(lambda graph: _Purifier(graph, usages).finish())


def _with_tensors(main: Graph, refs: Collection[Value]) -> Graph:
    builder = Builder()
    token, arguments = builder.emit_control(NewToken()), []
    for value in main.parameters:
        argument = builder.parameter(
            value.name, _contents(value) if value in refs else value.any_type
        )
        if value in refs:
            _, argument = builder.emit_control(NewRef(), *token, argument)
        arguments.append(argument)
    return builder.finish(replay(main, arguments, builder))


def _contents(ref: Value) -> TensorType:
    return cast(RefType, ref.any_type).contents


def _usage(graph: Graph, usages: _Usages) -> _Usage:
    if graph in usages:
        return usages[graph]
    usages[graph] = usage = _Usage(set(graph.results))
    for node in graph.nodes:
        if isinstance(node.op, Write | ScatterInto):
            usage.written.add(node.inputs[1])
        elif isinstance(node.op, If | While):
            arguments = node.inputs[1:]
            usage.escaping.update(
                arguments[: node.op.carried] if isinstance(node.op, While) else ()
            )
            usage.escaping.update(x for n, x in enumerate(arguments) if x in arguments[:n])
            for region in node.op.regions:
                inner, given = (
                    _usage(region, usages),
                    dict(zip(region.parameters, arguments, strict=True)),
                )
                usage.escaping.update(given[x] for x in inner.escaping if x in given)
                usage.written.update(given[x] for x in inner.written if x in given)
        elif not isinstance(node.op, Load):
            usage.escaping.update(node.inputs)
    return usage


class _Purifier:
    """Rewrites one graph. In `_new`, a ref that has gone stands for its contents at this point."""

    def __init__(self, graph: Graph, usages: _Usages, gone: Collection[int] = ()) -> None:
        """`gone` has the positions of the parameters that are now tensors."""
        self._graph, self._usages = graph, usages
        self._escaping = _usage(graph, usages).escaping
        self._gone = {graph.parameters[n] for n in gone}
        self._new = {x: Value(_contents(x)) if x in self._gone else x for x in graph.parameters}
        self._builder = Builder(list(self._new.values()))
        self._loaded: dict[Value, Value] = {}  # what the refs that stay are known to hold

    def finish(self, also: Sequence[int] = ()) -> Graph:
        """The last contents of the parameters at the positions `also` become further results."""
        for node in self._graph.nodes:
            self._builder.origin = node.origin
            outputs = self._rewrite(node, [self._new[value] for value in node.inputs])
            self._new.update(zip(node.outputs, outputs, strict=True))
        results = (*self._graph.results, *(self._graph.parameters[n] for n in also))
        graph = self._builder.finish([self._new[value] for value in results])
        read = {*graph.results, *(value for node in graph.nodes for value in node.inputs)}
        nodes = (n for n in graph.nodes if not isinstance(n.op, NewToken) or n.output in read)
        return replace(graph, nodes=tuple(nodes))

    def _rewrite(self, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        builder, op = self._builder, node.op
        if not isinstance(op, Control):
            return [builder.emit(op, *inputs)]
        if isinstance(op, NewRef) and node.outputs[1] not in self._escaping:
            self._gone.add(node.outputs[1])
            return inputs
        if isinstance(op, Effect) and not self._gone.isdisjoint(node.inputs):
            return self._access(node, *inputs)
        if isinstance(op, Load):
            if inputs[1] in self._loaded:
                return [inputs[0], self._loaded[inputs[1]]]
            outputs = builder.emit_like(node.outputs, op, inputs)
            self._loaded[inputs[1]] = outputs[1]
            return outputs
        if not isinstance(op, RequireSize) and any(value.any_type == TOKEN for value in inputs):
            self._loaded.clear()
        if isinstance(op, If):
            return self._branch(node, op, inputs)
        if isinstance(op, While):
            return self._loop(node, op, inputs)
        return builder.emit_like(node.outputs, op, inputs)

    def _access(self, node: Node, token: Value, contents: Value, *rest: Value) -> list[Value]:
        match node.op:
            case Write(strides) if (rest[0].shape, strides) == (
                contents.shape,
                packed_strides(contents.shape),
            ):
                contents = rest[0]
            case Write(strides):
                contents = self._builder.emit(DynamicUpdateSlice(strides), contents, *rest)
            case ScatterInto(combiner):
                contents = self._builder.emit(Scatter(combiner), contents, *rest)
            case _:
                return [token, contents]
        self._new[node.inputs[1]] = contents
        return [token]

    def _regions(self, node: Node) -> tuple[list[Graph], list[int]]:
        """The new regions, and the positions of the arguments that they give back."""
        gone = [n for n, value in enumerate(node.inputs[1:]) if value in self._gone]
        regions = node.op.regions
        written = [
            n for n in gone if any(r.parameters[n] in self._usages[r].written for r in regions)
        ]
        return [_Purifier(r, self._usages, gone).finish(written) for r in regions], written

    def _branch(self, node: Node, op: If, inputs: Sequence[Value]) -> Sequence[Value]:
        branches, written = self._regions(node)
        outputs = [*node.outputs, *(inputs[n + 1] for n in written)]
        # A token that every branch only hands on would keep the whole node alive, and in order.
        sources = {
            place: inputs[n + 1]
            for place, output in enumerate(outputs)
            for n, value in enumerate(inputs[1:] if output.any_type == TOKEN else ())
            if all(b.results[place] is b.parameters[n] for b in branches)
        }
        kept = [place for place in range(len(outputs)) if place not in sources]
        op = If(tuple(replace(b, results=tuple(b.results[n] for n in kept)) for b in branches))
        made = self._builder.emit_like([outputs[n] for n in kept], op, inputs)
        sources.update(zip(kept, made, strict=True))
        return self._written(node, written, [sources[n] for n in range(len(outputs))])

    def _loop(self, node: Node, op: While, inputs: Sequence[Value]) -> Sequence[Value]:
        (body,), written = self._regions(node)
        carried = [*range(op.carried), *written]
        order = [*carried, *(n for n in range(len(body.parameters)) if n not in carried)]
        body = replace(body, parameters=tuple(body.parameters[n] for n in order))
        outputs = [*node.outputs, *(inputs[n + 1] for n in written)]
        arguments = [inputs[0], *(inputs[n + 1] for n in order)]
        made = self._builder.emit_like(outputs, op.with_regions([body]), arguments)
        return self._written(node, written, made)

    def _written(self, node: Node, places: Sequence[int], made: Sequence[Value]) -> Sequence[Value]:
        count = len(node.outputs)
        self._new.update(zip((node.inputs[n + 1] for n in places), made[count:], strict=True))
        return made[:count]
