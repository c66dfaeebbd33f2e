"""The CUDA device's object format. A warm start imports this, so it stays light.

An object is one line of JSON, a newline, and a payload. The line has the object's `kind`, the
`name` of its routine, and whatever that kind needs. A generated kernel is

    {"kind": "ptx", "name": symbol, "threads": of a block, "most_blocks": of the grid}

followed by PTX. A source is framed in the same way. That of a kernel has LLVM IR as its payload,
and one of any other kind is its own object.
"""

import json
from collections.abc import Mapping
from typing import Any

PTX = "ptx"
# These have no payload. Their `form` has the arguments of the core's method that adds them.
PRODUCT = "product"
CONVOLUTION = "convolution"


def frame(header: Mapping[str, object], payload: str = "") -> str:
    return f"{json.dumps(header)}\n{payload}"


def unframe(framed: str | bytes) -> tuple[dict[str, Any], str]:
    header, _, payload = (framed if isinstance(framed, str) else framed.decode()).partition("\n")
    return json.loads(header), payload
