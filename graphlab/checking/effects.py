"""Whether two programs have the same effects."""

import itertools
from typing import Any

from graphlab.checking.observing import CALLBACKS, Outcome, has_op, is_ref
from graphlab.graph import Graph, Node


def changed_calls(expected: Outcome, actual: Outcome, before: Graph, after: Graph) -> str:
    """The first callback that is missing, new, out of order or given other types; else ""."""
    if not expected.calls and not actual.calls:
        return ""
    # Two traces of one function share no callback object; a graph and its optimised form do.
    by_identity = _functions(after) <= _functions(before)

    def kind(node: Node, operands: Any) -> object:
        return (
            (node.op, node.params.get("fmt"), str(node.params.get("effect")), _is_ordered(node)),
            by_identity and id(node.params.get("callback")),
            [(operand.shape, operand.dtype) for operand in operands],
        )

    for number, (old, new) in enumerate(itertools.zip_longest(expected.calls, actual.calls), 1):
        if old is None or new is None or kind(*old) != kind(*new):
            was, now = (_named(call[0]) if call else "nothing" for call in (old, new))
            return f"effect {number} was {was}, and is now {now}"
    return ""


def operand_names(outcome: Outcome) -> list[str]:
    return [
        f"operand {i} of effect {number}, {_named(node)},"
        for number, (node, operands) in enumerate(outcome.calls, 1)
        for i in range(len(operands))
    ]


def lost_effect(before: Graph, after: Graph) -> str:
    """An effect that cannot be recorded, and of whose kind `after` has none; else ""."""
    kept = _opaque(after)
    return next((_named(node) for op, node in _opaque(before).items() if op not in kept), "")


def unrecorded_effects(graph: Graph) -> list[str]:
    """What a comparison of the graph's effects leaves out."""
    omissions = [f"the operands and order of `{op}`" for op in _opaque(graph)]
    if has_op(graph, *CALLBACKS):
        omissions.append("what callbacks do with their operands")
    return omissions


def _named(node: Node) -> str:
    return f"`{node.op}` at {node.source}"


def _is_ordered(node: Node) -> bool:
    return bool(node.params.get("ordered"))


def _functions(graph: Graph) -> set[int]:
    return {id(node.params.get("callback")) for node in graph.walk() if node.op in CALLBACKS}


def _opaque(graph: Graph) -> dict[str, Node]:
    """The effects that are neither recorded nor seen in a result, as those of Refs and axes are."""
    return {
        node.op: node
        for node in graph.walk()
        if not node.bodies
        and node.op not in CALLBACKS
        and any(type(effect).__name__ != "NamedAxisEffect" for effect in node.effects)
        and not any(map(is_ref, (*node.inputs, *node.outputs)))
    }
