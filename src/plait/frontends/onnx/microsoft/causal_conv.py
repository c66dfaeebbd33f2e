"""CausalConvWithState: a depthwise convolution over time, which carries its last inputs."""

from plait.frontends.onnx.microsoft.definitions import refuse_given, standard
from plait.frontends.onnx.registry import OnnxCall, Operators
from plait.ir.assumptions import ShapeError
from plait.ir.graph import require
from plait.ir.sizes import product
from plait.ops.composites.shaping import concatenate, narrow
from plait.ops.composites.tracer import Tracer
from plait.ops.elementwise import LOGISTIC

operators = Operators()


@operators.add("com.microsoft.CausalConvWithState", 1)
def _causal_conv_with_state(
    call: OnnxCall,
    x: Tracer,
    weight: Tracer,
    bias: Tracer | None = None,
    past: Tracer | None = None,
    *,
    activation: str = "none",
    channels_last: int = 0,
    dilation: int = 1,
    input_channel_offset: int = 0,
    input_channels: int = 0,
    ndim: int = 1,
    state_channels_last: int = -1,
    state_length: int = 0,
    state_update_capacity: int = 0,
    state_window: int = 0,
) -> list[Tracer]:
    refuse_given(
        input_channel_offset=input_channel_offset,
        input_channels=input_channels,
        state_channels_last=state_channels_last != -1,
        state_length=state_length,
        state_update_capacity=state_update_capacity,
        state_window=state_window,
        **{"more than one spatial axis": ndim != 1},
    )
    require(activation in ("none", "silu", "swish"), f"it has no activation {activation!r}")
    require(dilation >= 1, "its dilation must be positive")
    if weight.rank != 3 or (x.rank < 3 if channels_last else x.rank != 3):
        raise ShapeError(f"cannot convolve {x} with {weight}")
    time, features = (1, x.shape[2:]) if channels_last else (2, x.shape[1:2])
    kept = (x.assumptions.fix(weight.shape[2]) - 1) * dilation
    shape = (*x.shape[:time], kept, *x.shape[time + 1 :])
    whole = concatenate([past.conform(shape) if past else x.like(0).broadcast(shape), x], time)
    rows = whole
    if channels_last:
        rows = whole.reshape((*whole.shape[:2], product(features))).transpose([0, 2, 1])
    groups = x.assumptions.fix(product(features))
    y = standard(call, "Conv", rows, weight, bias, group=groups, dilations=(dilation,))
    y = y if activation == "none" else y * y.apply(LOGISTIC)
    y = y.transpose([0, 2, 1]) if channels_last else y
    return [y.reshape(x.shape), narrow(whole, time, x.shape[time], kept)]
