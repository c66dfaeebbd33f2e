"""Runs a straight-line plan that was compiled for AArch64, under qemu-user.

The program reads an image of all the plan's memory, makes each launch, and writes the image back.
"""

import operator
import shutil
import subprocess
from pathlib import Path

import numpy as np

from plait.devices.cpu.toolchain import LlvmToolchain
from plait.runtime.plan import ALIGNMENT, Home, SizeCode

_LINKER, _EMULATOR = "aarch64-linux-gnu-ld", "qemu-aarch64"
_LIBRARIES = Path("/usr/aarch64-linux-gnu/lib")
_COMPILER_LIBRARIES = sorted(Path("/usr/lib/gcc-cross/aarch64-linux-gnu").glob("*"))

IS_INSTALLED = all([shutil.which(_LINKER), shutil.which(_EMULATOR), _COMPILER_LIBRARIES])

_OPERATIONS = {
    SizeCode.ADD: operator.add,
    SizeCode.MULTIPLY: operator.mul,
    SizeCode.FLOOR_DIVIDE: lambda a, b: b and a // b,
    SizeCode.MODULO: lambda a, b: b and a % b,
    SizeCode.MINIMUM: min,
    SizeCode.MAXIMUM: max,
}


def run_emulated(plan, host, inputs, folder):
    sizes = []
    for code, a, b in plan.sizes:
        if code in _OPERATIONS:
            sizes.append(_OPERATIONS[code](sizes[a], sizes[b]))
        else:
            sizes.append(a if code is SizeCode.CONSTANT else inputs[a].shape[b])
    image = bytearray()

    def place(data):
        image.extend(bytes(-len(image) % ALIGNMENT) + data)
        return len(image) - len(data)

    given = {Home.INPUT: inputs, Home.WEIGHT: plan.weights}
    starts = [
        place(given[x.home][x.index].tobytes() if x.home in given else b"\xff" * sizes[x.bytes])
        for x in plan.buffers
    ]
    calls, globals = [], []
    launches = [launch for actor in plan.actors for launch in getattr(actor, "launches", ())]
    for n, launch in enumerate(launch for launch in launches if sizes[launch.tasks]):
        scratch = place(bytes(sizes[launch.scratch]))
        scalars = place(np.array([sizes[s] for s in launch.scalars], np.int64).tobytes())
        cells = f"{_pointer(scratch)}, [3 x i64] zeroinitializer, i64 {2**62}, ptr @go_on"
        globals.append(f"@context{n} = global {{ptr, [3 x i64], i64, ptr}} {{{cells}}}")
        globals.append(_pointers(f"buffers{n}", [starts[buffer] for buffer in launch.buffers]))
        arguments = f"ptr @context{n}, ptr @buffers{n}, {_pointer(scalars)}"
        kernel, tasks = plan.kernels[launch.kernel], sizes[launch.tasks]
        calls.append(f"call i32 @{kernel}({arguments}, i64 0, i64 {tasks})")
    main = [
        f"@image = global [{len(image)} x i8] zeroinitializer, align {ALIGNMENT}",
        *globals,
        *(f"declare i32 @{kernel}(ptr, ptr, ptr, i64, i64)" for kernel in plan.kernels),
        "declare i64 @read(i32, ptr, i64)",
        "declare i64 @write(i32, ptr, i64)",
        "define internal i32 @go_on(ptr %context) { ret i32 0 }",
        "define i32 @main() {",
        f"call i64 @read(i32 0, ptr @image, i64 {len(image)})",
        *calls,
        f"call i64 @write(i32 1, ptr @image, i64 {len(image)})",
        "ret i32 0 }",
    ]
    program = _link([LlvmToolchain(host).build("\n".join(main)), *plan.objects], folder)
    (folder / "image").write_bytes(image)
    with (folder / "image").open() as stream:
        image = subprocess.check_output([_EMULATOR, "-cpu", "max", program], stdin=stream)
    return [
        np.ndarray([sizes[size] for size in port.shape], port.dtype, image, starts[port.buffer])
        for port in plan.outputs
    ]


def _pointer(offset):
    return f"ptr getelementptr (i8, ptr @image, i64 {offset})"


def _pointers(name, offsets):
    return f"@{name} = global [{len(offsets)} x ptr] [{', '.join(map(_pointer, offsets))}]"


def _link(objects, folder):
    paths = [folder / f"{number}.o" for number in range(len(objects))]
    for path, code in zip(paths, objects, strict=True):
        path.write_bytes(code)
    start = [_LIBRARIES / name for name in ("crt1.o", "crti.o", "crtn.o")]
    search = [f"-L{path}" for path in (_LIBRARIES, *_COMPILER_LIBRARIES)]
    libraries = ["--start-group", "-lm", "-lc", "-lgcc", "-lgcc_eh", "--end-group"]
    program = folder / "program"
    subprocess.check_call([_LINKER, "-static", "-o", program, *start, *paths, *search, *libraries])
    return program
