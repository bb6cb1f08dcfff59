"""Primitives with bodies: where the bodies live and how operands reach them."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

from jax.sharding import PartitionSpec

from graphlab.graph.graph import Graph
from graphlab.graph.node import Node

BODY_PARAMS: dict[str, tuple[str, ...]] = {
    "jit": ("jaxpr",),
    "closed_call": ("call_jaxpr",),
    "call": ("call_jaxpr",),
    "eval_jaxpr": ("call_jaxpr",),
    "custom_jvp_call": ("call_jaxpr",),
    "custom_vjp_call": ("call_jaxpr",),
    "custom_vmap_call": ("call",),
    "custom_linear_solve": ("jaxprs",),
    "remat2": ("jaxpr",),
    "scan": ("jaxpr",),
    "while": ("cond_jaxpr", "body_jaxpr"),
    "cond": ("branches",),
    "shard_map": ("jaxpr",),
}

CONTROL = frozenset({"scan", "while", "cond", "remat2", "shard_map"})
"""Ops whose operands and results may be added and removed."""


def split_bodies(op: str, params: Mapping[str, Any]) -> tuple[dict[str, Any], list[Any]]:
    """Take the nested jaxprs out of an equation's parameters."""
    rest, bodies = dict(params), []
    for name in BODY_PARAMS[op]:
        held = rest.pop(name)
        if op == "custom_linear_solve":  # Some of its four bodies may be absent.
            rest[name] = type(held)(*(body is not None for body in held))
        bodies += [b for b in held if b is not None] if isinstance(held, tuple) else [held]
    return rest, bodies


def join_bodies(op: str, params: Mapping[str, Any], bodies: Sequence[Any]) -> dict[str, Any]:
    if op == "cond":
        return {**params, "branches": tuple(bodies)}
    if op == "custom_linear_solve":
        present, remaining = params["jaxprs"], iter(bodies)
        return {
            **params,
            "jaxprs": type(present)(*(next(remaining) if p else None for p in present)),
        }
    return {**params, **dict(zip(BODY_PARAMS[op], bodies, strict=True))}


def solving_body(node: Node) -> Graph:
    """The one body of a `custom_linear_solve` that runs. The rest serve its derivatives."""
    return node.bodies[sum(node.params["jaxprs"][:2])]


def body_operands(node: Node) -> list[Sequence[int]]:
    """For each body of a control op, the operand behind each of its inputs."""
    count = len(node.inputs)
    if node.op == "while":
        test, step = node.params["cond_nconsts"], node.params["body_nconsts"]
        return [[*range(test), *range(test + step, count)], range(test, count)]
    return [range(node.op == "cond", count)] * len(node.bodies)


def invariant_operands(node: Node) -> Sequence[int]:
    """The operands that a control op's bodies see just as they are."""
    if node.op == "scan":
        return range(node.params["num_consts"])
    if node.op == "while":
        return range(node.params["cond_nconsts"] + node.params["body_nconsts"])
    if node.op == "shard_map":
        return [i for i, spec in enumerate(node.params["in_specs"]) if not any(spec.partitions)]
    return range(node.op == "cond", len(node.inputs))


def params_keeping(node: Node, operands: Sequence[bool], results: Sequence[bool]) -> dict[str, Any]:
    """A control op's parameters once only the marked operands and results are left."""
    params = dict(node.params)
    counts = {"scan": ("num_consts", "num_carry"), "while": ("cond_nconsts", "body_nconsts")}
    if node.op in counts:
        first, second = (node.params[name] for name in counts[node.op])
        kept = sum(operands[:first]), sum(operands[first : first + second])
        params.update(zip(counts[node.op], kept, strict=True))
    elif node.op == "shard_map":
        params["in_specs"] = tuple(compress(params["in_specs"], operands))
        params["out_specs"] = tuple(compress(params["out_specs"], results))
    elif node.op == "remat2" and isinstance(params["prevent_cse"], tuple):
        params["prevent_cse"] = tuple(compress(params["prevent_cse"], operands))
    return params


def add_leading_operands(node: Node, added: Sequence[Any]) -> tuple[dict[str, Any], list[Any]]:
    """A control op's parameters and operands once each body takes `added` as its first inputs."""
    params, operands, count = dict(node.params), list(node.inputs), len(added)
    if node.op == "cond":
        return params, [operands[0], *added, *operands[1:]]
    if node.op == "scan":
        params["num_consts"] += count
    elif node.op == "while":
        operands[params["cond_nconsts"] : params["cond_nconsts"]] = added
        params["cond_nconsts"] += count
        params["body_nconsts"] += count
    elif node.op == "shard_map":
        params["in_specs"] = (PartitionSpec(),) * count + params["in_specs"]
    elif isinstance(params["prevent_cse"], tuple):
        params["prevent_cse"] = (False,) * count + params["prevent_cse"]
    return params, [*added, *operands]
