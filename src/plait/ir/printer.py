"""Prints the graph IR as text."""

from collections.abc import Iterator, Sequence

from plait.ir.graph import Graph, Module, Value


def format_module(module: Module) -> str:
    guards = [f"guard {guard} >= 0" for guard in module.guards]
    return "\n".join([*guards, *(format_graph(g, name) for name, g in module.functions.items())])


def format_graph(graph: Graph, name: str = "main") -> str:
    return "\n".join(_lines(graph, f"function {name}", {}))


def _lines(graph: Graph, heading: str, numbers: dict[Value, int]) -> Iterator[str]:
    def name(value: Value) -> str:
        return f"%{numbers.setdefault(value, len(numbers))}"

    def declared(values: Sequence[Value]) -> str:
        labels = (f"{name(v)} {v.name!r}" if v.name else name(v) for v in values)
        return ", ".join(f"{label}: {v.any_type}" for label, v in zip(labels, values, strict=True))

    yield f"{heading}({declared(graph.parameters)}):"
    for node in graph.nodes:
        outputs = f"{declared(node.outputs)} = " if node.outputs else ""
        operands = "".join(f" {name(value)}" for value in node.inputs)
        origin = f"  # {node.origin.text!r}" if node.origin.text else ""
        yield f"  {outputs}{node.op}{operands}{origin}"
        for region in node.op.regions:
            yield from (f"    {line}" for line in _lines(region, "region", numbers))
    yield f"  return {', '.join(map(name, graph.results))}"
