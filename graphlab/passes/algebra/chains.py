"""The cheapest order for a chain of products and sums."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from graphlab.analysis.arrays import is_plain
from graphlab.analysis.axes import Labels, operand_labels
from graphlab.graph import Builder, Graph, Hit, Node, Value, current_target, drop_unused, recursive
from graphlab.passes.algebra.wide import Steps, cheapest_order, wide_einsum
from graphlab.transforms.labelled import arranged, contract

_RULE = "order_products"
_LINKS = ("dot_general", "transpose", "reduce_sum")
_MOST_NODES = 24
_WORTH = 0.7
"""A new order must cost at most this share of the old: shapes, too, decide a product's speed."""

_SMALL_RESULT = 2**21
_WIDE_COST, _LEAST_SAVING = 2, 128
"""What float64 multiplies the work by, and the fewest operations that are worth converting for."""


class _Chain:
    """The tree of products, sums and transposes that ends in `root`, as one contraction."""

    def __init__(self, graph: Graph, root: Node, *, through_shared: bool = False) -> None:
        self.result: Labels = tuple(range(root.output.ndim))
        self.nodes: list[Node] = []
        self.leaves: list[tuple[Value, Labels]] = []
        self.sizes: dict[int, int] = {}
        self.cost = self.best_cost = 0
        self.shared: Value | None = None
        fresh = itertools.count(root.output.ndim)
        pending = [(root.output, self.result)]
        while pending:
            value, labels = pending.pop()
            self.sizes.update(zip(labels, value.shape, strict=True))
            node = graph.producer(value)
            alone = node is root or (len(graph.users(value)) == 1 and not graph.returns(value))
            if not (node and (alone or through_shared) and self._takes(graph, node, root)):
                self.leaves.append((value, labels))
                continue
            self.shared = self.shared if alone else value
            self.nodes.append(node)
            operands = operand_labels(node, labels, fresh)
            pending += reversed(list(zip(node.inputs, operands, strict=True)))
            for operand, own in zip(node.inputs, operands, strict=True):
                self.sizes.update(zip(own, operand.shape, strict=True))
            if node.op != "transpose":
                self.cost += self.volume(set().union(*operands))

    @property
    def products(self) -> list[Node]:
        return [node for node in self.nodes if node.op == "dot_general"]

    def volume(self, labels: Any) -> int:
        return math.prod(self.sizes[label] for label in labels)

    def _takes(self, graph: Graph, node: Node, root: Node) -> bool:
        if node.op not in _LINKS or len(self.nodes) >= _MOST_NODES or node in self.nodes:
            return False
        # A square, p @ p, computes its operand once; as two leaves it would be computed twice.
        if any(reader.inputs.count(node.output) > 1 for reader in graph.users(node.output)):
            return node is root and is_plain(node)
        precisions = {n.params["precision"] for n in (*self.products, node) if n.op == _LINKS[0]}
        return (
            is_plain(node)
            and node.ctx is root.ctx
            and len(precisions) <= 1
            and not graph.is_constant(node.output)
            and all(value.dtype == root.output.dtype for value in (*node.inputs, node.output))
        )

    def best_order(self) -> tuple[list[Labels], Steps] | None:
        """What `cheapest_order` gives for the leaves; None if that is no cheaper."""
        if len(self.leaves) < 2 or sum(node.op != "transpose" for node in self.nodes) < 2:
            return None
        labels = [own for _, own in self.leaves]
        terms, steps = cheapest_order(labels, self.result, self.sizes)
        cost = sum(self.volume(own) for own, term in zip(labels, terms, strict=True) if term != own)
        largest = max(value.size for node in self.nodes for value in (*node.inputs, node.output))
        if self.rounds:  # Each result is held in float64.
            inner = max(node.output.size for node in self.nodes[1:])
            largest = min(largest, max(inner // 2, _SMALL_RESULT))
        left = list(terms)
        for first, second, kept in steps:
            if self.volume(kept) > largest:
                return None
            cost += self.volume({*left.pop(second), *left.pop(first)})
            left.append(kept)
        self.best_cost = _WIDE_COST * cost + _LEAST_SAVING if self.rounds else cost
        return (terms, steps) if self.best_cost <= _WORTH * self.cost else None

    @property
    def rounds(self) -> bool:
        return bool(jnp.issubdtype(self.leaves[0][0].dtype, jnp.inexact))

    def compute(self, terms: Sequence[Labels], steps: Steps, *leaves: Any) -> Any:
        labels = [own for _, own in self.leaves]
        if self.rounds:
            # The new order may sum before it subtracts, or multiply the large factors first.
            return wide_einsum(leaves, labels, self.result)
        arrays = []
        for x, own, term in zip(leaves, labels, terms, strict=True):
            axes = [axis for axis, label in enumerate(own) if label not in term]
            arrays.append((lax.reduce_sum(x, axes) if axes else x, term))
        for first, second, kept in steps:
            right, left = arrays.pop(second), arrays.pop(first)
            arrays.append(contract(self.products[0], *left, *right, kept))
        return arranged(*arrays[0], self.result)


def _objection(dtype: Any) -> str | None:
    if current_target().sharded:
        return "the program runs on several devices, where another order could move data"
    if dtype.kind == "b" or (jnp.issubdtype(dtype, jnp.inexact) and dtype.itemsize < 4):
        return f"in {dtype} another order could overflow or lose digits"
    if dtype in (np.float64, np.complex128) or (
        jnp.issubdtype(dtype, jnp.inexact) and current_target().platform == "tpu"
    ):
        return f"another order could cancel, and the device has no type wider than {dtype} for it"
    return None


def share_after_ordering(graph: Graph, root: Node) -> float:
    """The share of its cost left to the chain that ends in `root`, if none of it were shared."""
    chain = _Chain(graph, root, through_shared=True)
    pays = not _objection(root.output.dtype) and chain.best_order()
    return chain.best_cost / chain.cost if pays else 1.0


@recursive
def order_products(graph: Graph) -> Graph:
    """(a b) v = a (b v), and any other order of products and sums that costs less. Floats move.

    Floats are multiplied in float64, so that the new order neither cancels nor overflows.

    >>> a, v = jnp.ones((64, 64)), jnp.ones(64)
    >>> order_products(Graph.from_jaxpr(jax.make_jaxpr(lambda a, v: a @ a @ v)(a, v))).nodes
    (<wide_einsum(f32[64,64], f32[64,64], f32[64]) -> f32[64]>,)
    """
    if "dot_general" not in graph.ops:
        return graph
    builder = Builder(graph)
    plans, inner = {}, set()
    for node in reversed(graph.nodes):
        if node in inner or node.op not in ("dot_general", "reduce_sum"):
            continue
        if not any(p and p.op in _LINKS for p in map(graph.producer, node.inputs)):
            continue
        chain = _Chain(graph, node)
        inner.update(chain.nodes)
        if order := chain.best_order():
            if reason := _objection(node.output.dtype):
                builder.decline(_RULE, node, reason)
            else:
                plans[node] = chain, order
        elif (wider := _Chain(graph, node, through_shared=True)).shared and wider.best_order():
            reader = next((n for n in graph.users(wider.shared) if n not in wider.nodes), None)
            by = f"read by `{reader.op}` at {reader.source}" if reader else "needed elsewhere"
            builder.decline(_RULE, node, f"the inner product is also {by}")
    for node in graph.nodes:
        if node not in plans:
            builder.keep(node)
            continue
        (chain, order), start = plans[node], len(builder.nodes)
        leaves = [value for value, _ in chain.leaves]
        results = builder.emit(functools.partial(chain.compute, *order), leaves, node)
        builder.replace(node.outputs, results, node)
        before = tuple(sorted(chain.nodes, key=graph.position.__getitem__))
        builder.notes.append(Hit(_RULE, node, before, tuple(builder.nodes[start:])))
    return drop_unused(builder.finish()) if plans else builder.finish()
