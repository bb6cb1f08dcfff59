"""`first_nan`: the operation that made the first NaN of a call."""

import dataclasses
import functools
import operator
from collections.abc import Collection, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from graphlab.checking.capturing import Where, picked
from graphlab.checking.programs import applied
from graphlab.checking.stepping import (
    Steps,
    arrays_among,
    gathered,
    running_bodies,
    to_host,
    unshared,
    watch,
)
from graphlab.graph import Const, Graph, Node, Source, Value, ops
from graphlab.graph.display import Displayed

_COPIES = ops.VIEWS | {"convert_element_type"}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class FirstNan(Displayed):
    """The `node` of `graph` that made a NaN, with its `operands` and `results` at that moment.

    `steps` has the step of each loop around the node, outermost first.
    """

    graph: Graph
    node: Node
    steps: tuple[int, ...]
    operands: tuple[Any, ...]
    results: tuple[Any, ...]

    @property
    def step(self) -> int | None:
        """The step of the innermost loop, from 0; None outside loops."""
        return self.steps[-1] if self.steps else None

    @property
    def source(self) -> Source:
        return self.node.source

    @property
    def index(self) -> tuple[int, ...]:
        """Where the first NaN stands in the result."""
        pairs = zip(self.node.outputs, self.results, strict=True)
        masks = (np.isnan(result) for value, result in pairs if _is_inexact(value))
        return tuple(map(int, np.argwhere(next(mask for mask in masks if mask.any()))[0]))

    def __repr__(self) -> str:
        node = self.node
        place = [f"`{node.op}` at {node.source} made the first NaN"]
        place += [f"in {node.scope}"] * bool(node.scope)
        place += ["in the backward pass"] * node.is_backward
        place += [f"at loop step {', '.join(map(str, self.steps))}"] * bool(self.steps)
        lines = [", ".join(place)]
        if node.op in ops.ELEMENTWISE:
            at, shape = self.index, node.output.shape
            numbers = ", ".join(str(np.broadcast_to(x, shape)[at]) for x in self.operands)
            lines.append(f"  {node.op}({numbers}) = nan" + f" at index {list(at)}" * bool(at))
        for i, (value, array) in enumerate(zip(node.inputs, self.operands, strict=True)):
            lines.append(f"  operand {i}: {Value.__repr__(value)} {value_range(array)}".rstrip())
        return "\n".join(lines)


def value_range(array: Any) -> str:
    """The least and the greatest number in an array, and how many are NaN.

    >>> value_range(np.array([2.0, np.nan, -np.inf]))
    'from -inf to 2, 1 NaN'
    """
    if array is None or not jnp.issubdtype(jnp.result_type(array), jnp.number):
        return ""
    kind = "magnitudes " if jnp.iscomplexobj(array) else ""
    numbers = np.asarray(np.abs(array) if kind else array, np.float64)
    known, nans = numbers[~np.isnan(numbers)], int(np.isnan(numbers).sum())
    ends = [f"{end:.4g}" for end in np.unique([known.min(), known.max()])] if known.size else []
    parts = [kind + "from " * (len(ends) > 1) + " to ".join(ends)] if ends else []
    return ", ".join(parts + [f"{nans:,} NaN"] * bool(nans))


def first_nan(
    fn: Any, /, *args: Any, where: Where | None = None, **options: Any
) -> FirstNan | None:
    """Run `fn(*args)` until a node makes a NaN out of operands that had none. None if none does.

    `fn` and `options` are as for `capture`. `where` picks the nodes to suspect, so that a NaN which
    the program masks on purpose can be passed over.

    >>> def countdown(x):
    ...     return lax.scan(lambda y, _: (y - 1, jnp.log(y)), x, length=5)[1]
    >>> found = graphlab.first_nan(countdown, 1.5)
    >>> found.node.op, found.step, float(found.operands[0])
    ('log', 2, -0.5)
    """
    graph, flat = applied(fn, args, options)
    graph = unshared(graph)
    written = _written_nans(graph, ())
    found: list[tuple[Node, tuple[int, ...], Sequence[Any]]] = []

    def check(node: Node, read: Sequence[Any], made: Sequence[Any], at: Steps, halted: Any) -> Any:
        spoiled = _any_nan(node.outputs, made, written)
        if not at and not spoiled:
            return False
        is_first = spoiled & ~_any_nan(node.inputs, read, written) & ~jnp.asarray(halted)
        arrays = arrays_among((*node.inputs, *node.outputs), [*read, *made])

        def report() -> None:
            to_host(lambda steps, data: found.append((node, steps, data)), at, arrays)

        if at:
            lax.cond(is_first, report, lambda: None)
        elif is_first:
            report()
        return is_first

    watch(graph, flat, set(filter(_is_suspect, picked(graph, where))), check)
    if not found:
        return None
    node, steps, data = found[0]
    arrays, count = tuple(gathered([array], ()) for array in data), len(node.inputs)
    return FirstNan(graph, node, steps, arrays[:count], arrays[count:])


def _is_inexact(value: Value) -> bool:
    return value.is_array and bool(jnp.issubdtype(value.dtype, jnp.inexact))


def _is_suspect(node: Node) -> bool:
    """The blame goes to a node in a body, unless a kernel's machine code alone made the NaN."""
    is_leaf = not running_bodies(node) or node.op == ops.KERNEL
    return is_leaf and node.op not in ops.VIEWS and any(map(_is_inexact, node.outputs))


def _any_nan(values: Sequence[Value], arrays: Sequence[Any], ignored: Collection[Value]) -> Any:
    pairs = zip(values, arrays, strict=True)
    found = (jnp.isnan(x).any() for v, x in pairs if _is_inexact(v) and v not in ignored)
    return functools.reduce(operator.or_, found, np.False_)


def _written_nans(graph: Graph, given: Collection[Value]) -> set[Value]:
    """Each `jnp.nan` in the code, and its copies. The node that lets one into the data made it."""
    written = set(given)
    for node in graph.nodes:
        constants = (v for v in node.inputs if isinstance(v, Const) and not v.shape)
        written.update(v for v in constants if _is_inexact(v) and np.isnan(v.numpy()))
        if node.op in _COPIES and node.inputs[0] in written:
            written.add(node.output)
        for body in node.bodies:
            is_call = node.is_plain_call or node.fused
            pairs = zip(body.inputs, node.inputs, strict=True) if is_call else ()
            written |= _written_nans(body, [inner for inner, outer in pairs if outer in written])
    return written
