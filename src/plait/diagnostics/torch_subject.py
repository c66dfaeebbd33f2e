"""A call of what `torch.compile(..., backend="plait")` returns, as the subject of a report."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from plait.api.torch.segments import observing
from plait.diagnostics.subject import Subject


def of_torch(
    program: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Subject:
    """Makes the call. If that runs several compiled graphs, the subject is the largest."""
    with observing() as runs:
        program(*args, **kwargs)
    if not runs:
        raise TypeError(
            f"the call of {type(program).__name__} ran no graph of Plait's. `explain` takes "
            'what `plait.load`, `plait.jit` or `torch.compile(..., backend="plait")` returns'
        )
    run = max(runs.values(), key=lambda run: len(run.module.main.nodes))
    name = (
        getattr(program, "__name__", None) or type(getattr(program, "_orig_mod", program)).__name__
    )
    name += f" (the largest of {len(runs)} graphs)" * (len(runs) > 1)
    outside = dict.fromkeys(origin for segment in runs for origin in segment.fallbacks)
    return Subject(
        name,
        run.module,
        run.options,
        run.sizes,
        (),
        "the operator has no native kernel, so PyTorch runs it",
        lambda code: code.run(run.arrays),
        outside=tuple(outside),
    )
