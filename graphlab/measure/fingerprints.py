"""A name for a graph that is the same in every process."""

import hashlib
import re
from collections.abc import Mapping, Set
from typing import Any

import jax

from graphlab.checking.differences import on_host
from graphlab.graph import Captured, Const, Graph, Value


def fingerprint(graph: Graph) -> str:
    """A hash of the ops, their parameters and wiring, and the constants' contents.

    Names and source lines do not count.

    >>> def of(fn):
    ...     return fingerprint(Graph.from_jaxpr(jax.make_jaxpr(fn)(1.0)))
    >>> of(lambda x: x + 1) == of(lambda y: y + 1) != of(lambda x: x + 2)
    True
    """
    names: dict[Value, str] = {}
    bodies: dict[Graph, str] = {}

    def use(value: Value) -> str:
        if isinstance(value, Captured) and value not in names:
            names[value] = f"{value.aval}={_contents(value)}"
        return names[value]

    def visit(graph: Graph) -> str:
        if graph not in bodies:
            digest = hashlib.sha256()
            names.update((value, f"in{i}") for i, value in enumerate(graph.inputs))
            digest.update(stable_text([value.aval for value in graph.inputs]).encode())
            for at, node in enumerate(graph.nodes):
                parts = node.op, node.params, [*map(use, node.inputs)], [*map(visit, node.bodies)]
                digest.update(stable_text(parts).encode())
                names.update((value, f"{at}.{i}") for i, value in enumerate(node.outputs))
            digest.update(stable_text([*map(use, graph.outputs)]).encode())
            bodies[graph] = digest.hexdigest()[:16]
        return bodies[graph]

    return visit(graph)


def _contents(value: Captured) -> str:
    if isinstance(value.data, jax.core.Tracer):
        return "unread"
    return hash_of(value.numpy() if isinstance(value, Const) and value.is_numeric else value.data)


def hash_of(array: Any) -> str:
    """A hash of the elements of an array or a Ref."""
    return hashlib.sha256(
        on_host(array[...] if isinstance(array, jax.Ref) else array).tobytes()
    ).hexdigest()


def stable_text(thing: Any) -> str:
    """Like `str`, less what varies between processes: addresses, and the order of sets."""
    if isinstance(thing, Mapping):
        return stable_text({(key, stable_text(item)) for key, item in thing.items()})
    if isinstance(thing, Set):
        return stable_text(sorted(map(stable_text, thing)))
    if isinstance(thing, tuple | list):
        return f"({','.join(map(stable_text, thing))})"
    return re.sub(r" at 0x[0-9a-f]+", "", str(thing))
