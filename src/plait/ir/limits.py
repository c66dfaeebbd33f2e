"""Limits on a program's size. Each is far above anything real, and docs/limits.md lists them.

They make a quick refusal of what would otherwise exhaust memory, time or the stack, or overflow.
"""

MAX_AXES = 64
"""As in NumPy, and in the native core."""

MAX_ELEMENTS = 1 << 56
"""In one tensor, stored or not. Its size in bytes, and any offset in it, then fit in an int64."""

MAX_NODES = 1_000_000
"""In an ONNX model, counting a function's once for each call."""

MAX_NESTING = 30
"""Levels of ONNX's subgraphs and function calls together. Protobuf parses hardly more."""

MAX_TRANSLATIONS = 1000
"""Of one subgraph. Each loop around it whose sizes change doubles their number."""

MAX_SPARSE_BYTES = 2 << 30
"""For the dense form of all the sparse weights of a model: as much as an ONNX file can hold."""

MAX_SIZE_FACTORS = 256
"""In one term of the formula of a symbolic size."""

MAX_SIZE_CHARACTERS = 1 << 20
"""In such a formula when it is written out. Each step of a chain may double it."""
