"""Carries that do not force a loop to run step by step: counters, chains of keys, and sums."""

import jax.numpy as jnp

from graphlab.analysis.loops import Loop
from graphlab.analysis.views import peel, uniform
from graphlab.graph import Graph, Node, Value, ops

_LARGEST_VARIABLE = 1024
_CHEAP_UPDATES = (
    ops.ELEMENTWISE
    | ops.VIEWS
    | {
        "slice",
        "unstack",
        "split",
        "random_split",
        "random_fold_in",
        "random_wrap",
        "random_unwrap",
    }
)


def uncast(graph: Graph, value: Value) -> Value:
    """The scalar behind any casts that only change the weak type."""
    inner = peel(graph, value, value.shape, expanding=False)[0]
    return inner if inner.shape == value.shape else value


def stride(body: Graph, carry: Value, update: Value) -> int | None:
    """The constant by which an integer scalar grows in each step, if it is such a counter."""
    node = body.producer(uncast(body, update))
    if node is None or carry.shape or not jnp.issubdtype(carry.dtype, jnp.integer):
        return None
    orders = {"add": (node.inputs, node.inputs[::-1]), "sub": (node.inputs,)}
    for counter, amount in orders.get(node.op, ()):
        number = uniform(body, amount)[0]
        if uncast(body, counter) is carry and number is not None:
            return int(number if node.op == "add" else -number)
    return None


def induction_variables(loop: Loop) -> list[Value]:
    """The small integer and key carries that advance cheaply, whatever the others hold."""
    found = []
    for carry, update in loop.updates.items():
        if jnp.issubdtype(carry.dtype, jnp.inexact) or carry.size > _LARGEST_VARIABLE:
            continue
        nodes = loop.body.ancestors([update])
        read = {update, *(value for node in nodes for value in node.inputs)}
        alone = read.intersection(loop.carried) <= {carry}
        if alone and all(node.op in _CHEAP_UPDATES and loop.can_batch(node) for node in nodes):
            found.append(carry)
    return found


def sums(loop: Loop) -> dict[Value, list[Value]]:
    """The carries that the body only adds to or subtracts from, each with the terms of one step.

    Sums of 16-bit floats are left out, since they may not be reordered.
    """
    body, found = loop.body, {}
    for carry, update in loop.updates.items():
        wide = jnp.issubdtype(carry.dtype, jnp.inexact) and carry.dtype.itemsize >= 4
        if not (wide or jnp.issubdtype(carry.dtype, jnp.integer)):
            continue
        value, terms = carry, []
        while len(body.users(value)) == 1 and not body.returns(value):
            (user,) = body.users(value)
            if user.op == "convert_element_type" and user.output.dtype == carry.dtype:
                value = user.output
            elif _adds_to(user, value):
                terms += [term for term in user.inputs if term is not value]
                value = user.output
            else:
                break
        if terms and value is update and not body.users(value) and body.outputs.count(value) == 1:
            found[carry] = terms
    return found


def _adds_to(node: Node, value: Value) -> bool:
    adds = node.op in ("add", "add_any") or (node.op == "sub" and node.inputs[0] is value)
    return adds and node.inputs.count(value) == 1
