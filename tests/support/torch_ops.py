"""Runs samples from PyTorch's operator database through the back end, many to a graph.

Dynamo is left out, since it only chooses what to trace, and takes most of the time.
"""

import copy
import random
import warnings
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch._functorch.aot_autograd import aot_function
from torch.testing._internal import common_methods_invocations as database
from torch.utils import _pytree as pytree

from plait.api.request import Request
from plait.api.torch.backend import GraphCompiler
from plait.frontends.torch.decompositions import decompositions
from plait.frontends.torch.partitioning import partition

DTYPES = torch.float32, torch.int64, torch.bool

_UNDEFINED = ("empty", "new_empty", "resize", "jiterator", "sparse", "to_sparse")
"""Their elements are left open, or they are not for strided tensors on a CPU."""


@dataclass
class Case:
    op: Any
    sample: Any
    expected: Any = None

    def __call__(self, tensors: list[torch.Tensor]) -> Any:
        leaves, spec = pytree.tree_flatten(self.arguments)
        given = iter(tensors)
        leaves = [next(given) if torch.is_tensor(x) else x for x in leaves]
        args, kwargs = pytree.tree_unflatten(leaves, spec)
        # The database would seed the generator, which a graph cannot hold.
        with mock.patch.object(database, "wrapper_set_seed", lambda f, *a, **k: f(*a, **k)):
            return self.op.op(*args, **kwargs)

    @property
    def arguments(self) -> Any:
        return (self.sample.input, *self.sample.args), self.sample.kwargs

    @property
    def tensors(self) -> list[torch.Tensor]:
        """Copies with the same strides, since an operator may write to them."""
        leaves = pytree.tree_leaves(self.arguments)
        return [copy.deepcopy(x.detach()) for x in leaves if torch.is_tensor(x)]

    def __repr__(self) -> str:
        return f"{self.op.full_name} {self.sample.summary()}"


def operators(dtype: torch.dtype) -> list[Any]:
    known = (op for op in database.op_db if not op.name.startswith(_UNDEFINED))
    return [op for op in known if dtype in op.supported_dtypes("cpu")]


def cases_of(
    op: Any, dtype: torch.dtype, most: int | None, seed: int = 0, requires_grad: bool = False
) -> list[Case]:
    """A seeded choice among the samples that eager mode accepts."""
    torch.manual_seed(seed)
    samples = list(op.sample_inputs("cpu", dtype, requires_grad))
    random.Random(seed).shuffle(samples)
    cases = []
    for sample in samples:
        case = Case(op, sample)
        try:
            case(case.tensors)
        except (RuntimeError, TypeError, ValueError, IndexError):
            continue
        if all(x.layout == torch.strided for x in case.tensors):
            cases.append(case)
        if len(cases) == most:
            break
    return cases


def run_together(cases: list[Case], dynamic: bool = False) -> tuple[list[Any], list[str]]:
    """Their results, and the warnings about fallbacks. Each case gets what it should give."""

    def program(groups: list[list[torch.Tensor]]) -> list[Any]:
        return [case(tensors) for case, tensors in zip(cases, groups, strict=True)]

    torch.manual_seed(0)
    for case in cases:
        case.expected = case(case.tensors)
    compiler = GraphCompiler(Request()).forward
    compiled = aot_function(program, compiler, decompositions=decompositions(), dynamic=dynamic)
    torch.manual_seed(0)
    with warnings.catch_warnings(record=True) as caught, torch.no_grad():
        warnings.simplefilter("always")
        results = compiled([case.tensors for case in cases])
    return results, [str(w.message) for w in caught if "Plait" in str(w.message)]


def gradients_together(cases: list[Case]) -> tuple[list[Any], list[Any]]:
    """Those of a weighted sum of all results: through the back end, and in eager mode."""

    def program(groups: list[list[torch.Tensor]]) -> list[Any]:
        results = [case(tensors) for case, tensors in zip(cases, groups, strict=True)]
        return [x for x in pytree.tree_leaves(results) if torch.is_tensor(x) and x.requires_grad]

    def gradients(run: Any) -> list[Any]:
        groups = [case.tensors for case in cases]
        for case, tensors in zip(cases, groups, strict=True):
            given = (x for x in pytree.tree_leaves(case.arguments) if torch.is_tensor(x))
            for original, x in zip(given, tensors, strict=True):
                x.requires_grad_(original.requires_grad)
        torch.manual_seed(0)
        results = run(groups)
        leaves = [x for tensors in groups for x in tensors if x.requires_grad]
        weights = [torch.randn(x.shape, dtype=x.dtype) for x in results]
        return list(torch.autograd.grad(results, leaves, weights, materialize_grads=True))

    compiler = GraphCompiler(Request())
    compiled = aot_function(
        program, compiler.forward, compiler.backward, partition, decompositions=decompositions()
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return gradients(compiled), gradients(program)


def assert_agrees(case: Case, result: Any) -> None:
    """Among equal elements, an unstable sort may choose any."""
    expected = case.expected
    is_unstable = not case.sample.kwargs.get("stable")
    if case.op.name in ("sort", "topk") and is_unstable:
        result, expected = result[0], expected[0]
    if case.op.name == "argsort" and is_unstable and case.sample.input.ndim:
        dim = (*case.sample.args, case.sample.kwargs.get("dim", -1))[0]
        result, expected = (case.sample.input.gather(dim, x) for x in (result, expected))
    if case.op.name == "topk" and case.sample.args[3:] == (False,) and result.ndim:
        result, expected = (x.sort(case.sample.args[1])[0] for x in (result, expected))
    pairs = zip(pytree.tree_leaves(result), pytree.tree_leaves(expected), strict=True)
    for got, wanted in pairs:
        is_float = torch.is_tensor(wanted) and (wanted.is_floating_point() or wanted.is_complex())
        # A sum's rounding error scales with its terms, for which the largest result stands.
        scale = wanted.abs().nan_to_num(0, 0).max().item() if is_float and wanted.numel() else 0
        limits = {"rtol": 1e-4, "atol": 1e-5 + 2e-6 * scale} if is_float else {}
        torch.testing.assert_close(
            got, wanted, equal_nan=True, msg=lambda text: f"{case}: {text}", **limits
        )
