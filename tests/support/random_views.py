"""Random NumPy programs over views, memory orders and buffers, compared with plain Python.

Every axis has one length, so any expression fits anywhere that takes its rank. The numbers are
whole, so no rounding can differ.
"""

import array
import random
import warnings

import numpy as np

import plait
from support.numpy_cases import load

_ARGUMENTS = {"u": 1, "a": 2, "b": 2, "t": 3}
_ANY_RANK = """
    {x}.T | {x}[::-1] | {x}[..., ::-1] | {x}[...] | np.swapaxes({x}, 0, -1) | np.flip({x})
    {x} + 1 | {x} - {y} | np.maximum({x}, {y}) | np.where({x} > 9, {x}, {y}) | -{x} | {x} + {1}
    {x}.copy() | np.copy({x}) | {x}.copy("{order}") | np.array({x}, order="{order}")
    np.asarray({x}) | np.asarray({x}, order="{order}") | np.ascontiguousarray({x})
    np.asfortranarray({x}) | {x}.astype(np.int32).astype(float) | {x}.astype(float, copy=False)
    np.zeros_like({x}) | np.full_like({x}, 2, order="{order}") | np.ones({x}.shape, order="F")
    np.roll({x}, 1, 0) | np.sort({x}) | {x}.cumsum(0) | np.clip({x}, 2, 20) | {x}[p] | {x}[..., p]
    {x}.ravel("{order}").reshape({x}.shape) | {x}.reshape(-1).reshape({x}.shape)
    np.concatenate([{x}[:1], {y}[1:]]) | ({x} + 1j).real
"""
_OF_RANK = {
    1: "{2}[k] | {2}[:, k] | {2}.sum(0) | {2}.ravel('{order}')[:n] | {3}[0, :, 1] | {2}[p, p]",
    2: """
        {3}[k] | {3}[:, k] | {3}[..., 0] | {3}.max(1) | {2} @ np.eye(n) | np.outer({1}, p)
        {1}[:, None] + {1} | np.broadcast_to({1}, (n, n)) + 0 | {3}.reshape(n, -1)[:, :n]
    """,
    3: """
        {3}.transpose(1, 0, 2) | np.moveaxis({3}, 0, 2) | {3} + {2} | {2}[:, None] + {2}
        np.stack([{2}] * n, 1) | {3}[:, p]
    """,
}
_WRITES = """
    {x} += 1 | {x}[0] = 5 | {x}[..., k] -= 2 | {x}.ravel()[1] = 7 | {x}.reshape(-1)[2] = 8
    {x}.ravel("{order}")[1] = 9 | {x}.reshape(-1, order="F")[1] = 3 | {x}[...] = {y} * 2
"""


def _choices(text):
    return [case.strip() for row in text.strip().splitlines() for case in row.split(" | ")]


class _Writer:
    def __init__(self, seed):
        self.random, self.ranks, self.lines = random.Random(seed), dict(_ARGUMENTS), []

    def name(self, rank):
        return self.random.choice([name for name, its in self.ranks.items() if its == rank])

    def filled(self, text, rank):
        names = [self.name(its) if its else None for its in range(4)]
        x, y, order = self.name(rank), self.name(rank), self.random.choice("CFAK")
        return self.random.choice(_choices(text)).format(*names, x=x, y=y, order=order)

    def statement(self, indent):
        rank, luck = self.random.choice([1, 2, 2, 2, 3]), self.random.random()
        if luck < 0.2 and len(indent) < 12:
            self.lines.append(indent + self.random.choice(["if c[0]:", "for _ in range(m):"]))
            for _ in range(self.random.randint(1, 2)):
                self.statement(indent + "    ")
        elif luck < 0.3 and len(indent) > 4:
            self.lines.append(f"{indent}kept.append({self.name(2)})")
        elif luck < 0.4:
            self.lines.append(indent + self.filled(_WRITES, rank))
        else:
            value = self.filled(self.random.choice([_ANY_RANK, _ANY_RANK, _OF_RANK[rank]]), rank)
            target = self.name(rank) if len(indent) > 4 else f"x{len(self.ranks)}"
            self.ranks[target] = rank
            self.lines.append(f"{indent}{target} = {value}")


def source(seed):
    writer = _Writer(seed)
    for _ in range(writer.random.randint(3, 7)):
        writer.statement("    ")
    results = writer.random.sample(list(writer.ranks)[-5:], 3)
    head = f"import numpy as np\ndef program({', '.join(_ARGUMENTS)}, p, c, k, m):"
    head += "\n    n, kept, u, b = len(p), [], np.asarray(u), np.asarray(b)"
    return "\n".join([head, *writer.lines, f"    return {', '.join(results)}, kept\n"])


def _laid_out(rank, length, chance):
    order, steps = chance.sample(range(rank), rank), [1] * rank
    if chance.random() < 0.3:
        steps[chance.randrange(rank)] = chance.choice([-1, 2])
    memory = np.zeros([length * abs(step) for step in steps])
    view = memory[tuple(slice(None, None, step) for step in steps)].transpose(order)
    view[...] = np.arange(view.size).reshape(view.shape) * chance.choice([1, 7]) % 23
    return view


def arguments(seed, length, takes_branch):
    chance = random.Random(seed)
    arrays = [_laid_out(rank, length, chance) for rank in _ARGUMENTS.values()]
    if chance.random() < 0.3:
        arrays[0], arrays[2] = array.array("d", arrays[0]), memoryview(arrays[2])
    return [*arrays, np.arange(length)[::-1].copy(), np.array([takes_branch]), 1, 2 * takes_branch]


def _described(results, given):
    results = [*results[:-1], *results[-1]]
    arrays = [*results, *map(np.asarray, given[: len(_ARGUMENTS)])]
    return {
        "values": [x.tolist() for x in arrays],
        "orders": [np.argsort(np.abs(x.strides), stable=True).tolist() for x in arrays],
        "identities": [[x is y for y in given] for x in results],
        "aliases": [[np.shares_memory(x, y) for y in arrays] for x in results],
        "flags": [x.flags.writeable for x in arrays],
    }


def compare(seed, folder, lengths=(3,)):
    """What differs, if anything, and why the program fell back, if it did."""
    plain = load(text := source(seed), folder).program
    jitted = plait.jit(plain)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for call in ((seed, length, flag) for length in lengths for flag in (True, False)):
            ours, theirs = arguments(*call), arguments(*call)
            actual, expected = _described(jitted(*ours), ours), _described(plain(*theirs), theirs)
            for key in (key for key in expected if actual[key] != expected[key]):
                return f"{call}: the {key} are {actual[key]}, not {expected[key]}\n{text}", None
    return None, str(caught[0].message) if caught else None
