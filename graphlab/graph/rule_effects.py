"""Effects that a custom rule has and its function lacks, which only a transformation shows."""

import weakref
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from graphlab.graph.node import Node
from graphlab.graph.target import current_target

_found: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()


def _forward(call: Callable[..., Any], *xs: Any) -> Any:
    return jax.jvp(call, xs, xs)


def _backward(call: Callable[..., Any], *xs: Any) -> Any:
    results, pull_back = jax.vjp(call, *xs)
    return pull_back(results)


def _batched(call: Callable[..., Any], *xs: Any) -> Any:
    return jax.vmap(call)(*(x[None] for x in xs))


# For each op: the parameter that holds its rule, and a transformation that calls the rule.
_RULES = {
    "custom_jvp_call": ("jvp_jaxpr_fun", _forward),
    "custom_vjp_call": ("fwd_jaxpr_thunk", _backward),
    "custom_vmap_call": ("rule", _batched),
}


def rule_has_effects(node: Node) -> bool:
    """Whether a transformation that is still to come could find effects in the node's rule."""
    if node.op not in _RULES or current_target().final or node.jax_function or node.is_replacement:
        return False
    name, transform = _RULES[node.op]
    rule = node.params[name]
    rule = getattr(rule, "f", rule)
    if rule not in _found:
        _found[rule] = _traces_effects(node, transform)
    return _found[rule]


def _is_moved(x: Any, transform: Callable[..., Any]) -> bool:
    return transform is _batched or bool(jnp.issubdtype(x.dtype, jnp.inexact))


def _traces_effects(node: Node, transform: Callable[..., Any]) -> bool:
    def transformed(*operands: Any) -> Any:
        closed_over = node.params.get("num_consts", 0)
        moved = [i for i, x in enumerate(operands) if i >= closed_over and _is_moved(x, transform)]

        def call(*xs: Any) -> list[Any]:
            given = dict(zip(moved, xs, strict=True))
            results = node(*(given.get(i, x) for i, x in enumerate(operands)))
            return [y for y in jax.tree.leaves(results) if _is_moved(y, transform)]

        return transform(call, *(operands[i] for i in moved))

    try:
        with node.ctx.manager:
            return bool(jax.make_jaxpr(transformed)(*(v.aval for v in node.inputs)).effects)
    except Exception:  # The transformation itself would fail, with or without this node's twins.
        return False
