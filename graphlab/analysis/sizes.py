"""The sizes that cost models go by where a size is symbolic. No result depends on them."""

import contextlib
import contextvars
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax

from graphlab.graph import Node, Value, compat

_MODEST_BATCH = 8
_expected: contextvars.ContextVar[Mapping[str, int]] = contextvars.ContextVar("sizes")


@contextlib.contextmanager
def expecting(sizes: Mapping[str, int]) -> Iterator[None]:
    """Choose forms in this block as if the symbolic sizes of these names had these values."""
    token = _expected.set(sizes)
    try:
        yield
    finally:
        _expected.reset(token)


def expected(size: Any) -> int:
    """A size as a number. A variable that nothing is known about counts as a modest batch.

    >>> (batch,) = jax.export.symbolic_shape("batch")
    >>> with expecting({"batch": 5}):
    ...     expected(3 * batch), expected(7)
    (15, 7)
    """
    if jax.export.is_symbolic_dim(size):
        return compat.evaluate_dimension(size, _expected.get({}), _MODEST_BATCH)
    return int(size)


def with_expected_sizes(node: Node) -> Node:
    """A node to estimate costs from, whose operands and results have no symbolic size."""

    def sized(values: Sequence[Value]) -> tuple[Value, ...]:
        return tuple(Value(v.aval.update(shape=tuple(map(expected, v.shape)))) for v in values)

    if not any(value.is_symbolic for value in (*node.inputs, *node.outputs)):
        return node
    return node.replace(inputs=sized(node.inputs), outputs=sized(node.outputs))
