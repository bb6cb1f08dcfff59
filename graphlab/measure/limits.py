"""The most that this device was seen to compute and to move in a second, and how near a line is."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from graphlab.graph import Node, compat, flops, ops
from graphlab.measure.labels import Placed
from graphlab.measure.sharing import Charge, total_seconds
from graphlab.measure.timing import clock

_PLAIN = frozenset(
    "abs add add_any and ceil clamp convert_element_type copy eq floor ge gt integer_pow is_finite "
    "le lt max min mul ne neg not or round select_n shift_left shift_right_arithmetic "
    "shift_right_logical sign square stop_gradient sub xor".split()
)
_FUNCTION = 10
"""About the fewest vector instructions in which a function such as `exp` can be computed."""
_MOVING = ("gather", "scatter", "dynamic_", "slice", "concatenate", "stack", "pad", "rev", "iota")
_REDUCING = ("reduce", "arg", "cum")
_SMALLEST_STREAM, _LARGEST_STREAM = 2**22, 2**27


@dataclasses.dataclass(frozen=True)
class Limits:
    """The best rates of a large float32 matrix product, and of one pass over an array."""

    flops_per_second: float
    bytes_per_second: float

    def utilisation(self, charges: Sequence[Charge]) -> tuple[float | None, str]:
        """How near a line runs to the nearer of the two limits, as a fraction and in words.

        These are the line's charges, dearest first.
        """
        seconds = total_seconds(charges)
        if not seconds or not (dearest := charges[0].place):
            return None, ""
        if total_seconds(charge for charge in charges if charge.repeats is None) > seconds / 10:
            return None, "Unknown, since the data decide how often this runs."
        if not (dearest.node.bodies or _has_known_work(dearest.node)):
            return None, f"Unknown, since graphlab cannot count the work in {dearest.node.op}."
        # XLA may spread one node over several ops, and its work counts once.
        work: dict[Placed, float] = {}
        moved: dict[Placed, float] = {}
        for charge in charges:
            if charge.place and charge.repeats is not None:
                work.setdefault(charge.place, charge.repeats * _operations(charge.place.node))
                moved.setdefault(charge.place, charge.nbytes)
        in_products = sum(n for place, n in work.items() if place.node.op in ops.PRODUCTS)
        amounts = sum(work.values()), sum(moved.values()), in_products
        return self._nearest(*(amount / seconds for amount in amounts))

    def _nearest(self, work: float, traffic: float, products: float) -> tuple[float | None, str]:
        """Takes rates. `products` is the part of the `work` that is in matrix products."""
        computing, moving = work / self.flops_per_second, traffic / self.bytes_per_second
        if not (fraction := min(1.0, max(computing, moving))):
            return None, ""
        if moving > computing:
            how = (
                f"{traffic / 1e9:,.1f} GB/s, where one pass over memory reaches "
                f"{self.bytes_per_second / 1e9:,.0f}"
            )
        elif products > work / 2:
            how = (
                f"{products / 1e9:,.1f} GFLOP/s, where a large matrix product reaches "
                f"{self.flops_per_second / 1e9:,.0f}"
            )
        else:
            how = "the rate at which it can start vector instructions"
        return fraction, f"About {fraction:.0%} of the machine's limit: {how}."


def _has_known_work(node: Node) -> bool:
    simple = ops.PRODUCTS | ops.ELEMENTWISE | ops.VIEWS
    return node.op in simple or node.op.startswith((*_MOVING, *_REDUCING))


def _operations(node: Node) -> int:
    """A node's arithmetic, as the FLOPs of a matrix product that would fill the same units.

    A product does two in each instruction, where other ops do one.
    """
    if node.bodies:
        return 0
    if node.op in ops.PRODUCTS:
        return flops(node)
    is_function = node.op in ops.ELEMENTWISE and node.op not in _PLAIN
    return 2 * flops(node) * (_FUNCTION if is_function else 1)


def limits_of(device: Any, working_set: int) -> Limits:
    """Measure the device. The bandwidth is that of a program with so many bytes in use."""
    size = min(max(working_set, _SMALLEST_STREAM), _LARGEST_STREAM)
    return Limits(_product_rate(device), _stream_rate(device, 2 ** math.ceil(math.log2(size))))


@functools.cache
def _product_rate(device: Any) -> float:
    side = 1024 if device.platform == "cpu" else 8192
    matrix = jnp.ones((side, side), jnp.float32, device=device)
    return 2 * side**3 / _fastest(lambda a: a @ a, matrix, donated=())


@functools.cache
def _stream_rate(device: Any, nbytes: int) -> float:
    array = jnp.ones(nbytes // 4, jnp.float32, device=device)
    return 2 * nbytes / _fastest(lambda a: -a, array, donated=(0,))


def _fastest(fn: Callable[[Any], Any], array: jax.Array, donated: tuple[int, ...]) -> float:
    with compat.plain_jit():
        compiled = compat.jit(fn, donate_argnums=donated).lower(array).compile()

    def call() -> jax.Array:
        nonlocal array
        result: jax.Array = compiled(array)
        array = result if donated else array
        return result

    return min(clock(call)() for _ in range(8))
