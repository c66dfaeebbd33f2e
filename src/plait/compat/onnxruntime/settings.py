"""The options of a session and of a run. docs/compat.md lists those that have no meaning here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.compat.onnxruntime import errors
from plait.compat.onnxruntime.values import OrtValue
from plait.runtime import StopToken


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(frozen=True)
class ModelEdits:
    """What a session changes in its model before compiling it."""

    sizes_by_name: dict[str, int] = field(default_factory=dict)
    sizes_by_denotation: dict[str, int] = field(default_factory=dict)  # in lower case
    weights: dict[str, NDArray[Any]] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.sizes_by_name or self.sizes_by_denotation or self.weights)


@dataclass(slots=True, eq=False)
class _Common:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict)

    def _add_entry(self, key: str, value: str) -> None:
        if not (isinstance(key, str) and isinstance(value, str)):
            raise TypeError(f"an entry's key and value are strings, not {key!r} and {value!r}")
        self._entries[key] = value

    def _entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"these options have no entry {key!r}")
        return self._entries[key]


@dataclass(slots=True, eq=False)
class RunOptions(_Common):
    only_execute_path_to_fetches: bool = False
    _stop: StopToken = field(default_factory=StopToken)

    add_run_config_entry = _Common._add_entry
    get_run_config_entry = _Common._entry

    @property
    def terminate(self) -> bool:
        """Setting it, from any thread, stops the runs that were given these options."""
        return self._stop.is_set

    @terminate.setter
    def terminate(self, is_set: bool) -> None:
        self._stop.is_set = bool(is_set)

    def _supervise(self, run: Callable[..., list[Any]], *arguments: Any) -> list[Any]:
        if self.terminate:
            raise errors.Fail("the run was not started, because `terminate` is set")
        try:
            return self._stop.call(run, *arguments)
        except errors.Fail:
            if self.terminate:
                raise errors.Fail("the run was stopped, because `terminate` is set") from None
            raise


@dataclass(slots=True, eq=False)
class SessionOptions(_Common):
    intra_op_num_threads: int = 0
    optimized_model_filepath: str = ""

    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    _changes: ModelEdits = field(default_factory=ModelEdits)
    _files: dict[str, bytes] = field(default_factory=dict)

    add_session_config_entry = _Common._add_entry
    get_session_config_entry = _Common._entry

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._changes.sizes_by_name[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._changes.sizes_by_denotation[denotation.lower()] = size

    def add_initializer(self, name: str, value: OrtValue) -> None:
        self._changes.weights[name] = value.numpy()

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        for name, value in zip(names, values, strict=True):
            self.add_initializer(name, value)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            self._files[name] = np.frombuffer(buffer, np.uint8, length).tobytes()

    def register_custom_ops_library(self, path: str) -> None:
        raise errors.NotImplemented(
            f"cannot use the operators in {path!r}: such a library runs only in ONNX Runtime"
        )
