"""The table of the primitives that a kernel can hold, each with the rule that lowers it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from graphlab.analysis.bodies import running_bodies
from graphlab.graph import Const, Graph, Node, Value
from graphlab.kernels.lowering.tensors import Tensor, scalar_types
from graphlab.kernels.lowering.writer import Writer
from graphlab.targets import Machine

LARGEST_ARRAY = 2**29
"""Elements. Indices are 32 bits wide."""


class Lowering(Writer):
    """A writer that rules can also ask to lower a nested graph."""

    machine: Machine

    def graph(self, graph: Graph, operands: Sequence[Tensor]) -> list[Tensor]:
        raise NotImplementedError


Rule = Callable[..., Tensor | Sequence[Tensor]]


class Entry(NamedTuple):
    rule: Rule
    when: Callable[[Node], Any]


RULES: dict[str, Entry] = {}


def lowers(ops: str, when: Callable[[Node], Any] = lambda node: True) -> Callable[[Rule], Rule]:
    """Register `rule(writer, node, *operands)` for some ops, `when` it can take a node."""

    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops.split(), Entry(rule, when)))
        return rule

    return register


def entry_for(node: Node) -> Entry | None:
    return RULES.get("jit" if node.fused else node.op)


def is_real(node: Node) -> bool:
    """Whether every element around `node` is one scalar."""
    return all(len(scalar_types(v.dtype)) == 1 for v in (*node.inputs, *node.outputs))


def fits(value: Value) -> bool:
    if not value.is_array or value.is_symbolic or not scalar_types(value.dtype):
        return False
    local = isinstance(value, Const) or not (value.is_partitioned or any(value.placement[-1:]))
    return local and value.size <= LARGEST_ARRAY


def can_lower(node: Node) -> bool:
    """Whether a kernel can hold `node`, with everything in its bodies."""
    entry = entry_for(node)
    return bool(
        entry
        and not node.has_effects
        and not node.ctx.xla_metadata
        and node.params.get("accuracy") is None
        and all(map(fits, (*node.inputs, *node.outputs)))
        and entry.when(node)
        and all(can_lower(inner) for body in running_bodies(node) for inner in body.nodes)
        and all(fits(value) for body in running_bodies(node) for value in body.outputs)
    )


def first_obstacle(graph: Graph) -> Node | None:
    """The first node, at any depth, that a kernel cannot hold."""
    for node in graph.nodes:
        if not can_lower(node):
            return next(filter(None, map(first_obstacle, running_bodies(node))), node)
    return None
