"""Turning JAX code into graphs, for replacements."""

import contextlib
import contextvars
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend import source_info_util

from graphlab.graph import compat, ops, scopes
from graphlab.graph.graph import Graph
from graphlab.graph.importing import from_jaxpr
from graphlab.graph.node import Node
from graphlab.graph.source import UNPLACED
from graphlab.graph.target import current_target

_fusions: contextvars.ContextVar[dict[str, Any]] = contextvars.ContextVar("fusions")
_serial = itertools.count()


def trace(
    fn: Callable[..., Any],
    avals: Sequence[compat.Aval],
    at: Node | None = None,
    precision: str | None = None,
) -> Graph:
    """Trace `fn` as if it were written where the node `at` was. Its results are flattened.

    `precision` is the default for its products, as in `jax.default_matmul_precision`.
    """
    fusions: dict[str, Any] = {}
    with contextlib.ExitStack() as stack:
        stack.callback(_fusions.reset, _fusions.set(fusions))
        if at is not None:
            stack.enter_context(at.ctx.manager)
            stack.callback(scopes.replaced.reset, scopes.replaced.set(at))
        # The caller's settings must neither lower a product's precision nor reject the code.
        stack.enter_context(jax.default_matmul_precision(precision))
        stack.enter_context(compat.neutral_settings())
        stack.enter_context(compat.plain_jit())
        stack.enter_context(source_info_util.user_context(UNPLACED))
        jaxpr = jax.make_jaxpr(lambda *args: fn(*args))(*avals)
        if current_target().final:  # Nothing will expand hijax after the pipeline.
            jaxpr = compat.lojax(jaxpr)
    return from_jaxpr(jaxpr, fusions, caller=UNPLACED)


def check_kind(kind: str) -> None:
    if kind in ops.KNOWN or kind in ops.PURE:
        raise ValueError(f"A fused op cannot be called {kind!r}: that is a JAX primitive's name.")


def fused(kind: str, body: Callable[..., Any], *operands: Any, **attributes: Any) -> Any:
    """In a replacement: `body(*operands)` as one fused op with the given kind and attributes."""
    check_kind(kind)

    def call(*args: Any) -> Any:
        return body(*args)

    # A name is trusted only by the trace that it was made for.
    call.__name__ = f"{kind}_{next(_serial)}"
    _fusions.get({})[call.__name__] = (kind, attributes)
    return compat.jit(call)(*operands)
