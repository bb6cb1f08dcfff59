"""LU, Cholesky and triangular solves without a LAPACK call for each tiny matrix."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

from graphlab.analysis.arrays import is_plain, is_wide_float
from graphlab.graph import Node
from graphlab.passes.cpu import elimination
from graphlab.rewriting import NO_MATCH, Decline, Op, alternatives, with_derivative_of
from graphlab.transforms.branching import if_all

_ON_CPU: dict[str, Any] = {"platform": "cpu", "single_device": True}
_TINY, _LARGEST = 6, 16
_MANY = 64


def _is_small_square(node: Node) -> Decline | None:
    a = node.inputs[0]
    fits = is_plain(node) and is_wide_float(a.dtype) and 1 < a.shape[-1] == a.shape[-2] <= _LARGEST
    return None if fits else NO_MATCH


def _verdict(node: Node, systems: int) -> str | Decline:
    if node.inputs[0].shape[-1] > _TINY:
        return Decline(f"LAPACK is faster for more than {_TINY} rows")
    return "across" if systems >= _MANY else Decline("there are too few matrices to vectorise")


def _count(node: Node) -> int:
    return math.prod(node.inputs[0].shape[:-2])


def _across(x: Any) -> Any:
    """[*batch, row, column] as [row, column, batch]."""
    return jnp.moveaxis(x.reshape(-1, *x.shape[-2:]), 0, -1)


def _back(x: Any, shape: tuple[int, ...]) -> Any:
    return jnp.moveaxis(x, -1, 0).reshape(shape)


def _by_lapack(node: Node, *arrays: Any) -> tuple[Any, ...]:
    """`node` itself, on arrays with the batch last."""
    given = [_back(x, v.shape) for x, v in zip(arrays, node.inputs, strict=True)]
    results = node(*given) if len(node.outputs) > 1 else [node(*given)]
    rank = node.inputs[0].ndim - 2
    return tuple(jnp.moveaxis(y.reshape(-1, *y.shape[rank:]), 0, -1) for y in results)


def _in_place_of(node: Node, fast: Callable[..., Any], *operands: Any) -> Any:
    """`fast`, which takes and gives arrays with the batch last, differentiated as `node` is."""
    original = functools.partial(_by_lapack, node)
    results = with_derivative_of(original, fast, own_value=False)(*map(_across, operands))
    return [_back(y, value.shape) for y, value in zip(results, node.outputs, strict=True)]


def _unless_doubtful(node: Node, sound: Any, results: tuple[Any, ...], *operands: Any) -> Any:
    """`results` if they are all `sound`, and else LAPACK's.

    Whether a singular matrix fails, and which entries that or a NaN spoils, depends on the LAPACK
    at hand, so it is asked.
    """
    return if_all(sound, lambda: results, lambda: _by_lapack(node, *operands))


def _survives(pivots: Any, subtracted: Any) -> Any:
    """Whether each pivot is finite, and more than the rounding of what was `subtracted` from it."""
    return (pivots > 4 * jnp.finfo(pivots.dtype).eps * subtracted) & (pivots < jnp.inf)


def _lu(node: Node, a: Any) -> Any:
    def fast(a: Any) -> Any:
        results = elimination.lu(a)
        sizes, sound = abs(results[0]), jnp.isfinite(a).all((0, 1))
        for k in range(len(a)):
            sound &= _survives(sizes[k, k], sum(sizes[k, j] * sizes[j, k] for j in range(k)))
        return _unless_doubtful(node, sound, results, a)

    return _in_place_of(node, fast, a)


@alternatives(Op("lu", "a", name="node"), {"across": _lu}, where=_is_small_square, **_ON_CPU)
def tiny_lu(node: Node) -> str | Decline:
    """Many tiny LU factorisations run side by side, with partial pivoting. Floats move."""
    return _verdict(node, _count(node))


def _cholesky(node: Node, a: Any) -> Any:
    def fast(a: Any) -> Any:
        factor = elimination.cholesky(a)
        sound = jnp.stack([_survives(factor[k, k] ** 2, a[k, k]) for k in range(len(a))])
        return _unless_doubtful(node, sound, (factor,), a)

    return _in_place_of(node, fast, a)


@alternatives(
    Op("cholesky", "a", name="node"), {"across": _cholesky}, where=_is_small_square, **_ON_CPU
)
def tiny_cholesky(node: Node) -> str | Decline:
    """Many tiny Cholesky factorisations run side by side. Floats move."""
    return _verdict(node, _count(node))


def _substitution(node: Node, a: Any, b: Any) -> Any:
    left = node.params["left_side"]
    flipped = node.params["transpose_a"] == left

    def solved(a: Any, b: Any) -> Any:
        a, b = a.swapaxes(0, 1) if flipped else a, b if left else b.swapaxes(0, 1)
        # Vectors run along the batch, or along the right-hand sides if there are more of those.
        along_batch = b.shape[2] >= b.shape[1]
        x = elimination.substitute(
            a[:, :, None] if along_batch else a[..., None],
            b if along_batch else b.swapaxes(1, 2),
            lower=node.params["lower"] != flipped,
            unit_diagonal=node.params["unit_diagonal"],
        )
        x = x if along_batch else x.swapaxes(1, 2)
        return x if left else x.swapaxes(0, 1)

    def fast(a: Any, b: Any) -> Any:
        x = solved(a, b)
        return _unless_doubtful(node, jnp.isfinite(x), (x,), a, b)

    return _in_place_of(node, fast, a, b)


_SOLVE = Op("triangular_solve", "a", "b", name="node")


@alternatives(_SOLVE, {"across": _substitution}, where=_is_small_square, **_ON_CPU)
def tiny_triangular_solve(node: Node) -> str | Decline:
    """Many tiny triangular systems are solved side by side. Floats move."""
    a, b = node.inputs
    return _verdict(node, max(_count(node), b.size // a.shape[-1] // 4))


RULES = (tiny_lu, tiny_cholesky, tiny_triangular_solve)
