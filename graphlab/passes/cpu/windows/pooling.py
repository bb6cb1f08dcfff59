"""Rules for pooling and its gradient on a CPU, where XLA visits each window one tap at a time."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from graphlab.analysis.arrays import accumulator
from graphlab.analysis.elementwise import is_elementwise
from graphlab.analysis.payoff import is_worth_a_form
from graphlab.analysis.windows import Window, taps
from graphlab.graph import Node, compat
from graphlab.passes.cpu.windows import pooling_forms as forms
from graphlab.rewriting import NO_MATCH, Decline, Op, Operand, alternatives, with_derivative_of

_OPS = {"reduce_window_max": lax.max, "reduce_window_min": lax.min, "reduce_window_sum": lax.add}
_MOST_TAPS = 32
_MOST_COPIED = 24 << 20
_LARGE_WINDOW = Decline(f"its window has more than {_MOST_TAPS} taps")
_TOO_SMALL = Decline("the array is too small to gain")


def _window(node: Node) -> Decline | dict[str, Any]:
    x = node.inputs[-1]
    if not x.ndim or any(0 in value.shape for value in (*node.inputs, node.output)):
        return NO_MATCH
    if x.dtype.name not in ("bfloat16", "float16") and x.dtype.kind not in "fiu":
        return Decline(f"{x.dtype} is not handled")
    window = tuple(forms.window_of(x, node.params))
    if max(slide.size for slide in window) > _MOST_TAPS:
        return _LARGE_WINDOW
    tiles = all(slide.size <= slide.stride for slide in window)
    extreme = node.op in ("reduce_window_max", "reduce_window_min")
    if compat.XLA_POOLING_DROPS_NAN and tiles and extreme and jnp.issubdtype(x.dtype, jnp.floating):
        return Decline(
            "on this JAX version XLA's own kernel ignores NaN here, and a form would not"
        )
    return {"window": window}


def _pooling(form: Callable[[jax.Array, Window, forms.Binary], jax.Array]) -> Callable[..., Any]:
    def replacement(x: jax.Array, node: Node, window: Window) -> Any:
        op = _OPS[node.op]

        def fast(x: jax.Array) -> jax.Array:
            wide = x.astype(accumulator(x.dtype)) if op is lax.add else x
            return form(wide, window, op).astype(x.dtype)

        # `max` would share a derivative between equal elements; pooling gives it to the first.
        return (
            with_derivative_of(node, fast)(x) if jnp.issubdtype(x.dtype, jnp.floating) else fast(x)
        )

    return replacement


@alternatives(
    Op(tuple(_OPS), "x", name="node"),
    {"shifts": _pooling(forms.pool), "by_axes": _pooling(forms.pool_by_axes)},
    where=_window,
    single_device=True,
    platform="cpu",
)
def pool(node: Node, x: Operand, window: Window) -> str | Decline:
    """Max, min or sum pooling -> the same over shifted slices, axis by axis if it is large."""
    if not is_worth_a_form(node):
        return _TOO_SMALL
    # A copy is free only where it joins the loop that computes `x`.
    is_stored = not x.producer or not is_elementwise(x.producer)
    copies = any(s.padded != s.length or s.size > s.stride for s in window)
    if is_stored and copies and not x.value.is_symbolic and x.value.nbytes > _MOST_COPIED:
        return Decline("copying so large an array costs more than it saves")
    if taps(window) <= 9:
        return "shifts"
    if all(slide.stride < slide.size < slide.length or slide.size == 1 for slide in window):
        return "by_axes"
    return "shifts" if taps(window) <= _MOST_TAPS else _LARGE_WINDOW


def _masks(source: jax.Array, x: jax.Array, node: Node, window: Window) -> jax.Array:
    op = lax.max if node.params["select_prim"] is lax.ge_p else lax.min
    wide = source.astype(accumulator(source.dtype))
    return forms.scatter_to_winners(wide, lax.stop_gradient(x), window, op).astype(source.dtype)


@alternatives(
    Op(
        "select_and_scatter_add",
        "source",
        "x",
        name="node",
        test=lambda node: node.params["select_prim"] in (lax.ge_p, lax.le_p),
    ),
    {"masks": _masks},
    where=_window,
    single_device=True,
    platform="cpu",
)
def pool_gradient(node: Node, window: Window) -> str | Decline:
    """The gradient of max or min pooling -> masks. Of equal elements, still the first gets it."""
    if not is_worth_a_form(node):
        return _TOO_SMALL
    return "masks" if taps(window) <= _MOST_TAPS else _LARGE_WINDOW


RULES = (pool, pool_gradient)
