"""`optimize`: `jax.jit` with a pipeline between JAX's transformations and its lowering."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from graphlab.calling.freezing import Frozen
from graphlab.calling.jitting import Origin, optimized_jit, origin_of
from graphlab.calling.optimizer import Optimizer
from graphlab.calling.selection import Choice
from graphlab.graph import Pass, compat
from graphlab.graph.target import as_target
from graphlab.levels import O3
from graphlab.pipeline import Pipeline, as_pipeline
from graphlab.run import Run


def optimize(
    fn: Callable[..., Any] | None = None,
    *,
    pipeline: Pipeline | Pass = O3,
    device: Any = None,
    freeze: Choice | None = None,
    **jit_options: Any,
) -> Any:
    """`jax.jit(fn, **jit_options)`, optimised by `pipeline` each time that it is lowered.

    Use it as a function or a decorator. `device`, a device or a platform's name, says what to
    optimise for; by default that is where the call runs. It does not move the arguments.

    >>> @graphlab.optimize(static_argnames="times")
    ... def repeat(x, times):
    ...     return x * times
    >>> repeat(jnp.ones(2), times=3)
    Array([3., 3.], dtype=float32)

    `freeze` gives the positions or names of arguments to treat as constants, so that weights
    fold. Keep passing them: every call checks them, and compiles again if they have changed.

    >>> predict = graphlab.optimize(lambda w, x: x * jnp.sqrt(w), freeze="w")
    >>> w = np.full(2, 4.0)
    >>> predict(w, 1.0)
    Array([2., 2.], dtype=float32)
    >>> w[0] = 9.0
    >>> predict(w, 1.0)
    Array([3., 2.], dtype=float32)
    """
    if jax.jit is optimize and callable(fn):
        if _is_own_use_of_jit(fn):
            return compat.jit(fn, **jit_options)
        if isinstance(device, jax.Device):  # It is JAX's own option, which moves the call.
            jit_options["device"], device = device, None
    return wrap(optimize, optimized_jit, fn, pipeline, device, freeze, jit_options)


def _is_own_use_of_jit(fn: Callable[..., Any]) -> bool:
    """Whether a pass, `nnx_jit` or `filter_jit` is behind this call of `jax.jit`."""
    return isinstance(compat.function_name(fn), compat.Marked) or compat.is_plain_jit_wanted()


def wrap(
    public: Callable[..., Any],
    jit: Callable[[Origin], Any],
    fn: Any,
    pipeline: Pipeline | Pass,
    device: Any,
    freeze: Choice | None,
    jit_options: dict[str, Any],
    filtered: bool = False,
) -> Any:
    """What `optimize` and its kin share: checks, options and freezing. `jit` does the rest."""
    if fn is None:
        options = {"pipeline": pipeline, "device": device, "freeze": freeze, **jit_options}
        return functools.partial(public, **options)
    name = public.__name__
    if compat.is_jaxpr(fn):
        raise TypeError(f"{name} takes a function. For a jaxpr, write graphlab.O3(jaxpr).")
    if not callable(fn) or isinstance(fn, Pipeline):
        raise TypeError(
            f"{name} takes a function, not a {type(fn).__name__}. "
            f"Write {name}(fn) or {name}(fn, pipeline=...)."
        )
    jit_options.pop("inline", None)  # Inlining would lose the mark, and changes no result.
    optimizer = Optimizer(as_pipeline(pipeline), None if device is None else as_target(device))
    origin = Origin(fn, optimizer, jit_options, freeze, filtered)
    return jit(origin) if freeze is None else Frozen(origin, jit)


def run_of(fast: Any, /, *args: Any, **kwargs: Any) -> Run:
    """The `Run` behind the call `fast(*args, **kwargs)`. Nothing is compiled or donated.

    >>> fast = graphlab.optimize(lambda x: x * 1)
    >>> graphlab.run_of(fast, jnp.ones(3)).hits
    Counter({'identity': 1})
    """
    if hasattr(fast, "__func__"):
        return run_of(fast.__func__, fast.__self__, *args, **kwargs)
    if origin := origin_of(fast):
        return origin.run_of(lambda: fast.lower(*args, **kwargs))
    if hasattr(fast, "func"):  # A partial, which is how NNX and Equinox bind a method.
        return run_of(fast.func, *fast.args, *args, **{**fast.keywords, **kwargs})
    raise TypeError("run_of takes a function made by graphlab.optimize, then its arguments.")
