"""The ATen operators that are translated. PyTorch decomposes most others into these."""

from plait.frontends.torch.operators import (
    control,
    creating,
    elementwise,
    indexing,
    layers,
    norms,
    products,
    reductions,
    sampling,
    scalars,
    shaping,
    windows,
)

OPERATORS = {
    **control.operators,
    **creating.operators,
    **elementwise.operators,
    **indexing.operators,
    **layers.operators,
    **norms.operators,
    **products.operators,
    **reductions.operators,
    **sampling.operators,
    **scalars.operators,
    **shaping.operators,
    **windows.operators,
}
