"""How far rounding alone can move each element of a program's results.

An element's own size says too little, since it may be the small difference of large terms. The
largest element says too much, since it may be a mask of -1e9. So the original is run again with
random errors put into it, as in Monte Carlo arithmetic, and each element is watched.
"""

import itertools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from graphlab.checking.differences import is_inexact
from graphlab.graph import Graph, Node, ops

ErrorSize = Callable[[Any], float]
"""The relative error to put into a float of some dtype."""

_EXACT = """abs ceil clamp complex conj copy floor imag max min neg nextafter real rem round
    select_n sign stop_gradient"""
_ACCUMULATING = """cholesky conv_general_dilated cumlogsumexp cumprod cumsum custom_linear_solve
    dot_general eig eigh fft geqrf householder_product lu qr reduce_prod reduce_sum
    reduce_window_sum scatter-add scatter-mul scatter-sub svd triangular_solve tridiagonal_solve"""
_ROUNDS_INSIDE = frozenset(_ACCUMULATING.split())
SUMS = frozenset({"reduce_sum", "dot_general", "conv_general_dilated"})
_ROUNDS = ops.ELEMENTWISE.difference(_EXACT.split()) | _ROUNDS_INSIDE


def with_errors(size: ErrorSize, graph: Graph, seed: Any, *, only_terms: bool = False) -> Graph:
    """`graph` with a random error in each term of a long sum, and in each rounded result.

    Errors in `only_terms` average out, except where the terms of a sum cancel.
    """
    salts = itertools.count(1)
    # The bodies of a solve cannot close over the seed.
    solves = (node for node in graph.walk() if node.op == "custom_linear_solve")
    inside = {inner for node in solves for body in node.bodies for inner in body.walk()}

    def perturb(x: Any) -> Any:
        if not is_inexact(x):
            return x
        salt = np.uint32(next(salts) * 0x9E3779B1 % 2**32)
        wide = x if x.dtype.itemsize >= 4 else x.astype(np.float32)
        error = size(x.dtype) * _hashed(x, seed + salt).astype(wide.dtype)
        return (wide * (1 + error)).astype(x.dtype)

    def visit(node: Node, *operands: Any) -> Any:
        rounds = node.op in (SUMS if only_terms else _ROUNDS)
        if not rounds or node in inside or not any(map(is_inexact, operands)):
            return None
        results = node(*(map(perturb, operands) if node.op in _ROUNDS_INSIDE else operands))
        if only_terms:
            return results
        return (
            list(map(perturb, results)) if isinstance(results, list | tuple) else perturb(results)
        )

    return graph.map(visit)


def _hashed(x: Any, seed: Any) -> Any:
    """A number between -1 and 1 for each element: much cheaper to compile than `jax.random`."""
    bits = lax.bitcast_convert_type(jnp.real(x).astype(np.float32), np.uint32)
    bits = (bits ^ seed) * np.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 15)) * np.uint32(0xC2B2AE35)
    return lax.bitcast_convert_type(bits, np.int32).astype(np.float32) * 2.0**-31
