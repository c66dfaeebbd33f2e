"""How each system compiles a program or a network. Inputs and results stay on the device."""

import os
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

import plait
from benchmarks.gpu.programs import Program
from benchmarks.process import BenchmarkError

if TYPE_CHECKING:
    from benchmarks.gpu.networks import Network


class Contender(Protocol):
    """`program` and `network` give a call without arguments, which may not wait for its result."""

    def program(self, program: Program, arrays: Sequence[np.ndarray]) -> Callable[[], Any]: ...
    def network(self, network: "Network") -> Callable[[], Any]: ...
    def wait(self, result: Any) -> None: ...
    def fetch(self, result: Any) -> np.ndarray: ...


class Plait(NamedTuple):
    tf32: bool = False

    def program(self, program: Program, arrays: Sequence[np.ndarray]) -> Callable[[], Any]:
        jitted = plait.jit(program(np), device="cuda", strict=True, tf32=self.tf32)
        return partial(jitted, *(plait.tensor(array, "cuda") for array in arrays))

    def network(self, network: "Network") -> Callable[[], Any]:
        import torch

        with tempfile.TemporaryDirectory() as folder:
            path, examples = Path(folder, "network.onnx"), map(torch.from_numpy, network.inputs)
            torch.onnx.export(
                network.module, (*examples,), path, external_data=False, verbose=False
            )
            model = plait.load(path, device="cuda", strict=True, tf32=self.tf32)
        pairs = zip(model.inputs, network.inputs, strict=True)
        inputs, name = {x.name: plait.tensor(a, "cuda") for x, a in pairs}, model.outputs[0].name
        return lambda: model(inputs)[name]

    def wait(self, result: Any) -> None:
        result.wait()

    def fetch(self, result: Any) -> np.ndarray:
        return np.asarray(result)


class Torch:
    """Inductor with freezing, and with cuDNN's engines chosen by timing."""

    def __init__(self, tf32: bool, has_graphs: bool) -> None:
        import torch

        if not torch.cuda.is_available():
            raise BenchmarkError("this PyTorch finds no GPU")
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = tf32
        torch.backends.cudnn.benchmark = True
        torch.set_grad_enabled(False)
        options = {"freezing": True, "triton.cudagraphs": has_graphs}
        self._torch = torch
        self._compile = partial(torch.compile, fullgraph=True, dynamic=False, options=options)

    def program(self, program: Program, arrays: Sequence[np.ndarray]) -> Callable[[], Any]:
        return partial(self._compile(program(self._torch)), *map(self._place, arrays))

    def network(self, network: "Network") -> Callable[[], Any]:
        from copy import deepcopy

        compiled = self._compile(deepcopy(network.module).cuda())
        return partial(compiled, *map(self._place, network.inputs))

    def wait(self, result: Any) -> None:
        self._torch.cuda.synchronize()

    def fetch(self, result: Any) -> np.ndarray:
        return result.cpu().numpy()

    def _place(self, array: np.ndarray) -> Any:
        """At a fixed address, so that a CUDA graph does not copy it in each call."""
        tensor = self._torch.from_numpy(array).cuda()
        self._torch._dynamo.mark_static_address(tensor)
        return tensor


class Jax:
    def __init__(self, tf32: bool) -> None:
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or it takes most memory
        import jax

        if jax.default_backend() != "gpu":
            raise BenchmarkError("this JAX finds no GPU")
        jax.config.update("jax_default_matmul_precision", "default" if tf32 else "highest")
        self._jax = jax

    def program(self, program: Program, arrays: Sequence[np.ndarray]) -> Callable[[], Any]:
        return partial(self._jax.jit(program(self._jax.numpy)), *self._jax.device_put(arrays))

    def network(self, network: "Network") -> Callable[[], Any]:
        weights = {name: x.numpy() for name, x in network.module.state_dict().items()}
        arguments = self._jax.device_put([weights, *network.inputs])
        return partial(self._jax.jit(network.for_jax), *arguments)

    def wait(self, result: Any) -> None:
        result.block_until_ready()

    def fetch(self, result: Any) -> np.ndarray:
        return np.asarray(result)


CONTENDERS: dict[str, Callable[[bool], Contender]] = {  # each takes whether TF32 is allowed
    "Plait": Plait,
    "torch.compile": partial(Torch, has_graphs=False),
    "With CUDA graphs": partial(Torch, has_graphs=True),
    "JAX": Jax,
}
