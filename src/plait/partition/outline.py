"""Outlining: gathers the tensor ops of a program with control flow into `Compute` nodes.

    a = x * 2; b = exp(a); f(b)    becomes    b = Compute[exp(x * 2)](x); f(b)

Work is put off until a control op needs it, so that as much as possible fuses, and a call waits for
nothing that it does not read. Afterwards every node is a control op or a constant.

Work on the contents of a ref reads the ref itself, and is put off only until a step may write.
"""

from collections.abc import Callable, Iterable, Sequence

from plait.ir.builder import Builder
from plait.ir.compound import TOKEN, RefType
from plait.ir.graph import Control, Graph, Module, Node, Op, Value
from plait.ir.rewriting import map_regions, replay
from plait.ir.sizes import at_most
from plait.ir.types import TensorType
from plait.ops.collectives import HalfCollective
from plait.ops.compute import Compute
from plait.ops.control import Apply, Call
from plait.ops.effects import Draw, Load, NewToken, Read, ScatterInto, Write
from plait.ops.externs import SerialExternCall, StatefulCall
from plait.ops.sources import Constant, Entropy
from plait.ops.updates import DynamicSlice, DynamicUpdateSlice, Overwrite, Scatter
from plait.ops.views import Slice, Transpose
from plait.partition.update_fusion import Patch, find_patch, is_separate, separate_parameters

_SLIGHT = 64
"""Work on at most this many elements costs less than a step of its own."""


def is_straight(module: Module) -> bool:
    """Whether the whole program is one segment."""
    main = module.main
    return all(value.is_tensor for value in main.parameters) and not any(
        isinstance(node.op, Control | Overwrite) for node in main.nodes
    )


def outline(module: Module, fuses: bool = True) -> Module:
    """Outlines every graph. If `fuses`, an in-place update may compute its own right-hand side."""
    has_updates = any(isinstance(node.op, Overwrite) for node in module.walk())
    separate = separate_parameters(module) if fuses else None

    def outlined(graph: Graph) -> Graph:
        return _Outliner(map_regions(graph, outlined), has_updates, separate).finish()

    return module.map(outlined)


def computes(module: Module) -> list[Compute]:
    return [node.op for node in module.walk() if isinstance(node.op, Compute)]


def map_tensor_work(
    module: Module, transform: Callable[[Graph], Graph], offloaded: bool = False
) -> Module:
    """Apply a pass for straight lines to a straight module, or to the bodies of an outlined one.

    The pass sees all bodies side by side as one graph, so a weight that several use is packed once.
    It sees those that are `offloaded`, or else the others.
    """
    if is_straight(module):
        return module.map(transform)
    bodies = [x.body for x in computes(module) if x.is_offloaded == offloaded and not x.overwrites]
    parameters = tuple(value for body in bodies for value in body.parameters)
    nodes = tuple(dict.fromkeys(node for body in bodies for node in body.nodes))
    joined = Graph(parameters, nodes, tuple(v for body in bodies for v in body.results))
    if (whole := transform(joined)).has_nodes_of(joined):
        return module
    positions = {node: position for position, node in enumerate(whole.nodes)}
    remaining = iter(whole.results)
    new = {}
    for body in bodies:
        results = tuple(next(remaining) for _ in body.results)
        needed = ancestors(results, positions.__contains__)
        new[body] = Graph(
            body.parameters, tuple(sorted(needed, key=positions.__getitem__)), results
        )

    def updated(graph: Graph) -> Graph:
        return new.get(graph) or map_regions(graph, updated)

    return module.map(updated)


def ancestors(values: Iterable[Value], is_open: Callable[[Node], bool]) -> set[Node]:
    found: set[Node] = set()
    pending = list(values)
    while pending:
        if (node := pending.pop().node) and node not in found and is_open(node):
            found.add(node)
            pending += node.inputs
    return found


def _is_step(node: Node) -> bool:
    return isinstance(node.op, Control | Overwrite)


def _may_write(node: Node) -> bool:
    """Whether the node may write to a ref. Its regions must be outlined already."""
    nodes = (node, *(inner for region in node.op.regions for inner in region.walk()))
    return any(
        isinstance(x.op, Write | ScatterInto | Call | Apply | StatefulCall | SerialExternCall)
        or (isinstance(x.op, Compute) and x.op.overwrites and not x.inputs[0].is_tensor)
        for x in nodes
    )


def is_shared(node: Node) -> bool:
    """Whether the node is free, and so is repeated in each body that reads through it."""
    return node.op.pattern.is_free


def _source(value: Value) -> Value:
    while value.node and value.node.inputs and is_shared(value.node):
        value = value.node.inputs[0]
    return value


def _is_slight(node: Node) -> bool:
    return all(at_most(value.type.elements, _SLIGHT) for value in (*node.inputs, node.output))


class _Outliner:
    def __init__(self, graph: Graph, has_updates: bool, separate: set[Value] | None) -> None:
        self._graph, self._separate = graph, separate
        self._has_updates = has_updates
        self._builder = Builder(graph.parameters)
        self._positions = {node: position for position, node in enumerate(graph.nodes)}
        self._stored = {value: value for value in graph.parameters}  # from old values to new
        self._waiting: dict[Node, None] = {}  # the work that has been put off, in order
        self._loads: dict[Value, Value] = {}  # contents that are still in their ref, to its token
        self._readers: list[Value] = []  # the tokens of the work that has read a ref
        # What needs each stored value: a node that computes, or a value that a step reads.
        self._needs: dict[Value, set[Node | Value]] = {}
        for node in graph.nodes:
            for value in () if is_shared(node) else node.inputs:
                self._needs.setdefault(_source(value), set()).add(value if _is_step(node) else node)
        for value in graph.results:
            self._needs.setdefault(_source(value), set()).add(value)
        self._last_read = {
            _source(x): n for node, n in self._positions.items() for x in node.inputs
        }
        self._last_read |= dict.fromkeys(map(_source, graph.results), len(graph.nodes))

    def _is_read_in_place(self, node: Node) -> bool:
        """Whether a view is cheaper to repeat than to store: rows of a parameter that stays put."""
        x, op = node.inputs[0] if node.inputs else None, node.op
        if x is None or not isinstance(op, Slice | Transpose) or _is_slight(node):
            return False
        readers, adjacent = self._needs.get(node.output, ()), x.rank - 1
        if isinstance(op, Transpose):
            is_cheap = all(isinstance(y, Node) and isinstance(y.op, Slice) for y in readers)
        else:
            if x.node and isinstance(view := x.op, Transpose) and self._is_read_in_place(x.node):
                x, adjacent = x.node.inputs[0], view.permutation.index(adjacent)
            is_cheap = op.shape[adjacent] != 1 and op.steps[adjacent] == 1
        return is_cheap and x.node is None and all(isinstance(y, Node) for y in self._needs[x])

    def finish(self) -> Graph:
        for node in self._graph.nodes:
            if isinstance(node.op, Load):
                self._stored.update(zip(node.outputs, self._store(node.inputs), strict=True))
                self._loads[node.outputs[1]] = self._stored[node.outputs[0]]
            elif _is_step(node):
                self._step(node)
            elif not is_shared(node):
                self._waiting[node] = None
        results = self._store(self._graph.results)
        return self._builder.finish(self._after_readers(results))

    def _leave_refs(self, step: Node, inputs: Sequence[Value]) -> None:
        """Before a write: emits the pending reads of refs, and copies contents still needed."""
        reading = set(self._loads)
        for node in self._waiting:
            if not reading.isdisjoint(map(_source, node.inputs)):
                reading.add(node.output)
        self._store(inputs, [node for node in self._waiting if node.output in reading])
        for value in list(self._loads):
            if self._last_read.get(value, 0) > self._positions[step]:
                self._copy(value)
        self._loads.clear()

    def _copy(self, contents: Value) -> None:
        parameter = Value(contents.type)
        op = Compute(Graph((parameter,), (), (parameter,)))
        inputs = self._stored[contents], self._loads.pop(contents)
        self._stored[contents], token = self._builder.emit_control(op, *inputs)
        self._readers.append(token)

    def _after_readers(self, values: Sequence[Value]) -> list[Value]:
        """A token among `values` waits for all work that has read a ref."""
        tokens = {value: value for value in values if value.any_type == TOKEN and self._readers}
        for token in tokens:
            (tokens[token],) = self._builder.emit_control(NewToken(), token, *self._readers)
        if tokens:
            self._readers.clear()
        return [tokens.get(value, value) for value in values]

    def _step(self, node: Node) -> None:
        op = node.op
        if isinstance(op, HalfCollective) and op.waits and not all(map(_is_slight, self._waiting)):
            self._store((), list(self._waiting))  # it need not wait, so it overlaps
        may_overwrite = isinstance(op, Overwrite | Call | Apply) or bool(op.regions)
        # Whoever reads a tensor goes first, so that the step is its sole owner and need not copy.
        given = set(map(_source, node.inputs)) if may_overwrite and self._has_updates else set()
        needs = (need for value in given for need in self._needs[value] if need in self._waiting)
        readers = [need for need in needs if isinstance(need, Node)]
        if isinstance(op, DynamicUpdateSlice | Write) and (patch := self._patch(node, op)):
            self._update(node, op, patch, readers)
            return
        if may_write := bool(self._loads or self._readers) and _may_write(node):
            self._leave_refs(node, node.inputs)
        inputs = self._store(node.inputs, [need for need in readers if need in self._waiting])
        if may_write:
            inputs = self._after_readers(inputs)
        builder = self._builder
        builder.origin = node.origin
        outputs: Sequence[Value]
        match op:
            case Overwrite():
                outputs = builder.emit_control(
                    Compute(_alone(op, node, node.inputs), True), *inputs
                )
            case Write(strides):
                body = _alone(DynamicUpdateSlice(strides), node, node.inputs[1:])
                outputs = builder.emit_control(Compute(body, True), *inputs[1:], inputs[0])
            case ScatterInto(combiner):
                body = _alone(Scatter(combiner), node, node.inputs[1:])
                outputs = builder.emit_control(Compute(body, True), *inputs[1:], inputs[0])
            case Draw():
                drawn = builder.emit_control(Compute(_alone(Entropy(), node, ())), *inputs)
                outputs = (*builder.emit_control(NewToken(), *inputs), *drawn)
            case StatefulCall(call):
                body = _alone(call, node, node.inputs[1:])
                outputs = builder.emit_control(Compute(body), *inputs[1:], inputs[0])[::-1]
            case Read(shape, strides):
                body = _alone(DynamicSlice(shape, strides), node, node.inputs[1:])
                outputs = builder.emit_control(Compute(body), *inputs[1:], inputs[0])[::-1]
            case _:
                outputs = builder.emit_like(node.outputs, op, inputs)
        self._stored.update(zip(node.outputs, outputs, strict=True))

    def _patch(self, step: Node, op: DynamicUpdateSlice | Write) -> Patch | None:
        """The producers to fuse into an update, if that is safe and worthwhile."""
        target, value, offset = step.inputs[-3:]
        separate = self._separate
        if separate is None or at_most(value.type.elements, _SLIGHT) or value in self._stored:
            return None

        def is_private(node: Node, taken: set[Node]) -> bool:
            if is_shared(node):
                return node.output is not target
            is_last = self._last_read[node.output] <= self._positions[step]
            return (
                is_last
                and node.output is not target
                and self._needs[node.output] <= {*taken, value}
            )

        def may_be_target(x: Value) -> bool:
            if target.is_tensor or x not in self._loads or not x.node:
                return _source(x) is _source(target)
            refs = {x.node.inputs[1], target}
            return len(refs) == 1 or not all(is_separate(ref, separate) for ref in refs)

        nodes = ancestors([value], self._is_open)
        patch = find_patch(value, sorted(nodes, key=self._positions.__getitem__)[::-1], is_private)
        for x in filter(may_be_target, patch.reads):
            is_target = self._stored[x] is self._stored[target] if x in self._loads else x is target
            if not (is_target and patch.reads_in_step(x, offset, op.strides)):
                return None
        return patch if patch.nodes else None

    def _update(
        self, step: Node, op: DynamicUpdateSlice | Write, patch: Patch, readers: Sequence[Node]
    ) -> None:
        *tokens, target, value, offset = step.inputs
        for node in patch.nodes:
            self._waiting.pop(node, None)
        loads = [x for x in patch.reads if x in self._loads]
        given = [target, offset, *(x for x in patch.reads if x not in self._loads)]
        if tokens:
            self._leave_refs(step, given)
        self._store(given, [node for node in readers if node in self._waiting])
        if tokens:
            waits = self._after_readers(self._store(tokens))
        else:
            waits = list(dict.fromkeys(self._loads[x] for x in loads if x in self._loads))
        # The target is passed once, or it would not be the sole owner of its memory.
        parameters = {self._stored[x]: Value(_contents(x)) for x in (*given, *loads)}
        inner, inputs = Builder(list(parameters.values())), (*given, *loads)
        graph = Graph(inputs, tuple(patch.nodes), (target, value, offset))
        operands = replay(graph, [parameters[self._stored[x]] for x in inputs], inner)
        inner.origin = self._builder.origin = step.origin
        body = inner.finish([inner.emit(DynamicUpdateSlice(op.strides), *operands)])
        output, *rest = self._builder.emit_control(Compute(body, True), *parameters, *waits)
        self._stored[step.output] = output
        self._readers += rest

    def _is_open(self, node: Node) -> bool:
        return node in self._waiting or is_shared(node)

    def _store(self, values: Sequence[Value], also: Sequence[Node] = ()) -> list[Value]:
        """Emit one `Compute` for whichever of `values` are not in memory yet, and for `also`."""
        for value in values:
            if value not in self._stored and value.node and isinstance(value.op, Constant):
                self._stored[value] = self._builder.keep(value.node)
            elif value in self._loads:
                self._copy(value)
        wanted = [value for value in dict.fromkeys(values) if value not in self._stored]
        if wanted or also:
            self._compute(wanted, self._work([*wanted, *(node.output for node in also)]))
        return [self._stored[value] for value in values]

    def _work(self, values: Sequence[Value]) -> list[Node]:
        nodes = ancestors(values, self._is_open)
        at_hand = {value for node in nodes for value in (*node.inputs, node.output)}
        for node in self._waiting:
            sources = [_source(value) for value in node.inputs]
            is_ready = all(
                value in at_hand or value.node is None or is_shared(value.node) for value in sources
            )
            if node not in nodes and is_ready and _is_slight(node):
                nodes |= {node, *ancestors(node.inputs, is_shared)}
                at_hand.add(node.output)
        return sorted(nodes, key=self._positions.__getitem__)

    def _compute(self, wanted: Sequence[Value], nodes: Sequence[Node]) -> None:
        done = {*nodes, *wanted}
        results = dict.fromkeys(wanted)
        for node in nodes:
            if not is_shared(node) and (node.output in results or not self._is_read_in_place(node)):
                del self._waiting[node]
                if not self._needs[node.output] <= done:
                    results[node.output] = None
        inputs = tuple(
            dict.fromkeys(v for node in nodes for v in node.inputs if v.node not in done)
        )
        inner = Builder(parameters := [Value(value.type) for value in inputs])
        body = inner.finish(replay(Graph(inputs, tuple(nodes), tuple(results)), parameters, inner))
        self._builder.origin = nodes[-1].origin
        tokens = dict.fromkeys(self._loads[value] for value in inputs if value in self._loads)
        arguments = [*map(self._stored.__getitem__, inputs), *tokens]
        outputs = self._builder.emit_control(Compute(body), *arguments)
        self._stored.update(zip(results, outputs, strict=False))
        self._readers += outputs[len(results) :]


def _contents(x: Value) -> TensorType:
    """In a body, a ref stands for its contents."""
    return x.any_type.contents if isinstance(x.any_type, RefType) else x.type


def _alone(op: Op, node: Node, inputs: Sequence[Value]) -> Graph:
    """A body of one op."""
    builder = Builder(parameters := [Value(_contents(x)) for x in inputs])
    builder.origin = node.origin
    return builder.finish([builder.emit(op, *parameters)])
