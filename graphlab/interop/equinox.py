"""`filter_jit`: Equinox's own `filter_jit` of a function that is marked for optimising."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from graphlab.calling.jitting import Origin
from graphlab.calling.layers import naming_layers
from graphlab.calling.optimizer import Optimizer, name_inputs
from graphlab.calling.selection import Choice, by_key
from graphlab.graph import Pass
from graphlab.levels import O3
from graphlab.optimize import wrap
from graphlab.pipeline import Pipeline


def filter_jit(
    fn: Callable[..., Any] | None = None,
    *,
    pipeline: Pipeline | Pass = O3,
    device: Any = None,
    freeze: Choice | None = None,
    **jit_options: Any,
) -> Any:
    """`equinox.filter_jit(fn, **jit_options)`, optimised as by `optimize`.

    Arrays are traced and all else is static, in the arguments, the results and `fn` itself.

    >>> import equinox as eqx
    >>> mlp = eqx.nn.MLP(2, 3, width_size=4, depth=1, key=jax.random.key(0))
    >>> graphlab.filter_jit(lambda model, x: model(x))(mlp, jnp.ones(2)).shape
    (3,)
    """
    return wrap(filter_jit, _jit, fn, pipeline, device, freeze, jit_options, filtered=True)


def _jit(origin: Origin) -> Any:
    import equinox as eqx

    marked = _marked_type()(origin.fn, origin.optimizer, tuple(origin.jit_options.items()))
    name = origin.optimizer.mark(origin.fn)
    # What `module_update_wrapper` sets, which Equinox keeps when it flattens a module.
    fields = {"__name__": name, "__qualname__": name, "__module__": __name__, "__doc__": None}
    vars(marked).update(fields, __annotations__=getattr(origin.fn, "__annotations__", {}))
    fast: Any = eqx.filter_jit(marked, **origin.jit_options)
    return eqx.module_update_wrapper(fast, origin.fn)


@functools.cache
def _marked_type() -> Any:
    import equinox as eqx

    class Marked(eqx.Module):  # type: ignore[misc]
        """A module, so that the arrays of a function that is itself a module stay arguments.

        It has no `__wrapped__`, since Equinox would then name its `jit` after that.
        """

        fn: Callable[..., Any]
        optimizer: Optimizer = eqx.field(static=True)
        jit_options: tuple[tuple[str, Any], ...] = eqx.field(static=True)

        def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
            name_inputs(self.fn, {"self": self.fn, **by_key(args, kwargs)})
            with naming_layers():
                return self.fn(*args, **kwargs)

        @property
        def __signature__(self) -> inspect.Signature:
            return inspect.signature(self.fn)

        @property
        def graphlab_origin_of_wrapper(self) -> Origin:
            return Origin(self.fn, self.optimizer, dict(self.jit_options), filtered=True)

    Marked.__qualname__ = "Marked"
    return Marked


def __getattr__(name: str) -> Any:
    """So that pickles can name the class, which cannot exist until Equinox is imported."""
    if name == "Marked":
        return _marked_type()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
