"""Fusion legality: whether nodes can share a kernel that computes nothing twice."""

from collections import defaultdict
from collections.abc import Sequence

from plait.fusion.space import Space, Unfusable
from plait.ir.graph import Node, Pattern, Value
from plait.ir.indexing import Index, flatten
from plait.ir.sizes import Size, Symbol, as_atom, opaque_atoms, split_by, symbols_of
from plait.ir.types import DType
from plait.ops.contractions import Conv, MatMul
from plait.ops.elementwise import MULTIPLY, Cast
from plait.ops.views import Slice, Unpack, View, Window
from plait.transforms.constants import uniform

MAX_READS = 8
"""At how many different indices one view may be read. Chains of views would multiply them."""

MAX_DIVISIONS = 32
_MANY_CHANNELS = 8


def survey(nodes: Sequence[Node], outputs: Sequence[Value]) -> dict[Value, set[Index]]:
    """Checks that `nodes`, in topological order, can share a kernel, or raises `Unfusable`.

    Returns the indices at which each value is read.
    """
    space = Space(nodes, outputs)
    if space.contraction:
        _check_contraction(space, space.contraction, nodes, outputs)

    reads: dict[Value, set[Index]] = defaultdict(set)
    conditional: set[Value] = set()  # what is read only where a condition or a check allows
    cut: set[Value] = set()  # what is read through a view that may leave elements out
    for value, index in space.indices.items():
        reads[value].add(index)
    for node in reversed(nodes):
        indices = reads[node.output]
        computes = node.op.pattern in (Pattern.ELEMENTWISE, Pattern.REDUCE)
        if node.inputs and len(indices) > (1 if computes else MAX_READS):
            raise Unfusable("a value would be computed at several indices")
        if node.op.pattern is Pattern.REINDEX and any(map(_is_tangled, indices)):
            raise Unfusable("finding an element would take too many divisions")
        if node.op.pattern is Pattern.REDUCE:
            _check_reduction(space, next(iter(indices)), node.output in conditional)
        chooses = node.op.pattern is Pattern.REINDEX and not isinstance(node.op, View)
        if chooses or node.output in conditional:
            conditional.update(node.inputs)
        if node.op.can_fail and node.output in cut and node.output not in outputs:
            _require_all_checked(space, node, indices)
        if node.output in cut or _may_leave_out(node):
            cut.update(node.inputs)
        for index in indices:
            for value, source in zip(node.inputs, space.input_indices(node, index), strict=True):
                if not (space.contraction and value in space.indices):
                    reads[value].add(source)
    return reads


def _may_leave_out(node: Node) -> bool:
    if isinstance(node.op, Slice):
        return node.output.shape != node.inputs[0].shape
    return isinstance(node.op, Window)


def _require_all_checked(space: Space, gather: Node, indices: set[Index]) -> None:
    """A kernel checks an index where it reads it. Cutting only the gather's other axes is safe."""
    shape = gather.inputs[1].shape
    for index in indices:
        axes = zip(space.input_indices(gather, index)[1], shape, strict=True)
        runs = [(as_atom(i), length) for i, length in axes if length != 1]
        if len(dict(runs)) == len(runs) and all(
            isinstance(atom, Symbol) and atom.limit == length for atom, length in runs
        ):
            return
    raise Unfusable("a gather's indices that a slice leaves out would go unchecked")


def _is_tangled(index: Index) -> bool:
    """Each reshape of a transposed tensor may double the divisions in an index."""
    divisions = (
        atom
        for size in index
        for atom in opaque_atoms(size)
        if any(symbol.limit is not None for symbol in atom.symbols)
    )
    return sum(1 for _ in divisions) > MAX_DIVISIONS


def _check_reduction(space: Space, index: Index, is_conditional: bool) -> None:
    symbols = {s for size in index for s in symbols_of(size) if s.limit is not None}
    if space.contraction or is_conditional or symbols != set(space.rows):
        raise Unfusable("a reduction's result is needed outside its own row")


def converted(node: Node) -> Value | None:
    """What `node` widens from half precision, or scales by a constant: a load can do either."""
    if node.op == Cast(DType.FLOAT32) and node.inputs[0].dtype.is_half:
        return node.inputs[0]
    is_scaling = node.op == MULTIPLY and node.output.dtype is DType.FLOAT32
    return node.inputs[0] if is_scaling and uniform(node.inputs[1]) is not None else None


def _check_contraction(
    space: Space, contraction: Node, nodes: Sequence[Node], outputs: Sequence[Value]
) -> None:
    members = set(nodes)
    if sum(node.op.pattern >= Pattern.REDUCE for node in nodes) > 1:
        raise Unfusable("a contraction shares its kernel with no other sum")
    indices = space.input_indices(contraction, space.indices[contraction.output])
    channel = _depthwise_channel(space, contraction)
    for side, (value, index) in enumerate(zip(contraction.inputs, indices, strict=True)):
        is_reindexed = False
        while value.node in members and value.node and value.node.inputs:
            may_convert = side == 1 and isinstance(contraction.op, MatMul)
            if not (isinstance(value.op, View) or (may_convert and converted(value.node))):
                raise Unfusable("a contraction reads each element many times")
            if isinstance(value.op, Unpack) and value.node.inputs[0].node in members:
                raise Unfusable("a packed operand must be stored")
            is_reindexed |= value.node.op.pattern is Pattern.REINDEX
            if isinstance(value.op, View):
                index = value.op.source_index(index, value.node.inputs[0].shape)
            value = value.node.inputs[0]
        if side == 0 and is_reindexed and space.columns:
            along = channel or space.columns[-1]
            _require_dense(flatten(index, value.shape), along, "first input")
    for value in outputs:
        if last := space.width or (channel if space.columns else None):
            _require_dense(flatten(space.indices[value], value.shape), last, "output")


def _depthwise_channel(space: Space, node: Node) -> Symbol | None:
    """The loop over the groups of a depthwise convolution, if it can fill a register."""
    op = node.op
    if isinstance(op, Conv) and node.inputs[1].shape[-2] == 1 and op.groups >= _MANY_CHANNELS:
        return space.rows[-2 if space.width else -1]
    return None


def _require_dense(offset: Size, symbol: Symbol, what: str) -> None:
    parts = split_by(offset, symbol)
    if parts is None or parts[0] != 1 or symbol in symbols_of(parts[1]):
        raise Unfusable(f"the rows of the contraction's {what} would not be contiguous")
