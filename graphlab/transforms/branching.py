"""Forms that check their data as the program runs."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax


@jax.custom_batching.custom_vmap
def _all(flags: Any) -> Any:
    return jnp.all(flags)


@_all.def_vmap
def _all_of_the_batch(size: int, batched: Any, flags: Any) -> tuple[Any, bool]:
    # One answer for the whole batch keeps a branch a branch; `vmap` would run both sides.
    return _all(flags), False


def if_all(flags: Any, fast: Callable[..., Any], general: Callable[..., Any], *args: Any) -> Any:
    """`fast(*args)` if every flag is set, else `general(*args)`, which is right in any case.

    >>> if_all(jnp.array([True, False]), lambda x: x + 1, lambda x: x - 1, jnp.int32(0))
    Array(-1, dtype=int32)
    """
    return lax.cond(_all(flags), fast, general, *args)
