"""Normalisations. Statistics are computed in at least float32."""

from plait.frontends.onnx.registry import Ints, OnnxCall, Operators, dtype_of
from plait.ir.assumptions import ShapeError
from plait.ir.graph import require
from plait.ir.sizes import product
from plait.ir.types import DType
from plait.ops import elementwise as ew
from plait.ops.composites import norms
from plait.ops.composites.reductions import mean
from plait.ops.composites.shaping import split_axis
from plait.ops.composites.tracer import Tracer
from plait.ops.views import Reshape

operators = Operators()

_FLOAT = 1  # ONNX's code for float32


def _stashed(x: Tracer, stash_type: int) -> Tracer:
    return x.cast(DType.FLOAT64) if dtype_of(stash_type) is DType.FLOAT64 else x.widened()


def _scale_and_shift(y: Tracer, scale: Tracer, bias: Tracer | None) -> Tracer:
    y = y * scale.cast(y.dtype).broadcast(y.shape)
    return y + bias.cast(y.dtype).broadcast(y.shape) if bias else y


def _per_channel(vector: Tracer, x: Tracer) -> Tracer:
    """A vector along axis 1 of `x`, in the dtype that `x` is computed in."""
    if x.rank < 2:
        raise ShapeError(f"{x} has no axis of channels")
    return vector.conform([x.shape[1]]).cast(x.widened().dtype).along(1, x.rank)


@operators.add("LayerNormalization", 1)  # ONNX Runtime writes it in opsets that lack it
def _layer(
    x: Tracer,
    scale: Tracer,
    bias: Tracer | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = _FLOAT,
) -> tuple[Tracer, Tracer, Tracer]:
    result = norms.standardise(_stashed(x, stash_type), range(x.axis(axis), x.rank), epsilon)
    y, stash = _scale_and_shift(result.values, scale, bias), dtype_of(stash_type)
    return y.cast(x.dtype), result.mean.cast(stash), result.inverse_deviation.cast(stash)


@operators.add("RMSNormalization", 23)
def _rms(
    x: Tracer, scale: Tracer, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = _FLOAT
) -> Tracer:
    y = norms.rms_normalise(_stashed(x, stash_type), range(x.axis(axis), x.rank), epsilon)
    return _scale_and_shift(y, scale, None).cast(scale.dtype)


@operators.add("BatchNormalization", 7)
def _batch(
    call: OnnxCall,
    x: Tracer,
    scale: Tracer,
    bias: Tracer,
    running_mean: Tracer,
    running_variance: Tracer,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> list[Tracer]:
    """Before opset 14, asking for statistics means training, and there are the batch's too."""
    data, shape = x.reshape((*x.shape, 1)) if x.rank == 1 else x, running_mean.shape
    if not spatial:  # then each element of an image is a channel
        data = x.reshape((x.shape[0], product(x.shape[1:])))
        given = (v.conform(x.shape[1:]) for v in (scale, bias, running_mean, running_variance))
        scale, bias, running_mean, running_variance = (v.reshape(data.shape[1:]) for v in given)
    running = [running_mean, running_variance]
    scale, bias, centre, variance = (_per_channel(v, data) for v in (scale, bias, *running))
    updated, saved = [], []
    if training_mode or (call.opset < 14 and any(call.node.outputs[1:])):
        batch = norms.standardise(data, {*range(data.rank)} - {1}, epsilon)
        for like, old, new in zip(running, (centre, variance), batch[1:3], strict=True):
            blend = old * momentum + new * (1 - momentum)
            updated.append(blend.reshape(shape).cast(like.dtype))
            saved.append(new.reshape(shape).cast(like.dtype))
        centre, variance = batch.mean, batch.variance
    y = (data.widened() - centre) * (scale * norms.inverse_deviation(variance, epsilon)) + bias
    return [y.cast(x.dtype).reshape(x.shape), *updated, *saved]


@operators.add("InstanceNormalization", 6)
def _instance(x: Tracer, scale: Tracer, bias: Tracer, *, epsilon: float = 1e-5) -> Tracer:
    apart = _unmerged(x)
    y = norms.standardise(apart, range(2, apart.rank), epsilon).values
    y = _scale_and_shift(y, _per_channel(scale, y), _per_channel(bias, y))
    return y.cast(x.dtype).reshape(x.shape)


def _unmerged(x: Tracer) -> Tracer:
    """Exporters spell a group norm by merging channels with space, which would fix the layout."""
    node = x.value.node
    source = node.inputs[0].shape if node and isinstance(node.op, Reshape) else ()
    if x.rank == 3 and len(source) > 2 and source[0] == x.shape[0] and x.shape[1] != 0:
        shape = (*x.shape[:2], source[1] // x.shape[1], *source[2:])
        if product(shape[2:]) == x.shape[2]:
            return x.reshape(shape)
    return x


@operators.add("GroupNormalization", 18)
def _group(
    call: OnnxCall,
    x: Tracer,
    scale: Tracer,
    bias: Tracer,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = _FLOAT,
) -> Tracer:
    groups = split_axis(_stashed(x, stash_type), x.axis(1), num_groups)
    y = norms.standardise(groups, range(2, groups.rank), epsilon).values
    if call.opset >= 21:  # before it, a whole group shares one scale and one bias
        y = y.reshape(x.shape)
    y = _scale_and_shift(y, _per_channel(scale, y), _per_channel(bias, y))
    return y.reshape(x.shape).cast(x.dtype)


@operators.add("MeanVarianceNormalization", 9)
def _mean_variance(x: Tracer, *, axes: Ints = (0, 2, 3), epsilon: float = 1e-9) -> Tracer:
    axes = x.axes(axes) or range(x.rank)
    centred = x.widened() - mean(x.widened(), axes)
    return (centred / (mean(centred * centred, axes).apply(ew.SQRT) + epsilon)).cast(x.dtype)


@operators.add("LpNormalization", 1)
def _lp(x: Tracer, *, axis: int = -1, p: int = 2) -> Tracer:
    require(p in (1, 2), f"p must be 1 or 2, not {p}")
    return norms.lp_normalise(x, x.axis(axis), p)


@operators.add("LRN", 1)
def _local_response(
    x: Tracer, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tracer:
    require(size >= 1 and x.rank >= 2, f"cannot normalise {x} over {size} channels")
    return norms.local_response_normalise(x, size, alpha, beta, bias)
