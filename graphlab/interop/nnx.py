"""`nnx_jit`: Flax's own `nnx.jit` of a function that is marked for optimising."""

import functools
from collections.abc import Callable
from typing import Any

from graphlab.calling.jitting import Origin, present
from graphlab.calling.layers import naming_layers
from graphlab.calling.optimizer import name_inputs
from graphlab.calling.selection import Choice, by_key
from graphlab.graph import Pass
from graphlab.levels import O3
from graphlab.optimize import wrap
from graphlab.pipeline import Pipeline


def nnx_jit(
    fn: Callable[..., Any] | None = None,
    *,
    pipeline: Pipeline | Pass = O3,
    device: Any = None,
    freeze: Choice | None = None,
    **jit_options: Any,
) -> Any:
    """`flax.nnx.jit(fn, **jit_options)`, optimised as by `optimize`.

    Modules, optimisers and PRNG streams are updated in place, as they are under `nnx.jit`.

    >>> nnx = __import__("pytest").importorskip("flax.nnx", exc_type=ImportError)
    >>> norm = nnx.BatchNorm(1, momentum=0.5, rngs=nnx.Rngs(0))
    >>> y = graphlab.nnx_jit(lambda norm, x: norm(x))(norm, jnp.ones((4, 1)))
    >>> norm.mean[...]
    Array([0.5], dtype=float32)
    """
    return wrap(nnx_jit, _jit, fn, pipeline, device, freeze, jit_options)


def _jit(origin: Origin) -> Any:
    from flax import nnx

    fn = origin.fn
    if isinstance(getattr(fn, "__self__", None), nnx.Module):
        raise TypeError(
            "nnx_jit cannot update the module behind a bound method. Pass the module as an "
            "argument: nnx_jit(Model.method)(model, x)."
        )

    @functools.wraps(fn, updated=())
    def marked(*args: Any, **kwargs: Any) -> Any:
        name_inputs(fn, by_key(args, kwargs))
        with naming_layers():
            return fn(*args, **kwargs)

    marked.__name__ = origin.optimizer.mark(fn)
    return present(nnx.jit(marked, **origin.jit_options), origin)
