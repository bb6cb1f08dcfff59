"""The JAX code that some primitives are lowered as."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from graphlab.graph.compat.internals import mlir, random


def lowered_as(
    primitive: Any, params: Mapping[str, Any], platform: str
) -> Callable[..., Any] | None:
    """The function that JAX traces in place of a primitive, if that is all its lowering does."""
    entry = mlir._platform_specific_lowerings[platform].get(primitive) or mlir._lowerings.get(
        primitive
    )
    if not entry or getattr(entry.rule, "__qualname__", "") != "lower_fun.<locals>.f_lowered":
        return None
    return functools.partial(inspect.getclosurevars(entry.rule).nonlocals["fun"], **params)


def gamma_sampler(key: Any, shapes: Any, log_space: bool) -> Any:
    """`random_gamma` as a batched rejection loop. It draws what JAX's serial loop does."""
    sampler = getattr(random, "_gamma_impl_local", None) or random._gamma_impl
    return sampler(key, shapes, log_space=log_space, use_vmap=True)
