"""Guard pages around everything that a kernel touches: inputs, outputs, weights, slots, scratch.

The runtime keeps many buffers in one block, where a stray access hits a neighbour and goes unseen.
So each launch is first rehearsed on copies that lie between unreadable pages: once flush with the
end, and once flush with the start. One byte too far either way is then a segmentation fault.

The plan is rewritten so that each launch has an entry of its own, and is passed its buffers' sizes.
What a super-kernel does by itself is not a launch of the plan, and is not rehearsed.
"""

import ctypes
import mmap
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import numpy as np

from plait.runtime.executable import Executable
from plait.runtime.flow import FlowPlan
from plait.runtime.plan import KernelActor

_FENCE_BYTES = 1 << 20
_MAX_BYTES = 64 << 20
_MAX_CYCLES = 10**9  # a rehearsal cannot be cancelled
_MAX_REPEATS = 3  # of one launch at the same sizes, as in a loop

_WORDS = ctypes.POINTER(ctypes.c_int64)
_KERNEL = ctypes.CFUNCTYPE(ctypes.c_int32, *[_WORDS] * 3, *[ctypes.c_int64] * 2)
_LIBC = ctypes.CDLL(None)
_GO_ON = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)(lambda context: 0)
_POLL = ctypes.cast(_GO_ON, ctypes.c_void_p).value


def fenced(array, at_end=True):
    """A copy of `array` between unreadable pages, which it touches at its end or at its start."""
    inner = array.nbytes + -array.nbytes % mmap.PAGESIZE
    whole = mmap.mmap(-1, inner + 2 * _FENCE_BYTES, mmap.MAP_PRIVATE)
    memory = np.frombuffer(whole, np.uint8)
    for start in (0, _FENCE_BYTES + inner):
        assert _LIBC.mprotect(ctypes.c_void_p(memory.ctypes.data + start), _FENCE_BYTES, 0) == 0
    start = _FENCE_BYTES + (inner - array.nbytes if at_end else 0)
    copy = np.ndarray(array.shape, array.dtype, memory, start)
    copy[...] = array
    return copy


@contextmanager
def guard_pages():
    """Applies to all the code that is loaded for the CPU meanwhile."""
    with mock.patch("plait.devices.cpu.loader.Executable", FencedExecutable):
        yield


class FencedExecutable(Executable):
    def __init__(self, plan, entries, owner, *arguments, **keywords):
        kernels, entries, callbacks = list(plan.kernels), list(entries), []

        def redirected(launch, segment):
            callbacks.append(_KERNEL(_Rehearsing(launch, entries[launch.kernel])))
            entries.append(ctypes.cast(callbacks[-1], ctypes.c_void_p).value)
            kernels.append(kernels[launch.kernel])
            sizes = (segment.buffers[buffer].bytes for buffer in launch.buffers)
            scalars = (*launch.scalars, launch.tasks, launch.cost, launch.scratch, *sizes)
            return replace(launch, kernel=len(kernels) - 1, scalars=scalars)

        def rewritten(segment):
            actors = (
                replace(actor, launches=tuple(redirected(x, segment) for x in actor.launches))
                if isinstance(actor, KernelActor)
                else actor
                for actor in segment.actors
            )
            return replace(segment, actors=tuple(actors))

        if isinstance(plan, FlowPlan):
            twin = replace(plan, segments=tuple(map(rewritten, plan.segments)))
        else:
            twin = rewritten(plan)
        twin = replace(twin, kernels=tuple(kernels))
        super().__init__(twin, entries, (owner, callbacks), *arguments, **keywords)
        _ = self.program  # is made from the twin too
        self.plan = plan


class _Rehearsing:
    """Stands in for the kernel of one launch."""

    def __init__(self, launch, entry):
        self._launch, self._kernel, self._repeats = launch, _KERNEL(entry), Counter()

    def __call__(self, context, buffers, scalars, begin, end):
        own, count = len(self._launch.scalars), len(self._launch.buffers)
        numbers = tuple(scalars[: own + 3 + count])
        tasks, cost, scratch, *sizes = numbers[own:]
        if begin == 0 and cost <= _MAX_CYCLES and scratch + sum(sizes) <= _MAX_BYTES:
            self._repeats[numbers] += 1
            if self._repeats[numbers] <= _MAX_REPEATS:
                places = list(zip(buffers[:count], sizes, strict=True))
                for at_end in (True, False):
                    self._rehearse(context, places, scalars, tasks, scratch, at_end)
        return self._kernel(context, buffers, scalars, begin, end)

    def _rehearse(self, context, places, scalars, tasks, scratch, at_end):
        copies = {
            place: fenced(np.frombuffer(ctypes.string_at(*place), np.uint8), at_end)
            for place in places
        }
        memory = fenced(np.full(scratch, 0xFF, np.uint8), at_end)
        pointers = (ctypes.c_int64 * len(places))(*(copies[p].ctypes.data for p in places))
        own_context = (ctypes.c_int64 * 6)(memory.ctypes.data, 0, 0, context[3], 2**62, _POLL)
        self._kernel(own_context, pointers, scalars, 0, tasks)
